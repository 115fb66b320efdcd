//! Choosing vector instructions at run time for plain loops, and maths that suits them.

use std::f32::consts::{FRAC_PI_2, PI};

/// Runs `work` compiled for the widest vectors that this CPU has. What it calls must be inlined.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _ => work())
}

/// The arc tangent to 2e-3, without a branch.
#[inline(always)]
pub(crate) fn atan2(y: f32, x: f32) -> f32 {
    let steep = y.abs() > x.abs();
    let (low, high) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let t = low / (high + f32::MIN_POSITIVE);
    let angle = t * (PI / 4.0 + (1.0 - t) * (0.2447 + 0.0663 * t));
    let angle = if steep { FRAC_PI_2 - angle } else { angle };
    (if x < 0.0 { PI - angle } else { angle }).copysign(y)
}
