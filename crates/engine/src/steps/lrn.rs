//! Local response normalisation.

use super::super::kernels::{Lrn, cells, copy};
use super::super::layer::Shape;
use super::{Job, Needs, Step, moves, pieces};

/// Local response normalisation.
pub struct Normalisation {
    pub lrn: Lrn,
    pub shape: Shape,
    pub lanes: usize,
}

impl Normalisation {
    /// The pixels that are copied between zeros at a time, so that the copies have left the store
    /// queue before they are read.
    const BATCH: usize = 16;

    fn padded(&self) -> usize {
        self.shape.pitch(self.lanes) + self.lrn.size
    }
}

// SAFETY: each part writes only its own pixels.
unsafe impl Step for Normalisation {
    fn needs(&self) -> Needs {
        let output = self.shape.packed(self.lanes);
        Needs { scratch: Self::BATCH * self.padded(), ..moves("lrn", output, 4 * output) }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (pitch, x) = (self.shape.pitch(self.lanes), (job.input)(0));
        scratch[..Self::BATCH * self.padded()].fill(0.0);
        for pixels in pieces(job.share(self.shape.pixels()), Self::BATCH) {
            for (pixel, padded) in pixels.clone().zip(scratch.chunks_mut(self.padded())) {
                let channels = &x[pixel * pitch..][..self.shape.channels];
                copy(channels, cells(&mut padded[(self.lrn.size - 1) / 2..]));
            }
            for (pixel, padded) in pixels.zip(scratch.chunks(self.padded())) {
                job.kernels.lrn(self.lrn, padded, &job.output[pixel * pitch..][..pitch]);
            }
        }
    }
}
