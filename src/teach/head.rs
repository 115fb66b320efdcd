//! Fitting the head of a taught folder, and the limits beyond which a subject is unknown.

use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::embeddings::{ClassExamples, Embedder, Example};
use super::folder::lesson_of;
use crate::dataset::Dataset;
use crate::heads::{FeatureStore, Linear, Row, dot, ridge};
use crate::model::check_labels;
use crate::recognise::{TaughtClass, TaughtHead};
use crate::{Error, Model, Result, Task};

const RIDGE: f32 = 0.1;
/// Beyond about this many rows, neighbouring views of a class are averaged.
const ROW_BUDGET: usize = 2048;
/// A subject is unknown unless its embedding has this cosine with its class's mean...
const LIKENESS: f32 = 0.32;
/// ...or this, if the class was taught through a camera: all that one camera sees is a little alike...
const LIKENESS_OF_LESSONS: f32 = 0.38;
/// ...or, in a class whose own views differ widely, this share of their usual cosine.
const SHARE_OF_USUAL: f32 = 0.7;
/// How many of a class's examples are kept to show to people.
const PREVIEWS: usize = 8;

/// Fits the head. Classes that `earlier`, on the same model, has unchanged are taken from it.
pub(super) fn fit(
    model: &Model,
    dataset: &Dataset,
    earlier: Option<&Arc<TaughtHead>>,
    task: Task,
) -> Result<Arc<TaughtHead>> {
    let labels = dataset.labels();
    check_labels(&labels).map_err(|problem| Error::dataset(&dataset.path, problem))?;
    let embedder = Embedder::new(model, dataset, task)?;
    // A power of two, so that one more class seldom changes the others.
    let share = 1 << (ROW_BUDGET / labels.len().max(1)).max(2).ilog2();
    let class = |(index, label): (usize, &String)| {
        let key = embedder.fingerprint(index).map(|fingerprint| (fingerprint, share));
        let kept = earlier.and_then(|old| old.classes.get(old.labels.binary_search(label).ok()?));
        let class = match kept.filter(|kept| key.is_some() && kept.key == key) {
            Some(kept) => Some(kept.clone()),
            None => embedder
                .examples(index, task)?
                .map(|examples| TaughtClass::new(&examples, share, key).into())
                // A run keeps a class whose files have all gone bad.
                .or(kept.cloned()),
        };
        Ok(class.map(|class| (label.clone(), class)))
    };
    let usable = labels.iter().enumerate().map(class).filter_map(Result::transpose);
    let (labels, classes) = usable.collect::<Result<(Vec<_>, Vec<Arc<TaughtClass>>)>>()?;
    embedder.finish();
    if let (None, [], Some(first)) = (earlier, &classes[..], dataset.samples.first()) {
        // With nothing left to carry on with, the damage is an error.
        dataset.load(first)?;
    }
    if let Some(earlier) = earlier.filter(|old| old.labels == labels)
        && classes.iter().zip(&earlier.classes).all(|(new, old)| Arc::ptr_eq(new, old))
    {
        return Ok(earlier.clone());
    }
    let head = (!classes.is_empty()).then(|| fit_linear(&classes, task)).transpose()?;
    Ok(Arc::new(TaughtHead { labels, classes, head }))
}

fn fit_linear(classes: &[Arc<TaughtClass>], task: Task) -> Result<Linear> {
    let (mut store, mut rows) = (FeatureStore::new(classes[0].direction.len()), Vec::new());
    for (index, class) in classes.iter().enumerate() {
        let first = rows.len();
        for (row, values) in &class.rows {
            store.push(&values.to_f32_vec())?;
            rows.push(Row { class: index, group: first + row.group, ..*row });
        }
    }
    let (mut head, held_out) =
        ridge(&mut store, &rows, classes.len(), RIDGE, task.reporting_to(&()))?;
    head.scale(held_out.gain());
    Ok(head)
}

/// At most `share` rows for a class: runs of neighbouring views, as they are and mirrored.
fn rows(examples: &ClassExamples, share: usize) -> Vec<(Row, Vec<f16>)> {
    let run = (2 * examples.views.len()).div_ceil(share);
    let side = |mirrored: bool| {
        examples.views.chunks(run).map(move |views| {
            let embeddings = views.iter().map(|view| &view.embeddings[usize::from(mirrored)][..]);
            let mean = unit(sum(embeddings, examples.width)).into_iter().map(f16::from_f32);
            (Row { class: 0, group: views[0].group / run, original: !mirrored }, mean.collect())
        })
    };
    side(false).chain(side(true)).collect()
}

impl TaughtClass {
    fn new(examples: &ClassExamples, share: usize, key: Option<(String, usize)>) -> Self {
        let all = examples.views.iter().flat_map(|view| view.embeddings.iter().map(Vec::as_slice));
        let total = sum(all, examples.width);
        // Each view against the mean of the others.
        let likeness = |[own, mirrored]: &[Vec<f32>; 2]| {
            let others = total.iter().zip(own).zip(mirrored).map(|((total, a), b)| total - a - b);
            dot(own, &unit(others.collect()))
        };
        let count = examples.views.len();
        let usual = examples.views.iter().map(|view| likeness(&view.embeddings)).sum::<f32>()
            / count as f32;
        let is_lesson = |view: &Example| lesson_of(view.sample).is_some();
        let most =
            if examples.views.iter().all(is_lesson) { LIKENESS_OF_LESSONS } else { LIKENESS };
        let lowered = if count > 1 { (SHARE_OF_USUAL * usual).max(most / 2.0) } else { most };
        let measured = || examples.views.iter().filter_map(|view| view.size_m);
        let widest_m = measured().map(|[_, width]| width).reduce(f32::max);
        let sizes = || measured().map(|[size, _]| size);
        let sizes_m = sizes().reduce(f32::min).zip(sizes().reduce(f32::max)).map(Into::into);
        let previews = examples.views.iter().step_by(count.div_ceil(PREVIEWS));
        Self {
            key,
            views: count,
            previews: previews.map(|view| view.sample.clone()).collect(),
            rows: rows(examples, share),
            direction: unit(total),
            least_likeness: lowered.min(most),
            sizes_m,
            widest_m,
        }
    }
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
