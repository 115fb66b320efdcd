//! Reading, augmenting and preparing batches while the device works on the one before.

use std::sync::mpsc::sync_channel;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::dataset::{Dataset, Sample, augment};
use crate::model::{AugmentSpec, InputSpec};
use crate::prepare::Prepared;
use crate::{Result, Threads};

/// So many batches wait for the device.
const AHEAD: usize = 3;

/// A sample, and the seed of its augmentation if it has one.
pub(super) type Draw<'a> = (&'a Sample, Option<u64>);

/// Every batch has the same size, so that a GPU compiles its kernels once.
pub(super) struct Batch {
    /// Colour, then depth.
    pub inputs: [Vec<f32>; 2],
    /// `None` for a dead sample, and for the zeros that fill the last batch.
    pub classes: Vec<Option<usize>>,
}

pub(super) struct Loader<'a> {
    pub labels: &'a [String],
    pub input: &'a InputSpec,
    pub augment: &'a AugmentSpec,
    pub batch: usize,
    /// Not those that train, which may be only one, and waits for these.
    pub threads: Threads<'a>,
}

/// The samples as they are.
pub(super) fn in_order(dataset: &Dataset) -> Vec<Draw<'_>> {
    dataset.samples.iter().map(|sample| (sample, None)).collect()
}

/// The order and augmentation of one pass. They depend on nothing that came before it.
pub(super) fn shuffled(dataset: &Dataset, seed: u64, pass: usize) -> Vec<Draw<'_>> {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed ^ (pass as u64).reverse_bits());
    let mut draws: Vec<_> = dataset.samples.iter().map(|s| (s, Some(random.random()))).collect();
    draws.shuffle(random);
    draws
}

impl Loader<'_> {
    /// Hands `draws` to `work` in batches.
    pub fn each(
        &self,
        dataset: &Dataset,
        draws: &[Draw],
        mut work: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(AHEAD);
            scope.spawn(move || {
                let load = |draws| self.load(dataset, draws);
                draws.chunks(self.batch).map(load).try_for_each(|batch| sender.send(batch).ok())
            });
            batches.into_iter().try_for_each(|batch| work(batch?))
        })
    }

    fn load(&self, dataset: &Dataset, draws: &[Draw]) -> Result<Batch> {
        let size = 3 * self.input.width * self.input.height;
        let [mut color, mut depth] = [(); 2].map(|()| vec![0.0; self.batch * size]);
        let places = color.chunks_mut(size).zip(depth.chunks_mut(size));
        let mut classes =
            self.threads.try_map(places.zip(draws), |((color, depth), &(sample, seed))| {
                let mut prepared = Prepared::default();
                let mut view = dataset.load(sample)?;
                let turn = |seed| (seed % self.augment.views.max(2) as u64) as usize;
                if let Some(seed) = seed.filter(|&seed| turn(seed) > 0) {
                    view = augment(&view, self.augment, self.input, turn(seed), seed)?.into();
                }
                if !prepared.fill(self.input, &view.subject()?, Threads::ONE)? {
                    return Ok(None);
                }
                for (place, input) in [color, depth].into_iter().zip(prepared.inputs(self.input)) {
                    place.copy_from_slice(input);
                }
                Ok(self.labels.binary_search(&sample.label).ok())
            })?;
        classes.resize(self.batch, None);
        Ok(Batch { inputs: [color, depth], classes })
    }
}
