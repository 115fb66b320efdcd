//! Running a network over the views of a data set, a few at a time.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::dataset::{Dataset, Sample, augment};
use crate::frame::Subject;
use crate::heads::{FeatureStore, Row};
use crate::model::{AugmentSpec, InputSpec, check_labels};
use crate::recognise::Network;
use crate::{Error, Result, Task, Threads};

/// Large data sets get fewer views a sample, down to two, to stay near this many rows.
const ROW_BUDGET: usize = 16_000;
/// Samples in flight for each thread.
const BATCH: usize = 8;

/// A data set's samples in a shuffled order, so that any first part stands for the whole.
pub(crate) struct Examples<'a> {
    dataset: &'a Dataset,
    pub labels: Vec<String>,
    /// Each sample, with the row of its unchanged view.
    pub samples: Vec<(&'a Sample, Row)>,
}

impl<'a> Examples<'a> {
    pub fn new(dataset: &'a Dataset) -> Result<Self> {
        let labels = dataset.labels();
        check_labels(&labels).map_err(|problem| Error::dataset(&dataset.path, problem))?;
        let with_row = |(sample, group): (&'a Sample, usize)| {
            let class = labels.partition_point(|label| *label < sample.label);
            (sample, Row { class, group, original: true })
        };
        let mut samples: Vec<_> =
            dataset.samples.iter().zip(dataset.groups()).map(with_row).collect();
        samples.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(1));
        Ok(Self { dataset, labels, samples })
    }

    /// `augment`, with fewer views where the data set is large.
    pub fn affordable(&self, augment: &AugmentSpec) -> AugmentSpec {
        let views = augment.views.min((ROW_BUDGET / self.samples.len().max(1)).max(2));
        AugmentSpec { views, ..augment.clone() }
    }

    /// Describes each view of the first `count` samples in parallel, and hands the results to
    /// `sink` in order. `describe` gives `None` for dead input, which is left out.
    pub fn each_view<T: Send>(
        &self,
        count: usize,
        (spec, input): (&AugmentSpec, &InputSpec),
        (stage, task): (&str, Task),
        describe: impl Fn(&Subject) -> Result<Option<T>> + Sync,
        mut sink: impl FnMut(Row, T) -> Result<()>,
    ) -> Result<()> {
        let views_of = |(index, (sample, row)): &(usize, &(&Sample, Row))| {
            let view = self.dataset.load(sample)?;
            let Some(original) = describe(&view.subject()?)? else {
                let name = view.frame.name.as_deref().unwrap_or("a sample");
                log::warn!("{name} is left out: its colour is blank or it has no depth");
                return Ok(Vec::new());
            };
            let mut described = vec![(*row, original)];
            for turn in 1..spec.views {
                let changed = augment(&view, spec, input, turn, (index * 64 + turn) as u64)?;
                let row = Row { original: false, ..*row };
                described.extend(describe(&changed.subject()?)?.map(|value| (row, value)));
            }
            task.step();
            Ok(described)
        };
        let samples: Vec<_> = self.samples.iter().take(count).enumerate().collect();
        task.begin(stage, samples.len());
        for batch in samples.chunks(BATCH * task.threads.count()) {
            for described in task.threads.map(batch, views_of) {
                described?.into_iter().try_for_each(|(row, value)| sink(row, value))?;
            }
        }
        Ok(())
    }

    /// Adds each output of `network`, for every view, to a store of its own. `stores` may be empty.
    pub fn branches(
        &self,
        network: &Network,
        views: (&AugmentSpec, &InputSpec),
        stores: &mut Vec<FeatureStore>,
        task: Task,
    ) -> Result<Vec<Row>> {
        let shapes = network.engine.output_shapes().into_iter().skip(stores.len());
        stores.extend(shapes.map(|shape| FeatureStore::new(shape.iter().product())));
        let run = |inputs: &[&[f32]]| network.run_inputs(inputs, Threads::ONE);
        let describe = |subject: &Subject| network.with_inputs(subject, Threads::ONE, run);
        let (stage, mut rows) = (("computing features", task), Vec::new());
        self.each_view(usize::MAX, views, stage, describe, |row, outputs| {
            rows.push(row);
            stores.iter_mut().zip(outputs).try_for_each(|(store, values)| store.push(&values))
        })?;
        Ok(rows)
    }

    /// Refuses `rows` where a class is left with none.
    pub fn check_rows(&self, rows: &[Row]) -> Result<()> {
        let present: HashSet<_> = rows.iter().map(|row| row.class).collect();
        match (0..self.labels.len()).find(|class| !present.contains(class)) {
            Some(class) => {
                let problem =
                    format!("every sample of {:?} is blank or has no depth", self.labels[class]);
                Err(Error::dataset(&self.dataset.path, problem))
            }
            None => Ok(()),
        }
    }
}
