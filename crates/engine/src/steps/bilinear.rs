//! A bilinear branch: the product of two packed images as they lie, its signed square root, and
//! the division by its norm.

use std::ops::Range;

use super::super::kernels::{Destination, Product, Rows, Taps, cells, copy};
use super::super::layer::Shape;
use super::weights::panel_spans;
use super::{Job, Needs, Packer, Step, offsets, pieces};

/// What a smaller norm is raised to.
pub const LEAST_NORM: f32 = 1e-12;

/// The rows of the product that are made before their roots are taken.
const BLOCK: usize = 48;

/// Gives the signed roots in padded rows, and then the sum of each row's squares.
pub struct Outer {
    shapes: [Shape; 2],
    lanes: usize,
    spans: Vec<Range<usize>>,
    channels: Vec<u32>,
    taps: Taps,
    rows: Vec<u32>,
}

impl Outer {
    pub fn new(shapes @ [left, right]: [Shape; 2], packer: &Packer) -> Self {
        let lanes = packer.traits.lanes;
        Self {
            shapes,
            lanes,
            spans: panel_spans(right.channels, lanes, packer.traits.panel),
            channels: offsets(BLOCK, 1),
            taps: (0..left.pixels()).map(|pixel| pixel * left.pitch(lanes)).collect(),
            rows: offsets(BLOCK.min(left.channels), right.pitch(lanes)),
        }
    }
}

// SAFETY: each part writes only its own share of the product.
unsafe impl Step for Outer {
    fn needs(&self) -> Needs {
        let [left, right] = self.shapes;
        let output = left.channels * (right.pitch(self.lanes) + 1);
        Needs { kind: "bilinear", output, scratch: 0, work: output * (left.pixels() + 16) }
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let ([left, right], lanes) = (self.shapes, self.lanes);
        let pitch = right.pitch(lanes);
        let (roots, squares) = job.output.split_at(left.channels * pitch);
        for rows in pieces(job.share(left.channels), BLOCK) {
            for span in &self.spans {
                let left = Rows { values: &(job.input)(0)[rows.start..], starts: &self.channels };
                let product =
                    Product::plain(left, &self.taps, &(job.input)(1)[span.start..], pitch);
                let (cells, vectors) =
                    (&roots[rows.start * pitch + span.start..], span.len() / lanes);
                let target =
                    Destination { cells, pixels: &self.rows[..rows.len()], vectors, stride: lanes };
                job.kernels.product(&product, target);
            }
            for row in rows {
                let values = &roots[row * pitch..][..pitch];
                values[right.channels..].iter().for_each(|padding| padding.set(0.0));
                squares[row].set(job.kernels.signed_root(values));
            }
        }
    }
}

/// Divides what [`Outer`] gave by its norm, and closes up its rows.
pub struct Normalise {
    pub shapes: [Shape; 2],
    pub lanes: usize,
}

// SAFETY: each part writes only its own share of the output, and takes the norm from the input.
unsafe impl Step for Normalise {
    fn needs(&self) -> Needs {
        let [left, right] = self.shapes;
        let output = (left.channels * right.channels).next_multiple_of(self.lanes);
        Needs { kind: "bilinear", output, scratch: 2 * right.pitch(self.lanes), work: 8 * output }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (rows, columns) = (self.shapes[0].channels, self.shapes[1].channels);
        let pitch = self.shapes[1].pitch(self.lanes);
        let (roots, squares) = (job.input)(0).split_at(rows * pitch);
        let (gains, scaled) = scratch.split_at_mut(pitch);
        gains.fill(1.0 / squares[..rows].iter().sum::<f32>().sqrt().max(LEAST_NORM));
        for row in job.share(rows) {
            let (roots, output) = (&roots[row * pitch..][..pitch], &job.output[row * columns..]);
            if columns == pitch {
                job.kernels.multiply(roots, gains, output);
            } else {
                job.kernels.multiply(roots, gains, cells(scaled));
                copy(&scaled[..columns], output);
            }
        }
        job.clear_from(rows * columns);
    }
}
