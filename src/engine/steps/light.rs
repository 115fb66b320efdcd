//! The steps that do little arithmetic for each value that they read.

use std::sync::Arc;

use super::super::kernels::{Activation, Cells, Lrn, Patch, Target, cells, copy};
use super::super::layer::{self, Pooling, Shape, Window};
use super::{Aligned, Job, Needs, Packer, Step, offsets, pieces};

/// The needs of a step whose time goes into memory.
fn moves(kind: &'static str, output: usize, values_read: usize) -> Needs {
    Needs { kind, output, scratch: 0, work: 8 * values_read }
}

/// Packs an image that is stored plane by plane.
pub struct Pack {
    pub shape: Shape,
    pub lanes: usize,
}

impl Step for Pack {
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

impl Step for Unpack {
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

impl Step for Respace {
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

/// Joins images along their channels.
pub struct Concat {
    pub channels: Vec<usize>,
    pub output: Shape,
    pub lanes: usize,
}

impl Step for Concat {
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

impl Step for Map {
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

/// Applies an activation to a run of whole vectors, given the offsets of its first few.
fn activate(job: &Job, activation: Activation, values: &Cells, vectors: &[u32]) {
    let lanes = job.kernels.traits().lanes;
    for cells in values.chunks(vectors.len() * lanes).filter(|_| activation != Activation::Identity)
    {
        let pixels = &vectors[..cells.len() / lanes];
        job.kernels.activate(activation, Target { cells, pixels, vectors: 1, stride: lanes });
    }
}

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
        let is_plain = conv.window.is_pointwise() && !conv.is_gated && !conv.has_residual;
        is_plain && input.pixels() == 1 && input.channels >= output.channels.min(256)
    }

    pub fn new(conv: &layer::Conv, packer: &mut Packer) -> Self {
        let (input, lanes) = (conv.window.input, packer.traits.lanes);
        let inputs = input.pitch(lanes);
        let weights = packer.shared(conv, 0, || {
            let mut weights = Aligned::zeros(conv.bias.len() * inputs);
            for (output, row) in weights.chunks_exact_mut(inputs).enumerate() {
                row[..input.channels].copy_from_slice(&conv.filter(output));
            }
            weights
        });
        let (bias, activation) = (conv.bias.to_vec(), conv.activation);
        Self { inputs, lanes, weights, bias, activation, vectors: offsets(16, lanes) }
    }
}

impl Step for Dense {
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

/// The mean of each channel.
pub struct Mean {
    pub shape: Shape,
    pub lanes: usize,
    pub row_sums: bool,
}

impl Step for Mean {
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

impl Step for Pool {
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

impl Step for Normalisation {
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
