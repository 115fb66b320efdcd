//! Depthwise convolution, on rows that hold one vector of channels and their own padding.

use fearless_simd::prelude::*;

use super::activation::{self, Activation, clamp};
use super::{Cells, Destination, Isa, address, lanes, load, put, splat, store, vectorized};

/// The tallest window.
pub const MAX_ROWS: usize = 64;

/// Some whole rows of output, for the vectors of channels that the target holds.
pub struct DepthwiseRows<'a> {
    /// One plane for each vector of channels, `plane` values apart.
    pub input: &'a [f32],
    pub plane: usize,
    /// Where each row of the padded image starts in a plane, from the top of the first window.
    /// Rows of padding are `None`.
    pub rows: &'a [Option<u32>],
    /// The pixels in a row of output.
    pub width: usize,
    /// What [`tile_for`] gives for that width.
    pub tile: usize,
    /// The values from one row's sum to the next.
    pub pitch: usize,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// For each vector of channels, its bias and then its window, row by row.
    pub weights: &'a [f32],
    pub activation: Activation,
    /// Where the sum of each row of output goes.
    pub sums: Option<&'a Cells>,
}

/// The size of tile that covers a row with the least work.
pub fn tile_for(width: usize) -> usize {
    let sizes = [4, 6, 7, 8, 9].into_iter().filter(|&size| size <= width);
    sizes.min_by_key(|&size| width.div_ceil(size) * (size + 2)).unwrap_or(1)
}

pub(super) fn run<S: Isa>(simd: S, job: &DepthwiseRows, target: Destination) {
    macro_rules! form {
        ($kernel:literal, $stride:literal) => {
            vectorized!(simd, rows::<S, $kernel, $stride>(simd, job, target))
        };
    }
    let is_tiled = job.dilation[1] == 1;
    match (job.kernel[1], job.stride[1]) {
        (3, 1) if is_tiled => form!(3, 1),
        (3, 2) if is_tiled => form!(3, 2),
        (5, 1) if is_tiled => form!(5, 1),
        (5, 2) if is_tiled => form!(5, 2),
        (7, 1) if is_tiled => form!(7, 1),
        _ => form!(0, 0),
    }
}

/// One row of output for one vector of channels.
#[derive(Clone, Copy)]
struct Line<'a> {
    plane: *const f32,
    /// Where the rows of the window that are inside the image start in the plane.
    rows: &'a [u32],
    bias: *const f32,
    /// The weights of the first of those rows.
    weights: *const f32,
    out: *mut f32,
    pixels: &'a [u32],
    activation: Activation,
}

/// `K` and `STRIDE` are along a row. A `K` of 0 takes any window, one pixel at a time.
#[inline(always)]
fn rows<S: Isa, const K: usize, const STRIDE: usize>(
    simd: S,
    job: &DepthwiseRows,
    target: Destination,
) {
    let (lanes, width, activation) = (lanes::<S>(), job.width, job.activation);
    let filter = (1 + job.kernel[0] * job.kernel[1]) * lanes;
    let span = ((width - 1) * job.stride[1] + (job.kernel[1] - 1) * job.dilation[1] + 1) * lanes;
    let out = address(target.cells, 0, target.checked_reach::<S>());
    let input = job.input[..target.vectors * job.plane].as_ptr();
    let weights = job.weights[..target.vectors * filter].as_ptr();

    let mut inside = [0; MAX_ROWS];
    for (y, pixels) in target.pixels.chunks_exact(width).enumerate() {
        let (mut skipped, mut count) = (0, 0);
        for ky in 0..job.kernel[0] {
            match job.rows[y * job.stride[0] + ky * job.dilation[0]] {
                Some(row) => {
                    assert!(row as usize + span <= job.plane);
                    (inside[count], count) = (row, count + 1);
                }
                None => skipped += usize::from(count == 0),
            }
        }
        for v in 0..target.vectors {
            let line = Line {
                plane: input.wrapping_add(v * job.plane),
                rows: &inside[..count],
                bias: weights.wrapping_add(v * filter),
                weights: weights.wrapping_add(v * filter + (1 + skipped * job.kernel[1]) * lanes),
                out: out.wrapping_add(v * target.stride),
                pixels,
                activation,
            };
            let mut total = splat(simd, 0.0);
            macro_rules! tiles {
                ($($size:literal)*) => {
                    match job.tile {
                        // A last tile that would overhang is moved back, and repeats some pixels.
                        $($size if const { K > 0 } && width >= $size => for x in (0..width).step_by($size) {
                            let first = x.min(width - $size);
                            let sums = tile::<S, K, STRIDE, $size>(simd, line, first);
                            finish(simd, line, first, sums, x - first, &mut total);
                        })*
                        _ => for x in 0..width {
                            finish(simd, line, x, [any_window(simd, job, line, x)], 0, &mut total);
                        }
                    }
                };
            }
            // SAFETY: the rows, the weights and the target were checked above.
            unsafe { tiles!(4 6 7 8 9) }
            if let Some(sums) = job.sums {
                put::<S>(total, sums, y * job.pitch + v * lanes);
            }
        }
        if activation.needs_pass() || activation == Activation::CoarseGelu {
            let sums = job.sums.map(|sums| &sums[y * job.pitch..]);
            activation::run(simd, job.activation, Destination { pixels, ..target }, sums);
        }
    }
}

/// Computes `T` neighbouring pixels from `x` on, loading each input once.
///
/// # Safety
/// The line must hold those pixels, with their windows and weights.
#[inline(always)]
unsafe fn tile<S: Isa, const K: usize, const STRIDE: usize, const T: usize>(
    simd: S,
    line: Line,
    x: usize,
) -> [S::f32s; T] {
    let lanes = lanes::<S>();
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = [load(simd, line.bias); T];
        for (ky, &row) in line.rows.iter().enumerate() {
            let input = line.plane.add(x * STRIDE * lanes).add(row as usize);
            let mut window = [sums[0]; K];
            unroll!(k < K, { window[k] = load(simd, line.weights.add((ky * K + k) * lanes)) });
            unroll!(i < (T - 1) * STRIDE + K, [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20], {
                let value = load(simd, input.add(i * lanes));
                for (k, &weight) in window.iter().enumerate() {
                    if i >= k && (i - k).is_multiple_of(STRIDE) && (i - k) / STRIDE < T {
                        sums[(i - k) / STRIDE] = value.mul_add(weight, sums[(i - k) / STRIDE]);
                    }
                }
            });
        }
        sums
    }
}

/// Computes the pixel at `x`.
///
/// # Safety
/// As for [`tile`].
#[inline(always)]
unsafe fn any_window<S: Isa>(simd: S, job: &DepthwiseRows, line: Line, x: usize) -> S::f32s {
    let lanes = lanes::<S>();
    // SAFETY: the caller's promise.
    unsafe {
        let mut sum = load(simd, line.bias);
        for (ky, &row) in line.rows.iter().enumerate() {
            for kx in 0..job.kernel[1] {
                let column = x * job.stride[1] + kx * job.dilation[1];
                let weight = load(simd, line.weights.add((ky * job.kernel[1] + kx) * lanes));
                sum =
                    load(simd, line.plane.add(row as usize + column * lanes)).mul_add(weight, sum);
            }
        }
        sum
    }
}

/// Activates and stores the pixels from `x` on, and adds all but the `repeated` ones to `total`.
///
/// # Safety
/// The line must hold those pixels.
#[inline(always)]
unsafe fn finish<S: Isa, const T: usize>(
    simd: S,
    line: Line,
    x: usize,
    mut sums: [S::f32s; T],
    repeated: usize,
    total: &mut S::f32s,
) {
    if let Some(bounds) = line.activation.bounds() {
        unroll!(t < T, [0 1 2 3 4 5 6 7 8], { sums[t] = clamp(simd, sums[t], bounds) });
    } else if line.activation == Activation::CoarseSilu {
        unroll!(t < T, [0 1 2 3 4 5 6 7 8], {
            [sums[t]] = activation::evaluate(simd, Activation::CoarseSilu, [sums[t]]);
        });
    }
    unroll!(t < T, [0 1 2 3 4 5 6 7 8], {
        // SAFETY: the caller's promise.
        unsafe { store::<S>(sums[t], line.out.add(*line.pixels.get_unchecked(x + t) as usize)) };
        if t >= repeated {
            *total += sums[t];
        }
    });
}
