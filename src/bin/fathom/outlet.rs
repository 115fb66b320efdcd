//! Writing to a stream whose reader may stall, on a thread of its own.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fathom::source::Stop;

/// The most lines that wait: some eight seconds of results.
const MAX_WAITING: usize = 256;
/// Once a stop is asked for, a reader that takes nothing for this long is left behind.
const GRACE: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// When the line that is being written was begun.
    writing_since: Option<Instant>,
    failure: Option<io::ErrorKind>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_all(&self, mut stream: impl Write) {
        let mut queue = self.lock();
        while !queue.closed && queue.failure.is_none() {
            let Some(line) = queue.lines.pop_front() else {
                queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.writing_since = Some(Instant::now());
            drop(queue);
            let written = stream.write_all(&line).and_then(|()| stream.flush());
            queue = self.lock();
            (queue.writing_since, queue.failure) = (None, written.err().map(|error| error.kind()));
            self.changed.notify_all();
        }
    }
}

/// Takes whole lines, and writes them in order.
pub struct Outlet {
    shared: Arc<Shared>,
    stop: Stop,
}

impl Outlet {
    /// No wait for the reader outlasts `stop` by long.
    pub fn start(stream: impl Write + Send + 'static, stop: Stop) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        // Never joined, since a write can block for ever.
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || theirs.write_all(stream))?;
        Ok(Self { shared, stop })
    }

    /// Queues `line` at once. Says whether the oldest had to make room for it.
    pub fn offer(&self, line: Vec<u8>) -> io::Result<bool> {
        let mut queue = self.shared.lock();
        queue.failure.map_or(Ok(()), |kind| Err(io::Error::from(kind)))?;
        let lost = queue.lines.len() >= MAX_WAITING && queue.lines.pop_front().is_some();
        queue.lines.push_back(line);
        self.shared.changed.notify_all();
        Ok(lost)
    }

    /// Queues `line` once there is room, so that none is lost.
    pub fn send(&self, line: Vec<u8>) -> io::Result<()> {
        if self.wait_until(|queue| queue.lines.len() < MAX_WAITING)? {
            self.offer(line)?;
        }
        Ok(())
    }

    /// Waits until every line is written.
    pub fn flush(&self) -> io::Result<()> {
        self.wait_until(|queue| queue.lines.is_empty() && queue.writing_since.is_none()).map(drop)
    }

    /// Says whether that came about, or the reader was given up on.
    fn wait_until(&self, is_done: impl Fn(&Queue) -> bool) -> io::Result<bool> {
        let (mut queue, mut stopped) = (self.shared.lock(), None);
        loop {
            queue.failure.map_or(Ok(()), |kind| Err(io::Error::from(kind)))?;
            if is_done(&queue) {
                return Ok(true);
            }
            // A reader that is only slow gets a few times as long.
            if self.stop.is_requested()
                && (queue.writing_since.is_some_and(|since| since.elapsed() > GRACE)
                    || stopped.get_or_insert_with(Instant::now).elapsed() > 4 * GRACE)
            {
                return Ok(false);
            }
            let waited = self.shared.changed.wait_timeout(queue, LOOK_EVERY);
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.changed.notify_all();
    }
}
