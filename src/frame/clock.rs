//! Time that rises from frame to frame, whatever the stamps do.

use std::time::Duration;

/// Follows a stream's stamps where they rise. Frames with no stamp, or with the last one's, are
/// taken to come at 30 Hz.
#[derive(Default)]
pub struct StreamClock {
    last_stamp_ns: Option<u64>,
    /// The time that has been counted since the stamps last rose.
    assumed: Duration,
    now: Duration,
}

impl StreamClock {
    /// The time between frames at 30 Hz.
    pub const USUAL_PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 30);

    /// Moves on to the next frame, and gives the time since the last. It is `None` for the first
    /// frame, and after the stamps have stepped back.
    pub fn advance(&mut self, stamp_ns: u64) -> Option<Duration> {
        let last = self.last_stamp_ns.replace(stamp_ns);
        let stated = last.and_then(|last| stamp_ns.checked_sub(last)).map(Duration::from_nanos);
        let gap = stated.map(|stated| match std::mem::take(&mut self.assumed) {
            assumed if stated.is_zero() => {
                self.assumed = assumed + Self::USUAL_PERIOD;
                Self::USUAL_PERIOD
            }
            Duration::ZERO => stated,
            // Stamps in whole seconds catch up with the frames that shared the last one.
            assumed => stated.saturating_sub(assumed).max(Self::USUAL_PERIOD),
        });
        self.now = match last {
            None => Duration::from_nanos(stamp_ns),
            Some(_) => self.now.saturating_add(gap.unwrap_or(Self::USUAL_PERIOD)),
        };
        gap
    }

    /// The present frame's time. It is its stamp for as long as stamps have always risen.
    pub fn now_ns(&self) -> u64 {
        self.now.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_rises_through_missing_coarse_and_backward_stamps() {
        let times_ms = |stamps_ms: &[u64]| {
            let mut clock = StreamClock::default();
            let time = |stamp_ms: &u64| {
                clock.advance(stamp_ms * 1_000_000);
                clock.now_ns() / 1_000_000
            };
            Vec::from_iter(stamps_ms.iter().map(time))
        };
        assert_eq!(times_ms(&[5, 6, 900]), [5, 6, 900]);
        assert_eq!(times_ms(&[0, 0, 0]), [0, 33, 66]);
        assert_eq!(times_ms(&[1000, 1000, 2000, 2000]), [1000, 1033, 2000, 2033]);
        assert_eq!(times_ms(&[500, 600, 100, 200]), [500, 600, 633, 733]);
    }
}
