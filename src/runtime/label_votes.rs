//! A label that is smoothed over time, and refreshed away from the frame's own path.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use heapless::HistoryBuf;

use crate::{Prediction, Result, Workers};

const VOTES: usize = 5;
/// A refresh joins the votes this many frames after its own. A replay waits for it then, so that its
/// results do not depend on the machine's speed. A live frame takes it only once it is ready.
const REFRESH_FRAMES: u64 = 3;
/// A vote for "unknown" counts as much as a label of this confidence.
const UNKNOWN_WEIGHT: f32 = 0.25;
/// A vote is forgotten once a newer one is this much later.
const MEMORY: Duration = Duration::from_secs(5);

/// Whichever thread asks first does the work; any other waits for it.
type Job = LazyLock<Option<Prediction>, Box<dyn FnOnce() -> Option<Prediction> + Send>>;

/// Where a refresh runs.
#[derive(Clone, Copy)]
pub(super) enum Pace<'a> {
    /// On a frame worker that would be idle, or else when it is due.
    Replay(&'a Workers),
    /// On a background worker.
    Live(&'a Workers),
}

struct Refresh {
    job: Arc<Job>,
    /// The index of the first frame that it counts for.
    due: u64,
    stamp_ns: u64,
    /// Whether that frame waits for it.
    awaited: bool,
}

/// The last few answers about one thing, each with its frame's stamp.
#[derive(Default)]
pub(super) struct LabelVotes {
    votes: HistoryBuf<(Prediction, u64), VOTES>,
    refresh: Option<Refresh>,
    /// Whether the votes are those of a classifier that has been replaced.
    outdated: bool,
}

impl LabelVotes {
    /// Adds an answer, and lets go of any refresh, which is of an older frame.
    pub fn add(&mut self, prediction: Prediction, stamp_ns: u64) {
        self.refresh = None;
        if std::mem::take(&mut self.outdated) {
            self.votes.clear();
        }
        self.votes.write((prediction, stamp_ns));
    }

    /// Makes a refresh due at once, whose answer takes the place of all the votes. Until then
    /// they stand, unless one is for something that is not among `labels`.
    pub fn outdate(&mut self, labels: &[String]) {
        let is_gone = |(vote, _): &(Prediction, _)| {
            vote.label.as_ref().is_some_and(|own| !labels.contains(own))
        };
        if let Some(&(_, stamp_ns)) = self.votes.recent().filter(|_| self.votes.iter().any(is_gone))
        {
            self.votes.clear();
            self.votes.write((Prediction::default(), stamp_ns));
        }
        (self.refresh, self.outdated) = (None, true);
    }

    /// Which of several is refreshed first: the outdated, the unknown among them, then the oldest.
    pub fn need(&self, stamp_ns: u64) -> impl Ord + use<> {
        let (prediction, age) = self.current(stamp_ns);
        (self.outdated, self.outdated && prediction.label.is_none(), age)
    }

    /// Whether the newest answer is older than `age`, with none on its way.
    pub fn is_due(&self, stamp_ns: u64, age: Duration) -> bool {
        let newest = self.votes.recent().map_or(0, |(_, stamp_ns)| *stamp_ns);
        let is_old = Duration::from_nanos(stamp_ns.saturating_sub(newest)) >= age;
        self.refresh.is_none() && (self.outdated || is_old)
    }

    pub fn count(&self) -> usize {
        self.votes.len()
    }

    /// Starts `classify` for the frame at `index`. It must stay on its own thread.
    pub fn refresh(
        &mut self,
        index: u64,
        stamp_ns: u64,
        pace: Pace,
        classify: impl FnOnce() -> Result<Prediction> + Send + 'static,
    ) {
        let logged =
            || classify().inspect_err(|error| log::warn!("a label is not refreshed: {error}")).ok();
        let job: Arc<Job> = Arc::new(LazyLock::new(Box::new(logged)));
        // One that is let go of before its turn is never run.
        let wanted = Arc::downgrade(&job);
        let run = move || wanted.upgrade().iter().for_each(|job| _ = LazyLock::force(job));
        let awaited = match pace {
            Pace::Live(workers) => workers.background().map(|on| on.spawn(Box::new(run))).is_err(),
            Pace::Replay(workers) => {
                if workers.frame().count() > 1 {
                    workers.frame().spawn(Box::new(run));
                }
                true
            }
        };
        self.refresh = Some(Refresh { job, due: index + REFRESH_FRAMES, stamp_ns, awaited });
    }

    /// Takes in a refresh whose turn has come.
    pub fn collect(&mut self, index: u64) {
        let is_ready = |own: &mut Refresh| {
            index >= own.due && (own.awaited || LazyLock::get(&own.job).is_some())
        };
        if let Some(Refresh { job, stamp_ns, .. }) = self.refresh.take_if(is_ready)
            && let Some(prediction) = LazyLock::force(&job)
        {
            self.add(prediction.clone(), stamp_ns);
        }
    }

    /// The label with the most confidence behind it, and the age of its newest vote.
    pub fn current(&self, stamp_ns: u64) -> (Prediction, Duration) {
        let newest = self.votes.recent().map_or(stamp_ns, |(_, stamp_ns)| *stamp_ns);
        let votes = || {
            self.votes
                .oldest_ordered()
                .filter(|(_, at)| u128::from(newest.abs_diff(*at)) <= MEMORY.as_nanos())
        };
        let weight =
            |vote: &Prediction| if vote.label.is_some() { vote.confidence } else { UNKNOWN_WEIGHT };
        let support = |one: &Prediction| {
            votes().filter(|(v, _)| v.label == one.label).map(|(v, _)| weight(v)).sum::<f32>()
        };
        let Some((winner, at)) = votes().max_by(|a, b| support(&a.0).total_cmp(&support(&b.0)))
        else {
            return Default::default();
        };
        let confidence =
            if winner.label.is_some() { support(winner) / votes().count() as f32 } else { 0.0 };
        (
            Prediction { label: winner.label.clone(), confidence },
            Duration::from_nanos(stamp_ns.saturating_sub(*at)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(label: &str, confidence: f32) -> Prediction {
        Prediction { label: Some(label.into()), confidence }
    }

    #[test]
    fn one_odd_answer_lowers_confidence_and_does_not_pass_for_a_confirmation() {
        let mut votes = LabelVotes::default();
        for (stamp_ns, label) in [(0, "cup"), (10, "cup"), (20, "cup"), (30, "can")] {
            votes.add(said(label, 1.0), stamp_ns);
        }
        assert_eq!(votes.current(30), (said("cup", 0.75), Duration::from_nanos(10)));
        votes.add(said("can", 0.5), 9_000_000_000);
        assert_eq!(votes.current(9_000_000_000), (said("can", 0.5), Duration::ZERO));
    }

    #[test]
    fn a_refresh_counts_from_a_fixed_frame_and_keeps_its_own_stamp() {
        let mut votes = LabelVotes::default();
        votes.add(said("cup", 0.2), 0);
        votes.refresh(7, 700, Pace::Replay(&Workers::default()), || Ok(said("can", 0.8)));
        votes.collect(9);
        assert_eq!(votes.current(900).0, said("cup", 0.2));
        votes.collect(10);
        assert_eq!(votes.current(1000), (said("can", 0.4), Duration::from_nanos(300)));
    }

    #[test]
    fn a_live_frame_never_waits_for_a_refresh() {
        for threads in [1, 2, 4] {
            let (mut votes, workers) = (LabelVotes::default(), Workers::new(threads).unwrap());
            let (finish, held) = std::sync::mpsc::channel::<()>();
            votes.add(said("cup", 0.2), 0);
            let slow = move || Ok(said(if held.recv().is_ok() { "can" } else { "cut off" }, 0.8));
            votes.refresh(7, 700, Pace::Live(&workers), slow);
            (8..1000).for_each(|index| votes.collect(index));
            assert_eq!(votes.current(900).0, said("cup", 0.2));
            assert!(!votes.is_due(u64::MAX, Duration::ZERO));
            finish.send(()).unwrap();
            while votes.count() < 2 {
                votes.collect(1000);
                std::thread::yield_now();
            }
            assert_eq!(votes.current(1000), (said("can", 0.4), Duration::from_nanos(300)));
        }
    }
}
