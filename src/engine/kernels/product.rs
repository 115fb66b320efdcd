//! The matrix product behind every dense convolution, in f32 and in 8-bit integers.

use fearless_simd::prelude::*;

use super::activation::{self, Activation, clamp};
use super::{Floats, Isa, Target, address, lanes, load, splat, store, vectorized};

/// Where the terms of a sum are, from the start of a row of the left matrix. One table describes
/// a plain row, a convolution's window, or a column of a transposed matrix.
pub struct Taps {
    offsets: Vec<u32>,
    /// One past the largest offset.
    reach: usize,
}

impl FromIterator<usize> for Taps {
    fn from_iter<I: IntoIterator<Item = usize>>(offsets: I) -> Self {
        let offsets: Vec<u32> = offsets.into_iter().map(|offset| offset as u32).collect();
        Self { reach: offsets.iter().max().map_or(0, |&last| last as usize + 1), offsets }
    }
}

/// Pixel `i` of the target gets `bias` plus the sum over `k` of `left[rows[i] + taps[k]]` times
/// the vectors at `right[k * right_stride..]`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: &'a [f32],
    pub rows: &'a [u32],
    pub taps: &'a Taps,
    pub right: &'a [f32],
    pub right_stride: usize,
    pub bias: Option<&'a [f32]>,
    /// With scales, each value of both matrices is four bytes, and a term is their dot product.
    pub scales: Option<Scales<'a>>,
    /// Added before the activation. It is laid out as the target is.
    pub residual: Option<&'a [f32]>,
    pub activation: Activation,
}

/// What turns integer sums into real values.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    pub rows: &'a [f32],
    pub columns: &'a [f32],
    /// The bits of the integer that each column's sum starts from.
    pub starts: &'a [f32],
}

/// The rows that are multiplied before their activation is applied.
const BLOCK: usize = 48;

pub(super) fn run<S: Isa>(simd: S, product: &Product, target: Target) {
    macro_rules! form {
        ($vectors:literal, $integer:literal) => {
            vectorized!(simd, blocks::<S, $vectors, $integer>(simd, product, target))
        };
    }
    match (target.vectors, product.scales.is_some()) {
        (1, false) => form!(1, false),
        (2, false) => form!(2, false),
        (_, false) => form!(3, false),
        (1, true) => form!(1, true),
        (3, true) if const { S::BYTES.panel == 3 } => form!(3, true),
        (_, true) => form!(2, true),
    }
}

/// The next panel of weights follows this one in memory, and is fetched evenly while this one
/// is in use.
struct Ahead {
    address: *const u8,
    step: usize,
}

#[inline(always)]
fn blocks<S: Isa, const V: usize, const INTEGER: bool>(simd: S, product: &Product, target: Target) {
    let (product, width, count) = (*product, V * lanes::<S>(), target.pixels.len());
    let depth = product.taps.offsets.len();
    let length = (depth.max(1) - 1).saturating_mul(product.right_stride).saturating_add(width);
    assert!(target.vectors == V && length <= product.right.len() && count <= product.rows.len());
    assert!(product.bias.is_none_or(|bias| bias.len() >= width));
    assert!(product.scales.is_none_or(|s| s.columns.len().min(s.starts.len()) >= width));

    let tall = (S::SUMS / V).min(8);
    let step = (4 * width).div_ceil(count.div_ceil(tall).max(1)).min(64);
    let mut ahead = Ahead { address: product.right[length..].as_ptr().cast(), step };
    for (block, pixels) in target.pixels.chunks(BLOCK).enumerate() {
        let (mut row, end) = (block * BLOCK, block * BLOCK + pixels.len());
        macro_rules! tiles {
            ($($rows:literal if $wanted:expr),*) => {$(
                while const { $wanted } && row + $rows <= end {
                    // SAFETY: asserted above, and `Compiled::product` checked for 8-bit products.
                    unsafe { tile::<S, $rows, V, INTEGER>(simd, &product, target, row, &mut ahead) };
                    row += $rows;
                }
            )*};
        }
        tiles!(8 if 8 * V <= S::SUMS, 6 if 6 * V == S::SUMS, 4 if true, 2 if true, 1 if true);
        if product.activation.needs_pass() {
            activation::run(simd, product.activation, Target { pixels, ..target }, None);
        }
    }
}

/// Computes `R` rows of `V` vectors in registers.
///
/// # Safety
/// The right matrix, the bias and the column scales must be `V` vectors wide, as must the target.
/// `INTEGER` needs a CPU with 8-bit products.
#[inline(always)]
unsafe fn tile<S: Isa, const R: usize, const V: usize, const INTEGER: bool>(
    simd: S,
    product: &Product,
    target: Target,
    first: usize,
    ahead: &mut Ahead,
) {
    let lanes = lanes::<S>();
    let mut left = [product.left.as_ptr(); R];
    let rows = &product.rows[first..first + R];
    unroll!(r < R, {
        left[r] = product.left[rows[r] as usize..rows[r] as usize + product.taps.reach].as_ptr();
    });
    let vectors = {
        #[inline(always)]
        |values: *const f32| {
            let mut vectors = [splat(simd, 0.0); V];
            // SAFETY: this is given only what the caller promised to be `V` vectors wide.
            unroll!(v < V, [0 1 2], { vectors[v] = unsafe { load(simd, values.add(v * lanes)) } });
            vectors
        }
    };
    let optional = {
        #[inline(always)]
        |values: Option<&[f32]>| match values {
            Some(values) => vectors(values.as_ptr()),
            None => [splat(simd, 0.0); V],
        }
    };

    let start = if INTEGER { product.scales.map(|scales| scales.starts) } else { product.bias };
    let mut sums = [optional(start); R];
    let mut right = product.right.as_ptr();
    for &tap in &product.taps.offsets {
        let weights = vectors(right);
        right = right.wrapping_add(product.right_stride);
        S::prefetch(ahead.address);
        ahead.address = ahead.address.wrapping_add(ahead.step);
        unroll!(r < R, {
            // SAFETY: each row was checked against the taps' reach.
            let value = unsafe { *left[r].add(tap as usize) };
            unroll!(v < V, [0 1 2], {
                sums[r][v] = if INTEGER {
                    // SAFETY: the caller's promise.
                    unsafe { simd.dot(sums[r][v].bitcast(), value, weights[v].bitcast()) }.bitcast()
                } else {
                    weights[v].mul_add(value, sums[r][v])
                };
            });
        });
    }

    macro_rules! each {
        (|$r:ident, $v:ident| $body:expr) => {
            unroll!($r < R, { unroll!($v < V, [0 1 2], { $body }) })
        };
    }
    if let (true, Some(scales)) = (INTEGER, product.scales) {
        let (columns, bias) = (vectors(scales.columns.as_ptr()), optional(product.bias));
        let rows = &scales.rows[first..first + R];
        each!(|r, v| {
            let sum: Floats<S> = sums[r][v].bitcast::<S::i32s>().to_float();
            sums[r][v] = (sum * rows[r]).mul_add(columns[v], bias[v]);
        });
    }
    let (pixels, reach) = (&target.pixels[first..first + R], target.reach::<S>());
    if let Some(residual) = product.residual {
        each!(|r, v| {
            let pixel = residual[pixels[r] as usize..pixels[r] as usize + reach].as_ptr();
            // SAFETY: the slice holds the pixel's vectors.
            sums[r][v] += unsafe { load(simd, pixel.add(v * target.stride)) };
        });
    }
    if let Some(bounds) = product.activation.bounds() {
        each!(|r, v| sums[r][v] = clamp(simd, sums[r][v], bounds));
    }
    unroll!(r < R, {
        let pixel = address(target.cells, pixels[r] as usize, reach);
        // SAFETY: `address` checked the reach of the pixel's vectors.
        unroll!(v < V, [0 1 2], { unsafe { store::<S>(sums[r][v], pixel.add(v * target.stride)) } });
    });
}
