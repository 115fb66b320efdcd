//! A camera's clock, read as the system's.

/// A camera's clock may run this much slower than the system's.
const DRIFT: f64 = 2e-4;
/// A frame that seems this much later than the others shows that one of the clocks has jumped.
const JUMP_NS: i128 = 250_000_000;

/// Frames are stamped by the camera and arrive a varying time later. The least difference between
/// the two clocks is the best guess of their offset, so stamps keep the camera's even spacing.
#[derive(Default)]
pub(super) struct Clock {
    offset_ns: Option<i128>,
    last_device_ns: u64,
}

impl Clock {
    /// When a frame was captured, on the system clock. A wrap is one more jump.
    pub fn stamp(&mut self, device_ns: u64, arrived_ns: u64) -> u64 {
        let seen = i128::from(arrived_ns) - i128::from(device_ns);
        let elapsed =
            device_ns.saturating_sub(std::mem::replace(&mut self.last_device_ns, device_ns));
        let kept = self.offset_ns.filter(|offset| seen - offset < JUMP_NS);
        let offset =
            kept.map_or(seen, |offset| seen.min(offset + (elapsed as f64 * DRIFT) as i128));
        self.offset_ns = Some(offset);
        (i128::from(device_ns) + offset) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_stay_near_the_truth_through_jitter_drift_a_wrap_and_jumps() {
        let (mut clock, mut last) = (Clock::default(), 0);
        for frame in 0..200_000u64 {
            let elapsed = frame * 33_333_333;
            let jump = if (150_000..160_000).contains(&frame) { 600_000_000_000 } else { 0 };
            let device = (elapsed - elapsed / 20_000) % (1000 << 32) + jump;
            let (truth, delay) = (1_800_000_000_000_000_000 + elapsed, frame * 7 % 20 * 1_000_000);
            let stamp = clock.stamp(device, truth + delay);
            let settled =
                [0, 128_856, 150_000, 160_000].iter().all(|event| frame.abs_diff(*event) > 25);
            assert!(
                stamp > last
                    && stamp.abs_diff(truth) < if settled { 1_000_000 } else { 20_000_000 },
                "{frame}"
            );
            last = stamp;
        }
    }
}
