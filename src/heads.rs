//! Heads: classifiers on feature vectors, each in closed form, and the calibration of their confidence.

mod calibration;
mod elm;
mod kernel;
mod linalg;
mod pca;
mod ridge;
mod store;
mod svm;

pub(crate) use calibration::{HeldOut, softmax};
pub(crate) use elm::Elm;
use faer::{Mat, MatRef};
pub(crate) use kernel::Kernel;
pub(crate) use linalg::{add_product, leading_eigenvectors, narrow, product, widen};
pub(crate) use pca::pca;
pub(crate) use ridge::ridge;
pub(crate) use store::FeatureStore;
pub use svm::svm;
pub(crate) use svm::svm_outputs;

use crate::Threads;

/// What is known of one feature vector.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub class: usize,
    /// Rows of one group are held out together.
    pub group: usize,
    /// Whether it is a sample as it came, not an augmented view.
    pub original: bool,
}

/// A map from `x` to `weights * x + bias`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Linear {
    /// A row for each output.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Linear {
    /// The map from `x` to `weights * (x - centre) + offset`.
    pub fn centred(weights: MatRef<f32>, centre: &[f32], offset: f32) -> Self {
        let weights: Vec<f32> = weights.row_iter().flat_map(|row| row.iter().copied()).collect();
        let bias = weights.chunks(centre.len()).map(|row| offset - dot(row, centre)).collect();
        Self { weights, bias }
    }

    /// The outputs for one vector.
    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        let mut outputs = self.bias.clone();
        crate::simd::vectorised(
            #[inline(always)]
            || {
                for (output, row) in outputs.iter_mut().zip(self.weights.chunks(x.len())) {
                    *output += dot(row, x);
                }
            },
        );
        outputs
    }

    /// A row of outputs for each row of `x`.
    pub fn apply_rows(&self, x: MatRef<f32>, threads: Threads) -> Mat<f32> {
        let weights = MatRef::from_row_major_slice(&self.weights, self.bias.len(), x.ncols());
        let mut outputs = product(x, weights.transpose(), threads);
        for (column, bias) in outputs.col_iter_mut().zip(&self.bias) {
            column.iter_mut().for_each(|output| *output += bias);
        }
        outputs
    }

    /// Multiplies every output by `factor`.
    pub fn scale(&mut self, factor: f32) {
        self.weights.iter_mut().chain(&mut self.bias).for_each(|value| *value *= factor);
    }

    pub fn parts(&self) -> [&[f32]; 2] {
        [&self.weights, &self.bias]
    }
}

/// The sum of products, added in an order that is the same on every machine.
#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_lanes, a_rest), (b_lanes, b_rest)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    let mut sums = [0.0; 32];
    for (a, b) in a_lanes.iter().zip(b_lanes) {
        for lane in 0..32 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// The place of the first greatest value.
pub(crate) fn best(values: &[f32]) -> Option<usize> {
    (0..values.len()).rev().max_by(|&a, &b| values[a].total_cmp(&values[b]))
}

/// A row of 0s and one 1 for each of `rows`, less `offset`.
fn targets(rows: &[Row], classes: usize, offset: f32) -> Mat<f32> {
    Mat::from_fn(rows.len(), classes, |row, class| f32::from(rows[row].class == class) - offset)
}

#[cfg(test)]
mod tests;
