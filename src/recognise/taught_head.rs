//! A head that was fitted on a folder's embeddings, and that also knows when it does not know.

use std::sync::Arc;

use half::f16;

use super::{Model, Prediction};
use crate::dataset::Sample;
use crate::frame::{Subject, Target};
use crate::heads::{Linear, Row, best, dot, softmax};
use crate::{Result, Threads};

/// An object is at most this many times smaller or larger than the examples of its class.
const SIZE_RATIO: f32 = 1.5;
/// Being wider than a class's examples counts against it, by this much for each unit of the log
/// ratio beyond the slack. Unlike height, width hardly changes as a camera looks further down.
const WIDTH_PENALTY: f32 = 40.0;
const WIDTH_SLACK: f32 = 0.15;

pub(crate) struct TaughtHead {
    pub labels: Vec<String>,
    pub classes: Vec<Arc<TaughtClass>>,
    pub head: Option<Linear>,
}

/// What is needed to fit a class again, and to tell it from everything that was never taught.
pub(crate) struct TaughtClass {
    /// The same for as long as the class's files and its share of the rows are.
    pub key: Option<(String, usize)>,
    pub views: usize,
    pub previews: Vec<Sample>,
    /// Embeddings or their means; their groups count from 0, and all have the class 0.
    pub rows: Vec<(Row, Vec<f16>)>,
    /// The mean embedding, of unit length.
    pub direction: Vec<f32>,
    pub least_likeness: f32,
    /// The least and greatest size, where the examples have masks and calibration.
    pub sizes_m: Option<[f32; 2]>,
    pub widest_m: Option<f32>,
}

impl TaughtHead {
    pub fn classify(
        &self,
        model: &Model,
        subject: &Subject,
        threads: Threads,
    ) -> Result<Prediction> {
        let Some(head) = &self.head else { return Ok(Prediction::default()) };
        let Some(answer) = model.answer(subject, threads)? else {
            return Ok(Prediction::default());
        };
        let mut logits = head.apply(&answer.embedding);
        let size_m = size_m(model, subject);
        // What leaves the frame may be larger than it looks.
        let (rect, bounds) = (subject.rect(), subject.frame().bounds());
        let cut = rect != bounds && rect.touches_edge(bounds);
        let fits = |class: &TaughtClass| match (size_m, class.sizes_m) {
            (Some([size, _]), Some([least, most])) => {
                (cut || size * SIZE_RATIO >= least) && size <= most * SIZE_RATIO
            }
            _ => true,
        };
        for (logit, class) in logits.iter_mut().zip(&self.classes) {
            let excess = size_m
                .zip(class.widest_m)
                .map_or(0.0, |([_, width], widest)| (width / widest).ln());
            let penalty = WIDTH_PENALTY * (excess - WIDTH_SLACK).max(0.0);
            *logit = if fits(class) { *logit - penalty } else { f32::MIN };
        }
        let Some(index) = best(&logits).filter(|&index| logits[index] > f32::MIN) else {
            return Ok(Prediction::default());
        };
        let class = &self.classes[index];
        let (likeness, least) = (dot(&class.direction, &answer.embedding), class.least_likeness);
        log::debug!(
            "{:?} has a likeness of {likeness:.2}, and needs {least:.2}",
            self.labels[index]
        );
        // The head's second choice is not tried: a printed mug is more like a can than a plain mug.
        if likeness < least {
            return Ok(Prediction::default());
        }
        let mut prediction = Prediction::of(&self.labels, &softmax(&logits, 1.0), 0.0);
        // The head knows only its own classes: at the edge of one, it is as likely to be none.
        prediction.confidence *= softmax(&[likeness, least], 10.0)[0];
        Ok(prediction)
    }
}

/// An object's longer side and width, where it can be measured. A place has none.
pub(crate) fn size_m(model: &Model, subject: &Subject) -> Option<[f32; 2]> {
    (model.metadata().input.target == Target::Object).then(|| subject.size_m()).flatten()
}
