//! Learning and measuring again for each trial of a protocol.

use serde::Serialize;

use super::{Evaluation, evaluate};
use crate::dataset::{Dataset, Trial};
use crate::{Classifier, Result, Task};

/// A figure over several trials.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scatter {
    /// Its mean.
    pub mean: f64,
    /// Its sample standard deviation, which one trial does not have.
    pub deviation: Option<f64>,
}

/// What each trial gave.
#[derive(Clone, Debug, Serialize)]
pub struct TrialResults(pub Vec<Evaluation>);

impl TrialResults {
    /// Has `learn` make a classifier of each trial's training samples, and measures it on the rest.
    pub fn measure(
        trials: &[Trial],
        mut learn: impl FnMut(&Dataset) -> Result<Classifier>,
        task: Task,
    ) -> Result<Self> {
        let run = |(index, Trial { train, test }): (usize, &Trial)| {
            let result = evaluate(&learn(train)?, test, task)?;
            log::info!("trial {} of {}: {:.1}%", index + 1, trials.len(), 100.0 * result.accuracy);
            Ok(result)
        };
        trials.iter().enumerate().map(run).collect::<Result<_>>().map(Self)
    }

    /// The mean and deviation of one figure.
    pub fn scatter(&self, figure: impl Fn(&Evaluation) -> f64) -> Scatter {
        let count = self.0.len() as f64;
        let mean = self.0.iter().map(&figure).sum::<f64>() / count;
        let squares: f64 = self.0.iter().map(|trial| (figure(trial) - mean).powi(2)).sum();
        Scatter { mean, deviation: (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()) }
    }
}
