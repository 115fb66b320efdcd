//! Holding samples out by their room or object instance.

use std::collections::{BTreeMap, HashMap, HashSet};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::Dataset;
use crate::error::Hint;
use crate::{Error, Result};

impl Dataset {
    /// For each sample, the index of the first one that it is held out together with.
    pub(crate) fn groups(&self) -> Vec<usize> {
        let mut groups_of = HashMap::<_, HashSet<_>>::new();
        for sample in &self.samples {
            groups_of.entry(&sample.label).or_default().insert(&sample.group);
        }
        let mut firsts = HashMap::new();
        let first = |(index, sample): (usize, &super::Sample)| {
            // Holding out a class's only group would say nothing, so its samples stand alone.
            let shared = sample.group.clone().filter(|_| groups_of[&sample.label].len() > 1);
            shared.map_or(index, |group| *firsts.entry(group).or_insert(index))
        };
        self.samples.iter().enumerate().map(first).collect()
    }

    /// Parts the samples into those that stay and about `share` of each class, in whole groups.
    /// Every class keeps a sample. Where there are no groups, the last samples go, since
    /// neighbours in a listing are often neighbours in a video.
    pub fn hold_out(&self, share: f32, seed: u64) -> Result<(Self, Self)> {
        let (groups, mut totals) = (self.groups(), HashMap::<_, usize>::new());
        let mut members = BTreeMap::<_, HashMap<_, usize>>::new();
        for (sample, &group) in self.samples.iter().zip(&groups) {
            *totals.entry(&sample.label).or_default() += 1;
            *members.entry(group).or_default().entry(&sample.label).or_default() += 1;
        }
        let mut order: Vec<_> = members.into_iter().rev().collect();
        let classes_of_groups: HashSet<_> =
            self.samples.iter().map(|sample| (&sample.label, &sample.group)).collect();
        if classes_of_groups.len() > totals.len() {
            order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        }
        let (mut held, mut chosen) = (HashMap::<_, usize>::new(), HashSet::new());
        for (group, counts) in order {
            let (mut gain, mut first, mut empties) = (0, false, false);
            for (label, count) in &counts {
                let (so_far, total) = (held.get(label).copied().unwrap_or(0), totals[label]);
                let wanted = (share * total as f32).round() as usize;
                gain += wanted.abs_diff(so_far) as isize - wanted.abs_diff(so_far + count) as isize;
                first |= so_far == 0;
                empties |= so_far + count == total;
            }
            if (gain > 0 || first) && !empties {
                counts.iter().for_each(|(&label, count)| *held.entry(label).or_default() += count);
                chosen.insert(group);
            }
        }
        if chosen.is_empty() {
            let problem = "too few samples to hold any out".hint("a class needs two or more");
            return Err(Error::dataset(&self.path, problem));
        }
        let part = |out: bool| {
            let mut groups = groups.iter();
            self.filter(|_| groups.next().is_some_and(|group| chosen.contains(group) == out))
        };
        Ok((part(false), part(true)))
    }
}
