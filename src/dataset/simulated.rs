//! Labelled views of simulated objects, for the demo and for trials with no data at hand.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Dataset, Pixels, Sample, Split, View};
use crate::frame::Subject;
use crate::source::sim::{Kind, Sim};

/// The data set `sim`: 16 instances of each kind to train on, and 8 others to test on.
pub(super) fn with_splits() -> Dataset {
    let part = |(split, views, seed)| {
        let samples = Dataset::simulated(&Kind::ALL, views, seed).samples.into_iter();
        samples.map(move |sample| Sample { split: Some(split), ..sample })
    };
    let parts = [(Split::Train, 16, 2000), (Split::Test, 8, 3000)];
    Dataset::new("sim", parts.into_iter().flat_map(part).collect())
}

impl Dataset {
    /// `views` different instances of each of `kinds`, each seen once and cut out by its true mask.
    pub fn simulated(kinds: &[Kind], views: u64, seed: u64) -> Self {
        let sample = |(kind, view): (Kind, u64)| {
            let (frame, truths) = Sim::alone(kind, seed.wrapping_add(view)).render(0);
            let truth = truths.first()?;
            let subject = Subject::new(&frame, truth.rect, Some(&truth.mask)).ok()?;
            let pixels = Pixels::Memory(Arc::new(View::around(&subject).ok()?));
            Some(Sample { pixels, label: kind.name().into(), split: None, group: None })
        };
        let wanted: Vec<_> = kinds.iter().flat_map(|&k| (0..views).map(move |v| (k, v))).collect();
        Self::new("sim", wanted.into_par_iter().filter_map(sample).collect())
    }
}
