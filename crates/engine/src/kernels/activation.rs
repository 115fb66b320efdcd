//! Activation functions, applied in place to values that are still in the first-level cache.

use fearless_simd::prelude::*;

use super::{
    Cells, Destination, Floats, Isa, ROUNDER, address, lanes, load, put, splat, store, vectorized,
};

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
    Gelu,
    /// GELU as it is approximated with a hyperbolic tangent.
    TanhGelu,
    /// SiLU to within about 1e-3, for networks whose products are rounded more coarsely than that.
    CoarseSilu,
    /// Either GELU to within about 1e-3.
    CoarseGelu,
}

impl Activation {
    /// The bounds that a kernel applies while the values are in its registers.
    pub(super) fn bounds(self) -> Option<(f32, f32)> {
        if let Self::Clamp(low, high) = self { Some((low, high)) } else { None }
    }

    /// Whether a pass over the stored values must apply it, as no kernel does so in its registers.
    pub(super) fn needs_pass(self) -> bool {
        !matches!(self, Self::Identity | Self::Clamp(..) | Self::CoarseSilu | Self::CoarseGelu)
    }
}

/// Keeps `x` within bounds. A NaN stays one.
#[inline(always)]
pub(super) fn clamp<S: Simd>(simd: S, x: Floats<S>, (low, high): (f32, f32)) -> Floats<S> {
    splat(simd, high).min(splat(simd, low).max(x))
}

/// Polynomials near `exp(-x / 16)` and `exp(-x / 8)`, highest power first, fitted to make the
/// largest error of SiLU least: 3e-7 before rounding, and 8e-4. An odd degree goes below zero for
/// large `x` and to infinity for very negative `x`, so both tails are right with no range reduction.
const FINE: [f32; 6] = [-7.722957e-9, 6.4038255e-7, -4.0699205e-5, 1.9530785e-3, -6.249995e-2, 1.0];
const COARSE: [f32; 4] = [-3.0244697e-4, 7.988321e-3, -0.12524882, 0.99971215];

/// Abramowitz and Stegun's 7.1.28: `1 - erf(x)` is within 3e-7 of this to the power -16.
const ERF: [f32; 7] =
    [4.30638e-5, 2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2, 1.0];

/// The fourth power of this is near the normal distribution's tail beyond `x`, and it stays below
/// zero once it gets there. It is fitted to make the largest error of GELU least: 2e-4.
const TAIL: [f32; 5] = [-1.568_897_8e-3, 2.231_821e-2, -7.311_906e-2, -0.155_572_19, 0.838_905_5];

/// A polynomial, or zero where that is larger, squared a number of times.
#[inline(always)]
fn power<S: Simd, const N: usize>(
    simd: S,
    x: [Floats<S>; N],
    terms: &[f32],
    squarings: usize,
) -> [Floats<S>; N] {
    // Each stage is done for all the vectors before the next, so that none waits for the last.
    let mut roots = [splat(simd, terms[0]); N];
    for &term in &terms[1..] {
        unroll!(i < N, { roots[i] = roots[i].mul_add(x[i], term) });
    }
    unroll!(i < N, { roots[i] = roots[i].max(0.0) });
    for _ in 0..squarings {
        unroll!(i < N, { roots[i] = roots[i] * roots[i] });
    }
    roots
}

/// The width of each of the 32 pieces of [`piecewise_silu`].
const PIECE: f64 = 0.625;

/// For each piece, the factors of 1, `x` and `x * x` in the parabola that meets SiLU at the piece's
/// three Chebyshev nodes. Piece `i` is centred on `i * PIECE`, counted modulo 32, and the outermost
/// ones are the asymptotes.
const PARABOLAS: [[f32; 32]; 3] = {
    const fn silu(x: f64) -> f64 {
        let (mut exp, mut term, mut power) = (1.0, 1.0, 1.0);
        while power < 64.0 {
            term *= -x / power;
            (exp, power) = (exp + term, power + 1.0);
        }
        x / (1.0 + exp)
    }
    let (mut factors, mut piece) = ([[0.0; 32]; 3], -14i32);
    while piece < 15 {
        let (x, node, index) = (piece as f64 * PIECE, 0.433 * PIECE, piece.rem_euclid(32) as usize);
        let slope = (silu(x + node) - silu(x - node)) / (2.0 * node);
        let bend = (silu(x + node) + silu(x - node) - 2.0 * silu(x)) / (2.0 * node * node);
        factors[0][index] = (silu(x) - slope * x + bend * x * x) as f32;
        factors[1][index] = (slope - 2.0 * bend * x) as f32;
        factors[2][index] = bend as f32;
        piece += 1;
    }
    factors[1][15] = 1.0;
    factors
};

/// SiLU from a table in registers, which leaves the multipliers mostly free.
#[inline(always)]
fn piecewise_silu<S: Isa>(simd: S, x: Floats<S>) -> Floats<S> {
    let inside = simd.limit(x, 15.0 * PIECE as f32);
    let piece = inside.mul_add(1.0 / PIECE as f32, ROUNDER).bitcast();
    let slope = simd.look_up(&PARABOLAS[2], piece).mul_add(x, simd.look_up(&PARABOLAS[1], piece));
    slope.mul_add(x, simd.look_up(&PARABOLAS[0], piece))
}

#[inline(always)]
pub(super) fn evaluate<S: Isa, const N: usize>(
    simd: S,
    activation: Activation,
    mut x: [Floats<S>; N],
) -> [Floats<S>; N] {
    if activation == Activation::CoarseSilu && S::HAS_LOOK_UP {
        unroll!(i < N, { x[i] = piecewise_silu(simd, x[i]) });
        return x;
    }
    // The square root of `exp(-x)`; for GELU that of `1 / (1 - erf(|x| / sqrt(2)))`, or the tail.
    let roots = match activation {
        Activation::Sigmoid | Activation::Silu => power(simd, x, &FINE, 3),
        Activation::CoarseSilu => power(simd, x, &COARSE, 2),
        Activation::TanhGelu => {
            let mut cubics = x;
            unroll!(i < N, {
                cubics[i] = (x[i] * x[i]).mul_add(0.071_354_814, 1.595_769_2) * x[i]
            });
            power(simd, cubics, &FINE, 3)
        }
        Activation::CoarseGelu => {
            let mut sizes = x;
            unroll!(i < N, { sizes[i] = x[i].abs() });
            power(simd, sizes, &TAIL, 2)
        }
        Activation::Gelu => {
            let mut sizes = x;
            unroll!(i < N, { sizes[i] = x[i].abs() * std::f32::consts::FRAC_1_SQRT_2 });
            power(simd, sizes, &ERF, 3)
        }
        _ => x,
    };
    unroll!(i < N, {
        x[i] = match activation {
            Activation::Identity => x[i],
            Activation::Clamp(low, high) => clamp(simd, x[i], (low, high)),
            Activation::HardSigmoid(slope, offset) => {
                clamp(simd, x[i].mul_add(slope, offset), (0.0, 1.0))
            }
            Activation::HardSwish => x[i] * clamp(simd, x[i].mul_add(1.0 / 6.0, 0.5), (0.0, 1.0)),
            Activation::Sigmoid => {
                simd.divide(splat(simd, 1.0), roots[i].mul_add(roots[i], 1.0), true)
            }
            Activation::CoarseGelu => (-x[i].abs()).mul_add(roots[i], x[i].max(0.0)),
            Activation::Silu | Activation::CoarseSilu | Activation::TanhGelu => simd.divide(
                x[i],
                roots[i].mul_add(roots[i], 1.0),
                activation != Activation::CoarseSilu,
            ),
            Activation::Gelu => {
                simd.divide(x[i].abs(), roots[i] * roots[i], true).mul_add(-0.5, x[i].max(0.0))
            }
        }
    });
    x
}

/// Applies `activation`, and writes the sum of the results over the pixels to `sums`.
#[inline(never)]
pub(super) fn run<S: Isa>(
    simd: S,
    activation: Activation,
    target: Destination,
    sums: Option<&Cells>,
) {
    // Each arm is compiled for its own activation.
    macro_rules! apply {
        ($activation:expr) => {
            vectorized!(simd, apply(simd, $activation, target, sums))
        };
    }
    match activation {
        Activation::Identity => apply!(Activation::Identity),
        Activation::Clamp(low, high) => apply!(Activation::Clamp(low, high)),
        Activation::HardSigmoid(slope, offset) => apply!(Activation::HardSigmoid(slope, offset)),
        Activation::HardSwish => apply!(Activation::HardSwish),
        Activation::Sigmoid => apply!(Activation::Sigmoid),
        Activation::Silu => apply!(Activation::Silu),
        Activation::Gelu => apply!(Activation::Gelu),
        Activation::TanhGelu => apply!(Activation::TanhGelu),
        Activation::CoarseGelu => apply!(Activation::CoarseGelu),
        Activation::CoarseSilu => apply!(Activation::CoarseSilu),
    }
}

#[inline(always)]
fn apply<S: Isa>(simd: S, activation: Activation, target: Destination, sums: Option<&Cells>) {
    let first = address(target.cells, 0, target.checked_reach::<S>());
    for v in 0..target.vectors {
        let (first, mut total) = (first.wrapping_add(v * target.stride), splat(simd, 0.0));
        let mut pixels = target.pixels;
        // SAFETY: `address` checked the reach of the last pixel's vectors.
        unsafe {
            while S::SUMS > 12 && pixels.len() >= 7 && !pixels.len().is_multiple_of(4) {
                pixels = group::<S, 7>(simd, activation, first, pixels, &mut total);
            }
            while pixels.len() >= 4 {
                pixels = group::<S, 4>(simd, activation, first, pixels, &mut total);
            }
            while !pixels.is_empty() {
                pixels = group::<S, 1>(simd, activation, first, pixels, &mut total);
            }
        }
        if let Some(sums) = sums {
            put::<S>(total, sums, v * lanes::<S>());
        }
    }
}

/// Activates one vector of the first `N` pixels, and returns the other pixels.
///
/// # Safety
/// There must be a vector to read and write at each pixel's offset from `first`.
#[inline(always)]
unsafe fn group<'a, S: Isa, const N: usize>(
    simd: S,
    activation: Activation,
    first: *mut f32,
    pixels: &'a [u32],
    total: &mut Floats<S>,
) -> &'a [u32] {
    let (group, rest) = pixels.split_at(N);
    let (mut x, mut places) = ([*total; N], [first; N]);
    unroll!(i < N, {
        places[i] = first.wrapping_add(group[i] as usize);
        // SAFETY: the caller's promise.
        x[i] = unsafe { load(simd, places[i]) };
    });
    x = evaluate(simd, activation, x);
    unroll!(i < N, {
        // SAFETY: the caller's promise.
        unsafe { store::<S>(x[i], places[i]) };
        *total += x[i];
    });
    rest
}
