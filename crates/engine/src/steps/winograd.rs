//! 3x3 convolution by Winograd's method, which needs up to four times fewer multiplications.
//!
//! A 5x5 window at stride 2 is served too: it is the sum of four 3x3 windows at stride 1, one on
//! each *phase* of the image, which is its even or odd rows and its even or odd columns.

use std::sync::Arc;

use super::super::kernels::{
    Activation, Destination, Product, Rows, Taps, Tile, cells, transform_filter,
};
use super::super::layer::{self, Window};
use super::weights::Panels;
use super::{Aligned, Job, Needs, Packer, Step, offsets, pieces};

/// The values of transformed input that should be in cache at once.
const TRANSFORMED: usize = 1 << 16;

pub struct Winograd {
    window: Window,
    lanes: usize,
    /// The side of a square of input. It gives a square of output that is 2 smaller.
    side: usize,
    has_residual: bool,
    activation: Activation,
    panels: Arc<Panels>,
    bias: Aligned,
    zeros: Aligned,
    /// Where each of the squares that are transformed at a time starts, and where its products do.
    squares: Vec<u32>,
    products: Vec<u32>,
    taps: Taps,
}

impl Winograd {
    /// The side of square that suits a convolution, if the method does.
    pub fn side(window: &Window) -> Option<usize> {
        let is_3x3 = matches!((window.kernel, window.stride), ([3, 3], [1, 1]) | ([5, 5], [2, 2]));
        let channels = window.input.channels.min(window.output.channels);
        // With few squares the time goes into reading weights, and larger squares have more.
        let side = [6, 4].into_iter().find(|&side| Self::count(window, side) >= 12);
        side.filter(|_| is_3x3 && window.dilation == [1; 2] && (16..=4096).contains(&channels))
    }

    fn count(window: &Window, side: usize) -> usize {
        window.output.height.div_ceil(side - 2) * window.output.width.div_ceil(side - 2)
    }

    pub fn new(conv: &layer::Conv, side: usize, packer: &mut Packer) -> Self {
        let (window, lanes, area) = (conv.window, packer.traits.lanes, side * side);
        let (channels, pitch) = (window.input.channels, window.input.pitch(lanes));
        // Two vectors let one prefetch for each row of a panel keep up with memory.
        let widest = if lanes == 16 { 2 } else { packer.traits.panel };
        let (stride, width) = (window.stride[0], window.kernel[1]);
        let (phases, depth) = (stride * stride, stride * stride * channels);
        let fill = |filters: &[f32], column: &mut [f32]| {
            for (c, filter) in filters.chunks_exact(width * width).enumerate() {
                for phase in 0..phases {
                    let weights: [f32; 9] = std::array::from_fn(|i| {
                        let (y, x) = (i / 3 * stride + phase / 2, i % 3 * stride + phase % 2);
                        if y < width && x < width { filter[y * width + x] } else { 0.0 }
                    });
                    let column = &mut column[phase * channels + c..];
                    transform_filter(side, &weights, |place, value| column[place * depth] = value);
                }
            }
        };
        let panels = packer.shared(conv, side, || {
            Panels::new(conv, area * depth, lanes, widest, |_, filters, column| {
                fill(filters, column)
            })
        });
        // Each batch reads all the weights, so large weights call for large batches.
        let batch = (TRANSFORMED / (area * pitch)).max(window.output.channels / 2).max(8);
        let batch = batch.min(64).next_multiple_of(8).min(Self::count(&window, side));
        Self {
            window,
            lanes,
            side,
            has_residual: conv.has_residual,
            activation: packer.activation(conv.activation),
            panels,
            bias: Aligned::padded(conv.bias.iter().copied(), lanes),
            zeros: Aligned::zeros(pitch),
            // The extra line keeps squares out of each other's cache sets.
            squares: offsets(batch + 1, phases * area * pitch + 16),
            products: offsets(batch + 1, area * widest * lanes + 16),
            taps: (0..depth).map(|k| k / channels * area * pitch + k % channels).collect(),
        }
    }

    /// The top left output pixel of a square.
    fn corner(&self, square: usize) -> [usize; 2] {
        let across = self.window.output.width.div_ceil(self.side - 2);
        [square / across, square % across].map(|index| index * (self.side - 2))
    }

    fn transform(&self, job: &Job, square: usize, out: &mut [f32]) {
        let (window, pitch, x) = (&self.window, self.zeros.len(), (job.input)(0));
        let ([top, left], stride, side) = (self.corner(square), window.stride[0], self.side);
        for (phase, out) in
            out.chunks_exact_mut(side * side * pitch).take(stride * stride).enumerate()
        {
            let mut pixels = [&*self.zeros; 36];
            for (y, pixels) in (top..top + side).zip(pixels.chunks_exact_mut(side)) {
                let Some(y) = window.input_row(y * stride + phase / 2) else { continue };
                for (column, pixel) in (left..).zip(pixels) {
                    let column = (column * stride + phase % 2).wrapping_sub(window.pad[1]);
                    if column < window.input.width {
                        *pixel = &x[(y * window.input.width + column) * pitch..];
                    }
                }
            }
            job.kernels.winograd_input(side, &pixels, out);
        }
    }
}

// SAFETY: each part writes only its own tiles and channels of the output.
unsafe impl Step for Winograd {
    fn needs(&self) -> Needs {
        let (output, batch) = (self.window.output.packed(self.lanes), self.squares.len() - 1);
        let scratch = self.squares[batch] as usize + self.products[batch] as usize;
        Needs { kind: "winograd", output, scratch, work: output * self.zeros.len() * 3 }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let Self { window, lanes, side, .. } = *self;
        let (output, count, batch) =
            (window.output, Self::count(&window, side), self.squares.len() - 1);
        let [squares, panels] =
            job.share_both(count, self.panels.spans.len(), if count < 32 { job.parts } else { 1 });
        let (transformed, products) = scratch.split_at_mut(self.squares[batch] as usize);
        for squares in pieces(squares, batch) {
            for (square, &start) in squares.clone().zip(&self.squares) {
                self.transform(job, square, &mut transformed[start as usize..]);
            }
            for span in &self.panels.spans[panels.clone()] {
                let (vectors, stride) = (span.len() / lanes, lanes);
                let panel = self.panels.panel(span);
                let places = panel.chunks_exact(panel.len() / (side * side));
                for (place, right) in places.enumerate() {
                    let left = Rows {
                        values: &transformed[place * self.zeros.len()..],
                        starts: &self.squares,
                    };
                    let product = Product::plain(left, &self.taps, right, span.len());
                    let cells = cells(&mut products[place * span.len()..]);
                    let pixels = &self.products[..squares.len()];
                    job.kernels.product(&product, Destination { cells, pixels, vectors, stride });
                }
                for (square, &start) in squares.clone().zip(&self.products) {
                    let [top, left] = self.corner(square);
                    let (rows, columns) = (output.height - top, output.width - left);
                    let (rows, columns) = (rows.min(side - 2), columns.min(side - 2));
                    let mut pixels = [0; 16];
                    for (y, pixels) in (top..top + rows).zip(pixels.chunks_mut(columns)) {
                        for (x, pixel) in (left..).zip(pixels) {
                            *pixel = ((y * output.width + x) * output.pitch(lanes)) as u32;
                        }
                    }
                    let tile = Tile {
                        side,
                        products: &products[start as usize..],
                        columns,
                        bias: &self.bias[span.clone()],
                        residual: self.has_residual.then(|| &(job.input)(1)[span.start..]),
                        activation: self.activation,
                    };
                    let (cells, pixels) = (&job.output[span.start..], &pixels[..rows * columns]);
                    job.kernels
                        .winograd_output(&tile, Destination { cells, pixels, vectors, stride });
                }
            }
        }
    }
}
