//! One stream's recent images: their times, and the pixels of those that wait.

use std::collections::VecDeque;

use super::{Arrival, SECOND, TO_MEASURE, TO_TRUST};

/// Nanoseconds, wide enough for any sum of stamps.
pub(super) type Ns = i128;

/// An image waits for its partner while at most this many others arrive...
const MAX_WAITING: usize = 64;
/// ...or this many bytes of them.
const MAX_WAITING_BYTES: usize = 256 << 20;
/// Images whose times are remembered after they have gone.
const HISTORY: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Times {
    pub stamp: Ns,
    /// Rises with every image of either stream.
    pub arrival: Ns,
}

/// A stream's clock going back.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// That of the first image after it.
    pub arrival: Ns,
    /// Below zero.
    pub size: Ns,
}

struct Waiting<T> {
    image: T,
    bytes: usize,
    duplicate: bool,
}

pub(super) struct Timeline<T> {
    /// Those that have gone, and then those that wait.
    times: Vec<Times>,
    waiting: VecDeque<Waiting<T>>,
    began: Option<Ns>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { times: Vec::new(), waiting: VecDeque::new(), began: None }
    }
}

impl<T> Timeline<T> {
    /// Adds an image, and says if its stamp steps back.
    pub fn push(&mut self, new: Arrival<T>, arrival: Ns) -> Option<Step> {
        let Arrival { stamp_ns, unchanged, bytes, image, .. } = new;
        let stamp = Ns::from(stamp_ns);
        let repeated = self.times.last().is_some_and(|last| last.stamp == stamp);
        let duplicate = unchanged && repeated && stamp != 0;
        self.began.get_or_insert(arrival);
        self.times.push(Times { stamp, arrival });
        self.waiting.push_back(Waiting { image, bytes, duplicate });
        self.steps_back().last().filter(|step| step.arrival == arrival)
    }

    /// Forgets the waiting images that repeat the one before, and counts them.
    pub fn remove_duplicates(&mut self) -> usize {
        let before = self.waiting.len();
        while let Some(place) = self.waiting.iter().position(|image| image.duplicate) {
            self.times.remove(self.passed() + place);
            self.waiting.remove(place);
        }
        before - self.waiting.len()
    }

    /// Lets go of the oldest waiting images.
    pub fn pass(&mut self, count: usize) {
        self.waiting.drain(..count.min(self.waiting.len()));
        self.times.drain(..self.passed().saturating_sub(HISTORY));
    }

    /// When the first image of all arrived.
    pub fn began(&self) -> Ns {
        self.began.unwrap_or(0)
    }

    pub fn times(&self) -> &[Times] {
        &self.times
    }

    /// How many of [`Self::times`] have gone.
    pub fn passed(&self) -> usize {
        self.times.len() - self.waiting.len()
    }

    pub fn waiting(&self) -> &[Times] {
        &self.times[self.passed()..]
    }

    pub fn oldest(&self) -> Option<&T> {
        self.waiting.front().map(|waiting| &waiting.image)
    }

    pub fn is_full(&self) -> bool {
        let bytes: usize = self.waiting.iter().map(|image| image.bytes).sum();
        self.waiting.len() >= MAX_WAITING || bytes >= MAX_WAITING_BYTES
    }

    /// From each image to the next.
    fn intervals(&self) -> impl Iterator<Item = Times> {
        self.times.array_windows().map(|[before, after]| Times {
            stamp: after.stamp - before.stamp,
            arrival: after.arrival - before.arrival,
        })
    }

    /// The time between stamps. It is the lower quartile, so lost images do not lengthen it.
    pub fn period(&self) -> Option<Ns> {
        quantile(self.intervals().map(|step| step.stamp).filter(|&step| step > 0), 4)
    }

    /// The usual time between arrivals.
    pub fn beat(&self) -> Option<Ns> {
        quantile(self.intervals().map(|step| step.arrival), 3)
    }

    /// The period of a stream that is set to a lower rate than `other`, and has not merely lost
    /// some images.
    pub fn slower_period(&self, other: Option<Ns>) -> Option<Ns> {
        let (own, other, count) = (self.period()?, other?, self.intervals().count());
        let regular = self.intervals().filter(|step| (step.stamp - own).abs() <= own / 8).count();
        let needed = if count < TO_MEASURE - 1 { count.max(TO_TRUST) } else { count * 3 / 4 };
        (regular >= needed && self.intervals().all(|step| step.stamp > other * 5 / 4))
            .then_some(own)
    }

    /// Whether stamps are finer than whole seconds, and rise.
    pub fn has_fine_stamps(&self) -> bool {
        let rising = self.intervals().filter(|step| (1..SECOND).contains(&step.stamp)).count();
        rising > 0 && 2 * rising >= self.intervals().count()
    }

    pub fn repeats(&self) -> bool {
        self.intervals().any(|step| step.stamp == 0)
    }

    /// Whether stamps are too coarse to be compared with those of a stream that has fine ones.
    pub fn mostly_repeats(&self) -> bool {
        4 * self.intervals().filter(|step| step.stamp == 0).count() > self.intervals().count()
    }

    pub fn steps_back(&self) -> impl Iterator<Item = Step> {
        let back = self.times.array_windows().filter(|[before, after]| after.stamp < before.stamp);
        back.map(|[before, after]| Step {
            arrival: after.arrival,
            size: after.stamp - before.stamp - self.period().unwrap_or(0),
        })
    }

    /// How far the clock last jumped against the time of arrival, if that is a true time.
    pub fn last_jump(&self, period: Ns, beat: Ns) -> Option<Ns> {
        // Images that catch up after a delay gain one period each.
        let is_jump = |step: &Times| step.stamp < 0 || step.stamp - step.arrival > period * 3 / 2;
        let last = self.intervals().filter(is_jump).last().filter(|_| 2 * beat > period)?;
        Some(last.stamp - last.arrival)
    }
}

pub(super) fn median(values: impl Iterator<Item = Ns>) -> Option<Ns> {
    quantile(values, 2)
}

/// The value that one in `parts` is below.
fn quantile(values: impl Iterator<Item = Ns>, parts: usize) -> Option<Ns> {
    let mut values: Vec<_> = values.collect();
    let place = values.len().checked_sub(1)? / parts;
    Some(*values.select_nth_unstable(place).1)
}
