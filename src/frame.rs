//! Typed colour and depth images, and the calibration that turns them into metres.

mod align;
mod calibration;
mod foreground;
mod image;
mod lens;
mod png;
mod subject;

pub use align::{Aligner, Rig};
pub use calibration::{Calibration, Camera, DepthScale, Intrinsics};
pub(crate) use foreground::median_depth;
pub use image::{ColorImage, DepthImage, Image, MAX_SIDE, Mask, Rect, Rgb};
pub use lens::{Distortion, Lens};
pub use subject::{Subject, Target};

use std::sync::Arc;

use crate::{Error, Result};

/// A colour image and the depth image aligned to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    color: ColorImage,
    depth: DepthImage,
    /// What is known of the colour camera and the depth unit.
    pub calibration: Calibration,
    /// The colour file's name, where there is one.
    pub name: Option<String>,
    /// ROS's name for the colour camera's optical frame, where the source gives one.
    pub optical_frame: Option<Arc<str>>,
    /// The capture time in nanoseconds.
    pub stamp_ns: u64,
    /// When a live source had it. Latency is counted from here.
    pub received: Option<std::time::Instant>,
}

impl Frame {
    /// Pairs two images of the same size.
    pub fn new(color: ColorImage, depth: DepthImage, calibration: Calibration) -> Result<Self> {
        if color.bounds() != depth.bounds() {
            let problem = format!(
                "colour is {}x{} but depth is {}x{}; align the depth to the colour image",
                color.width(),
                color.height(),
                depth.width(),
                depth.height()
            );
            return Err(Error::Frame { problem });
        }
        let (name, optical_frame) = (None, None);
        Ok(Self { color, depth, calibration, name, optical_frame, stamp_ns: 0, received: None })
    }

    /// The colour image.
    pub fn color(&self) -> &ColorImage {
        &self.color
    }

    /// The depth image, pixel for pixel over the colour image.
    pub fn depth(&self) -> &DepthImage {
        &self.depth
    }

    /// The whole frame as a box.
    pub fn bounds(&self) -> Rect {
        self.color.bounds()
    }

    /// The part inside `rect`, with the principal point moved to match.
    pub fn crop(&self, rect: Rect) -> Result<Self> {
        let (Some(color), Some(depth)) = (self.color.crop(rect), self.depth.crop(rect)) else {
            return Err(Error::Frame { problem: "the box is outside it".into() });
        };
        let mut calibration = self.calibration;
        if let Some(intrinsics) = &mut calibration.intrinsics {
            intrinsics.cx -= rect.x0 as f32;
            intrinsics.cy -= rect.y0 as f32;
        }
        let (name, optical_frame) = (self.name.clone(), self.optical_frame.clone());
        Ok(Self { color, depth, calibration, name, optical_frame, ..*self })
    }

    /// The full calibration, or an error saying that `work` needs it and which flags give it.
    pub fn camera(&self, work: &'static str) -> Result<Camera> {
        let flags = match (self.calibration.intrinsics, self.calibration.depth_scale) {
            (Some(intrinsics), Some(depth_scale)) => return Ok(Camera { intrinsics, depth_scale }),
            (None, Some(_)) => "--intrinsics fx,fy,cx,cy",
            (Some(_), None) => "--depth-scale UNITS_PER_METRE",
            (None, None) => "--intrinsics fx,fy,cx,cy and --depth-scale UNITS_PER_METRE",
        };
        Err(self.uncalibrated(work, flags))
    }

    /// The depth unit, or an error saying that `work` needs it.
    pub fn depth_scale(&self, work: &'static str) -> Result<DepthScale> {
        let scale = self.calibration.depth_scale;
        scale.ok_or_else(|| self.uncalibrated(work, "--depth-scale UNITS_PER_METRE"))
    }

    fn uncalibrated(&self, work: &'static str, flags: &'static str) -> Error {
        let frame = self.name.clone().unwrap_or_else(|| "this frame".into());
        Error::Uncalibrated { frame, work, flags }
    }
}
