//! The camera model and the depth unit.

use std::str::FromStr;

use glam::{Vec2, Vec3};
use serde::{Deserialize, Serialize};

use super::{Distortion, Rect};
use crate::{Error, Result};

/// A pinhole camera, in pixels, behind a lens that may distort. Pixel centres are at whole coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intrinsics {
    /// Horizontal focal length.
    pub fx: f32,
    /// Vertical focal length.
    pub fy: f32,
    /// Column of the principal point.
    pub cx: f32,
    /// Row of the principal point.
    pub cy: f32,
    /// The lens's departure from the pinhole.
    #[serde(default, skip_serializing_if = "Distortion::is_none")]
    pub distortion: Distortion,
}

impl Intrinsics {
    /// Checks that all four are finite and the focal lengths at least a pixel.
    pub fn new(fx: f32, fy: f32, cx: f32, cy: f32) -> Result<Self> {
        if [fx, fy, cx, cy].iter().all(|v| v.is_finite()) && fx >= 1.0 && fy >= 1.0 {
            return Ok(Self { fx, fy, cx, cy, distortion: Distortion::None });
        }
        let problem = format!("{fx},{fy},{cx},{cy} must be finite, with focal lengths in pixels");
        Err(Error::setting("intrinsics", problem))
    }

    /// The same pinhole behind another lens.
    pub fn with_distortion(self, distortion: Distortion) -> Self {
        Self { distortion, ..self }
    }

    /// The same with no distortion.
    pub fn pinhole(self) -> Self {
        self.with_distortion(Distortion::None)
    }

    /// The same camera, once its image has been scaled from one size to another.
    pub(crate) fn resized(self, from: Rect, to: Rect) -> Self {
        let (across, down) = (to.x1 as f32 / from.x1 as f32, to.y1 as f32 / from.y1 as f32);
        let (cx, cy) = ((self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5);
        Self { fx: self.fx * across, fy: self.fy * down, cx, cy, ..self }
    }

    /// The point in the optical frame (x right, y down, z forward) seen at a pixel at depth `z_m`.
    #[inline]
    pub fn deproject(&self, pixel: Vec2, z_m: f32) -> Vec3 {
        let seen = Vec2::new((pixel.x - self.cx) / self.fx, (pixel.y - self.cy) / self.fy);
        (if self.distortion.is_none() { seen } else { self.distortion.remove(seen) }).extend(1.0)
            * z_m
    }

    /// The pixel at which a point in front of the camera is seen.
    #[inline]
    pub fn project(&self, point_m: Vec3) -> Vec2 {
        let (x, y) = self.distortion.apply(point_m.x / point_m.z, point_m.y / point_m.z);
        Vec2::new(x * self.fx + self.cx, y * self.fy + self.cy)
    }
}

impl FromStr for Intrinsics {
    type Err = Error;

    /// Reads `fx,fy,cx,cy`.
    fn from_str(text: &str) -> Result<Self> {
        let numbers: Result<Vec<f32>, _> = text.split(',').map(|n| n.trim().parse()).collect();
        match numbers.as_deref() {
            Ok(&[fx, fy, cx, cy]) => Self::new(fx, fy, cx, cy),
            _ => Err(Error::setting("intrinsics", format!("{text:?} is not fx,fy,cx,cy"))),
        }
    }
}

/// How many depth units make a metre: 1,000 for millimetres.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DepthScale(f32);

impl DepthScale {
    /// One unit a millimetre.
    pub const MILLIMETRES: Self = Self(1000.0);

    /// Refuses anything below 1, which is nearly always metres a unit given by mistake.
    pub fn new(units_per_metre: f32) -> Result<Self> {
        if units_per_metre.is_finite() && units_per_metre >= 1.0 {
            return Ok(Self(units_per_metre));
        }
        let problem = format!("{units_per_metre} is not units a metre (millimetres are 1000)");
        Err(Error::setting("depth scale", problem))
    }

    /// From the length of one unit, as librealsense states it.
    pub fn from_metres_per_unit(metres: f32) -> Result<Self> {
        // 0.001 is not exact in 32 bits, and its inverse should still be 1000.
        Self::new((100.0 / metres).round() / 100.0)
    }

    /// Depth units in a metre.
    #[inline]
    pub fn units_per_metre(self) -> f32 {
        self.0
    }
}

impl FromStr for DepthScale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |_| Error::setting("depth scale", format!("{text:?} is not a number"));
        Self::new(text.trim().parse().map_err(bad)?)
    }
}

/// What is known of a frame's calibration. A missing part is never guessed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Calibration {
    /// The colour camera.
    pub intrinsics: Option<Intrinsics>,
    /// The depth unit.
    pub depth_scale: Option<DepthScale>,
}

impl Calibration {
    /// This calibration, with its missing parts taken from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            intrinsics: self.intrinsics.or(fallback.intrinsics),
            depth_scale: self.depth_scale.or(fallback.depth_scale),
        }
    }
}

/// A complete calibration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Camera {
    /// The colour camera.
    pub intrinsics: Intrinsics,
    /// The depth unit.
    pub depth_scale: DepthScale,
}

impl From<Camera> for Calibration {
    fn from(camera: Camera) -> Self {
        Self { intrinsics: Some(camera.intrinsics), depth_scale: Some(camera.depth_scale) }
    }
}
