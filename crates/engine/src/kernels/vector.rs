//! Kernels that make one pass over their input.

use fearless_simd::prelude::*;

use super::{Cells, Destination, Floats, Isa, address, get, lanes, load, put, splat, store};

#[inline(always)]
pub(super) fn scatter<S: Isa>(simd: S, x: &[f32], pitch: usize, target: Destination) {
    for (source, &pixel) in x.chunks(pitch).zip(target.pixels) {
        for (v, source) in source.chunks_exact(lanes::<S>()).take(target.vectors).enumerate() {
            put::<S>(get(simd, source, 0), target.cells, pixel as usize + v * target.stride);
        }
    }
}

#[inline(always)]
pub(super) fn multiply<S: Isa>(simd: S, x: &[f32], gains: &[f32], out: &Cells) {
    let lanes = lanes::<S>();
    for (x, out) in x.chunks_exact(gains.len()).zip(out.chunks_exact(gains.len())) {
        let factors = x.chunks_exact(lanes).zip(gains.chunks_exact(lanes));
        for ((x, gain), out) in factors.zip(out.chunks_exact(lanes)) {
            put::<S>(get(simd, x, 0) * get(simd, gain, 0), out, 0);
        }
    }
}

#[inline(always)]
pub(super) fn multiply_rows<S: Isa>(simd: S, x: &[f32], width: usize, gains: &[f32], out: &Cells) {
    for ((x, out), &gain) in x.chunks_exact(width).zip(out.chunks_exact(width)).zip(gains) {
        for (x, out) in x.chunks_exact(lanes::<S>()).zip(out.chunks_exact(lanes::<S>())) {
            put::<S>(get(simd, x, 0) * gain, out, 0);
        }
    }
}

/// A rectangle of packed pixels.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    pub values: &'a [f32],
    /// Its rows and columns.
    pub size: [usize; 2],
    /// The values from one row to the next, and from one column to the next.
    pub steps: [usize; 2],
}

#[inline(always)]
pub(super) fn pool<S: Isa>(simd: S, patch: Patch, factor: Option<f32>, out: &Cells) {
    let lanes = lanes::<S>();
    macro_rules! fold {
        ($start:expr, |$total:ident, $value:ident| $next:expr, $result:expr) => {
            for (v, out) in out.chunks_exact(lanes).enumerate() {
                let mut $total = splat(simd, $start);
                for y in 0..patch.size[0] {
                    for x in 0..patch.size[1] {
                        let pixel = y * patch.steps[0] + x * patch.steps[1];
                        let $value = get(simd, patch.values, pixel + v * lanes);
                        $total = $next;
                    }
                }
                put::<S>($result, out, 0);
            }
        };
    }
    match factor {
        Some(factor) => fold!(0.0, |total, value| total + value, total * factor),
        None => fold!(f32::MIN, |total, value| total.max(value), total),
    }
}

/// Local response normalisation with the usual exponent:
/// `x / (bias + gain * sum of squares over size channels) ^ 0.75`.
#[derive(Clone, Copy, Debug)]
pub struct Lrn {
    pub size: usize,
    pub gain: f32,
    pub bias: f32,
}

#[inline(always)]
pub(super) fn lrn<S: Isa>(simd: S, lrn: Lrn, x: &[f32], out: &Cells) {
    let lanes = lanes::<S>();
    for (v, out) in out.chunks_exact(lanes).enumerate() {
        let mut squares = splat(simd, 0.0);
        for neighbour in x[v * lanes..].windows(lanes).take(lrn.size) {
            squares = get(simd, neighbour, 0).mul_add(get(simd, neighbour, 0), squares);
        }
        let root = squares.mul_add(lrn.gain, lrn.bias).sqrt();
        put::<S>(get(simd, x, v * lanes + (lrn.size - 1) / 2) / (root * root.sqrt()), out, 0);
    }
}

#[inline(always)]
pub(super) fn signed_root<S: Isa>(simd: S, values: &Cells) -> f32 {
    let mut total = splat(simd, 0.0);
    for vector in values.chunks_exact(lanes::<S>()) {
        let vector = address(vector, 0, lanes::<S>());
        // SAFETY: `address` checked the bounds.
        unsafe {
            let value = load(simd, vector);
            total += value.abs();
            store::<S>(value.abs().sqrt().copysign(value), vector);
        }
    }
    total.reduce_sum()
}

#[inline(always)]
pub(super) fn dense<S: Isa>(simd: S, x: &[f32], weights: &[f32], bias: &[f32], out: &Cells) {
    let mut row = 0;
    macro_rules! rows {
        ($($count:literal),*) => {$(
            while out.len() - row >= $count {
                let sums = dots::<S, $count>(simd, x, &weights[row * x.len()..]);
                for (r, sum) in sums.into_iter().enumerate() {
                    out[row + r].set(sum.reduce_sum() + bias[row + r]);
                }
                row += $count;
            }
        )*};
    }
    rows!(5, 2, 1);
}

#[inline(always)]
fn dots<S: Isa, const R: usize>(simd: S, x: &[f32], weights: &[f32]) -> [Floats<S>; R] {
    let (lanes, weights) = (lanes::<S>(), weights[..R * x.len()].as_ptr());
    let mut sums = [splat(simd, 0.0); R];
    for (v, value) in x.chunks_exact(lanes).enumerate() {
        unroll!(r < R, {
            // SAFETY: the weights hold `R` rows as long as `x`.
            let weight = unsafe { load(simd, weights.add(r * x.len() + v * lanes)) };
            sums[r] = weight.mul_add(get(simd, value, 0), sums[r]);
        });
    }
    sums
}
