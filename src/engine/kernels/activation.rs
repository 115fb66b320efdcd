//! Activation functions, applied in place to values that are still in the first-level cache.

use fearless_simd::prelude::*;

use super::{Cells, Floats, Isa, Target, address, lanes, load, put, splat, store, vectorized};

/// A function of one value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    #[default]
    Identity,
    /// Keeps values between two bounds, as ReLU and ReLU6 do.
    Clamp(f32, f32),
    /// `clamp(slope * x + offset, 0, 1)`.
    HardSigmoid(f32, f32),
    HardSwish,
    Sigmoid,
    Silu,
    /// SiLU to within 8e-4, for networks whose products are rounded more coarsely than that.
    CoarseSilu,
}

impl Activation {
    /// The bounds that a kernel applies while the values are in its registers.
    pub(super) fn bounds(self) -> Option<(f32, f32)> {
        if let Self::Clamp(low, high) = self { Some((low, high)) } else { None }
    }

    /// Whether there is more to do than [`Self::bounds`].
    pub(super) fn needs_pass(self) -> bool {
        !matches!(self, Self::Identity | Self::Clamp(..))
    }
}

/// Keeps `x` within bounds. A NaN stays one.
#[inline(always)]
pub(super) fn clamp<S: Simd>(simd: S, x: Floats<S>, (low, high): (f32, f32)) -> Floats<S> {
    splat(simd, high).min(splat(simd, low).max(x))
}

/// Polynomials near `exp(-x / 16)` and `exp(-x / 8)`, highest power first, fitted to make the
/// largest error of SiLU least: 3e-7 before rounding, and 8e-4.
const FINE: [f32; 6] = [-7.722957e-9, 6.4038255e-7, -4.0699205e-5, 1.9530785e-3, -0.062499952, 1.0];
const COARSE: [f32; 4] = [-3.0244697e-4, 7.988321e-3, -0.12524882, 0.99971215];

/// `1 + exp(-x)`, by squaring a polynomial. Its odd degree takes it below zero for large `x` and
/// to infinity for very negative `x`, so both tails are right without any range reduction.
#[inline(always)]
fn one_plus_exp<S: Simd>(simd: S, x: Floats<S>, terms: &[f32], squarings: usize) -> Floats<S> {
    let mut root = splat(simd, terms[0]);
    for &term in &terms[1..] {
        root = root.mul_add(x, term);
    }
    root = root.max(0.0);
    for _ in 1..squarings {
        root = root * root;
    }
    root.mul_add(root, 1.0)
}

/// Applies `activation`, and writes the sum of the results over the pixels to `sums`.
#[inline(never)]
pub(super) fn run<S: Isa>(simd: S, activation: Activation, target: Target, sums: Option<&Cells>) {
    macro_rules! each {
        (|$x:ident| $value:expr) => {
            vectorized!(
                simd,
                apply(
                    simd,
                    target,
                    sums,
                    #[inline(always)]
                    |$x| $value
                )
            )
        };
    }
    match activation {
        Activation::Identity => each!(|x| x),
        Activation::Clamp(low, high) => each!(|x| clamp(simd, x, (low, high))),
        Activation::HardSigmoid(slope, offset) => {
            each!(|x| clamp(simd, x.mul_add(slope, offset), (0.0, 1.0)))
        }
        Activation::HardSwish => each!(|x| x * clamp(simd, x.mul_add(1.0 / 6.0, 0.5), (0.0, 1.0))),
        Activation::Sigmoid => each!(|x| splat(simd, 1.0) / one_plus_exp(simd, x, &FINE, 4)),
        Activation::Silu => each!(|x| x / one_plus_exp(simd, x, &FINE, 4)),
        Activation::CoarseSilu => each!(|x| x / one_plus_exp(simd, x, &COARSE, 3)),
    }
}

#[inline(always)]
fn apply<S: Isa>(
    simd: S,
    target: Target,
    sums: Option<&Cells>,
    function: impl Fn(Floats<S>) -> Floats<S>,
) {
    let reach = target.reach::<S>();
    let mut totals = [splat(simd, 0.0); super::MAX_VECTORS];
    for &pixel in target.pixels {
        let pixel = address(target.cells, pixel as usize, reach);
        unroll!(v < super::MAX_VECTORS, [0 1 2], {
            if v < target.vectors {
                // SAFETY: `address` checked the reach of the pixel's vectors.
                unsafe {
                    let value = function(load(simd, pixel.add(v * target.stride)));
                    store::<S>(value, pixel.add(v * target.stride));
                    totals[v] += value;
                }
            }
        });
    }
    if let Some(sums) = sums {
        for (v, total) in totals.into_iter().enumerate().take(target.vectors) {
            put::<S>(total, sums, v * lanes::<S>());
        }
    }
}
