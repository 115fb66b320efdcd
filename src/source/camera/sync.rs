//! Whether a camera's colour image and depth image were taken together.
//!
//! librealsense hands over the newest image of each stream whenever either has a new one. So when
//! one stream stops, its last image comes again and again beside the other's new ones.

use std::fmt;

use super::protocol::{Exposure, Shot};

/// How far apart a pair may be, in frames of the faster stream. An image's nearest partner is within
/// a half, and the one before a synchronised partner is a whole frame away.
const MAX_SKEW_FRAMES: f64 = 0.75;

/// Why two images do not make a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mismatch {
    StaleDepth,
    StaleColor,
    StaleBoth,
    Skewed,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StaleDepth => "depth has stopped while colour goes on",
            Self::StaleColor => "colour has stopped while depth goes on",
            Self::StaleBoth => "the same frame comes again and again",
            Self::Skewed => "depth and colour are too far apart in time",
        })
    }
}

/// What has come on one stream.
#[derive(Default)]
struct Stream {
    /// The last image that came, and the last that was part of a frame.
    seen: Option<Exposure>,
    used: Option<Exposure>,
    /// Whether its numbers have ever changed. Some recordings have none.
    is_numbered: bool,
}

impl Stream {
    /// Takes note of an image. Says whether it came just before, and whether it has been used.
    fn note(&mut self, image: Exposure) -> (bool, bool) {
        let seen = self.seen.replace(image);
        self.is_numbered |= seen.is_some_and(|seen| seen.number != image.number);
        let is_same = |other: Exposure| {
            other.device_ns == image.device_ns || (self.is_numbered && other.number == image.number)
        };
        (seen.is_some_and(is_same), self.used.is_some_and(is_same))
    }
}

/// Checks each pair that one run of the capture program reports.
#[derive(Default)]
pub(super) struct SyncCheck {
    max_skew_ns: u64,
    color: Stream,
    depth: Stream,
    /// Why the last pair was refused. Its new image may yet find a partner in the next.
    refused: Option<Mismatch>,
}

/// What a pair comes to.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Checked {
    /// Why it is no frame.
    pub mismatch: Option<Mismatch>,
    /// Why the pair before it is now lost for good.
    pub lost: Option<Mismatch>,
}

impl SyncCheck {
    /// For streams of which the faster has `fps` frames a second.
    pub fn new(fps: usize) -> Self {
        Self { max_skew_ns: (MAX_SKEW_FRAMES * 1e9 / fps.max(1) as f64) as u64, ..Self::default() }
    }

    pub fn check(&mut self, &Shot { color, depth, one_clock, .. }: &Shot) -> Checked {
        let (same_color, used_color) = self.color.note(color);
        let (same_depth, used_depth) = self.depth.note(depth);
        let is_skewed = one_clock && color.device_ns.abs_diff(depth.device_ns) > self.max_skew_ns;
        let mismatch =
            (used_color || used_depth || is_skewed).then_some(match (same_color, same_depth) {
                (true, true) => Mismatch::StaleBoth,
                (true, false) => Mismatch::StaleColor,
                (false, true) => Mismatch::StaleDepth,
                (false, false) => Mismatch::Skewed,
            });
        if mismatch.is_none() {
            (self.color.used, self.depth.used) = (Some(color), Some(depth));
        }
        let is_completed = mismatch.is_none() && (same_color || same_depth);
        let lost = std::mem::replace(&mut self.refused, mismatch).filter(|_| !is_completed);
        Checked { mismatch, lost }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Mismatch::*;
    use super::*;
    use crate::frame::{DepthScale, Distortion, Intrinsics, Lens, Rig};

    const PERIOD_NS: u64 = 33_333_333;

    fn shot(color: Exposure, depth: Exposure) -> Shot {
        let intrinsics = Intrinsics::new(1.0, 1.0, 1.0, 1.0).unwrap();
        let lens = Lens { width: 2, height: 2, intrinsics, distortion: Distortion::None };
        let rig = Rig {
            depth: lens,
            color: lens,
            depth_to_color: glam::Affine3A::IDENTITY,
            depth_scale: DepthScale::MILLIMETRES,
        };
        Shot { sequence: 1, color, depth, one_clock: true, arrived_ns: 0, rig }
    }

    fn image(number: u64) -> Exposure {
        Exposure { number, device_ns: number * PERIOD_NS }
    }

    /// Each pair's mismatch, and how many pairs are lost.
    fn outcome(shots: impl IntoIterator<Item = Shot>) -> (Vec<Option<Mismatch>>, usize) {
        let mut sync = SyncCheck::new(30);
        let checked: Vec<_> = shots.into_iter().map(|shot| sync.check(&shot)).collect();
        (checked.iter().map(|c| c.mismatch).collect(), checked.iter().flat_map(|c| c.lost).count())
    }

    fn numbered(pairs: &[(u64, u64)]) -> impl Iterator<Item = Shot> {
        pairs.iter().map(|&(color, depth)| shot(image(color), image(depth)))
    }

    #[test]
    fn a_stream_that_stops_is_named_and_its_pairs_are_lost() {
        let pairs = [(1, 1), (2, 1), (3, 1), (4, 4), (4, 5), (4, 5), (9, 6), (10, 10)];
        let (depth, color, both) = (Some(StaleDepth), Some(StaleColor), Some(StaleBoth));
        let expected = vec![None, depth, depth, None, color, both, Some(Skewed), None];
        assert_eq!(outcome(numbered(&pairs)), (expected, 5));
    }

    #[test]
    fn images_that_come_one_at_a_time_lose_nothing() {
        let (mismatches, lost) =
            outcome(numbered(&[(2, 1), (2, 2), (3, 2), (3, 3), (3, 4), (4, 4)]));
        let kept: Vec<_> = mismatches.iter().map(Option::is_none).collect();
        assert_eq!((kept, lost), (vec![false, true, false, true, false, true], 0));
    }

    #[test]
    fn numbers_decide_where_stamps_cannot_and_stamps_where_there_are_no_numbers() {
        let stamped = |number, at| Exposure { number, ..image(at) };
        let restamped = [1, 2, 3].map(|at| shot(image(at), stamped(at.min(2), at)));
        assert_eq!(outcome(restamped).0, [None, None, Some(StaleDepth)]);
        let unnumbered = [1, 2, 3].map(|at| shot(stamped(0, at), stamped(0, at.min(2))));
        assert_eq!(outcome(unnumbered).0, [None, None, Some(StaleDepth)]);
        let two_clocks = [(1, 901), (2, 902), (3, 902)];
        let two_clocks = numbered(&two_clocks).map(|shot| Shot { one_clock: false, ..shot });
        assert_eq!(outcome(two_clocks).0, [None, None, Some(StaleDepth)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each stream advances by 0 to 2 images at a step, so it repeats, lags and has gaps.
        #[test]
        fn exactly_the_new_pairs_of_one_moment_are_frames(
            steps in prop::collection::vec((0..3u64, 0..3u64), 1..60),
            offset_ns in 0..PERIOD_NS / 5,
        ) {
            let (mut sync, mut at, mut last) = (SyncCheck::new(30), (1, 1), 0);
            for step in steps {
                at = (at.0 + step.0, at.1 + step.1);
                let depth = Exposure { device_ns: at.1 * PERIOD_NS + offset_ns, ..image(at.1) };
                let is_frame = sync.check(&shot(image(at.0), depth)).mismatch.is_none();
                prop_assert_eq!(is_frame, at.0 == at.1 && at.0 > last);
                last = if is_frame { at.0 } else { last };
            }
        }
    }
}
