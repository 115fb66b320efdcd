//! The inner loops. Each is written once over the SIMD width, and [`Kernels`] picks the
//! instruction set at run time.
//!
//! Images are *packed*: pixel after pixel, each with its channels padded to whole vectors.
//! Kernels write through `Cell`s, so that several threads can fill parts of one image. They check
//! their bounds, and a value never depends on how the work around it was divided.

/// Repeats a block for each index below a constant of at most 8, so that the arrays which it
/// indexes stay in registers.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:block) => {
        unroll!($index < $count, [0 1 2 3 4 5 6 7], $body)
    };
    ($index:ident < $count:expr, [$($value:literal)*], $body:block) => {{
        const { assert!($count <= [$($value),*].len()) };
        $(if const { $count > $value } {
            let $index: usize = $value;
            $body
        })*
    }};
}

mod activation;
mod depthwise;
mod isa;
mod narrow;
mod product;
mod rows;
mod softmax;
mod vector;
mod winograd;

use std::cell::Cell;

pub use activation::Activation;
pub use depthwise::{DepthwiseRows, MAX_ROWS, tile_for};
use fearless_simd::prelude::*;
use isa::Isa;
pub use isa::available;
pub use narrow::Columns;
pub use product::{Product, Scales, Taps};
pub use rows::{Combination, LayerNorm, Rows, ZEROS};
pub use softmax::{ROW_GROUP, Scores};
pub use vector::{Lrn, Patch};
pub use winograd::{Tile, transform_filter};

/// Memory that a kernel writes.
pub type Cells = [Cell<f32>];

/// Lets a kernel write to memory that the caller owns.
pub fn cells(memory: &mut [f32]) -> &Cells {
    Cell::from_mut(memory).as_slice_of_cells()
}

/// Copies `source` to the start of `target`.
pub fn copy(source: &[f32], target: &Cells) {
    target[..source.len()].iter().zip(source).for_each(|(cell, &value)| cell.set(value));
}

/// Adding this leaves a small value, rounded to an integer, in the lowest bits of an f32.
pub const ROUNDER: f32 = 12_582_912.0;

/// The most vectors of channels that a [`Destination`] may hold.
const MAX_VECTORS: usize = 3;

/// A few vectors of channels at each of some pixels: vector `v` of pixel `i` starts at
/// `pixels[i] + v * stride`.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub cells: &'a Cells,
    pub pixels: &'a [u32],
    pub vectors: usize,
    pub stride: usize,
}

/// What the planner needs to know about an instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub name: &'static str,
    /// The f32 values in a vector.
    pub lanes: usize,
    /// The widest [`Destination`] of an f32 product, in vectors.
    pub panel: usize,
    /// The form of its products that are narrower than f32, if it has any.
    pub narrow: Option<Narrow>,
}

/// How an instruction set wants the operands of a narrow product.
#[derive(Clone, Copy, Debug)]
pub struct Narrow {
    /// The bytes in a value: 1 for an integer, or 2 for a float.
    pub size: usize,
    /// The largest magnitude of an activation.
    pub limit: i32,
    /// What is added to each, for instructions that take them unsigned.
    pub zero: i32,
    /// The widest [`Destination`], in vectors.
    pub panel: usize,
    /// Where the products of four weights share a 16-bit sum, the most that the positive ones,
    /// or the negative ones, may add up to. They are the same half of two neighbouring words.
    pub budget: Option<f32>,
}

/// The kernels for one instruction set.
pub trait Kernels: Send + Sync {
    fn traits(&self) -> Traits;

    /// A matrix product with its bias, residual and activation.
    fn product(&self, product: &Product, target: Destination);

    /// Some rows of a depthwise convolution.
    fn depthwise(&self, rows: &DepthwiseRows, target: Destination);

    /// Applies an activation in place.
    fn activate(&self, activation: Activation, target: Destination);

    /// Rounds `x * gain + offset` to the narrow form, with a scale of its own for each pixel.
    fn quantize(&self, x: &[f32], affine: [&[f32]; 2], words: &mut [f32], scales: &mut [f32]);

    /// The largest magnitude of `x * gain + offset`.
    fn largest(&self, x: &[f32], affine: [&[f32]; 2]) -> f32;

    /// Rounds `x * gain + offset` to bytes, with the scale that it returns, which holds `largest`.
    fn quantize_within(
        &self,
        x: &[f32],
        affine: [&[f32]; 2],
        largest: f32,
        words: &mut [f32],
    ) -> f32;

    /// Rounds columns to a panel of bytes, and writes each one's [scale and start](Scales).
    fn quantize_columns(&self, columns: Columns, words: &mut [f32], out: [&mut [f32]; 2]);

    /// Copies to the target from pixels that are `pitch` apart.
    fn scatter(&self, x: &[f32], pitch: usize, target: Destination);

    /// `out = x * gains`, where `gains` repeats.
    fn multiply(&self, x: &[f32], gains: &[f32], out: &Cells);

    /// `out = x * gains`, where each gain serves `width` values in a row.
    fn multiply_rows(&self, x: &[f32], width: usize, gains: &[f32], out: &Cells);

    /// Combines rows of whole vectors. With no `first`, the output stands in for it.
    fn combine(
        &self,
        how: Combination,
        first: Option<Rows>,
        second: Rows,
        pitch: usize,
        out: &Cells,
    );

    /// Normalises rows, whose padding must be readable.
    fn normalise(&self, norm: LayerNorm, x: Rows, out: &Cells);

    /// Writes `length` values of each row down a column of `out`. A row may be [`ZEROS`].
    fn transpose(&self, x: Rows, length: usize, out: &Cells, pitch: usize);

    /// The softmax of a row in place. Its padding must be minus infinity.
    fn softmax(&self, row: &Cells);

    /// The softmax of each column, in place, or else as words of bytes and a scale for each column.
    fn softmax_columns(&self, scores: Scores, rounded: Option<[&mut [f32]; 2]>);

    /// The maximum of each channel over a patch, or with a `factor`, its sum times that.
    fn pool(&self, patch: Patch, factor: Option<f32>, out: &Cells);

    /// Normalises the pixel at `x[(size - 1) / 2..]`, which has zeros on both sides.
    fn lrn(&self, lrn: Lrn, x: &[f32], out: &Cells);

    /// Takes signed square roots in place, and returns the sum of their squares.
    fn signed_root(&self, values: &Cells) -> f32;

    /// `out[n] = bias[n] + dot(row n of weights, x)`.
    fn dense(&self, x: &[f32], weights: &[f32], bias: &[f32], out: &Cells);

    /// Takes a square of `side` pixels, 4 or 6, to Winograd's domain.
    fn winograd_input(&self, side: usize, pixels: &[&[f32]; 36], out: &mut [f32]);

    /// Brings a tile back from Winograd's domain, into the pixels of `target`.
    fn winograd_output(&self, tile: &Tile, target: Destination);
}

/// [`Kernels`] on the instruction set `S`.
struct Compiled<S> {
    simd: S,
    traits: Traits,
}

/// Compiles an expression with the instructions of `simd` enabled.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
use vectorized;

impl<S> Compiled<S> {
    /// Narrow kernels are reached only through this, so only on a CPU that has their instructions.
    fn narrow_size(&self) -> usize {
        self.traits.narrow.expect("narrow steps are planned only where they can run").size
    }
}

impl<S: Isa> Kernels for Compiled<S> {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn product(&self, product: &Product, target: Destination) {
        let size = product.scales.map_or(4, |_| self.narrow_size());
        product::run(self.simd, size, product, target);
    }

    fn depthwise(&self, rows: &DepthwiseRows, target: Destination) {
        depthwise::run(self.simd, rows, target);
    }

    fn activate(&self, activation: Activation, target: Destination) {
        activation::run(self.simd, activation, target, None);
    }

    fn quantize(&self, x: &[f32], affine: [&[f32]; 2], words: &mut [f32], scales: &mut [f32]) {
        let simd = self.simd;
        match self.narrow_size() {
            2 if const { S::HAS_HALVES } => {
                vectorized!(simd, narrow::quantize::<S, 2>(simd, x, affine, words, scales))
            }
            _ => vectorized!(simd, narrow::quantize::<S, 1>(simd, x, affine, words, scales)),
        }
    }

    fn scatter(&self, x: &[f32], pitch: usize, target: Destination) {
        vectorized!(self.simd, vector::scatter(self.simd, x, pitch, target));
    }

    fn multiply(&self, x: &[f32], gains: &[f32], out: &Cells) {
        vectorized!(self.simd, vector::multiply(self.simd, x, gains, out));
    }

    fn multiply_rows(&self, x: &[f32], width: usize, gains: &[f32], out: &Cells) {
        vectorized!(self.simd, vector::multiply_rows(self.simd, x, width, gains, out));
    }

    fn combine(
        &self,
        how: Combination,
        first: Option<Rows>,
        second: Rows,
        pitch: usize,
        out: &Cells,
    ) {
        vectorized!(self.simd, rows::combine(self.simd, how, first, second, pitch, out));
    }

    fn normalise(&self, norm: LayerNorm, x: Rows, out: &Cells) {
        vectorized!(self.simd, rows::normalise(self.simd, norm, x, out));
    }

    fn transpose(&self, x: Rows, length: usize, out: &Cells, pitch: usize) {
        vectorized!(self.simd, rows::transpose(self.simd, x, length, out, pitch));
    }

    fn softmax(&self, row: &Cells) {
        vectorized!(self.simd, softmax::row(self.simd, row));
    }

    fn softmax_columns(&self, scores: Scores, rounded: Option<[&mut [f32]; 2]>) {
        match rounded {
            Some([words, scales]) => {
                vectorized!(self.simd, softmax::columns_as_bytes(self.simd, scores, words, scales))
            }
            None => vectorized!(self.simd, softmax::columns(self.simd, scores)),
        }
    }

    fn largest(&self, x: &[f32], affine: [&[f32]; 2]) -> f32 {
        vectorized!(self.simd, narrow::largest_of_all(self.simd, x, affine))
    }

    fn quantize_within(
        &self,
        x: &[f32],
        affine: [&[f32]; 2],
        largest: f32,
        words: &mut [f32],
    ) -> f32 {
        vectorized!(self.simd, narrow::quantize_within(self.simd, x, affine, largest, words))
    }

    fn quantize_columns(&self, columns: Columns, words: &mut [f32], out: [&mut [f32]; 2]) {
        vectorized!(self.simd, narrow::quantize_columns(self.simd, columns, words, out));
    }

    fn pool(&self, patch: Patch, factor: Option<f32>, out: &Cells) {
        vectorized!(self.simd, vector::pool(self.simd, patch, factor, out));
    }

    fn lrn(&self, lrn: Lrn, x: &[f32], out: &Cells) {
        vectorized!(self.simd, vector::lrn(self.simd, lrn, x, out));
    }

    fn signed_root(&self, values: &Cells) -> f32 {
        vectorized!(self.simd, vector::signed_root(self.simd, values))
    }

    fn dense(&self, x: &[f32], weights: &[f32], bias: &[f32], out: &Cells) {
        vectorized!(self.simd, vector::dense(self.simd, x, weights, bias, out));
    }

    fn winograd_input(&self, side: usize, pixels: &[&[f32]; 36], out: &mut [f32]) {
        match side {
            4 => vectorized!(self.simd, winograd::input::<S, 4>(self.simd, pixels, out)),
            _ => vectorized!(self.simd, winograd::input::<S, 6>(self.simd, pixels, out)),
        }
    }

    fn winograd_output(&self, tile: &Tile, target: Destination) {
        match tile.side {
            4 => vectorized!(self.simd, winograd::output::<S, 4>(self.simd, tile, target)),
            _ => vectorized!(self.simd, winograd::output::<S, 6>(self.simd, tile, target)),
        }
        if tile.activation != Activation::Identity && tile.activation.bounds().is_none() {
            self.activate(tile.activation, target);
        }
    }
}

/// A vector of f32.
type Floats<S> = <S as Simd>::f32s;

const fn lanes<S: Simd>() -> usize {
    Floats::<S>::LEN
}

#[inline(always)]
fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::<S>::splat(simd, value)
}

/// # Safety
/// A vector's worth of values at `source` must be readable.
#[inline(always)]
unsafe fn load<S: Simd>(_: S, source: *const f32) -> Floats<S> {
    // SAFETY: the caller's promise. A vector is laid out as its values, and the token is at hand.
    unsafe { source.cast::<Floats<S>>().read_unaligned() }
}

/// # Safety
/// A vector's worth of values at `target` must be writable.
#[inline(always)]
unsafe fn store<S: Simd>(value: Floats<S>, target: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { target.cast::<Floats<S>>().write_unaligned(value) }
}

/// The address of `length` cells, which may be read and written through it.
#[inline(always)]
fn address(cells: &Cells, start: usize, length: usize) -> *mut f32 {
    cells[start..start + length].as_ptr().cast::<f32>().cast_mut()
}

#[inline(always)]
fn get<S: Simd>(simd: S, values: &[f32], start: usize) -> Floats<S> {
    Floats::<S>::from_slice(simd, &values[start..start + lanes::<S>()])
}

#[inline(always)]
fn put<S: Simd>(value: Floats<S>, cells: &Cells, start: usize) {
    // SAFETY: `address` checks the bounds.
    unsafe { store::<S>(value, address(cells, start, lanes::<S>())) }
}

#[inline(always)]
fn largest(offsets: &[u32]) -> usize {
    offsets.iter().fold(0, |largest, &offset| offset.max(largest)) as usize
}

impl Destination<'_> {
    /// The end of the last vector of any pixel, having checked that the cells hold it.
    #[inline(always)]
    fn checked_reach<S: Simd>(&self) -> usize {
        assert!((1..=MAX_VECTORS).contains(&self.vectors) && self.stride <= u32::MAX as usize);
        let reach = largest(self.pixels) + (self.vectors - 1) * self.stride + lanes::<S>();
        assert!(reach <= self.cells.len());
        reach
    }
}
