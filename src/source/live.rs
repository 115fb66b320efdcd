//! What every live source shares: the newest frame wins, and its state can be watched.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::workers::lock;
use crate::{Error, Result};

/// How often a wait looks up to see whether it should stop.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(20);
/// A frame that has waited this long is no longer news.
const STALE: Duration = Duration::from_secs(1);

/// Asks sources to end. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Makes each source that holds this give no more frames.
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether that has been asked.
    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Sleeps until `deadline`, or until asked to stop. Says whether it slept to the end.
    pub fn sleep_until(&self, deadline: Instant) -> bool {
        while !self.is_requested() && Instant::now() < deadline {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(POLL_EVERY));
        }
        !self.is_requested()
    }
}

/// What a live source is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// No frame has come yet.
    #[default]
    Starting,
    /// Frames are coming.
    Streaming,
    /// They have stopped, and the source is trying to get them back.
    Recovering,
    /// It has ended.
    Stopped,
}

/// A live source's state and counts, which any thread can read.
#[derive(Debug, Default)]
pub struct Vitals {
    state: Mutex<(State, Option<String>)>,
    /// Why frames that come cannot be used.
    unusable: Mutex<Option<String>>,
    /// Frames that have come.
    pub received: AtomicU64,
    /// Those that a newer one replaced before they were taken, that grew stale, or that came in part.
    pub dropped: AtomicU64,
    /// How often the capture program was started again.
    pub restarts: AtomicU64,
}

impl Vitals {
    /// The state, and the problem that keeps frames from coming.
    pub fn state(&self) -> (State, Option<String>) {
        match (lock(&self.state).clone(), lock(&self.unusable).clone()) {
            ((State::Streaming, None), problem @ Some(_)) => (State::Recovering, problem),
            (state, _) => state,
        }
    }

    /// Records why the newest frame could not be used, or that it could. Only the first is logged.
    pub(super) fn set_unusable(&self, problem: Option<String>) {
        let known = std::mem::replace(&mut *lock(&self.unusable), problem.clone());
        if let (None, Some(problem)) = (known, problem) {
            log::warn!("{problem}");
        }
    }

    /// Records a problem, and logs it unless it is the one already known.
    pub(super) fn trouble(&self, problem: String) {
        let mut state = lock(&self.state);
        if state.0 != State::Starting {
            state.0 = State::Recovering;
        }
        let known = state.1.replace(problem.clone());
        drop(state);
        if known.as_ref() != Some(&problem) {
            log::warn!("{problem}");
        }
    }
}

/// The producer's end of a [`Live`].
pub(super) struct Mailbox<T> {
    slot: Mutex<Option<(T, Instant)>>,
    filled: Condvar,
    pub vitals: Arc<Vitals>,
    /// Asked when the consumer has gone.
    pub closed: Stop,
}

impl<T> Mailbox<T> {
    /// Leaves `item` for the consumer, in place of any that it has not taken.
    pub fn post(&self, item: T, received: Instant) {
        let replaced = lock(&self.slot).replace((item, received));
        self.vitals.received.fetch_add(1, Relaxed);
        self.vitals.dropped.fetch_add(replaced.is_some().into(), Relaxed);
        if std::mem::replace(&mut *lock(&self.vitals.state), (State::Streaming, None)).1.is_some() {
            log::info!("frames are coming");
        }
        self.filled.notify_one();
    }
}

/// A producer on a thread of its own, behind a queue of one.
pub(super) struct Live<T> {
    mailbox: Arc<Mailbox<T>>,
    producer: Option<JoinHandle<Result<()>>>,
    stop: Stop,
}

impl<T: Send + 'static> Live<T> {
    /// `produce` must return soon after [`Mailbox::closed`] is asked.
    pub fn start(
        stop: Stop,
        produce: impl FnOnce(&Mailbox<T>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (slot, filled, vitals, closed) = Default::default();
        let mailbox = Arc::new(Mailbox { slot, filled, vitals, closed });
        let theirs = mailbox.clone();
        let producer =
            std::thread::Builder::new().name("source".into()).spawn(move || produce(&theirs));
        Ok(Self {
            mailbox,
            producer: Some(producer.map_err(Error::system("start a thread"))?),
            stop,
        })
    }

    /// Waits for the newest item and the time that it came. `None` is the end.
    pub fn take(&mut self) -> Result<Option<(T, Instant)>> {
        while !self.stop.is_requested() {
            let ended = self.producer.as_ref().is_none_or(JoinHandle::is_finished);
            let slot = lock(&self.mailbox.slot);
            let waited = self
                .mailbox
                .filled
                .wait_timeout_while(slot, POLL_EVERY, |slot| slot.is_none() && !ended);
            match waited.unwrap_or_else(PoisonError::into_inner).0.take() {
                Some((_, received)) if received.elapsed() > STALE => {
                    self.mailbox.vitals.dropped.fetch_add(1, Relaxed);
                }
                Some(item) => return Ok(Some(item)),
                None if ended => break,
                None => {}
            }
        }
        self.close().map(|()| None)
    }
}

impl<T> Live<T> {
    pub fn vitals(&self) -> Arc<Vitals> {
        self.mailbox.vitals.clone()
    }

    fn close(&mut self) -> Result<()> {
        self.mailbox.closed.request();
        let outcome = self.producer.take().map(JoinHandle::join);
        lock(&self.mailbox.vitals.state).0 = State::Stopped;
        let failed = |_| Err(Error::camera("the source's thread failed"));
        outcome.map_or(Ok(()), |outcome| outcome.unwrap_or_else(failed))
    }
}

impl<T> Drop for Live<T> {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
