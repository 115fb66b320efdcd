//! The threads for work that no frame waits for.

use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

/// A pipeline's background workers. Clones share them, and they start when first needed.
///
/// They are apart from the frame's pool, since a frame would wait for any job that its thread took,
/// and a pool of one has no thread to lend while it waits for the camera.
#[derive(Clone)]
pub(crate) struct Background {
    threads: usize,
    pool: Arc<OnceLock<ThreadPool>>,
}

impl Background {
    pub fn new(threads: usize) -> Self {
        Self { threads, pool: Arc::default() }
    }

    fn pool(&self) -> Result<&ThreadPool> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let builder = ThreadPoolBuilder::new()
            .num_threads(self.threads)
            .thread_name(|_| "background".into())
            .start_handler(|_| yield_to_frames());
        let pool = builder.build().map_err(std::io::Error::other);
        pool.map(|pool| self.pool.get_or_init(|| pool)).map_err(Error::system("start a thread"))
    }

    /// Runs `work`, and whatever it does in parallel, on these threads, and waits for it.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.pool()?.install(work)
    }

    /// Starts `work` once what was started before it has a thread.
    pub fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.pool().map(|pool| pool.spawn_fifo(work))
    }
}

/// Gives the calling thread, and those that it starts, only the time that recognition leaves.
pub(crate) fn yield_to_frames() {
    /// About a tenth of a core that a frame wants too.
    const NICENESS: i32 = 10;
    // On Linux, niceness belongs to a thread.
    let inherited = rustix::process::getpriority_process(None).unwrap_or(0);
    let _ = rustix::process::setpriority_process(None, NICENESS.max(inherited));
}
