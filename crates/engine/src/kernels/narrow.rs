//! Rounds activations to bytes or to half-precision floats, with a scale for each pixel, for a band of
//! pixels or for each column.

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

#[inline(always)]
pub(super) fn largest_of_all<S: Isa>(simd: S, x: &[f32], affine: [&[f32]; 2]) -> f32 {
    let (mut fours, mut found) = (x.chunks_exact(4 * affine[0].len()), splat(simd, 0.0));
    for x in &mut fours {
        found = found.max(largest::<S, 4>(simd, x, affine));
    }
    for x in fours.remainder().chunks_exact(affine[0].len()) {
        found = found.max(largest::<S, 1>(simd, x, affine));
    }
    found.reduce_max()
}

#[inline(always)]
pub(super) fn quantize_within<S: Isa>(
    simd: S,
    x: &[f32],
    affine: [&[f32]; 2],
    largest: f32,
    words: &mut [f32],
) -> f32 {
    let (pitch, limit) = (affine[0].len(), S::BYTES.limit as f32);
    assert!(pitch.is_multiple_of(lanes::<S>()) && affine[1].len() == pitch);
    for (x, words) in x.chunks_exact(pitch).zip(words.chunks_exact_mut(pitch / 4)) {
        round::<S, 1, 1>(simd, x, affine, &[limit / largest], words);
    }
    largest / limit
}

/// Whole vectors of columns, which are to be the right matrix of a product in bytes.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub values: &'a [f32],
    pub pitch: usize,
    /// The number of rows.
    pub depth: usize,
    /// Added to each column first.
    pub offsets: Option<&'a [f32]>,
    /// The zero point of the left matrix.
    pub zero: i32,
}

#[inline(always)]
pub(super) fn quantize_columns<S: Isa>(
    simd: S,
    columns: Columns,
    words: &mut [f32],
    [scales, starts]: [&mut [f32]; 2],
) {
    let (Columns { values, pitch, depth, .. }, width, lanes) =
        (columns, scales.len(), lanes::<S>());
    let limit = S::BYTES.budget.map_or(127.0, |budget| budget / 4.0);
    for at in (0..width).step_by(lanes) {
        let zeros = splat(simd, 0.0);
        let offset =
            if let Some(offsets) = columns.offsets { get(simd, offsets, at) } else { zeros };
        let mut largest = splat(simd, 1e-20);
        for row in 0..depth {
            largest = (get(simd, values, row * pitch + at) + offset).abs().max(largest);
        }
        let (inverse, mut total) = (splat(simd, limit) / largest, zeros.to_bits());
        for (index, words) in words.chunks_exact_mut(width).enumerate() {
            let mut word = zeros.to_bits();
            unroll!(byte < 4, [0 1 2 3], {
                if 4 * index + byte < depth {
                    let value = get(simd, values, (4 * index + byte) * pitch + at) + offset;
                    let level = value.mul_add(inverse, ROUNDER).to_bits() - ROUNDER.to_bits();
                    (total, word) = (total + level, word | ((level & 255) << (8 * byte as u32)));
                }
            });
            word.bitcast::<S::f32s>().store_slice(&mut words[at..at + lanes]);
        }
        (largest * (1.0 / limit)).store_slice(&mut scales[at..at + lanes]);
        (total * (-columns.zero).cast_unsigned())
            .bitcast::<S::f32s>()
            .store_slice(&mut starts[at..at + lanes]);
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
