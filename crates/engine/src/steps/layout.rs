//! Steps that only move values: between ONNX's planes and the packed layout, and between spacings.

use super::super::kernels::{Cells, copy};
use super::super::layer::Shape;
use super::{Job, Needs, Step, moves, pieces};

/// Packs an image that is stored plane by plane.
pub struct Pack {
    pub shape: Shape,
    pub lanes: usize,
}

// SAFETY: each part writes only its own pixels.
unsafe impl Step for Pack {
    fn needs(&self) -> Needs {
        moves("layout", self.shape.packed(self.lanes), 4 * self.shape.packed(self.lanes))
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let (shape, pitch, planes) = (self.shape, self.shape.pitch(self.lanes), (job.input)(0));
        for pixel in job.share(shape.pixels()) {
            let (channels, padding) = job.output[pixel * pitch..][..pitch].split_at(shape.channels);
            let values = planes[pixel..].iter().step_by(shape.pixels());
            channels.iter().zip(values).for_each(|(cell, &value)| cell.set(value));
            padding.iter().for_each(|cell| cell.set(0.0));
        }
    }
}

/// Writes a packed image plane by plane.
pub fn unpack(shape: Shape, lanes: usize, packed: &[f32], planes: &Cells) {
    let pitch = shape.pitch(lanes);
    if shape.pixels() == 1 {
        return copy(&packed[..shape.channels], planes);
    }
    for pixels in pieces(0..shape.pixels(), 32) {
        for (channel, plane) in planes.chunks(shape.pixels()).take(shape.channels).enumerate() {
            let values = packed[pixels.start * pitch + channel..].iter().step_by(pitch);
            plane[pixels.clone()].iter().zip(values).for_each(|(cell, &value)| cell.set(value));
        }
    }
}

/// Flattens a packed image, in ONNX's order, to the channels of one pixel.
pub struct Unpack {
    pub shape: Shape,
    pub lanes: usize,
}

// SAFETY: the first part alone writes the values, and the last alone the padding after them.
unsafe impl Step for Unpack {
    fn needs(&self) -> Needs {
        let output = (self.shape.channels * self.shape.pixels()).next_multiple_of(self.lanes);
        moves("layout", output, 0)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        if job.part == 0 {
            unpack(self.shape, self.lanes, (job.input)(0), job.output);
        }
        job.clear_from(self.shape.channels * self.shape.pixels());
    }
}

/// Copies a matrix's rows from one spacing to another.
pub struct Respace {
    /// The matrix, with its rows as pixels.
    pub shape: Shape,
    pub from: usize,
    pub to: usize,
    pub lanes: usize,
}

// SAFETY: each part writes only its own rows, and the last the padding after them.
unsafe impl Step for Respace {
    fn needs(&self) -> Needs {
        moves("layout", (self.shape.pixels() * self.to).next_multiple_of(self.lanes), 0)
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        for row in job.share(self.shape.pixels()) {
            let output = &job.output[row * self.to..][..self.to];
            copy(&(job.input)(0)[row * self.from..][..self.shape.channels], output);
            output[self.shape.channels..].iter().for_each(|padding| padding.set(0.0));
        }
        job.clear_from(self.shape.pixels() * self.to);
    }
}
