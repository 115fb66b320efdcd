//! A head fitted on a folder's embeddings, which also knows when it does not know.

mod lessons;

use crate::classify::{FeatureStore, Linear, Row, best, dot, ridge, softmax};
use crate::dataset::Dataset;
use crate::engine::Spread;
use crate::frame::Subject;
use crate::model::{Target, check_labels};
use crate::{Error, Model, Prediction, Progress, Result};
use lessons::{Lesson, each_lesson};

const RIDGE: f32 = 0.1;
/// Beyond about this many rows, neighbouring views of a class are averaged.
const ROW_BUDGET: usize = 2048;
/// A subject is unknown unless its embedding has this cosine with its class's mean...
const LIKENESS: f32 = 0.32;
/// ...or, in a class whose own views differ widely, this share of their usual cosine.
const SHARE_OF_USUAL: f32 = 0.7;
/// An object is at most this many times smaller or larger than the examples of its class.
const SIZE_RATIO: f32 = 1.5;
/// Being wider than a class's examples counts against it, by this much for each unit of the log
/// ratio beyond the slack. Unlike height, width hardly changes as a camera looks further down.
const WIDTH_PENALTY: f32 = 40.0;
const WIDTH_SLACK: f32 = 0.15;

pub(super) struct Taught {
    pub labels: Vec<String>,
    classes: Vec<Class>,
    head: Linear,
}

/// What is needed to tell a class from everything that was never taught.
struct Class {
    /// The mean embedding, of unit length.
    direction: Vec<f32>,
    least_likeness: f32,
    /// The least and greatest size, where the examples have masks and calibration.
    sizes_m: Option<[f32; 2]>,
    widest_m: Option<f32>,
}

impl Taught {
    pub fn fit(model: &Model, dataset: &Dataset, progress: &dyn Progress) -> Result<Self> {
        let labels = dataset.labels();
        check_labels(&labels).map_err(|problem| Error::dataset(&dataset.path, problem))?;
        let (mut classes, mut rows, mut store) = (Vec::new(), Vec::<Row>::new(), None);
        each_lesson(model, dataset, progress, |lesson| {
            let store = store.get_or_insert_with(|| FeatureStore::new(lesson.width));
            let (class, first) = (classes.len(), rows.len());
            let run = (2 * lesson.views.len()).div_ceil((ROW_BUDGET / labels.len()).max(2));
            for mirrored in [false, true] {
                for (place, views) in lesson.views.chunks(run).enumerate() {
                    let embeddings =
                        views.iter().map(|view| view.embeddings[usize::from(mirrored)].as_slice());
                    store.push(&unit(sum(embeddings, lesson.width)))?;
                    let group = lesson
                        .views
                        .iter()
                        .position(|v| v.group == views[0].group)
                        .map_or(place, |i| i / run);
                    rows.push(Row { class, group: first + group, original: !mirrored });
                }
            }
            classes.push(Class::new(&lesson));
            Ok(())
        })?;
        let mut store = store.ok_or_else(|| Error::dataset(&dataset.path, "it has no examples"))?;
        let (mut head, held_out) = ridge(&mut store, &rows, labels.len(), RIDGE, &())?;
        head.scale(held_out.gain());
        Ok(Self { labels, classes, head })
    }

    pub fn classify(&self, model: &Model, subject: &Subject, spread: Spread) -> Result<Prediction> {
        let Some(answer) = model.answer(subject, spread)? else { return Ok(Prediction::default()) };
        let mut logits = self.head.apply(&answer.embedding);
        let size_m = size_m(model, subject);
        // What leaves the frame may be larger than it looks.
        let (rect, bounds) = (subject.rect(), subject.frame().bounds());
        let cut = rect != bounds
            && rect.grown(1, bounds).area() < (rect.width() + 2) * (rect.height() + 2);
        let fits = |class: &Class| match (size_m, class.sizes_m) {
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
        let Some(class) = best(&logits).map(|class| &self.classes[class]) else {
            return Ok(Prediction::default());
        };
        let likeness = dot(&class.direction, &answer.embedding);
        log::debug!(
            "the nearest class has a likeness of {likeness:.2}, and needs {:.2}",
            class.least_likeness
        );
        if !fits(class) || likeness < class.least_likeness {
            return Ok(Prediction::default());
        }
        let mut prediction = Prediction::of(&self.labels, &softmax(&logits, 1.0), 0.0);
        // The head knows only its own classes: at the edge of one, it is as likely to be none.
        prediction.confidence *= softmax(&[likeness, class.least_likeness], 20.0)[0];
        Ok(prediction)
    }
}

impl Class {
    fn new(lesson: &Lesson) -> Self {
        let all = lesson.views.iter().flat_map(|view| view.embeddings.iter().map(Vec::as_slice));
        let total = sum(all, lesson.width);
        // Each view against the mean of the others.
        let likeness = |[own, mirrored]: &[Vec<f32>; 2]| {
            let others = total.iter().zip(own).zip(mirrored).map(|((total, a), b)| total - a - b);
            dot(own, &unit(others.collect()))
        };
        let count = lesson.views.len();
        let usual =
            lesson.views.iter().map(|view| likeness(&view.embeddings)).sum::<f32>() / count as f32;
        let lowered =
            if count > 1 { (SHARE_OF_USUAL * usual).max(LIKENESS / 2.0) } else { LIKENESS };
        let measured = || lesson.views.iter().filter_map(|view| view.size_m);
        let widest_m = measured().map(|[_, width]| width).reduce(f32::max);
        let sizes = || measured().map(|[size, _]| size);
        let sizes_m = sizes().reduce(f32::min).zip(sizes().reduce(f32::max)).map(Into::into);
        Self { direction: unit(total), least_likeness: lowered.min(LIKENESS), sizes_m, widest_m }
    }
}

/// An object's longer side and width, where it can be measured. A place has none.
fn size_m(model: &Model, subject: &Subject) -> Option<[f32; 2]> {
    (model.metadata().input.target == Target::Object).then(|| subject.size_m()).flatten()
}

fn sum<'a>(vectors: impl Iterator<Item = &'a [f32]>, width: usize) -> Vec<f32> {
    vectors.fold(vec![0.0; width], |mut sum, vector| {
        sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += value);
        sum
    })
}

fn unit(mut vector: Vec<f32>) -> Vec<f32> {
    let length = dot(&vector, &vector).sqrt().max(f32::EPSILON);
    vector.iter_mut().for_each(|value| *value /= length);
    vector
}
