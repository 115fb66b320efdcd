//! Handing each result to several outputs, none of which can hold up a live frame.

use super::{Output, Queue};
use crate::runtime::Health;
use crate::source::Stop;
use crate::{Recognition, Result};

/// The most results that wait for an output of your own. Each holds its frame.
const MAX_WAITING: usize = 16;

/// The outputs of one run.
///
/// In a replay, every output gets every result. In a live run, one that falls far behind loses its
/// oldest, and health counts them.
pub struct Outputs {
    outputs: Vec<Box<dyn Output>>,
    pub(super) run: Run,
}

/// What an output's queue needs to know of the run.
#[derive(Clone)]
pub(super) struct Run {
    health: Health,
    pub stop: Stop,
}

impl Run {
    /// Queues `item`, which stands for `result`. Only a replay waits for room.
    pub fn hand_over<T>(&self, result: &Recognition, item: T, queue: &Queue<T>) -> Result<()> {
        if !self.health.is_live() && result.frame.received.is_none() {
            queue.send(item)?;
        } else if queue.offer(item)? {
            self.health.count_lost_line();
        }
        Ok(())
    }
}

impl Outputs {
    /// None as yet, for the run that has this `health`. Once `stop` is asked, an output that has
    /// stalled is no longer waited for.
    pub fn new(health: Health, stop: Stop) -> Self {
        Self { outputs: Vec::new(), run: Run { health, stop } }
    }

    /// Adds an output, and starts its thread if it needs one.
    pub fn add(&mut self, output: impl Output) -> Result<()> {
        let output: Box<dyn Output> = Box::new(output);
        self.outputs.push(match output.may_wait() {
            true => Box::new(OnItsOwnThread::start(output, self.run.clone())?),
            false => output,
        });
        Ok(())
    }

    /// Hands `result` to each. An output on its own thread reports a failure at a later call.
    pub fn write(&mut self, result: &Recognition) -> Result<()> {
        let mut outcome = Ok(());
        self.outputs.retain_mut(|output| {
            let written = output.write(result);
            let is_well = written.is_ok();
            outcome = outcome.clone().and(written);
            is_well
        });
        outcome
    }

    /// Waits for each to complete what it was given, and gives the first failure. The viewer and
    /// the ROS node stay up until this is dropped.
    pub fn finish(&mut self) -> Result<()> {
        let outcomes = Vec::from_iter(self.outputs.iter_mut().map(|output| output.finish()));
        outcomes.into_iter().collect()
    }
}

/// An output behind a queue, in which `None` is the end.
struct OnItsOwnThread {
    queue: Queue<Option<Recognition>>,
    run: Run,
}

impl OnItsOwnThread {
    fn start(output: Box<dyn Output>, run: Run) -> Result<Self> {
        let mut output = Some(output);
        let take = move |result| match result {
            Some(result) => output.as_mut().map_or(Ok(()), |output| output.write(&result)),
            None => output.take().map_or(Ok(()), |mut output| output.finish()),
        };
        Ok(Self { queue: Queue::start(MAX_WAITING, run.stop.clone(), take)?, run })
    }
}

impl Output for OnItsOwnThread {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        self.run.hand_over(result, Some(result.clone()), &self.queue)
    }

    fn finish(&mut self) -> Result<()> {
        self.queue.send(None)?;
        self.queue.flush()
    }
}
