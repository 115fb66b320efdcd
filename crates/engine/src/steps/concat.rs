//! Joining tensors.

use super::{Job, Needs, Step, moves};
use crate::kernels::copy;

/// Joins the rows of its inputs, each of which is padded to whole vectors.
pub struct Concat {
    pub widths: Vec<usize>,
    pub rows: usize,
    pub lanes: usize,
}

impl Concat {
    fn pitch(&self) -> usize {
        self.widths.iter().sum::<usize>().next_multiple_of(self.lanes)
    }
}

// SAFETY: each part writes only its own rows.
unsafe impl Step for Concat {
    fn needs(&self) -> Needs {
        moves("layout", self.rows * self.pitch(), self.rows * self.pitch())
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.pitch();
        for row in job.share(self.rows) {
            let mut output = &job.output[row * pitch..][..pitch];
            for (index, &width) in self.widths.iter().enumerate() {
                let start = row * width.next_multiple_of(self.lanes);
                copy(&(job.input)(index)[start..][..width], output);
                output = &output[width..];
            }
            output.iter().for_each(|padding| padding.set(0.0));
        }
    }
}
