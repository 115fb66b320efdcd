//! A bounded queue in front of a consumer that may stall, on a thread of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::source::Stop;
use crate::workers::lock;
use crate::{Error, ErrorKind, Result};

/// Once a stop is asked for, a consumer that takes nothing for this long is left behind.
const GRACE: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(20);

struct State<T> {
    items: VecDeque<T>,
    /// When the consumer was given the item that it is busy with.
    busy_since: Option<Instant>,
    outcome: Result<()>,
    closed: bool,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl<T> Shared<T> {
    fn serve(&self, mut consume: impl FnMut(T) -> Result<()>) {
        let mut state = lock(&self.state);
        while !state.closed && state.outcome.is_ok() {
            let Some(item) = state.items.pop_front() else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.busy_since = Some(Instant::now());
            drop(state);
            let outcome = catch_unwind(AssertUnwindSafe(|| consume(item)))
                .unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "an output panicked")));
            state = lock(&self.state);
            (state.busy_since, state.outcome) = (None, outcome);
            self.changed.notify_all();
        }
    }
}

/// Takes items, and gives them to its consumer in order.
pub struct Queue<T> {
    shared: Arc<Shared<T>>,
    capacity: usize,
    stop: Stop,
}

impl<T> Queue<T> {
    /// No wait for the consumer outlasts `stop` by long.
    pub fn start(
        capacity: usize,
        stop: Stop,
        consume: impl FnMut(T) -> Result<()> + Send + 'static,
    ) -> Result<Self>
    where
        T: Send + 'static,
    {
        let state =
            State { items: VecDeque::new(), busy_since: None, outcome: Ok(()), closed: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let theirs = shared.clone();
        // Never joined, since a write can block for ever.
        let thread = std::thread::Builder::new().name("output".into());
        thread.spawn(move || theirs.serve(consume)).map_err(Error::system("start a thread"))?;
        Ok(Self { shared, capacity, stop })
    }

    /// Queues `item` at once. Says whether the oldest had to make room for it.
    pub fn offer(&self, item: T) -> Result<bool> {
        let mut state = lock(&self.shared.state);
        state.outcome.clone()?;
        let lost = state.items.len() >= self.capacity && state.items.pop_front().is_some();
        state.items.push_back(item);
        self.shared.changed.notify_all();
        Ok(lost)
    }

    /// Queues `item` once there is room, so that none is lost.
    pub fn send(&self, item: T) -> Result<()> {
        if self.wait_until(|state| state.items.len() < self.capacity)? {
            self.offer(item)?;
        }
        Ok(())
    }

    /// Waits until the consumer has finished with every item.
    pub fn flush(&self) -> Result<()> {
        self.wait_until(|state| state.items.is_empty() && state.busy_since.is_none()).map(drop)
    }

    /// Says whether that came about, or the consumer was given up on.
    fn wait_until(&self, is_done: impl Fn(&State<T>) -> bool) -> Result<bool> {
        let (mut state, mut stopped) = (lock(&self.shared.state), None);
        loop {
            state.outcome.clone()?;
            if is_done(&state) {
                return Ok(true);
            }
            // A consumer that is only slow gets a few times as long.
            if self.stop.is_requested()
                && (state.busy_since.is_some_and(|since| since.elapsed() > GRACE)
                    || stopped.get_or_insert_with(Instant::now).elapsed() > 4 * GRACE)
            {
                return Ok(false);
            }
            let waited = self.shared.changed.wait_timeout(state, POLL_EVERY);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        lock(&self.shared.state).closed = true;
        self.shared.changed.notify_all();
    }
}
