//! Any source at the pace of its stamps, like a camera.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Source;
use super::live::{Live, Stop, Vitals};
use crate::Result;
use crate::frame::{Frame, StreamClock};

/// A longer gap between stamps is played as one frame.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// Plays a source in real time. Frames that the reader is too slow for are dropped.
pub struct Paced(Live<Frame>);

impl Paced {
    /// Starts playing at once, on a thread of its own. Open `source` with `Workers::new(1)`, or its
    /// work takes the threads that frames need. [`SourceOptions::realtime`](super::SourceOptions) does both.
    pub fn new(mut source: Box<dyn Source>, stop: Stop) -> Result<Self> {
        let live = Live::start(stop, move |mailbox| {
            let (mut clock, mut last, mut counted) = (StreamClock::default(), None, 0);
            while let Some(frame) = source.next_frame()? {
                let gap = clock.advance(frame.stamp_ns).filter(|&gap| gap <= LONGEST_GAP);
                let gap = gap.unwrap_or(StreamClock::USUAL_PERIOD);
                let due = *last.insert(last.map_or_else(Instant::now, |due| due + gap));
                if !mailbox.closed.sleep_until(due) {
                    break;
                }
                let dropped = source.dropped().saturating_sub(counted);
                counted += dropped;
                mailbox.vitals.dropped.fetch_add(dropped, Relaxed);
                mailbox.post(frame, Instant::now());
            }
            Ok(())
        });
        live.map(Self)
    }
}

impl Source for Paced {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        Ok(self.0.take()?.map(|(mut frame, received)| {
            frame.received = Some(received);
            frame
        }))
    }

    fn vitals(&self) -> Option<Arc<Vitals>> {
        Some(self.0.vitals())
    }
}
