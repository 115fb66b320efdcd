//! Measuring a classifier on labelled samples.

use serde::Serialize;

use crate::dataset::Dataset;
use crate::{Classifier, Error, Prediction, Result, Task, Threads};

const CONFIDENCE_BINS: usize = 10;

/// The answers whose confidence lies in one tenth of its range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ConfidenceBin {
    /// How many there were.
    pub samples: usize,
    /// Their mean confidence.
    pub confidence: f64,
    /// The share of them that were right.
    pub accuracy: f64,
}

/// How well a classifier did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The share of samples that were named rightly. An unknown counts as wrong.
    pub accuracy: f64,
    /// The mean of that share over the classes that have samples.
    pub mean_class_accuracy: f64,
    /// The 95% Wilson interval of `accuracy`, were the samples independent.
    pub accuracy_interval: [f64; 2],
    /// The same for `mean_class_accuracy`, where a small class counts for more.
    pub mean_class_interval: [f64; 2],
    /// How many samples there were.
    pub samples: usize,
    /// The gap between confidence and accuracy, averaged over ten bins of confidence by their size.
    pub calibration_error: f64,
    /// Those of the bins that are not empty.
    pub calibration: Vec<ConfidenceBin>,
    /// The classifier's labels, then any that only the data set has.
    pub labels: Vec<String>,
    /// A row for each true label, and a column for each answer; the last column is "unknown".
    pub confusion: Vec<Vec<usize>>,
    /// The answer for each sample, in the data set's order.
    #[serde(skip)]
    pub predictions: Vec<Prediction>,
}

/// Classifies every sample of `dataset`, just as a pipeline would.
pub fn evaluate(classifier: &Classifier, dataset: &Dataset, task: Task) -> Result<Evaluation> {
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
    task.begin("evaluating", dataset.samples.len());
    let predict = |sample| {
        task.step();
        classifier.classify(&dataset.load(sample)?.subject()?, Threads::ONE)
    };
    let predictions = task.threads.try_map(&dataset.samples, predict)?;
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
        let mut bins = vec![ConfidenceBin::default(); CONFIDENCE_BINS];
        for (truth, Prediction { label, confidence }) in truths.zip(&predictions) {
            let Some(truth) = place(Some(truth)) else { continue };
            let answer = place(label.as_deref()).unwrap_or(labels.len());
            confusion[truth][answer] += 1;
            let bin = ((confidence * CONFIDENCE_BINS as f32) as usize).min(CONFIDENCE_BINS - 1);
            bins[bin].samples += 1;
            bins[bin].confidence += f64::from(*confidence);
            bins[bin].accuracy += f64::from(answer == truth);
        }
        let gaps: f64 = bins.iter().map(|bin| (bin.confidence - bin.accuracy).abs()).sum();
        bins.retain(|bin| bin.samples > 0);
        for bin in &mut bins {
            bin.confidence /= bin.samples as f64;
            bin.accuracy /= bin.samples as f64;
        }
        let counts = confusion
            .iter()
            .enumerate()
            .map(|(i, row)| (row[i] as f64, row.iter().sum::<usize>() as f64));
        let counts: Vec<_> = counts.filter(|&(_, all)| all > 0.0).collect();
        let samples = predictions.len();
        let (accuracy, classes) = (
            counts.iter().map(|(right, _)| right).sum::<f64>() / samples as f64,
            counts.len() as f64,
        );
        let by_class = counts.iter().map(|(right, all)| right / all).sum::<f64>() / classes;
        // So many equally weighted samples would give the mean over classes its variance.
        let effective = classes.powi(2) / counts.iter().map(|(_, all)| all.recip()).sum::<f64>();
        Self {
            accuracy,
            mean_class_accuracy: by_class,
            accuracy_interval: wilson(accuracy, samples as f64),
            mean_class_interval: wilson(by_class, effective),
            calibration_error: gaps / samples as f64,
            calibration: bins,
            samples,
            labels,
            confusion,
            predictions,
        }
    }
}

/// The 95% interval of a `share` of so many `samples`.
fn wilson(share: f64, samples: f64) -> [f64; 2] {
    let pull = 1.96f64.powi(2) / samples;
    let reach = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    [-reach, reach].map(|reach| ((share + pull / 2.0 + reach) / (1.0 + pull)).clamp(0.0, 1.0))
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
        // SciPy's `binomtest(3, 5).proportion_ci(method="wilson")`.
        let [low, high] = result.accuracy_interval;
        assert!((low - 0.2307).abs() < 1e-4 && (high - 0.8824).abs() < 1e-4, "{low} {high}");
    }
}
