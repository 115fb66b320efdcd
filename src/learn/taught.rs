//! A head fitted on a folder's embeddings, which also knows when it does not know.

mod cache;
mod lessons;

use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::classify::{FeatureStore, Linear, Row, best, dot, ridge, softmax};
use crate::dataset::{Dataset, Sample};
use crate::engine::Spread;
use crate::frame::Subject;
use crate::model::{Target, check_labels};
use crate::{Error, Model, Prediction, Progress, Result};
use lessons::{Course, Example, Lesson};

const RIDGE: f32 = 0.1;
/// Beyond about this many rows, neighbouring views of a class are averaged.
const ROW_BUDGET: usize = 2048;
/// A subject is unknown unless its embedding has this cosine with its class's mean...
const LIKENESS: f32 = 0.32;
/// ...or this, if the class was taught through a camera: all that one camera sees is a little alike...
const LIKENESS_OF_LESSONS: f32 = 0.38;
/// ...or, in a class whose own views differ widely, this share of their usual cosine.
const SHARE_OF_USUAL: f32 = 0.7;
/// An object is at most this many times smaller or larger than the examples of its class.
const SIZE_RATIO: f32 = 1.5;
/// Being wider than a class's examples counts against it, by this much for each unit of the log
/// ratio beyond the slack. Unlike height, width hardly changes as a camera looks further down.
const WIDTH_PENALTY: f32 = 40.0;
const WIDTH_SLACK: f32 = 0.15;

/// How many of a class's examples are kept to show to people.
const PREVIEWS: usize = 8;

pub(super) struct Taught {
    pub labels: Vec<String>,
    pub classes: Vec<Arc<Class>>,
    head: Option<Linear>,
}

/// What is needed to fit a class again, and to tell it from everything that was never taught.
pub(super) struct Class {
    /// The same for as long as the class's files and its share of the rows are.
    key: Option<(String, usize)>,
    pub views: usize,
    pub previews: Vec<Sample>,
    /// Embeddings or their means; their groups count from 0, and all have the class 0.
    rows: Vec<(Row, Vec<f16>)>,
    /// The mean embedding, of unit length.
    direction: Vec<f32>,
    least_likeness: f32,
    /// The least and greatest size, where the examples have masks and calibration.
    sizes_m: Option<[f32; 2]>,
    widest_m: Option<f32>,
}

impl Taught {
    /// Fits the head. Classes that `earlier`, on the same model, has unchanged are taken from it.
    pub fn fit(
        model: &Model,
        dataset: &Dataset,
        earlier: Option<&Arc<Self>>,
        progress: &dyn Progress,
    ) -> Result<Arc<Self>> {
        let labels = dataset.labels();
        check_labels(&labels).map_err(|problem| Error::dataset(&dataset.path, problem))?;
        let course = Course::new(model, dataset, progress)?;
        // A power of two, so that one more class seldom changes the others.
        let share = 1 << (ROW_BUDGET / labels.len().max(1)).max(2).ilog2();
        let class = |(index, label): (usize, &String)| {
            let key = course.fingerprint(index).map(|fingerprint| (fingerprint, share));
            let kept =
                earlier.and_then(|old| old.classes.get(old.labels.binary_search(label).ok()?));
            let class = match kept.filter(|kept| key.is_some() && kept.key == key) {
                Some(kept) => Some(kept.clone()),
                None => course
                    .lesson(index, progress)?
                    .map(|lesson| Class::new(&lesson, share, key).into())
                    // A run keeps a class whose files have all gone bad.
                    .or(kept.cloned()),
            };
            Ok(class.map(|class| (label.clone(), class)))
        };
        let usable = labels.iter().enumerate().map(class).filter_map(Result::transpose);
        let (labels, classes) = usable.collect::<Result<(Vec<_>, Vec<Arc<Class>>)>>()?;
        course.finish();
        if let (None, [], Some(first)) = (earlier, &classes[..], dataset.samples.first()) {
            // With nothing left to carry on with, the damage is an error.
            dataset.load(first)?;
        }
        if let Some(earlier) = earlier.filter(|old| old.labels == labels)
            && classes.iter().zip(&earlier.classes).all(|(new, old)| Arc::ptr_eq(new, old))
        {
            return Ok(earlier.clone());
        }
        let head = (!classes.is_empty()).then(|| fit_head(&classes)).transpose()?;
        Ok(Arc::new(Self { labels, classes, head }))
    }

    pub fn classify(&self, model: &Model, subject: &Subject, spread: Spread) -> Result<Prediction> {
        let Some(head) = &self.head else { return Ok(Prediction::default()) };
        let Some(answer) = model.answer(subject, spread)? else { return Ok(Prediction::default()) };
        let mut logits = head.apply(&answer.embedding);
        let size_m = size_m(model, subject);
        // What leaves the frame may be larger than it looks.
        let (rect, bounds) = (subject.rect(), subject.frame().bounds());
        let cut = rect != bounds && rect.touches_edge(bounds);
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

fn fit_head(classes: &[Arc<Class>]) -> Result<Linear> {
    let (mut store, mut rows) = (FeatureStore::new(classes[0].direction.len()), Vec::new());
    for (index, class) in classes.iter().enumerate() {
        let first = rows.len();
        for (row, values) in &class.rows {
            store.push(&values.to_f32_vec())?;
            rows.push(Row { class: index, group: first + row.group, ..*row });
        }
    }
    let (mut head, held_out) = ridge(&mut store, &rows, classes.len(), RIDGE, &())?;
    head.scale(held_out.gain());
    Ok(head)
}

/// At most `share` rows for a class: runs of neighbouring views, as they are and mirrored.
fn rows(lesson: &Lesson, share: usize) -> Vec<(Row, Vec<f16>)> {
    let run = (2 * lesson.views.len()).div_ceil(share);
    let side = |mirrored: bool| {
        lesson.views.chunks(run).map(move |views| {
            let embeddings = views.iter().map(|view| &view.embeddings[usize::from(mirrored)][..]);
            let mean = unit(sum(embeddings, lesson.width)).into_iter().map(f16::from_f32);
            (Row { class: 0, group: views[0].group / run, original: !mirrored }, mean.collect())
        })
    };
    side(false).chain(side(true)).collect()
}

impl Class {
    fn new(lesson: &Lesson, share: usize, key: Option<(String, usize)>) -> Self {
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
        let is_lesson = |view: &Example| view.sample.lesson().is_some();
        let most = if lesson.views.iter().all(is_lesson) { LIKENESS_OF_LESSONS } else { LIKENESS };
        let lowered = if count > 1 { (SHARE_OF_USUAL * usual).max(most / 2.0) } else { most };
        let measured = || lesson.views.iter().filter_map(|view| view.size_m);
        let widest_m = measured().map(|[_, width]| width).reduce(f32::max);
        let sizes = || measured().map(|[size, _]| size);
        let sizes_m = sizes().reduce(f32::min).zip(sizes().reduce(f32::max)).map(Into::into);
        let previews = lesson.views.iter().step_by(count.div_ceil(PREVIEWS));
        Self {
            key,
            views: count,
            previews: previews.map(|view| view.sample.clone()).collect(),
            rows: rows(lesson, share),
            direction: unit(total),
            least_likeness: lowered.min(most),
            sizes_m,
            widest_m,
        }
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
