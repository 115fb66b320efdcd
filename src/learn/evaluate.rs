//! Measuring a classifier on labelled samples.

use rayon::prelude::*;
use serde::Serialize;

use super::Classifier;
use crate::dataset::Dataset;
use crate::engine::Spread;
use crate::{Error, Prediction, Progress, Result};

const CONFIDENCE_BINS: usize = 10;

/// How well a classifier did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The share of samples that were named rightly. An unknown counts as wrong.
    pub accuracy: f64,
    /// The mean of that share over the classes that have samples.
    pub mean_class_accuracy: f64,
    /// How many samples there were.
    pub samples: usize,
    /// The gap between confidence and accuracy, averaged over ten bins of confidence by their size.
    pub calibration_error: f64,
    /// The classifier's labels, then any that only the data set has.
    pub labels: Vec<String>,
    /// A row for each true label, and a column for each answer; the last column is "unknown".
    pub confusion: Vec<Vec<usize>>,
    /// The answer for each sample, in the data set's order.
    #[serde(skip)]
    pub predictions: Vec<Prediction>,
}

/// Classifies every sample of `dataset`, just as a pipeline would.
pub fn evaluate(
    classifier: &Classifier,
    dataset: &Dataset,
    progress: &dyn Progress,
) -> Result<Evaluation> {
    let known = classifier.labels();
    let new: Vec<_> = dataset.labels().into_iter().filter(|label| !known.contains(label)).collect();
    if dataset.samples.iter().all(|sample| new.binary_search(&sample.label).is_ok()) {
        let problem = format!("it has none of the model's labels ({})", known.join(", "));
        return Err(Error::dataset(&dataset.path, problem));
    }
    if !new.is_empty() {
        log::warn!(
            "the model lacks the labels {}, so their samples count as wrong",
            new.join(", ")
        );
    }
    progress.begin("evaluating", dataset.samples.len());
    let predict = |sample| {
        progress.step();
        classifier.classify(&dataset.load(sample)?.subject()?, Spread::Serial)
    };
    let predictions = dataset.samples.par_iter().map(predict).collect::<Result<_>>()?;
    let truths = dataset.samples.iter().map(|sample| sample.label.as_str());
    Ok(Evaluation::new([known, &new].concat(), truths, predictions))
}

impl Evaluation {
    /// Counts `predictions` against `truths`, all of which are among `labels`.
    pub(crate) fn new<'a>(
        labels: Vec<String>,
        truths: impl Iterator<Item = &'a str>,
        predictions: Vec<Prediction>,
    ) -> Self {
        let place =
            |label: Option<&str>| labels.iter().position(|known| Some(known.as_str()) == label);
        let mut confusion = vec![vec![0; labels.len() + 1]; labels.len()];
        let mut gaps = [0.0; CONFIDENCE_BINS];
        for (truth, Prediction { label, confidence }) in truths.zip(&predictions) {
            let Some(truth) = place(Some(truth)) else { continue };
            let answer = place(label.as_deref()).unwrap_or(labels.len());
            confusion[truth][answer] += 1;
            let bin = ((confidence * CONFIDENCE_BINS as f32) as usize).min(CONFIDENCE_BINS - 1);
            gaps[bin] += f64::from(*confidence) - f64::from(answer == truth);
        }
        let counts = confusion
            .iter()
            .enumerate()
            .map(|(i, row)| (row[i] as f64, row.iter().sum::<usize>() as f64));
        let counts: Vec<_> = counts.filter(|&(_, all)| all > 0.0).collect();
        let samples = predictions.len();
        Self {
            accuracy: counts.iter().map(|(right, _)| right).sum::<f64>() / samples as f64,
            mean_class_accuracy: counts.iter().map(|(right, all)| right / all).sum::<f64>()
                / counts.len() as f64,
            calibration_error: gaps.iter().map(|gap| gap.abs()).sum::<f64>() / samples as f64,
            samples,
            labels,
            confusion,
            predictions,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_accuracies_differ_on_unequal_classes_and_unknown_is_wrong() {
        let answer =
            |label: Option<&str>| Prediction { label: label.map(String::from), confidence: 0.75 };
        let answers = [Some("a"), Some("a"), Some("a"), None, Some("a")].map(answer).into();
        let labels = ["a", "b", "unused"].map(String::from).into();
        let result = Evaluation::new(labels, ["a", "a", "a", "a", "b"].into_iter(), answers);
        assert_eq!((result.accuracy, result.mean_class_accuracy), (0.6, 0.375));
        assert_eq!(result.confusion[..2], [[3, 0, 0, 1], [1, 0, 0, 0]]);
        assert!((result.calibration_error - 0.15).abs() < 1e-9);
    }
}
