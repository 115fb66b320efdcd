//! Frames as a camera gives them, and their alignment.

use crate::Result;
use crate::frame::{Aligner, Calibration, ColorImage, DepthImage, Frame, Rig};

/// How a depth image lies against its colour image.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one a frame")]
pub enum Geometry {
    /// Pixel for pixel, with whatever is known of the colour camera.
    Aligned(Calibration),
    /// From a second camera.
    Apart(Rig),
}

/// A colour image and a depth image that may still need aligning.
#[derive(Clone, Debug)]
pub struct RawFrame {
    /// The colour image.
    pub color: ColorImage,
    /// The depth image.
    pub depth: DepthImage,
    /// How they lie.
    pub geometry: Geometry,
    /// The capture time in nanoseconds.
    pub stamp_ns: u64,
}

/// Makes frames of raw ones, keeping the aligner for as long as the rig stays the same.
#[derive(Default)]
pub(crate) struct FrameMaker {
    aligner: Option<Aligner>,
    /// Takes the place of what the camera says.
    given: Calibration,
}

impl FrameMaker {
    pub fn new(given: Calibration) -> Self {
        Self { aligner: None, given }
    }

    pub fn make(&mut self, raw: RawFrame) -> Result<Frame> {
        let unit_is_measured =
            matches!(raw.geometry, Geometry::Apart(_)) && self.given.depth_scale.is_none();
        let (depth, calibration) = match raw.geometry {
            Geometry::Aligned(calibration) => (raw.depth, calibration),
            Geometry::Apart(mut rig) => {
                rig.depth_scale = self.given.depth_scale.unwrap_or(rig.depth_scale);
                let kept = self.aligner.take().filter(|aligner| *aligner.rig() == rig);
                let aligner = self.aligner.insert(kept.map_or_else(|| Aligner::new(rig), Ok)?);
                (aligner.align(&raw.depth)?, rig.calibration())
            }
        };
        let mut frame = Frame::new(raw.color, depth, self.given.or(calibration))?;
        (frame.stamp_ns, frame.unit_is_measured) = (raw.stamp_ns, unit_is_measured);
        Ok(frame)
    }
}
