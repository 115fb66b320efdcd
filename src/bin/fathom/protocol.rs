//! `fathom protocol`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::{self, Dataset, TrialOptions};
use fathom::learn::{self, Scatter, TrialResults};
use fathom::model::{ModelFile, ModelName, Recipe, Target};
use fathom::{Classifier, Model};

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};

/// Run a published benchmark: fit and measure a model for each of its trials
#[derive(Args)]
#[command(after_help = "Examples:
  fathom protocol washington rgbd-dataset/ --splits testinstance_ids.txt
  fathom protocol nyu-v2 nyu/ --recipe zaki2017 --from trained.onnx")]
pub struct Protocol {
    /// washington, washington-10, sun-rgbd, nyu-v1, nyu-v2 or 2d3d
    name: String,
    /// The data set as it was downloaded, or a folder with an index.csv
    dataset: PathBuf,
    /// What to fit [default: object or scene, as the benchmark is]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,
    /// Keep this model's streams, branches and inputs, and fit only a head
    #[arg(long, value_name = "MODEL")]
    from: Option<ModelName>,
    /// The published split [default: found in or beside the data set]
    #[arg(long, value_name = "FILE")]
    splits: Option<PathBuf>,
    /// The most trials [default: 10, where the benchmark has several]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=100))]
    trials: Option<u16>,
    /// Decides the random trials
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Protocol {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let protocol: dataset::Protocol = self.name.parse()?;
        let default = if protocol.target() == Target::Scene { "scene" } else { "object" };
        let mut recipe = Recipe::load(self.recipe.as_deref().unwrap_or(default))?;
        recipe.input.target = protocol.target();
        let mut from = self.from.as_ref().map(ModelFile::named).transpose()?;
        from.iter_mut().for_each(|model| model.metadata.input.target = protocol.target());
        let mut options = TrialOptions::default();
        options.splits = self.splits;
        options.count = self.trials.map(usize::from);
        options.seed = self.seed;
        let trials = protocol.trials(settings.dataset(&self.dataset)?, &options)?;

        let learn = |train: &Dataset| {
            let fitted = match &from {
                Some(model) => learn::refit(model.clone(), train, &recipe, settings.task(&Bar))?,
                None => learn::fit(train, &recipe, settings.task(&Bar))?,
            };
            Classifier::new(Model::new(&fitted.model, &settings.model_options())?)
        };
        Ok(print(summary(
            &TrialResults::measure(&trials, learn, settings.task(&Bar))?,
            settings.json,
        ))?)
    }
}

/// Both accuracies over the trials, as a line of text or of JSON.
pub fn summary(results: &TrialResults, json: bool) -> String {
    let overall = results.scatter(|trial| trial.accuracy);
    let by_class = results.scatter(|trial| trial.mean_class_accuracy);
    let samples: usize = results.0.iter().map(|trial| trial.samples).sum();
    if json {
        let all = serde_json::json!({
            "accuracy": overall.mean, "accuracy_deviation": overall.deviation,
            "mean_class_accuracy": by_class.mean, "mean_class_deviation": by_class.deviation,
            "samples": samples, "trials": results,
        });
        return all.to_string();
    }
    let [overall, by_class] = [overall, by_class].map(|Scatter { mean, deviation, .. }| {
        let deviation = deviation.map(|deviation| format!(" ± {:.1}", 100.0 * deviation));
        format!("{:.1}{}%", 100.0 * mean, deviation.unwrap_or_default())
    });
    let over = match results.0.len() {
        1 => format!("on {samples} samples"),
        count => format!("over {count} trials"),
    };
    format!("accuracy {overall}, mean-class {by_class}, {over}")
}
