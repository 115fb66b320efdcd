//! Rounds activations to bytes or to half-precision floats, with a scale for each pixel.

use fearless_simd::prelude::*;

use super::{Isa, ROUNDER, get, lanes, load, splat};

/// `SIZE` is the bytes in a rounded value.
#[inline(always)]
pub(super) fn quantize<S: Isa, const SIZE: usize>(
    simd: S,
    x: &[f32],
    affine: [&[f32]; 2],
    words: &mut [f32],
    scales: &mut [f32],
) {
    let (pitch, limit) = (affine[0].len(), if SIZE == 1 { S::BYTES.limit as f32 } else { 1.0 });
    assert!(pitch.is_multiple_of(lanes::<S>()) && affine[1].len() == pitch);
    // Finding many scales before using any hides the latency of each reduction.
    let (batch, length) = ((2048 / pitch).clamp(1, 32).next_multiple_of(4), pitch * SIZE / 4);
    let mut inverses = [0.0; 32];
    let batches = x.chunks(batch * pitch).zip(words.chunks_mut(batch * length));
    for ((x, words), scales) in batches.zip(scales.chunks_mut(batch)) {
        let count = x.len() / pitch;
        /// Runs `$body` on the `N` pixels from `$first` on, four at a time while that many are left.
        macro_rules! groups {
            (|$first:ident| $body:block) => {
                for $first in (0..count / 4).map(|group| 4 * group) {
                    const N: usize = 4;
                    $body
                }
                for $first in count / 4 * 4..count {
                    const N: usize = 1;
                    $body
                }
            };
        }
        groups!(|i| {
            let largest = largest::<S, N>(simd, &x[i * pitch..], affine);
            scales[i..][..N].copy_from_slice(&(largest * (1.0 / limit)).as_slice()[..N]);
            inverses[i..][..N].copy_from_slice(&(splat(simd, limit) / largest).as_slice()[..N]);
        });
        groups!(|i| {
            let (x, words) = (&x[i * pitch..], &mut words[i * length..]);
            round::<S, N, SIZE>(simd, x, affine, &inverses[i..], words);
        });
    }
}

/// Runs `$body` on each vector of `$x * gain + offset`, for the first `N` pixels.
macro_rules! for_values {
    ($simd:ident, $x:ident, $affine:ident, |$pixel:ident, $at:pat, $value:ident| $body:block) => {
        let (lanes, [gains, offsets]) = (lanes::<S>(), $affine);
        let x = $x[..N * gains.len()].as_ptr();
        let vectors = gains.chunks_exact(lanes).zip(offsets.chunks_exact(lanes));
        for (v, (gain, offset)) in vectors.enumerate() {
            let (gain, offset) = (get($simd, gain, 0), get($simd, offset, 0));
            unroll!($pixel < N, [0 1 2 3], {
                let at = $pixel * gains.len() + v * lanes;
                // SAFETY: the slice above holds `N` pixels.
                let ($at, $value) = (at, unsafe { load($simd, x.add(at)) }.mul_add(gain, offset));
                $body
            });
        }
    };
}

/// The largest magnitude in each pixel, in the first `N` lanes.
#[inline(always)]
fn largest<S: Isa, const N: usize>(simd: S, x: &[f32], affine: [&[f32]; 2]) -> S::f32s {
    let mut largest = [splat(simd, 1e-20); 4];
    for_values!(simd, x, affine, |pixel, _, value| {
        largest[pixel] = value.abs().max(largest[pixel]);
    });
    // Each merge halves the lanes that a pixel takes up, until it has one.
    macro_rules! merge {
        ($a:expr, $b:expr) => {{
            let (even, odd) = $a.deinterleave($b);
            even.max(odd)
        }};
    }
    let mut largest = merge!(merge!(largest[0], largest[1]), merge!(largest[2], largest[3]));
    for _ in 0..(lanes::<S>() / 4).ilog2() {
        largest = merge!(largest, largest);
    }
    largest
}

#[inline(always)]
fn round<S: Isa, const N: usize, const SIZE: usize>(
    simd: S,
    x: &[f32],
    affine: [&[f32]; 2],
    inverses: &[f32],
    words: &mut [f32],
) {
    let bytes = words[..N * affine[0].len() * SIZE / 4].as_mut_ptr().cast::<u8>();
    let inverses: [f32; N] = std::array::from_fn(|pixel| inverses[pixel]);
    for_values!(simd, x, affine, |pixel, at, value| {
        // SAFETY: the words hold `SIZE` bytes for each value of `N` pixels.
        unsafe {
            if const { SIZE == 1 } {
                let rounded = value.mul_add(inverses[pixel], ROUNDER + S::BYTES.zero as f32);
                simd.store_low_bytes(rounded.bitcast(), bytes.add(at));
            } else {
                simd.store_halves(value * inverses[pixel], bytes.add(2 * at));
            }
        }
    });
}
