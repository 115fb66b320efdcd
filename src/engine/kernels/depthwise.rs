//! Depthwise convolution, on rows that hold one vector of channels and their own padding.

use fearless_simd::prelude::*;

use super::activation::{self, Activation, clamp};
use super::{Cells, Isa, Target, address, get, lanes, load, put, store, vectorized};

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
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// For each vector of channels, its bias and then its window, row by row.
    pub weights: &'a [f32],
    pub activation: Activation,
    /// Where the sum of each row of output goes, and how far apart those are.
    pub sums: Option<(&'a Cells, usize)>,
}

pub(super) fn run<S: Isa>(simd: S, job: &DepthwiseRows, target: Target) {
    macro_rules! form {
        ($kernel:literal, $stride:literal) => {
            vectorized!(simd, rows::<S, $kernel, $stride>(simd, job, target))
        };
    }
    let is_tiled = job.dilation[1] == 1 && job.width >= 4;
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
    input: &'a [f32],
    rows: &'a [Option<u32>],
    weights: &'a [f32],
    out: &'a Cells,
    pixels: &'a [u32],
}

/// `K` and `STRIDE` are along a row. A `K` of 0 takes any window, one pixel at a time.
#[inline(always)]
fn rows<S: Isa, const K: usize, const STRIDE: usize>(simd: S, job: &DepthwiseRows, target: Target) {
    let filter = (1 + job.kernel[0] * job.kernel[1]) * lanes::<S>();
    for (y, pixels) in target.pixels.chunks_exact(job.width).enumerate() {
        for v in 0..target.vectors {
            let line = Line {
                input: &job.input[v * job.plane..],
                rows: &job.rows[y * job.stride[0]..],
                weights: &job.weights[v * filter..][..filter],
                out: &target.cells[v * target.stride..],
                pixels,
            };
            if const { K == 0 } {
                any_window(simd, job, line);
                continue;
            }
            // A last tile that would overhang is moved back, and repeats some pixels.
            let mut x = 0;
            while x < job.width {
                let left = job.width - x;
                if left.is_multiple_of(7) {
                    x += tile::<S, K, STRIDE, 7>(simd, job, line, x);
                } else if left > 4 && job.width >= 8 {
                    x += tile::<S, K, STRIDE, 8>(simd, job, line, x.min(job.width - 8));
                } else {
                    x += tile::<S, K, STRIDE, 4>(simd, job, line, x.min(job.width - 4));
                }
            }
        }
        if job.activation.needs_pass() || job.sums.is_some() {
            let sums = job.sums.map(|(sums, pitch)| &sums[y * pitch..]);
            activation::run(simd, job.activation, Target { pixels, ..target }, sums);
        }
    }
}

/// Computes `T` neighbouring pixels from `x` on, loading each input once, and returns `T`.
#[inline(always)]
fn tile<S: Isa, const K: usize, const STRIDE: usize, const T: usize>(
    simd: S,
    job: &DepthwiseRows,
    line: Line,
    x: usize,
) -> usize {
    let lanes = lanes::<S>();
    let mut sums = [get(simd, line.weights, 0); T];
    for (ky, weights) in line.weights[lanes..].chunks_exact(K * lanes).enumerate() {
        let Some(row) = line.rows[ky * job.dilation[0]] else { continue };
        let start = row as usize + x * STRIDE * lanes;
        let input = line.input[start..start + ((T - 1) * STRIDE + K) * lanes].as_ptr();
        let mut window = [sums[0]; K];
        unroll!(k < K, { window[k] = get(simd, weights, k * lanes) });
        unroll!(i < (T - 1) * STRIDE + K, [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18], {
            // SAFETY: the slice above holds this many vectors.
            let value = unsafe { load(simd, input.add(i * lanes)) };
            for (k, &weight) in window.iter().enumerate() {
                if i >= k && (i - k).is_multiple_of(STRIDE) && (i - k) / STRIDE < T {
                    sums[(i - k) / STRIDE] = value.mul_add(weight, sums[(i - k) / STRIDE]);
                }
            }
        });
    }
    if let Some(bounds) = job.activation.bounds() {
        unroll!(t < T, { sums[t] = clamp(simd, sums[t], bounds) });
    }
    let pixels = &line.pixels[x..x + T];
    // SAFETY: `address` checks the bounds.
    unroll!(t < T, {
        unsafe { store::<S>(sums[t], address(line.out, pixels[t] as usize, lanes)) }
    });
    T
}

#[inline(always)]
fn any_window<S: Isa>(simd: S, job: &DepthwiseRows, line: Line) {
    let lanes = lanes::<S>();
    for (x, &pixel) in line.pixels.iter().enumerate() {
        let mut sum = get(simd, line.weights, 0);
        for ky in 0..job.kernel[0] {
            let Some(row) = line.rows[ky * job.dilation[0]] else { continue };
            for kx in 0..job.kernel[1] {
                let column = x * job.stride[1] + kx * job.dilation[1];
                let weight = get(simd, line.weights, (1 + ky * job.kernel[1] + kx) * lanes);
                sum = get(simd, line.input, row as usize + column * lanes).mul_add(weight, sum);
            }
        }
        if let Some(bounds) = job.activation.bounds() {
            sum = clamp(simd, sum, bounds);
        }
        put::<S>(sum, line.out, pixel as usize);
    }
}
