//! Steps that only move values, for a reader that cannot take them where they are.

use super::{Job, Needs, Step, moves};
use crate::kernels::{Rows, ZEROS, copy};

/// Copies runs of values into rows that are `pitch` apart, with zeros between and after them.
pub struct Gather {
    pub starts: Vec<u32>,
    pub run: usize,
    pub runs_in_row: usize,
    pub pitch: usize,
    /// The length of the output.
    pub length: usize,
}

// SAFETY: each part writes only its own rows, and the last the padding after them.
unsafe impl Step for Gather {
    fn needs(&self) -> Needs {
        moves("layout", self.length, self.length + 4 * self.starts.len())
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let (rows, x) = (self.starts.len() / self.runs_in_row, (job.input)(0));
        for row in job.share(rows) {
            let mut output = &job.output[row * self.pitch..][..self.pitch];
            for &start in &self.starts[row * self.runs_in_row..][..self.runs_in_row] {
                match start {
                    ZEROS => output[..self.run].iter().for_each(|padding| padding.set(0.0)),
                    _ => copy(&x[start as usize..][..self.run], output),
                }
                output = &output[self.run..];
            }
            output.iter().for_each(|padding| padding.set(0.0));
        }
        job.clear_from(rows * self.pitch);
    }
}

/// Transposes matrices of `height` runs each, and leaves zeros after them.
pub struct Transpose {
    pub starts: Vec<u32>,
    pub run: usize,
    pub height: usize,
    /// The length of the output.
    pub length: usize,
}

/// The side of the squares that are transposed at a time.
const SQUARE: usize = 64;

// SAFETY: each part writes only its own squares, and the last the padding after them.
unsafe impl Step for Transpose {
    fn needs(&self) -> Needs {
        moves("layout", self.length, 2 * self.length)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let (down, across) = (self.height.div_ceil(SQUARE), self.run.div_ceil(SQUARE));
        for square in job.share(self.starts.len() / self.height * down * across) {
            let (matrix, top, left) =
                (square / across / down, square / across % down * SQUARE, square % across * SQUARE);
            let starts = &self.starts[matrix * self.height..][top..self.height.min(top + SQUARE)];
            let output = &job.output[(matrix * self.run + left) * self.height + top..];
            let x = Rows { values: &(job.input)(0)[left..], starts };
            job.kernels.transpose(x, SQUARE.min(self.run - left), output, self.height);
        }
        job.clear_from(self.starts.len() * self.run);
    }
}
