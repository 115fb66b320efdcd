//! Any source at the pace of its stamps, like a camera.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Source;
use super::live::{Live, Stop, Vitals};
use crate::Result;
use crate::frame::Frame;

/// A longer gap between stamps, or a step back, is played as one frame at 30 Hz.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// Plays a source in real time. Frames that the reader is too slow for are dropped.
pub struct Paced(Live<Frame>);

impl Paced {
    /// Starts playing at once.
    pub fn new(mut source: Box<dyn Source>, stop: Stop) -> Result<Self> {
        let live = Live::start(stop, move |mailbox| {
            let _alone = super::ahead::alone()?;
            let mut last: Option<(u64, Instant)> = None;
            while let Some(frame) = source.next_frame()? {
                let due = last.map_or_else(Instant::now, |(stamp_ns, due)| {
                    let gap = frame.stamp_ns.checked_sub(stamp_ns).map(Duration::from_nanos);
                    due + gap
                        .filter(|&gap| gap <= LONGEST_GAP)
                        .unwrap_or(Duration::from_secs(1) / 30)
                });
                if !mailbox.closed.sleep_until(due) {
                    break;
                }
                last = Some((frame.stamp_ns, due));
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
