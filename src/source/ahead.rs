//! Decoding a file's next frame while its last is being recognised.

use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};

use super::{Replay, Source, SourceOptions};
use crate::frame::Frame;
use crate::{Error, Result, Workers};

/// The same frames as its source gives, in the same order, read on a thread of its own.
struct Ahead {
    /// Each answer, and how many frames had been dropped by then.
    answers: Receiver<(Result<Option<Frame>>, u64)>,
    dropped: u64,
}

/// Opens a recording, which is read ahead unless there is only one thread to use.
pub(super) fn replay(path: &Path, options: &SourceOptions) -> Result<Box<dyn Source>> {
    let alone = SourceOptions { workers: Workers::caller_alone(), ..options.clone() };
    let replay = Replay::open(path, &alone)?;
    Ok(match options.workers.frame().count() {
        1 => Box::new(replay),
        _ => Box::new(Ahead::over(replay)?),
    })
}

impl Ahead {
    fn over(mut source: impl Source + 'static) -> Result<Self> {
        let (sender, answers) = sync_channel(1);
        let read = move || {
            loop {
                let answer = source.next_frame();
                let ended = matches!(answer, Ok(None));
                sender.send((answer, source.dropped())).ok().filter(|()| !ended)?;
            }
        };
        let thread = std::thread::Builder::new().name("reader".into());
        thread.spawn::<_, Option<()>>(read).map_err(Error::system("start a thread"))?;
        Ok(Self { answers, dropped: 0 })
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
