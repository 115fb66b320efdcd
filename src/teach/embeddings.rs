//! The embeddings of each class's examples.

use std::collections::{BTreeMap, HashMap};

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::cache::{Cache, fingerprint};
use crate::dataset::{Dataset, Pixels, Sample, View, augment, warn_left_out};
use crate::error::Hint;
use crate::model::AugmentSpec;
use crate::recognise::size_m;
use crate::{Error, Model, Result, Task, Threads};

/// One class's usable examples; there is at least one.
pub(super) struct ClassExamples<'a> {
    /// The length of an embedding.
    pub width: usize,
    pub views: Vec<Example<'a>>,
}

pub(super) struct Example<'a> {
    pub sample: &'a Sample,
    /// As it is, and mirrored.
    pub embeddings: [Vec<f32>; 2],
    pub size_m: Option<[f32; 2]>,
    /// The place of the first example that it is held out together with.
    pub group: usize,
}

/// A data set's classes, in the order of its labels.
pub(super) struct Embedder<'a> {
    model: &'a Model,
    dataset: &'a Dataset,
    classes: Vec<Vec<Batch<'a>>>,
    cache: Option<Cache>,
}

/// A class's examples in one folder, which are cached together.
struct Batch<'a> {
    samples: Vec<&'a Sample>,
    fingerprint: Option<String>,
}

impl<'a> Embedder<'a> {
    pub fn new(model: &'a Model, dataset: &'a Dataset, task: Task) -> Result<Self> {
        if model.metadata().embedding_length() == 0 {
            let problem =
                "it has no embedding to fit a folder on".hint("name another with `embedding`");
            return Err(Error::model(model.name(), problem));
        }
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for sample in &dataset.samples {
            classes.entry(&sample.label).or_default().push(sample);
        }
        let together = |a: &&Sample, b: &&Sample| match (&a.pixels, &b.pixels) {
            (Pixels::Files(a), Pixels::Files(b)) => a.color.parent() == b.color.parent(),
            _ => true,
        };
        let batch = |samples: &[&'a Sample]| Batch {
            samples: samples.into(),
            fingerprint: fingerprint(dataset, samples),
        };
        let batches = |(_, samples): (_, Vec<_>)| samples.chunk_by(together).map(batch).collect();
        let classes: Vec<Vec<_>> = task.threads.map(classes, batches);
        let embedder = Self { model, dataset, classes, cache: Cache::of(model, dataset) };

        let is_cached =
            |batch| embedder.entry(batch).is_some_and(|(cache, name)| cache.holds(name));
        let missing = embedder.classes.iter().flatten().filter(|&batch| !is_cached(batch));
        if let count @ 1.. = missing.map(|batch| batch.samples.len()).sum() {
            task.begin("learning the examples", count);
        }
        Ok(embedder)
    }

    /// What stays the same for as long as a class's files do.
    pub fn fingerprint(&self, class: usize) -> Option<String> {
        self.classes[class].iter().map(|batch| batch.fingerprint.as_deref()).collect()
    }

    /// `None` where the network can use none of the class's examples.
    pub fn examples(&self, class: usize, task: Task) -> Result<Option<ClassExamples<'a>>> {
        let (batches, width) = (&self.classes[class], self.model.metadata().embedding_length());
        let records = task.threads.try_map(batches, |batch| self.records(batch, task))?;
        let records = records.iter().flat_map(|records| records.chunks(self.record_length()));
        let samples = || batches.iter().flat_map(|batch| batch.samples.iter().copied());
        let first = batches[0].samples[0];
        let grouped = samples().any(|sample| sample.group != first.group);
        let (mut views, mut firsts) = (Vec::new(), HashMap::new());
        for (sample, record) in samples().zip(records) {
            let embeddings =
                [&record[2..2 + width], &record[2 + width..]].map(|half| half.to_f32_vec());
            if embeddings[0].iter().any(|&value| value != 0.0) {
                let size_m = Some([record[0], record[1]].map(f16::to_f32)).filter(|s| s[1] > 0.0);
                let own = sample.group.as_ref().filter(|_| grouped);
                let group =
                    own.map_or(views.len(), |own| *firsts.entry(own).or_insert(views.len()));
                views.push(Example { sample, embeddings, size_m, group });
            }
        }
        if views.is_empty() {
            log::warn!(
                "{:?} is left out: every example is damaged, blank or has no depth",
                first.label
            );
            return Ok(None);
        }
        Ok(Some(ClassExamples { width, views }))
    }

    /// Clears the cache of examples that are gone.
    pub fn finish(self) {
        if let Some(cache) = &self.cache {
            let batches = self.classes.iter().flatten();
            cache.keep_only(batches.filter_map(|batch| batch.fingerprint.as_deref()).collect());
        }
    }

    fn entry<'b>(&'b self, batch: &'b Batch) -> Option<(&'b Cache, &'b str)> {
        self.cache.as_ref().zip(batch.fingerprint.as_deref())
    }

    fn records(&self, batch: &Batch, task: Task) -> Result<Vec<f16>> {
        let (entry, length) = (self.entry(batch), batch.samples.len() * self.record_length());
        if let Some(records) = entry.and_then(|(cache, name)| cache.read(name, length)) {
            return Ok(records);
        }
        let record = |sample: &&Sample| {
            task.step();
            let view = self.dataset.load(sample).inspect_err(warn_left_out).ok();
            view.map(|view| self.record(&view)).transpose()
        };
        let records = task.threads.try_map(&batch.samples, record)?;
        // A view that cannot be read is tried, and warned of, at every start.
        let entry = entry.filter(|_| records.iter().all(Option::is_some));
        let or_dead = |record: Option<_>| record.unwrap_or_else(|| self.dead_record());
        let records: Vec<_> = records.into_iter().flat_map(or_dead).collect();
        entry.inspect(|(cache, name)| cache.write(name, &records));
        Ok(records)
    }

    /// A record is two sizes in metres (0 for none), then the two embeddings; all 0 for dead input.
    fn record_length(&self) -> usize {
        2 + 2 * self.model.metadata().embedding_length()
    }

    fn dead_record(&self) -> Vec<f16> {
        vec![f16::ZERO; self.record_length()]
    }

    fn record(&self, view: &View) -> Result<Vec<f16>> {
        let model = self.model;
        let mirrored = augment(view, &AugmentSpec::default(), &model.metadata().input, 1, 0)?;
        let mut values = size_m(model, &view.subject()?).unwrap_or_default().to_vec();
        for view in [view, &mirrored] {
            let answer = model.answer(&view.subject()?, Threads::ONE)?;
            values.extend(answer.unwrap_or_default().embedding);
        }
        if values.len() != self.record_length() {
            let name = view.frame.name.as_deref().unwrap_or("an example");
            log::warn!("{name} is left out: its colour is blank or it has no depth");
            return Ok(self.dead_record());
        }
        Ok(values.into_iter().map(f16::from_f32).collect())
    }
}
