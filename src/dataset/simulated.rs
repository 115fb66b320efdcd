//! Labelled views of simulated objects, for the demo and for trials with no data at hand.

use std::sync::Arc;

use super::{Dataset, Pixels, Sample, Split, View};
use crate::Threads;
use crate::frame::Subject;
use crate::source::sim::{Kind, Sim};

impl Dataset {
    /// The data set `sim`: 16 instances of each kind to train on, and 8 others to test on.
    pub(crate) fn simulated_splits(threads: Threads) -> Self {
        let part = |(split, views, seed)| {
            let samples = Self::simulated(&Kind::ALL, views, seed, threads).samples.into_iter();
            samples.map(move |sample| Sample { split: Some(split), ..sample })
        };
        let parts = [(Split::Train, 16, 2000), (Split::Test, 8, 3000)];
        Self::new("sim", parts.into_iter().flat_map(part).collect())
    }

    /// `views` different instances of each of `kinds`, each seen once and cut out by its true mask.
    pub fn simulated(kinds: &[Kind], views: u64, seed: u64, threads: Threads) -> Self {
        let sample = |(kind, view): (Kind, u64)| {
            let (frame, truths) =
                Sim::alone(kind, seed.wrapping_add(view)).render_on(Threads::ONE, 0);
            let truth = truths.first()?;
            let subject = Subject::new(&frame, truth.rect, Some(&truth.mask)).ok()?;
            let pixels = Pixels::Memory(Arc::new(View::around(&subject).ok()?));
            Some(Sample { pixels, label: kind.name().into(), split: None, group: None })
        };
        let wanted = kinds.iter().flat_map(|&kind| (0..views).map(move |view| (kind, view)));
        Self::new("sim", threads.map(wanted, sample).into_iter().flatten().collect())
    }
}
