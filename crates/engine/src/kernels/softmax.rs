//! Softmax along rows, and down columns, where it needs no sums across a vector.

use std::f32::consts::{LN_2, LOG2_E};

use fearless_simd::prelude::*;

use super::{Cells, Floats, Isa, ROUNDER, address, get, lanes, load, splat, store};

/// The rows that columns are padded to a multiple of, with minus infinity: two words of bytes.
pub const ROW_GROUP: usize = 8;

/// Polynomials near `2^x` for `x` within a half of zero, highest power first: Taylor's, which is
/// within 2e-7, and one that is within 0.002, which is enough for a byte.
const FINE: [f32; 7] = {
    let (mut terms, mut power) = ([1.0; 7], 1);
    while power < 7 {
        terms[6 - power] = terms[7 - power] * LN_2 / power as f32;
        power += 1;
    }
    terms
};
const COARSE: [f32; 3] = [0.238_428_9, 0.703_448, 1.000_443_1];

/// The least power in attention, which keeps its products clear of subnormal numbers.
const LEAST_POWER: f32 = -60.0;
/// The power at which [`exp2`] gives zero.
const POWER_OF_ZERO: f32 = -127.0;

/// `2^x`, or `2^least` if that is more.
#[inline(always)]
fn exp2<S: Simd>(simd: S, x: Floats<S>, least: f32, terms: &[f32]) -> Floats<S> {
    let x = splat(simd, least).max(x);
    let whole = x + ROUNDER;
    let (fraction, mut value) = (x - (whole - ROUNDER), splat(simd, terms[0]));
    for &term in &terms[1..] {
        value = value.mul_add(fraction, term);
    }
    (value.to_bits() + (whole.to_bits() << 23)).bitcast()
}

/// The softmax of a row in place. Its padding must be minus infinity.
#[inline(always)]
pub(super) fn row<S: Isa>(simd: S, values: &Cells) {
    let first = address(values, 0, values.len());
    let vectors = || (0..values.len() / lanes::<S>()).map(|v| first.wrapping_add(v * lanes::<S>()));
    let (mut largest, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
    // SAFETY: each vector is within the cells.
    unsafe {
        for vector in vectors() {
            largest = largest.max(load(simd, vector));
        }
        let largest = largest.reduce_max();
        for vector in vectors() {
            let power = exp2(simd, (load(simd, vector) - largest) * LOG2_E, POWER_OF_ZERO, &FINE);
            total += power;
            store::<S>(power, vector);
        }
        let share = total.reduce_sum().recip();
        for vector in vectors() {
            store::<S>(load(simd, vector) * share, vector);
        }
    }
}

/// Columns of scores, whose softmax is to be taken after they are multiplied by `gain`.
pub struct Scores<'a> {
    /// Whole groups of rows.
    pub values: &'a mut [f32],
    pub pitch: usize,
    /// The vectors of columns that are in use.
    pub vectors: usize,
    pub gain: f32,
}

#[inline(always)]
fn largest_in_column<S: Simd>(simd: S, scores: &Scores, at: usize) -> Floats<S> {
    let mut largest = [splat(simd, f32::MIN); 4];
    for rows in scores.values.chunks_exact(4 * scores.pitch) {
        unroll!(r < 4, [0 1 2 3], { largest[r] = largest[r].max(get(simd, rows, r * scores.pitch + at)) });
    }
    largest[0].max(largest[1]).max(largest[2].max(largest[3]))
}

#[inline(always)]
pub(super) fn columns<S: Isa>(simd: S, scores: Scores) {
    let (pitch, gain, lanes) = (scores.pitch, scores.gain * LOG2_E, lanes::<S>());
    for at in (0..scores.vectors).map(|v| v * lanes) {
        let (largest, mut total) = (largest_in_column(simd, &scores, at), splat(simd, 0.0));
        for row in scores.values.chunks_exact_mut(pitch) {
            let power = exp2(simd, (get(simd, row, at) - largest) * gain, LEAST_POWER, &FINE);
            total += power;
            power.store_slice(&mut row[at..at + lanes]);
        }
        let share = splat(simd, 1.0) / total;
        for row in scores.values.chunks_exact_mut(pitch) {
            (get(simd, row, at) * share).store_slice(&mut row[at..at + lanes]);
        }
    }
}

/// Each group of rows becomes two words for each column. The largest of a column takes all the
/// range of a byte, and `scales` gets what one step is worth.
#[inline(always)]
pub(super) fn columns_as_bytes<S: Isa>(
    simd: S,
    scores: Scores,
    words: &mut [f32],
    scales: &mut [f32],
) {
    let (pitch, gain, lanes) = (scores.pitch, scores.gain * LOG2_E, lanes::<S>());
    let top = (2.0 * S::BYTES.limit as f32 + 0.5).log2();
    // What the rounder's own bits leave in a word, and the step down to signed bytes.
    let excess = ROUNDER.to_bits().wrapping_mul(0x0101_0101);
    let signs = if S::BYTES.zero == 0 { 0x8080_8080 } else { 0 };
    for at in (0..scores.vectors).map(|v| v * lanes) {
        let (largest, mut totals) = (largest_in_column(simd, &scores, at), [splat(simd, 0.0); 2]);
        for (rows, words) in
            scores.values.chunks_exact(ROW_GROUP * pitch).zip(words.chunks_exact_mut(2 * pitch))
        {
            let mut pair = [S::u32s::splat(simd, excess.wrapping_neg()); 2];
            unroll!(r < ROW_GROUP, {
                let exponent = (get(simd, rows, r * pitch + at) - largest).mul_add(gain, top);
                let power = exp2(simd, exponent, LEAST_POWER, &COARSE);
                totals[r % 2] += power;
                pair[r / 4] += (power + ROUNDER).to_bits() << (8 * (r as u32 % 4));
            });
            let (low, high) = (pair[0] ^ signs).interleave(pair[1] ^ signs);
            low.bitcast::<Floats<S>>().store_slice(&mut words[2 * at..][..lanes]);
            high.bitcast::<Floats<S>>().store_slice(&mut words[2 * at + lanes..][..lanes]);
        }
        (splat(simd, 1.0) / (totals[0] + totals[1])).store_slice(&mut scales[at..at + lanes]);
    }
}
