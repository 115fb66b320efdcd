//! `fathom eval`.

use std::path::PathBuf;

use clap::Args;
use fathom::Classifier;
use fathom::dataset::Split;
use fathom::learn::{self, Evaluation};
use fathom::model::Target;
use fathom::output::plain;

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};

/// Measure a model: overall and mean-class accuracy, and the confusion matrix
#[derive(Args)]
#[command(after_help = "Example:\n  fathom eval scene nyu2/ --json")]
pub struct Eval {
    /// A built-in model, a model file, or a folder of example objects
    model: String,
    /// A data set; where it has a split, its test rows are used
    dataset: PathBuf,
}

impl Eval {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let mut dataset = settings.dataset(&self.dataset)?.split(Split::Test)?;
        dataset.samples.truncate(settings.frames.unwrap_or(usize::MAX));
        let classifier =
            Classifier::open(&self.model, Target::Object, &settings.classifier_options(), &Bar)?;
        let result = learn::evaluate(&classifier, &dataset, &Bar)?;
        Ok(print(if settings.json { serde_json::to_string(&result)? } else { table(&result) })?)
    }
}

fn table(result: &Evaluation) -> String {
    let labels: Vec<_> = result.labels.iter().map(|label| plain(label)).collect();
    let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).max(15);
    let heads: String = (1..=labels.len()).map(|number| format!("{number:>5}")).collect();
    let mut text = format!(
        "accuracy {:.1}%, mean-class {:.1}%, on {} samples\n\n    {:width$}{heads} none   right",
        100.0 * result.accuracy,
        100.0 * result.mean_class_accuracy,
        result.samples,
        "true \\ answered",
    );
    for (class, (label, row)) in labels.iter().zip(&result.confusion).enumerate() {
        let cells: String = row.iter().map(|count| format!("{count:>5}")).collect();
        text += &format!("\n{:>3} {label:width$}{cells}", class + 1);
        if let all @ 1.. = row.iter().sum::<usize>() {
            text += &format!("{:>7.1}%", 100.0 * row[class] as f64 / all as f64);
        }
    }
    text
}
