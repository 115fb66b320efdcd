//! Layer norm and softmax that stand alone.

use super::{Aligned, Job, Needs, Step, activate, moves, offsets, pieces};
use crate::kernels::{Activation, LayerNorm, Rows, copy};
use crate::layer;

/// A layer norm's weights, as its kernel reads them.
pub struct NormWeights {
    width: usize,
    epsilon: f32,
    gains: Aligned,
    shifts: Aligned,
}

impl NormWeights {
    pub fn new(norm: &layer::Norm, lanes: usize) -> Self {
        let [gains, shifts] =
            [&norm.gains, &norm.shifts].map(|list| Aligned::padded(list.iter().copied(), lanes));
        Self { width: norm.gains.len(), epsilon: norm.epsilon, gains, shifts }
    }

    pub fn borrow(&self) -> LayerNorm<'_> {
        LayerNorm {
            width: self.width,
            epsilon: self.epsilon,
            gains: &self.gains,
            shifts: &self.shifts,
        }
    }
}

/// A layer norm, and the activation that follows it.
pub struct Norm {
    weights: NormWeights,
    starts: Vec<u32>,
    activation: Activation,
    vectors: Vec<u32>,
}

impl Norm {
    pub fn new(norm: &layer::Norm, starts: Vec<u32>, activation: Activation, lanes: usize) -> Self {
        Self {
            weights: NormWeights::new(norm, lanes),
            starts,
            activation,
            vectors: offsets(256, lanes),
        }
    }
}

// SAFETY: each part reads and writes only its own rows of the output.
unsafe impl Step for Norm {
    fn needs(&self) -> Needs {
        let output = self.starts.len() * self.weights.gains.len();
        moves("layer norm", output, 2 * output)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.weights.gains.len();
        for rows in pieces(job.share(self.starts.len()), 4 * 1024usize.div_ceil(pitch)) {
            let output = &job.output[rows.start * pitch..rows.end * pitch];
            let x = Rows { values: (job.input)(0), starts: &self.starts[rows] };
            job.kernels.normalise(self.weights.borrow(), x, output);
            activate(job, self.activation, output, &self.vectors);
        }
    }
}

/// The softmax of each row.
pub struct Softmax {
    pub starts: Vec<u32>,
    pub width: usize,
    pub lanes: usize,
}

// SAFETY: each part reads and writes only its own rows of the output.
unsafe impl Step for Softmax {
    fn needs(&self) -> Needs {
        let output = self.starts.len() * self.width.next_multiple_of(self.lanes);
        moves("softmax", output, 2 * output)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.width.next_multiple_of(self.lanes);
        for row in job.share(self.starts.len()) {
            let output = &job.output[row * pitch..][..pitch];
            copy(&(job.input)(0)[self.starts[row] as usize..][..self.width], output);
            output[self.width..].iter().for_each(|padding| padding.set(f32::NEG_INFINITY));
            job.kernels.softmax(output);
        }
    }
}
