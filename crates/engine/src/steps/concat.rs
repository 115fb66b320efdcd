//! Joining images along their channels.

use super::super::kernels::copy;
use super::super::layer::Shape;
use super::{Job, Needs, Step, moves};

/// Joins images along their channels.
pub struct Concat {
    pub channels: Vec<usize>,
    pub output: Shape,
    pub lanes: usize,
}

// SAFETY: each part writes only its own pixels.
unsafe impl Step for Concat {
    fn needs(&self) -> Needs {
        moves("layout", self.output.packed(self.lanes), self.output.packed(self.lanes))
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.output.pitch(self.lanes);
        for pixel in job.share(self.output.pixels()) {
            let mut output = &job.output[pixel * pitch..][..pitch];
            for (index, &channels) in self.channels.iter().enumerate() {
                let start = pixel * channels.next_multiple_of(self.lanes);
                copy(&(job.input)(index)[start..][..channels], output);
                output = &output[channels..];
            }
            output.iter().for_each(|padding| padding.set(0.0));
        }
    }
}
