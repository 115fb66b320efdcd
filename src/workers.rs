//! The owner of the threads that compute.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result, Threads};

/// Two sets of threads: frame workers, which a frame's result waits for, and background workers,
/// which it never does. Clones share them.
///
/// They are two sets because a frame would wait for any job that its thread took, and a set of one
/// has no thread to lend while it waits for the camera.
///
/// By default the frame workers are the caller's current `rayon` pool.
///
/// ```
/// use fathom::source::{self, SourceOptions};
/// use fathom::{Objects, Pipeline, Workers};
///
/// let workers = Workers::new(2)?;
/// let mut options = SourceOptions::default();
/// options.workers = workers.clone();
/// let pipeline = Pipeline::new(None, Objects::Find)?.with_workers(workers);
/// assert!(pipeline.run(source::open("sim", &options)?).next().is_some());
/// # Ok::<(), fathom::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Workers(Arc<Pools>);

#[derive(Debug, Default)]
struct Pools {
    frame: FramePool,
    background: OnceLock<ThreadPool>,
}

#[derive(Debug, Default)]
enum FramePool {
    #[default]
    Current,
    CallerAlone,
    Own(ThreadPool),
}

impl Workers {
    /// The most threads that can be asked for.
    pub const MAX_THREADS: u16 = 1024;

    /// So many frame workers of Fathom's own. One is the thread that calls.
    pub fn new(threads: usize) -> Result<Self> {
        match threads {
            1 => Ok(Self::caller_alone()),
            _ => Ok(Self::of(FramePool::Own(start(pool("frame", threads)?)?))),
        }
    }

    /// As [`Self::new`], with the calling thread as one of them for the rest of its life. That
    /// saves handing each frame to another thread. It fails on a thread that is in a pool already.
    pub fn including_this_thread(threads: usize) -> Result<Self> {
        Ok(Self::of(FramePool::Own(start(pool("frame", threads)?.use_current_thread())?)))
    }

    /// For a thread that reads frames for another, which may be waiting and have no thread to lend.
    pub(crate) fn caller_alone() -> Self {
        Self::of(FramePool::CallerAlone)
    }

    fn of(frame: FramePool) -> Self {
        Self(Arc::new(Pools { frame, background: OnceLock::new() }))
    }

    /// The frame workers. Work that has no frames to keep up with, such as fitting, uses them too.
    pub fn frame(&self) -> Threads<'_> {
        match &self.0.frame {
            FramePool::Current => Threads::CURRENT_POOL,
            FramePool::CallerAlone => Threads::ONE,
            FramePool::Own(pool) => pool.into(),
        }
    }

    /// As many threads again, of low priority. They start at the first call.
    pub fn background(&self) -> Result<Threads<'_>> {
        if let Some(pool) = self.0.background.get() {
            return Ok(pool.into());
        }
        let threads = self.frame().count().min(Self::MAX_THREADS.into());
        let pool = pool("background", threads)?.start_handler(|_| yield_to_frames());
        start(pool).map(|pool| self.0.background.get_or_init(|| pool).into())
    }
}

pub(crate) fn pool(name: &'static str, threads: usize) -> Result<ThreadPoolBuilder> {
    /// That of a program's main thread. Only the pages that are used take memory.
    const STACK_BYTES: usize = 8 << 20;
    if !(1..=Workers::MAX_THREADS.into()).contains(&threads) {
        let problem = format!("{threads} is outside 1 to {}", Workers::MAX_THREADS);
        return Err(Error::setting("threads", problem));
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    Ok(builder.thread_name(move |_| name.into()))
}

pub(crate) fn start(pool: ThreadPoolBuilder) -> Result<ThreadPool> {
    pool.build().map_err(std::io::Error::other).map_err(Error::system("start a thread"))
}

/// Gives the calling thread, and those that it starts, only the time that recognition leaves.
pub(crate) fn yield_to_frames() {
    /// About a tenth of a core that a frame wants too.
    const NICENESS: i32 = 10;
    // On Linux, niceness belongs to a thread.
    let inherited = rustix::process::getpriority_process(None).unwrap_or(0);
    let _ = rustix::process::setpriority_process(None, NICENESS.max(inherited));
}

/// Locks `mutex`, whether or not a thread has panicked with it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
