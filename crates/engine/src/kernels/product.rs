//! The matrix product behind every dense convolution, in f32, f16 and 8-bit integers.

use fearless_simd::prelude::*;

use super::activation::{self, Activation, clamp};
use super::{
    Destination, Floats, Isa, Rows, address, lanes, largest, load, splat, store, vectorized,
};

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
    /// With scales, each value of both matrices is a word of narrow values, and a term is the dot
    /// product of two words from the tap on with two rows of the right matrix.
    pub scales: Option<Scales<'a>>,
    /// Added before the activation. It is laid out as the target is.
    pub residual: Option<&'a [f32]>,
    pub activation: Activation,
}

impl<'a> Product<'a> {
    /// A product in f32, with nothing added to it.
    pub fn plain(left: Rows<'a>, taps: &'a Taps, right: &'a [f32], right_stride: usize) -> Self {
        let (Rows { values: left, starts: rows }, activation) = (left, Activation::Identity);
        Self {
            left,
            rows,
            taps,
            right,
            right_stride,
            bias: None,
            scales: None,
            residual: None,
            activation,
        }
    }
}

/// What turns narrow sums into real values.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    pub rows: &'a [f32],
    pub columns: &'a [f32],
    /// The bits of the integer that each column's sum starts from.
    pub starts: &'a [f32],
}

/// `size` is the bytes in a value of either matrix. This CPU must have products of that size.
pub(super) fn run<S: Isa>(simd: S, size: usize, product: &Product, target: Destination) {
    macro_rules! form {
        ($vectors:literal, $size:literal) => {
            vectorized!(simd, blocks::<S, $vectors, $size>(simd, product, target))
        };
    }
    match (target.vectors, size) {
        (1, 4) => form!(1, 4),
        (2, 4) => form!(2, 4),
        (_, 4) => form!(3, 4),
        (_, 2) if const { S::HAS_HALVES } => form!(2, 2),
        (1, _) => form!(1, 1),
        (3, _) if const { S::BYTES.panel == 3 } => form!(3, 1),
        _ => form!(2, 1),
    }
}

/// Checks every bound once, and covers the rows with the tallest tiles that fit in registers.
#[inline(always)]
fn blocks<S: Isa, const V: usize, const SIZE: usize>(
    simd: S,
    product: &Product,
    target: Destination,
) {
    let (product, width, count) = (*product, V * lanes::<S>(), target.pixels.len());
    let words = if SIZE == 4 { 1 } else { 2 };
    let depth = words * product.taps.offsets.len();
    let length = (depth.max(1) - 1).saturating_mul(product.right_stride).saturating_add(width);
    let (rows, reach) = (&product.rows[..count], target.checked_reach::<S>());
    assert!(target.vectors == V && length <= product.right.len());
    assert!(SIZE == 4 || product.right_stride == width);
    assert!(largest(rows) + product.taps.reach + words - 1 <= product.left.len());
    assert!(product.bias.is_none_or(|bias| bias.len() >= width));
    assert!(product.residual.is_none_or(|residual| residual.len() >= reach));
    assert!(product.scales.is_none_or(|scales| {
        scales.columns.len().min(scales.starts.len()) >= width && scales.rows.len() >= count
    }));

    // The next panel of weights follows this one in memory. Each tile fetches one cache line of
    // each of its rows, and the tiles take the lines in turn.
    let mut aheads = (length..length + words * width).step_by(16).cycle();
    let mut row = 0;
    for pixels in target.pixels.chunks(BLOCK) {
        let end = row + pixels.len();
        macro_rules! tiles {
            ($($rows:literal if $wanted:expr),*) => {$(
                // One tile that repeats a few rows is quicker than two or three short ones.
                while const { $wanted } && pixels.len() >= $rows && 2 * (end - row) > $rows {
                    row = row.min(end - $rows);
                    let ahead = aheads.next().unwrap_or(length);
                    // SAFETY: asserted above, and `run` is given a size that this CPU has.
                    unsafe { tile::<S, $rows, V, SIZE>(simd, &product, target, row, ahead) };
                    row += $rows;
                }
            )*};
        }
        tiles!(
            8 if 8 * V <= sums::<S>(SIZE),
            6 if 6 * V == sums::<S>(SIZE),
            4 if 4 * V <= sums::<S>(SIZE),
            3 if 3 * V == sums::<S>(SIZE),
            2 if true,
            1 if true
        );
        if product.activation.needs_pass() {
            activation::run(simd, product.activation, Destination { pixels, ..target }, None);
        }
    }
}

/// The rows that are multiplied before their activation is applied.
const BLOCK: usize = 48;

/// The registers that a tile may fill with sums.
const fn sums<S: Isa>(size: usize) -> usize {
    if size == 1 { S::INTEGER_SUMS } else { S::SUMS }
}

/// Computes `R` rows of `V` vectors in registers, from the row `first` on.
///
/// # Safety
/// Those rows must exist, and pass the checks in [`blocks`]. The CPU must have products of
/// `SIZE`.
#[inline(always)]
unsafe fn tile<S: Isa, const R: usize, const V: usize, const SIZE: usize>(
    simd: S,
    product: &Product,
    target: Destination,
    first: usize,
    ahead: usize,
) {
    let zeros = [splat(simd, 0.0); V];
    macro_rules! vectors {
        ($values:expr) => {{
            let (values, mut vectors): (*const f32, _) = ($values, zeros);
            unroll!(v < V, [0 1 2], { vectors[v] = load(simd, values.add(v * lanes::<S>())) });
            vectors
        }};
    }
    macro_rules! each {
        (|$r:ident, $v:ident| $body:expr) => {
            unroll!($r < R, { unroll!($v < V, [0 1 2], { $body }) })
        };
    }
    // SAFETY: the caller's checks cover each address.
    unsafe {
        let (mut left, mut right) = ([product.left.as_ptr(); R], product.right.as_ptr());
        unroll!(r < R, { left[r] = left[r].add(*product.rows.get_unchecked(first + r) as usize) });
        let mut sums = [zeros; R];
        if const { SIZE < 4 } {
            let Some(scales) = product.scales else { return };
            let (starts, mut totals) =
                (vectors!(scales.starts.as_ptr()), [[zeros[0].bitcast(); V]; R]);
            each!(|r, v| totals[r][v] = starts[v].bitcast());
            for &tap in &product.taps.offsets {
                let weights = [vectors!(right), vectors!(right.add(V * lanes::<S>()))];
                S::prefetch(right.wrapping_add(ahead).cast());
                right = right.add(2 * V * lanes::<S>());
                unroll!(r < R, {
                    let words = [*left[r].add(tap as usize), *left[r].add(tap as usize + 1)];
                    unroll!(v < V, [0 1 2], {
                        let weights = [weights[0][v].bitcast(), weights[1][v].bitcast()];
                        totals[r][v] = match SIZE {
                            1 => simd.dot(totals[r][v], words, weights),
                            _ => simd.add_halves(totals[r][v], words, weights, v),
                        };
                    });
                });
            }
            let columns = vectors!(scales.columns.as_ptr());
            let bias = if let Some(bias) = product.bias { vectors!(bias.as_ptr()) } else { zeros };
            each!(|r, v| {
                let sum: Floats<S> = match SIZE {
                    1 => totals[r][v].to_float(),
                    _ => simd.widen(totals[r][0], v) + simd.widen(totals[r][V - 1], v),
                };
                sums[r][v] =
                    (sum * *scales.rows.get_unchecked(first + r)).mul_add(columns[v], bias[v]);
            });
        } else {
            if let Some(bias) = product.bias {
                sums = [vectors!(bias.as_ptr()); R];
            }
            for &tap in &product.taps.offsets {
                let weights = vectors!(right);
                S::prefetch(right.wrapping_add(ahead).cast());
                right = right.wrapping_add(product.right_stride);
                unroll!(r < R, {
                    let value = *left[r].add(tap as usize);
                    unroll!(v < V, [0 1 2], { sums[r][v] = weights[v].mul_add(value, sums[r][v]) });
                });
            }
        }

        let pixels = target.pixels.as_ptr().add(first).cast::<[u32; R]>().read();
        if let Some(residual) = product.residual {
            let residual = residual.as_ptr();
            each!(|r, v| sums[r][v] +=
                load(simd, residual.add(pixels[r] as usize + v * target.stride)));
        }
        if let Some(bounds) = product.activation.bounds() {
            each!(|r, v| sums[r][v] = clamp(simd, sums[r][v], bounds));
        }
        let cells = address(target.cells, 0, target.cells.len());
        let place = |r: usize, v: usize| cells.add(v * target.stride).add(pixels[r] as usize);
        macro_rules! finish {
            ($activation:expr) => {
                unroll!(r < R, {
                    let row = activation::evaluate(simd, $activation, sums[r]);
                    unroll!(v < V, [0 1 2], { store::<S>(row[v], place(r, v)) });
                })
            };
        }
        match product.activation {
            Activation::CoarseSilu => finish!(Activation::CoarseSilu),
            Activation::CoarseGelu => finish!(Activation::CoarseGelu),
            _ => finish!(Activation::Identity),
        }
    }
}
