//! A fully connected layer on one row.

use std::sync::Arc;

use super::super::kernels::Activation;
use super::super::layer::{self, Window};
use super::{Aligned, Job, Needs, Packer, Step, activate, moves, offsets};

/// A fully connected layer with many inputs, as one dot product for each output.
pub struct Dense {
    inputs: usize,
    lanes: usize,
    weights: Arc<Aligned>,
    bias: Vec<f32>,
    activation: Activation,
    vectors: Vec<u32>,
}

impl Dense {
    pub fn suits(conv: &layer::Conv) -> bool {
        let Window { input, output, .. } = conv.window;
        let is_plain = conv.window.is_pointwise()
            && !conv.is_gated
            && !conv.has_residual
            && conv.norm.is_none();
        is_plain && input.pixels() == 1 && input.channels >= output.channels.min(256)
    }

    pub fn new(conv: &layer::Conv, packer: &mut Packer) -> Self {
        let (input, lanes) = (conv.window.input, packer.traits.lanes);
        let inputs = input.pitch(lanes);
        let weights = packer.shared(conv, 0, || {
            let mut weights = Aligned::zeros(conv.bias.len() * inputs);
            for (row, filter) in
                weights.chunks_exact_mut(inputs).zip(conv.matrix().chunks_exact(input.channels))
            {
                row[..input.channels].copy_from_slice(filter);
            }
            weights
        });
        let (bias, activation) = (conv.bias.to_vec(), conv.activation);
        Self { inputs, lanes, weights, bias, activation, vectors: offsets(16, lanes) }
    }
}

// SAFETY: each part writes only its own outputs. The padding is the last part's,
// which has the vector that it ends.
unsafe impl Step for Dense {
    fn needs(&self) -> Needs {
        moves("fully connected", self.bias.len().next_multiple_of(self.lanes), self.weights.len())
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        // An activation works on whole vectors, which parts then cannot share.
        let unit = if self.activation == Activation::Identity { 1 } else { self.lanes };
        let units = job.share(self.bias.len().div_ceil(unit));
        let [first, end] = [units.start, units.end].map(|index| self.bias.len().min(index * unit));
        let (x, weights) = (&(job.input)(0)[..self.inputs], &self.weights[first * self.inputs..]);
        job.kernels.dense(x, weights, &self.bias[first..], &job.output[first..end]);
        job.clear_from(self.bias.len());
        activate(
            job,
            self.activation,
            &job.output[units.start * unit..units.end * unit],
            &self.vectors,
        );
    }
}
