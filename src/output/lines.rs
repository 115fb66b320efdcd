//! Results as lines of text, to a stream whose reader may stall.

use std::io::Write;

use super::outputs::Run;
use super::{Output, Outputs, Queue};
use crate::{Error, Recognition, Result};

/// The most lines that wait: some eight seconds of results.
const MAX_WAITING: usize = 256;

/// Writes each result as text. Only the text waits for the stream, so it can fall far behind.
pub struct Lines {
    format: fn(&Recognition) -> String,
    queue: Queue<String>,
    run: Run,
}

impl Lines {
    /// `format` is [`json_line`](super::json_line), [`readable`](super::readable) or your own, and
    /// `outputs` are those that this will be added to.
    pub fn new(
        mut stream: impl Write + Send + 'static,
        format: fn(&Recognition) -> String,
        outputs: &Outputs,
    ) -> Result<Self> {
        let write = move |line: String| {
            let written = stream.write_all(line.as_bytes()).and_then(|()| stream.flush());
            written.map_err(Error::system("write the results"))
        };
        let run = outputs.run.clone();
        Ok(Self { format, queue: Queue::start(MAX_WAITING, run.stop.clone(), write)?, run })
    }
}

impl Output for Lines {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        self.run.hand_over(result, (self.format)(result) + "\n", &self.queue)
    }

    fn finish(&mut self) -> Result<()> {
        self.queue.flush()
    }

    fn may_wait(&self) -> bool {
        false
    }
}
