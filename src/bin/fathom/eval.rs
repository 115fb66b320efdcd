//! `fathom eval`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::{Dataset, Split, Trial};
use fathom::files::{OutputFile, OutputKind};
use fathom::learn::{self, CueStudy, Evaluation, Study, TrialResults, Variant};
use fathom::model::{ModelFile, Recipe, Target};
use fathom::output::plain;
use fathom::recognise::ClassifierName;
use fathom::teach::TaughtFolder;
use fathom::{Classifier, Model};

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};
use crate::output_files::output_files;

/// Measure a model: overall and mean-class accuracy, and the confusion matrix
#[derive(Args)]
#[command(after_help = "Examples:
  fathom eval scene nyu2/ --json
  fathom eval rooms.onnx rooms/ --report rooms.html")]
pub struct Eval {
    /// A built-in model, a model file, or a taught folder
    model: ClassifierName,
    /// A data set; where it has a split, its test rows are used
    dataset: PathBuf,
    /// Write one page with the figures, the branches compared, and the worst mistakes
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Also compare the model's branches, with heads fitted on the training rows
    #[arg(long)]
    branches: bool,
    /// Save the embedding of every row, whatever its split, and list the rows in FILE.rows.csv
    #[arg(long, value_name = "FILE.npy")]
    features: Option<PathBuf>,
    /// Save the whole of this branch, counted from 0, in place of the embedding
    #[arg(long, value_name = "N", requires = "features")]
    features_of: Option<usize>,
    /// Instead, so many times: leave out one instance of each class, fit a new head, and test on those
    #[arg(long, value_name = "N", conflicts_with_all = ["report", "branches", "features"],
          value_parser = clap::value_parser!(u16).range(1..=100))]
    trials: Option<u16>,
}

impl Eval {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let (all, mut outputs) = (settings.dataset(&self.dataset)?, output_files(settings));
        outputs.protect(all.files()).protect(self.model.path());
        let report = self.report.as_ref().map(|path| outputs.claim(path, OutputKind::REPORT));
        let report = report.transpose()?;
        self.features.as_ref().map(|path| outputs.claim_features(path)).transpose()?;
        let printed = all.with_readable(settings.task(&Bar), |readable| {
            let unreadable = all.samples.len() - readable.samples.len();
            self.measure(readable, unreadable, report.as_ref(), settings)
        })?;
        Ok(printed.map_or(Ok(()), print)?)
    }

    /// Writes the files that were asked for, and gives what is to be printed.
    fn measure(
        &self,
        all: &Dataset,
        unreadable: usize,
        report: Option<&OutputFile>,
        settings: &Settings,
    ) -> fathom::Result<Option<String>> {
        if let Some(count) = self.trials {
            let results = over_trials(&self.model.to_string(), all, count.into(), settings)?;
            return Ok(Some(crate::protocol::summary(&results, settings.json)));
        }
        let first = |mut dataset: Dataset| {
            dataset.samples.truncate(settings.frame_limit());
            dataset
        };
        let target = self
            .model
            .folder()
            .and_then(|folder| TaughtFolder::new(folder).target())
            .unwrap_or(Target::Object);
        let open = || {
            Classifier::open(
                &self.model,
                target,
                &settings.classifier_options(),
                settings.task(&Bar),
            )
        };
        if let Some(path) = &self.features {
            let (taught, name) = match self.model.model() {
                Some(name) => (false, name),
                None => (true, open()?.model().name().into()),
            };
            let model = ModelFile::named(&name)?;
            learn::save_features(
                &model,
                self.features_of,
                &first(all.clone()),
                path,
                settings.task(&Bar),
            )?;
            // An embedding has nothing more to measure.
            if !taught && model.metadata.labels.is_empty() && self.report.is_none() {
                return Ok(None);
            }
        }
        let (test, classifier) = (first(all.split(Split::Test)?), open()?);
        let result = learn::evaluate(&classifier, &test, settings.task(&Bar))?;
        let compare = || {
            let model = ModelFile::open(classifier.model().name())?;
            learn::study(model, &trial(all, &test)?, settings.task(&Bar))
        };
        let study = match (self.branches, &self.report) {
            (true, _) => Some(compare()?),
            (_, Some(_)) => compare().map_err(|e| log::warn!("no branches are compared: {e}")).ok(),
            _ => None,
        };
        if let Some(report) = report {
            let page = learn::report(&self.model.to_string(), &test, &result, study.as_ref())?;
            report.write(page.as_bytes())?;
        }
        Ok(Some(match (settings.json, study) {
            (true, study) => serde_json::to_string(&Printed { result, unreadable, study })
                .expect("the figures are plain data"),
            (false, None) => table(&result),
            (false, Some(study)) => format!("{}\n\n{}", table(&result), branch_table(&study)),
        }))
    }
}

#[derive(serde::Serialize)]
struct Printed {
    #[serde(flatten)]
    result: Evaluation,
    /// How many of the data set's samples were left out because they cannot be read.
    unreadable: usize,
    #[serde(rename = "branches", skip_serializing_if = "Option::is_none")]
    study: Option<Study>,
}

/// Keeps the model's features, and fits the head of the built-in recipe of its kind for each trial.
fn over_trials(
    name: &str,
    all: &Dataset,
    count: usize,
    settings: &Settings,
) -> fathom::Result<TrialResults> {
    let (model, trials) = (ModelFile::open(name)?, Trial::leave_one_instance_out(all, count, 0)?);
    if model.metadata.sparse.is_some() {
        let study = CueStudy::of_model(&model, all, &Recipe::load("yu2012")?, settings.task(&Bar))?;
        return Ok(study.measure(study.cues(), &trials, settings.threads()));
    }
    let recipe = Recipe::load(if model.metadata.input.target == Target::Scene {
        "scene"
    } else {
        "object"
    })?;
    let learn = |train: &Dataset| {
        let fitted = learn::refit(model.clone(), train, &recipe, settings.task(&Bar))?;
        Classifier::new(Model::new(&fitted.model, &settings.model_options())?)
    };
    TrialResults::measure(&trials, learn, settings.task(&Bar))
}

/// The training rows against `test`; or, where there are none, half of its groups against the rest.
fn trial(all: &Dataset, test: &Dataset) -> fathom::Result<Trial> {
    let train = all.filter(|sample| sample.split == Some(Split::Train));
    let (train, test) =
        if train.samples.is_empty() { test.hold_out(0.5, 0)? } else { (train, test.clone()) };
    Ok(Trial::new(train, test))
}

fn branch_table(Study { variants, .. }: &Study) -> String {
    let width = variants.iter().map(|variant| variant.name.len()).max().unwrap_or(0).max(20);
    let both = |result: &Evaluation| {
        format!("{:>9.1} / {:4.1}", 100.0 * result.accuracy, 100.0 * result.mean_class_accuracy)
    };
    let mut text = format!("{:width$}{:>16}{:>16}", "overall / mean-class", "with PCA", "without");
    for Variant { name, with_pca, without_pca, .. } in variants {
        text += &format!("\n{:width$}{}{}", plain(name), both(with_pca), both(without_pca));
    }
    text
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
