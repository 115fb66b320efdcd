//! A camera's size, pinhole and distortion, in the models that RealSense cameras and ROS report.

use glam::Vec2;
use serde::{Deserialize, Serialize};

use super::{Intrinsics, MAX_SIDE, Rect};
use crate::error::Hint;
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
    /// `k1, k2, p1, p2, k3, k4, k5, k6`; ROS calls it `rational_polynomial`.
    Rational([f32; 8]),
    /// The field-of-view fisheye model.
    FTheta(f32),
    /// The four-term fisheye model; ROS calls it `equidistant`.
    KannalaBrandt([f32; 4]),
}

impl Distortion {
    /// The model that librealsense or ROS calls `name`.
    pub fn named(name: &str, coefficients: &[f32]) -> Result<Self> {
        let all: [f32; 8] = std::array::from_fn(|i| coefficients.get(i).copied().unwrap_or(0.0));
        let [k1, k2, k3, k4, k5, rest @ ..] = all;
        let (k, is_rational) = ([k1, k2, k3, k4, k5], rest != [0.0; 3]);
        // OpenCV's thin-prism and tilt terms follow. This small, they move no pixel by much.
        let is_known = coefficients.iter().all(|k| k.is_finite())
            && coefficients.iter().skip(8).all(|k| k.abs() < 0.01);
        Ok(match name.to_lowercase().replace([' ', '_', '-'], "").as_str() {
            "kannalabrandt4" | "equidistant" | "fisheye" if is_known => {
                Self::KannalaBrandt([k1, k2, k3, k4])
            }
            _ if all == [0.0; 8] && is_known => Self::None,
            "none" => Self::None,
            "" | "brownconrady" | "plumbbob" | "radtan" | "rationalpolynomial" if is_known => {
                if is_rational {
                    Self::Rational(all)
                } else {
                    Self::BrownConrady(k)
                }
            }
            "modifiedbrownconrady" | "inversebrownconrady" if is_known => {
                Self::ModifiedBrownConrady(k)
            }
            "ftheta" if is_known && k1 != 0.0 => Self::FTheta(k1),
            _ => {
                let problem =
                    format!("the distortion model {name:?} is not supported with {coefficients:?}")
                        .hint("use rectified images, or pass `intrinsics`");
                return Err(Error::frame(problem));
            }
        })
    }

    /// Its name in ROS, where it has one, and its coefficients. [`Self::named`] reads them back.
    pub fn parts(&self) -> (&'static str, &[f32]) {
        match self {
            Self::None => ("plumb_bob", &[0.0; 5]),
            Self::BrownConrady(k) => ("plumb_bob", k),
            Self::ModifiedBrownConrady(k) => ("modified_brown_conrady", k),
            Self::Rational(k) => ("rational_polynomial", k),
            Self::FTheta(field) => ("ftheta", std::slice::from_ref(field)),
            Self::KannalaBrandt(k) => ("equidistant", k),
        }
    }

    /// Whether the lens is a pinhole.
    #[inline]
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Where the lens puts an ideal point.
    #[inline(always)]
    pub fn apply(self, x: f32, y: f32) -> (f32, f32) {
        let square = x * x + y * y;
        let series = |a: f32, b: f32, c: f32| 1.0 + square * (a + square * (b + square * c));
        let polynomial = match self {
            Self::None => return (x, y),
            Self::BrownConrady([k1, k2, p1, p2, k3])
            | Self::ModifiedBrownConrady([k1, k2, p1, p2, k3]) => {
                Some((series(k1, k2, k3), p1, p2))
            }
            Self::Rational([k1, k2, p1, p2, k3, k4, k5, k6]) => {
                Some((series(k1, k2, k3) / series(k4, k5, k6), p1, p2))
            }
            Self::FTheta(_) | Self::KannalaBrandt(_) => None,
        };
        if let Some((radial, p1, p2)) = polynomial {
            let (u, v) = if let Self::ModifiedBrownConrady(_) = self {
                (x * radial, y * radial)
            } else {
                (x, y)
            };
            return (
                x * radial + 2.0 * p1 * u * v + p2 * (square + 2.0 * u * u),
                y * radial + 2.0 * p2 * u * v + p1 * (square + 2.0 * v * v),
            );
        }
        let radius = square.sqrt().max(f32::EPSILON);
        let bent = match self {
            Self::FTheta(field) => (2.0 * radius * (field / 2.0).tan()).atan() / field,
            Self::KannalaBrandt(k) => {
                let angle = radius.atan();
                angle * k.iter().rev().fold(0.0, |sum, k| (sum + k) * angle * angle) + angle
            }
            _ => radius,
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
    /// The pinhole and the distortion together, in a model that ROS has. The modified Brown-Conrady
    /// model differs from the plain one by the product of its radial and tangential terms, which
    /// is a few hundredths of a pixel on a RealSense.
    pub(crate) fn whole(self) -> Intrinsics {
        self.intrinsics.with_distortion(match self.distortion {
            Distortion::ModifiedBrownConrady(k) => Distortion::BrownConrady(k),
            other => other,
        })
    }

    fn bounds(&self) -> Rect {
        Rect { x0: 0, y0: 0, x1: self.width, y1: self.height }
    }

    /// The lens of the same view at another size. One that states no size fits any.
    pub(crate) fn resized(self, to: Rect) -> Option<Self> {
        let intrinsics = match self.bounds() {
            from if from.area() == 0 => self.intrinsics,
            from => from.has_shape_of(to).then(|| self.intrinsics.resized(from, to))?,
        };
        Some(Self { width: to.x1, height: to.y1, intrinsics, ..self })
    }

    /// Whether both pinholes see the same view, at whatever size.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let Some(other) = other.resized(self.bounds()).or((self.width == 0).then_some(*other))
        else {
            return false;
        };
        let (a, b) = (self.intrinsics, other.intrinsics);
        // Tools that scale a centre differ by half a pixel of the smaller image.
        [a.fx - b.fx, a.fy - b.fy, a.cx - b.cx, a.cy - b.cy]
            .iter()
            .all(|gap| gap.abs() < 0.004 * a.fx)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Intrinsics { fx, fy, cx, cy, .. } = self.intrinsics;
        let sized = [self.width, self.height].iter().all(|side| (1..=MAX_SIDE).contains(side));
        if sized && Intrinsics::new(fx, fy, cx, cy).is_ok() {
            return Ok(());
        }
        Err(Error::frame(format!("no camera has the calibration {self:?}")))
    }
}
