//! A camera's size, pinhole and distortion, in the models that RealSense cameras report.

use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::{Intrinsics, MAX_SIDE};
use crate::{Error, Result};

/// How a lens bends the ideal image point `(x / z, y / z)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Distortion {
    /// Not at all.
    #[default]
    None,
    /// `k1, k2, p1, p2, k3`; ROS calls it `plumb_bob`.
    BrownConrady([f32; 5]),
    /// The same, with the tangential part taken after the radial. librealsense projects its
    /// "modified" and its "inverse" model this way.
    ModifiedBrownConrady([f32; 5]),
    /// The field-of-view fisheye model.
    FTheta(f32),
    /// The four-term fisheye model; ROS calls it `equidistant`.
    KannalaBrandt([f32; 4]),
}

impl Distortion {
    /// The model that librealsense or ROS calls `name`.
    pub fn named(name: &str, coefficients: &[f32]) -> Result<Self> {
        let k: [f32; 5] = std::array::from_fn(|i| coefficients.get(i).copied().unwrap_or(0.0));
        let extra = coefficients.iter().skip(5).any(|&k| k != 0.0);
        Ok(match name.to_lowercase().replace([' ', '_'], "").as_str() {
            "kannalabrandt4" | "equidistant" => Self::KannalaBrandt([k[0], k[1], k[2], k[3]]),
            _ if k == [0.0; 5] && !extra => Self::None,
            "none" => Self::None,
            "brownconrady" | "plumbbob" | "rationalpolynomial" if !extra => Self::BrownConrady(k),
            "modifiedbrownconrady" | "inversebrownconrady" => Self::ModifiedBrownConrady(k),
            "ftheta" => Self::FTheta(k[0]),
            _ => {
                let problem = format!(
                    "the distortion model {name:?} is not supported; rectify and align the depth first"
                );
                return Err(Error::Frame { problem });
            }
        })
    }

    /// Where the lens puts an ideal point.
    #[inline(always)]
    pub fn apply(self, x: f32, y: f32) -> (f32, f32) {
        let square = x * x + y * y;
        if let Self::BrownConrady([k1, k2, p1, p2, k3])
        | Self::ModifiedBrownConrady([k1, k2, p1, p2, k3]) = self
        {
            let radial = 1.0 + square * (k1 + square * (k2 + square * k3));
            let (u, v) =
                if let Self::BrownConrady(_) = self { (x, y) } else { (x * radial, y * radial) };
            return (
                x * radial + 2.0 * p1 * u * v + p2 * (square + 2.0 * u * u),
                y * radial + 2.0 * p2 * u * v + p1 * (square + 2.0 * v * v),
            );
        }
        let radius = square.sqrt().max(f32::EPSILON);
        let bent = match self {
            Self::None | Self::BrownConrady(_) | Self::ModifiedBrownConrady(_) => return (x, y),
            Self::FTheta(field) => (2.0 * radius * (field / 2.0).tan()).atan() / field,
            Self::KannalaBrandt(k) => {
                let angle = radius.atan();
                angle * k.iter().rev().fold(0.0, |sum, k| (sum + k) * angle * angle) + angle
            }
        };
        (x * bent / radius, y * bent / radius)
    }

    /// The ideal point that the lens puts at `seen`.
    pub fn remove(self, seen: Vec2) -> Vec2 {
        let mut ideal = seen;
        for _ in 0..50 {
            let error = seen - Vec2::from(self.apply(ideal.x, ideal.y));
            ideal += error;
            if error.length_squared() < 1e-13 {
                break;
            }
        }
        ideal
    }
}

/// One of a camera's imagers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lens {
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// The pinhole.
    pub intrinsics: Intrinsics,
    /// The departure from it.
    pub distortion: Distortion,
}

impl Lens {
    pub(crate) fn check(&self) -> Result<()> {
        let Intrinsics { fx, fy, cx, cy } = self.intrinsics;
        let sized = [self.width, self.height].iter().all(|side| (1..=MAX_SIDE).contains(side));
        if sized && Intrinsics::new(fx, fy, cx, cy).is_ok() {
            return Ok(());
        }
        Err(Error::Frame { problem: format!("no camera has the calibration {self:?}") })
    }
}
