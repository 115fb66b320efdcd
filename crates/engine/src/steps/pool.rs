//! Pooling, over a whole image or a sliding window.

use super::super::kernels::Patch;
use super::super::layer::{Pooling, Shape, Window};
use super::{Job, Needs, Step, moves};

/// The mean of each channel.
pub struct Mean {
    pub shape: Shape,
    pub lanes: usize,
    pub row_sums: bool,
}

// SAFETY: each part writes only its own channels.
unsafe impl Step for Mean {
    fn needs(&self) -> Needs {
        let read = if self.row_sums { 0 } else { self.shape.packed(self.lanes) };
        moves("pooling", self.shape.pitch(self.lanes), read)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let (pixels, pitch) = (self.shape.pixels(), self.shape.pitch(self.lanes));
        let (first, count) = if self.row_sums { (pixels, self.shape.height) } else { (0, pixels) };
        let vectors = job.share(pitch / self.lanes);
        let channels = vectors.start * self.lanes..vectors.end * self.lanes;
        let values = &(job.input)(0)[first * pitch + channels.start..];
        let patch = Patch { values, size: [1, count], steps: [0, pitch] };
        job.kernels.pool(patch, Some(1.0 / pixels as f32), &job.output[channels]);
    }
}

/// The maximum or mean over a sliding window.
pub struct Pool {
    pub window: Window,
    pub pooling: Pooling,
    pub lanes: usize,
}

// SAFETY: each part writes only its own rows.
unsafe impl Step for Pool {
    fn needs(&self) -> Needs {
        moves(
            "pooling",
            self.window.output.packed(self.lanes),
            self.window.input.packed(self.lanes),
        )
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let Window { input, output, kernel, stride, pad, .. } = self.window;
        let (pitch, x) = (input.pitch(self.lanes), (job.input)(0));
        let inside = |axis: usize, index: usize, size: usize| {
            let start = index * stride[axis];
            start.saturating_sub(pad[axis])..size.min(start + kernel[axis] - pad[axis])
        };
        for row in job.share(output.height) {
            let rows = inside(0, row, input.height);
            let pixels = job.output[row * output.width * pitch..].chunks(pitch).take(output.width);
            for (column, pixel) in pixels.enumerate() {
                let columns = inside(1, column, input.width);
                let values = &x[(rows.start * input.width + columns.start) * pitch..];
                let size = [rows.len(), columns.len()];
                let factor = match self.pooling {
                    Pooling::Max => None,
                    Pooling::Mean => Some(1.0 / (size[0] * size[1]) as f32),
                    Pooling::PaddedMean => Some(1.0 / (kernel[0] * kernel[1]) as f32),
                };
                job.kernels.pool(
                    Patch { values, size, steps: [input.width * pitch, pitch] },
                    factor,
                    pixel,
                );
            }
        }
    }
}
