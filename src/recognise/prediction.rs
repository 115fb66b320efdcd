//! A label and its confidence.

use crate::heads::best;

/// A label and how sure it is.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// `None` for dead input, or for something that the classifier does not know.
    pub label: Option<String>,
    /// The probability of the label, from 0 to 1; 0 where there is none.
    pub confidence: f32,
}

impl Prediction {
    /// The likeliest of `labels`, unless its score is below `threshold`.
    #[doc(hidden)]
    pub fn of(labels: &[String], scores: &[f32], threshold: f32) -> Self {
        let known = best(scores).filter(|&class| scores[class] >= threshold);
        known.map_or_else(Self::default, |class| Self {
            label: labels.get(class).cloned(),
            confidence: scores[class],
        })
    }
}
