//! Kernels that read rows through a table of their starts.

use fearless_simd::prelude::*;

use super::{Cells, Floats, Isa, address, get, lanes, load, put, splat, store};

/// The start of a row of padding, which is in no memory.
pub const ZEROS: u32 = u32::MAX;

/// Some rows of a matrix.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub starts: &'a [u32],
}

/// What is made of two values.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Combination {
    Add,
    Multiply,
    Max,
}

/// With no `first`, the output stands in for it.
#[inline(always)]
pub(super) fn combine<S: Isa>(
    simd: S,
    how: Combination,
    first: Option<Rows>,
    second: Rows,
    pitch: usize,
    out: &Cells,
) {
    assert!(pitch.is_multiple_of(lanes::<S>()));
    macro_rules! each {
        (|$x:ident, $y:ident| $result:expr) => {
            for (row, &start) in second.starts.iter().enumerate() {
                let (target, y) = (
                    address(out, row * pitch, pitch),
                    second.values[start as usize..][..pitch].as_ptr(),
                );
                let x = first.map_or(target.cast_const(), |x| {
                    x.values[x.starts[row] as usize..][..pitch].as_ptr()
                });
                for at in (0..pitch).step_by(lanes::<S>()) {
                    // SAFETY: each of the three has `pitch` values.
                    unsafe {
                        let ($x, $y) = (load(simd, x.add(at)), load(simd, y.add(at)));
                        store::<S>($result, target.add(at));
                    }
                }
            }
        };
    }
    match how {
        Combination::Add => each!(|x, y| x + y),
        Combination::Multiply => each!(|x, y| x * y),
        Combination::Max => each!(|x, y| x.max(y)),
    }
}

/// A layer norm over `width` values. Its gains and shifts are padded with zeros to whole vectors.
#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    pub width: usize,
    pub epsilon: f32,
    pub gains: &'a [f32],
    pub shifts: &'a [f32],
}

#[inline(always)]
pub(super) fn normalise<S: Isa>(simd: S, norm: LayerNorm, x: Rows, out: &Cells) {
    // Four rows at a time hide the latency of each one's sums.
    let ((fours, rest), pitch) = (x.starts.as_chunks::<4>(), norm.gains.len());
    for (index, starts) in fours.iter().enumerate() {
        normalise_some(simd, norm, x.values, starts, &out[4 * index * pitch..]);
    }
    for (index, &start) in (4 * fours.len()..).zip(rest) {
        normalise_some(simd, norm, x.values, &[start], &out[index * pitch..]);
    }
}

#[inline(always)]
fn normalise_some<S: Isa, const N: usize>(
    simd: S,
    norm: LayerNorm,
    x: &[f32],
    starts: &[u32; N],
    out: &Cells,
) {
    let (pitch, lanes, share) = (norm.gains.len(), lanes::<S>(), 1.0 / norm.width as f32);
    assert!(pitch == norm.width.next_multiple_of(lanes) && norm.shifts.len() == pitch);
    let (last, target) = (pitch - lanes, address(out, 0, N * pitch));
    let mask = Floats::<S>::from_fn(simd, |lane| f32::from(last + lane < norm.width));
    let mut rows = [x.as_ptr(); N];
    unroll!(r < N, { rows[r] = x[starts[r] as usize..][..pitch].as_ptr() });
    let zeros = [splat(simd, 0.0); N];
    let (mut means, mut scales) = (zeros, zeros);
    // SAFETY: each row, and its place in the output, has `pitch` values.
    unsafe {
        unroll!(r < N, { means[r] = load(simd, rows[r].add(last)) * mask });
        for at in (0..last).step_by(lanes) {
            unroll!(r < N, { means[r] += load(simd, rows[r].add(at)) });
        }
        unroll!(r < N, {
            means[r] = splat(simd, means[r].reduce_sum() * share);
            let centred = (load(simd, rows[r].add(last)) - means[r]) * mask;
            scales[r] = centred * centred;
        });
        for at in (0..last).step_by(lanes) {
            unroll!(r < N, {
                let centred = load(simd, rows[r].add(at)) - means[r];
                scales[r] = centred.mul_add(centred, scales[r]);
            });
        }
        unroll!(r < N, {
            scales[r] = splat(simd, (scales[r].reduce_sum() * share + norm.epsilon).sqrt().recip());
        });
        for at in (0..pitch).step_by(lanes) {
            let (gain, shift) = (get(simd, norm.gains, at), get(simd, norm.shifts, at));
            unroll!(r < N, {
                let unit = (load(simd, rows[r].add(at)) - means[r]) * scales[r];
                store::<S>(unit.mul_add(gain, shift), target.add(r * pitch + at));
            });
        }
    }
}

#[inline(always)]
pub(super) fn transpose<S: Isa>(simd: S, x: Rows, length: usize, out: &Cells, pitch: usize) {
    let (lanes, zero) = (lanes::<S>(), splat(simd, 0.0));
    for (block, starts) in x.starts.chunks(lanes).enumerate() {
        for first in (0..length).step_by(lanes) {
            let mut square = [zero; 16];
            for (vector, &start) in
                square.iter_mut().zip(starts).filter(|(_, start)| **start != ZEROS)
            {
                let row = &x.values[start as usize + first..];
                match row.get(..lanes) {
                    Some(whole) => *vector = get(simd, whole, 0),
                    None => vector.as_mut_slice()[..row.len()].copy_from_slice(row),
                }
            }
            // Each round of interleaving moves one bit of a value's row into its column.
            unroll!(_round < super::lanes::<S>().ilog2() as usize, [0 1 2 3], {
                let before = square;
                unroll!(i < super::lanes::<S>() / 2, {
                    (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + lanes / 2]);
                });
            });
            for (column, vector) in (first..length).zip(&square[..lanes]) {
                let at = column * pitch + block * lanes;
                match starts.len() == lanes {
                    true => put::<S>(*vector, out, at),
                    false => super::copy(&vector.as_slice()[..starts.len()], &out[at..]),
                }
            }
        }
    }
}
