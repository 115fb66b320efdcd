//! Decoding a file's next frame while its last is being recognised.

use std::sync::mpsc::{Receiver, sync_channel};

use super::Source;
use crate::frame::Frame;
use crate::{Error, Result};

/// The same frames as its source gives, in the same order, read on a thread of its own.
pub(super) struct Ahead {
    /// Each answer, and how many frames had been dropped by then.
    answers: Receiver<(Result<Option<Frame>>, u64)>,
    dropped: u64,
}

impl Ahead {
    /// `source` as it is, where there is only one thread to use.
    pub fn over(mut source: impl Source + 'static) -> Result<Box<dyn Source>> {
        if rayon::current_num_threads() == 1 {
            return Ok(Box::new(source));
        }
        let (sender, answers) = sync_channel(1);
        let read = move || {
            let _alone = alone().map_err(|error| drop(sender.send((Err(error), 0)))).ok()?;
            loop {
                let answer = source.next_frame();
                let ended = matches!(answer, Ok(None));
                sender.send((answer, source.dropped())).ok().filter(|()| !ended)?;
            }
        };
        let thread = std::thread::Builder::new().name("reader".into());
        thread.spawn::<_, Option<()>>(read).map_err(Error::system("start a thread"))?;
        Ok(Box::new(Self { answers, dropped: 0 }))
    }
}

impl Source for Ahead {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let Ok((answer, dropped)) = self.answers.recv() else { return Ok(None) };
        self.dropped = dropped;
        answer
    }

    fn dropped(&self) -> u64 {
        self.dropped
    }
}

/// Keeps the calling thread's parallel work to itself. Whoever reads its frames may be waiting
/// inside the global pool, and could not lend it a thread.
pub(super) fn alone() -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    pool.map_err(|error| Error::system("start a thread")(std::io::Error::other(error)))
}
