//! Trying a model on this machine, beside the one that it would replace.

use std::time::{Duration, Instant};

use fathom::dataset::Dataset;
use fathom::frame::Frame;
use fathom::learn::evaluate;
use fathom::model::ModelFile;
use fathom::source::sim::{Kind, Sim};
use fathom::{Classifier, Error, ErrorKind, Model, ModelOptions, Task};
use serde::Serialize;

/// The share of a data set that an update may lose.
const ACCURACY_SLACK: f64 = 0.01;

/// What a model must get through before it is used.
#[derive(Clone, Default)]
pub struct ModelCheck {
    /// How the robot runs its models.
    pub options: ModelOptions,
    /// Frames that it must answer. With none, a few are simulated.
    pub frames: Vec<Frame>,
    /// Labelled frames, on which it may be at most one point less accurate than the one in use.
    pub dataset: Option<Dataset>,
    /// The longest that a frame may take.
    pub limit_ms: Option<f64>,
}

/// How one model did.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figures {
    /// The median time from a frame to its answer.
    pub frame_ms: f64,
    /// On the check's data set, if it has one.
    pub accuracy: Option<f64>,
}

/// A check that was passed.
#[derive(Clone, Debug, Serialize)]
pub struct CheckPassed {
    /// The new model.
    pub new: Figures,
    /// The one before, unless it no longer ran.
    pub old: Option<Figures>,
    /// The labels that only the one before had.
    pub lost_labels: Vec<String>,
}

impl ModelCheck {
    /// The figures of both models, or why `new` may not replace `old`.
    pub(super) fn compare(
        &self,
        new: &ModelFile,
        old: Option<&ModelFile>,
        task: Task,
    ) -> Result<CheckPassed, String> {
        old.map_or(Ok(()), |old| does_the_same_job(new, old))?;
        let figures = self.measure(new, task).map_err(|error| error.to_string())?;
        if let Some(limit) = self.limit_ms.filter(|&limit| figures.frame_ms > limit) {
            return Err(format!(
                "a frame takes {:.1} ms, and the limit is {limit}",
                figures.frame_ms
            ));
        }
        let labels = old.iter().flat_map(|old| &old.metadata.labels);
        let lost_labels = labels.filter(|l| !new.metadata.labels.contains(l)).cloned().collect();
        let old =
            old.and_then(|old| self.measure(old, task).inspect_err(|e| log::warn!("{e}")).ok());
        if let (Some(new), Some(old)) = (figures.accuracy, old.and_then(|old| old.accuracy))
            && new < old - ACCURACY_SLACK
        {
            let [new, old] = [new, old].map(|share| 100.0 * share);
            return Err(format!("the new model scores {new:.1}%, and the one in use {old:.1}%"));
        }
        Ok(CheckPassed { new: figures, old, lost_labels })
    }

    fn measure(&self, file: &ModelFile, task: Task) -> fathom::Result<Figures> {
        let model = Model::new(file, &self.options)?;
        let simulate =
            |kind| Ok(Sim::alone(kind, 0).with_resolution(320, 240)?.render_on(task.threads, 0).0);
        let kinds = Kind::ALL.into_iter().take(if self.frames.is_empty() { 3 } else { 0 });
        let simulated = kinds.map(simulate).collect::<fathom::Result<Vec<_>>>()?;
        let mut times = Vec::new();
        for frame in self.frames.iter().chain(&simulated) {
            let start = Instant::now();
            times.extend(model.answer(&frame.into(), task.threads)?.map(|_| start.elapsed()));
        }
        times.sort();
        let median: &Duration = times.get(times.len() / 2).ok_or_else(|| {
            Error::new(
                ErrorKind::Model,
                format!("model {}: it answers none of the frames that it was tried on", file.name),
            )
        })?;
        let score = |dataset| evaluate(&Classifier::new(model)?, dataset, task);
        let accuracy = self.dataset.as_ref().map(score).transpose()?.map(|scored| scored.accuracy);
        Ok(Figures { frame_ms: median.as_micros() as f64 / 1e3, accuracy })
    }
}

fn does_the_same_job(new: &ModelFile, old: &ModelFile) -> Result<(), String> {
    let (name, new, old) = (&new.name, &new.metadata, &old.metadata);
    let (target, wanted) = (new.input.target, old.input.target);
    if target != wanted {
        Err(format!("{name} is made for the {target:?} target, and the one in use for {wanted:?}"))
    } else if new.labels.is_empty() && !old.labels.is_empty() {
        Err(format!("{name} has no labels, and the one in use has"))
    } else if new.embedding_length() == 0 && old.labels.is_empty() {
        Err(format!("{name} has no embedding, which is what the one in use is for"))
    } else {
        Ok(())
    }
}
