//! Activations, sums and gates that stand alone.

use super::super::kernels::{Activation, copy};
use super::super::layer::{self, Shape};
use super::{Job, Needs, Packer, Step, activate, moves, offsets, pieces};

/// An activation, a sum or a gate that no convolution could take in.
pub struct Map {
    shape: Shape,
    lanes: usize,
    /// Fills the output from the first input and the second.
    is_sum: bool,
    is_gate: bool,
    activation: Activation,
    vectors: Vec<u32>,
}

impl Map {
    pub fn new(op: &layer::Op, shape: Shape, packer: &Packer) -> Self {
        let lanes = packer.traits.lanes;
        let (is_sum, is_gate) = (matches!(op, layer::Op::Add(_)), matches!(op, layer::Op::Gate));
        let activation = match *op {
            layer::Op::Add(activation) | layer::Op::Activate(activation) => activation,
            _ => Activation::Identity,
        };
        Self { shape, lanes, is_sum, is_gate, activation, vectors: offsets(256, lanes) }
    }
}

// SAFETY: each part writes only its own pixels.
unsafe impl Step for Map {
    fn needs(&self) -> Needs {
        moves("element-wise", self.shape.packed(self.lanes), self.shape.packed(self.lanes))
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.shape.pitch(self.lanes);
        for pixels in pieces(job.share(self.shape.pixels()), 4096usize.div_ceil(pitch)) {
            let range = pixels.start * pitch..pixels.end * pitch;
            let (x, output) = (&(job.input)(0)[range.clone()], &job.output[range.clone()]);
            match (self.is_sum, self.is_gate) {
                (true, _) => job.kernels.add(x, &(job.input)(1)[range], output),
                (_, true) => job.kernels.multiply(x, &(job.input)(1)[..pitch], output),
                _ => copy(x, output),
            }
            activate(job, self.activation, output, &self.vectors);
        }
    }
}
