//! Typed colour and depth images, and the calibration that turns them into metres.

mod align;
mod arrays;
mod calibration;
mod clock;
mod cut_detector;
mod foreground;
mod image;
mod lens;
mod png;
mod subject;

use std::sync::Arc;

#[doc(hidden)]
pub use align::{Aligner, Rig};
pub use calibration::{Calibration, Camera, DepthScale, Intrinsics};
#[doc(hidden)]
pub use clock::StreamClock;
pub(crate) use cut_detector::Thumbnail;
pub(crate) use foreground::median_depth;
pub use image::{ColorImage, DepthImage, Image, MAX_SIDE, Mask, Rect, Rgb};
pub use lens::Distortion;
#[doc(hidden)]
pub use lens::Lens;
pub use subject::{Subject, Target};

use crate::error::Hint;
use crate::{Error, ErrorKind, Result};

/// A colour image and the depth image aligned to it.
#[derive(Clone, Debug)]
pub struct Frame {
    color: ColorImage,
    depth: DepthImage,
    /// What is known of the colour camera and the depth unit.
    pub calibration: Calibration,
    /// The colour file's name, where there is one.
    pub name: Option<String>,
    /// ROS's name for the colour camera's optical frame, where the source gives one.
    pub optical_frame: Option<Arc<str>>,
    /// The capture time in nanoseconds. Frames that leave it at 0 are taken to come at 30 Hz.
    pub stamp_ns: u64,
    /// When a live source had it. Latency is counted from here.
    pub received: Option<std::time::Instant>,
    /// Whether it is a part of a camera's image, so that its centre may be anywhere.
    pub(crate) is_crop: bool,
    /// Whether the camera itself stated the depth unit.
    pub(crate) unit_is_measured: bool,
}

impl PartialEq for Frame {
    /// Compares all that can be read of them.
    fn eq(&self, other: &Self) -> bool {
        (self.stamp_ns, self.received, self.calibration)
            == (other.stamp_ns, other.received, other.calibration)
            && (&self.name, &self.optical_frame) == (&other.name, &other.optical_frame)
            && (&self.color, &self.depth) == (&other.color, &other.depth)
    }
}

impl Frame {
    /// Pairs two images of the same size.
    pub fn new(color: ColorImage, depth: DepthImage, calibration: Calibration) -> Result<Self> {
        if color.bounds() != depth.bounds() {
            let problem = format!(
                "colour is {}x{} but depth is {}x{}",
                color.width(),
                color.height(),
                depth.width(),
                depth.height()
            )
            .hint("align the depth to the colour image");
            return Err(Error::frame(problem));
        }
        Ok(Self {
            color,
            depth,
            calibration,
            name: None,
            optical_frame: None,
            stamp_ns: 0,
            received: None,
            is_crop: false,
            unit_is_measured: false,
        })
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
            return Err(Error::frame("the box is outside it"));
        };
        let mut calibration = self.calibration;
        if let Some(intrinsics) = &mut calibration.intrinsics {
            intrinsics.cx -= rect.x0 as f32;
            intrinsics.cy -= rect.y0 as f32;
        }
        let (name, optical_frame) = (self.name.clone(), self.optical_frame.clone());
        Ok(Self { color, depth, calibration, name, optical_frame, is_crop: true, ..*self })
    }

    /// A copy that is a whole number of times smaller, so that no side is over `side`. Colour is
    /// averaged; depth is sampled, since a mean across an edge is no surface's.
    pub(crate) fn shrunk(&self, side: usize) -> Self {
        let (width, height) = (self.color.width(), self.color.height());
        let step = width.max(height).div_ceil(side).min(width).min(height);
        if step == 1 {
            return self.clone();
        }
        let mean = |x: usize, y: usize| {
            let mut sums = [0; 3];
            for row in y * step..(y + 1) * step {
                for &Rgb { r, g, b } in &self.color.row(row)[x * step..][..step] {
                    sums = [sums[0] + u32::from(r), sums[1] + u32::from(g), sums[2] + u32::from(b)];
                }
            }
            Rgb::from(sums.map(|sum| (sum / (step * step) as u32) as u8))
        };
        let middle = |x: usize, y: usize| self.depth[(x * step + step / 2, y * step + step / 2)];
        let (width, height, mut calibration) = (width / step, height / step, self.calibration);
        if let Some(Intrinsics { fx, fy, cx, cy, .. }) = &mut calibration.intrinsics {
            let step = step as f32;
            [*fx, *fy] = [*fx, *fy].map(|focal| focal / step);
            [*cx, *cy] = [*cx, *cy].map(|centre| (centre + 0.5) / step - 0.5);
        }
        let (color, depth) =
            (Image::from_fn(width, height, mean), Image::from_fn(width, height, middle));
        let (name, optical_frame) = (self.name.clone(), self.optical_frame.clone());
        Self { color, depth, calibration, name, optical_frame, ..*self }
    }

    /// The full calibration, or an error saying that `work` needs it and what is missing.
    pub fn camera(&self, work: &'static str) -> Result<Camera> {
        let missing = match (self.calibration.intrinsics, self.calibration.depth_scale) {
            (Some(intrinsics), Some(depth_scale)) => return Ok(Camera { intrinsics, depth_scale }),
            (None, Some(_)) => "`intrinsics = fx,fy,cx,cy`",
            (Some(_), None) => "`depth_scale = UNITS_PER_METRE`",
            (None, None) => "`intrinsics = fx,fy,cx,cy` and `depth_scale = UNITS_PER_METRE`",
        };
        Err(self.uncalibrated(work, missing))
    }

    /// The depth unit, or an error saying that `work` needs it.
    pub fn depth_scale(&self, work: &'static str) -> Result<DepthScale> {
        let scale = self.calibration.depth_scale;
        scale.ok_or_else(|| self.uncalibrated(work, "`depth_scale = UNITS_PER_METRE`"))
    }

    fn uncalibrated(&self, work: &'static str, missing: &str) -> Error {
        let frame = self.name.clone().unwrap_or_else(|| "this frame".into());
        let hint = format!("pass {missing}, or put an intrinsic.json beside the images");
        let problem = format!("{frame}: {work} needs the camera's calibration").hint(hint);
        Error::of(ErrorKind::Uncalibrated, problem)
    }
}

#[cfg(test)]
mod tests {
    use crate::source::sim::Sim;

    #[test]
    fn a_shrunk_frame_is_what_a_coarser_camera_sees() {
        let sized = |width, height| Sim::new(2).with_resolution(width, height).unwrap().render(0).0;
        let (shrunk, coarse) = (sized(480, 360).shrunk(200), sized(160, 120));
        let [ours, theirs] = [&shrunk, &coarse].map(|frame| frame.calibration.intrinsics.unwrap());
        let point_m = glam::Vec3::new(0.3, -0.2, 1.0);
        assert!(ours.project(point_m).distance(theirs.project(point_m)) < 1e-3);
        assert_eq!(shrunk.bounds(), coarse.bounds());
        let pairs = shrunk.color().pixels().iter().zip(coarse.color().pixels());
        assert!(pairs.map(|(a, b)| usize::from(a.g.abs_diff(b.g))).sum::<usize>() < 5 * 160 * 120);
    }
}
