//! Decoding a file's next frame while its last is being recognised.

use std::sync::mpsc::{Receiver, sync_channel};

use super::Source;
use crate::frame::Frame;
use crate::{Error, Result};

/// The same frames as its source gives, in the same order, read on a thread of its own.
pub(super) struct Ahead(Receiver<Result<Frame>>);

impl Ahead {
    /// `source` as it is, where there is only one thread to use.
    pub fn over(mut source: impl Source + 'static) -> Result<Box<dyn Source>> {
        if rayon::current_num_threads() == 1 {
            return Ok(Box::new(source));
        }
        let (sender, frames) = sync_channel(1);
        let read = move || {
            let _alone = alone().map_err(|error| drop(sender.send(Err(error)))).ok()?;
            let mut frames = std::iter::from_fn(|| source.next_frame().transpose());
            frames.try_for_each(|frame| sender.send(frame).ok())
        };
        let thread = std::thread::Builder::new().name("reader".into());
        thread.spawn(read).map_err(Error::system("start a thread"))?;
        Ok(Box::new(Self(frames)))
    }
}

impl Source for Ahead {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.0.recv().ok().transpose()
    }
}

/// Keeps the calling thread's parallel work to itself. Whoever reads its frames may be waiting
/// inside the global pool, and could not lend it a thread.
pub(super) fn alone() -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    pool.map_err(|error| Error::system("start a thread")(std::io::Error::other(error)))
}
