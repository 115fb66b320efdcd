//! The layers that the engine has kernels for, as they are found in a graph and then fused.

use std::borrow::Cow;

use super::graph::Weights;
use super::kernels::{Activation, Combination, Lrn};
use super::view::Move;

/// The size of an image. A matrix counts as one with a pixel for each row.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    /// The values from one packed pixel to the next.
    pub fn pitch(self, lanes: usize) -> usize {
        self.channels.next_multiple_of(lanes)
    }

    /// The values in the packed image.
    pub fn packed(self, lanes: usize) -> usize {
        self.pixels() * self.pitch(lanes)
    }
}

/// A sliding window. Each pair is for rows, then columns.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Window {
    pub input: Shape,
    pub output: Shape,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// The padding above and to the left. That on the other sides follows from the output's size.
    pub pad: [usize; 2],
}

impl Window {
    /// The window that reads each pixel for itself.
    pub fn pointwise(input: Shape, channels: usize) -> Self {
        let output = Shape { channels, ..input };
        Self { input, output, kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pad: [0; 2] }
    }

    pub fn is_pointwise(&self) -> bool {
        *self == Self::pointwise(self.input, self.output.channels)
    }

    /// The padded input that `outputs` neighbouring outputs read along an axis.
    pub fn span(&self, axis: usize, outputs: usize) -> usize {
        (outputs - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// The row of the input that a row of the padded input is, unless it is padding.
    pub fn input_row(&self, padded_row: usize) -> Option<usize> {
        padded_row.checked_sub(self.pad[0]).filter(|&row| row < self.input.height)
    }
}

/// The weights of some output channels.
#[derive(Clone)]
pub struct Filters<'g> {
    /// In ONNX's order: output channel, input channel, row, column.
    pub weights: Weights<'g>,
    pub outputs: usize,
    /// Whether the weights are a matrix with a column for each output instead.
    pub is_transposed: bool,
    /// A factor for each output.
    pub gains: Option<Vec<f32>>,
    /// The tensor that these outputs are, where a product gives several.
    pub tensor: Option<&'g str>,
}

impl<'g> Filters<'g> {
    pub fn new(weights: Weights<'g>, outputs: usize) -> Self {
        Self { weights, outputs, is_transposed: false, gains: None, tensor: None }
    }

    fn matrix(&self) -> Cow<'_, [f32]> {
        /// The rows that are transposed at a time: a cache line of each output's weights.
        const BLOCK: usize = 16;
        let mut matrix = self.weights.floats();
        let length = matrix.len() / self.outputs;
        if self.is_transposed {
            let mut turned = vec![0.0; matrix.len()];
            for (block, rows) in matrix.chunks(BLOCK * self.outputs).enumerate() {
                for (output, filter) in turned.chunks_exact_mut(length).enumerate() {
                    let slots =
                        filter[BLOCK * block..].iter_mut().zip(rows.chunks_exact(self.outputs));
                    slots.for_each(|(slot, row)| *slot = row[output]);
                }
            }
            matrix = turned.into();
        }
        if let Some(gains) = &self.gains {
            for (filter, gain) in matrix.to_mut().chunks_exact_mut(length).zip(gains) {
                filter.iter_mut().for_each(|weight| *weight *= gain);
            }
        }
        matrix
    }
}

/// A convolution, or a matrix product as a pointwise one whose pixels are the rows.
#[derive(Clone)]
pub struct Conv<'g> {
    pub window: Window,
    /// There are several where products that read one tensor have been merged.
    pub filters: Vec<Filters<'g>>,
    pub bias: Vec<f32>,
    pub activation: Activation,
    /// The ONNX tensor that it multiplies, under which its ranges are stored.
    pub source: &'g str,
    /// Whether its channels are the last axis, as for tokens, and not the second.
    pub is_rows: bool,
    /// What makes `source` of the layer's first input.
    pub norm: Option<Norm>,
    /// Whether the layer's second input is a factor for each channel of the first.
    pub is_gated: bool,
    /// Whether the layer's last input is added before the activation.
    pub has_residual: bool,
    /// The rows and columns of pixels that each pixel's outputs are spread over.
    pub enlarges: Option<[usize; 2]>,
}

impl<'g> Conv<'g> {
    pub fn new(source: &'g str, window: Window, filters: Filters<'g>, bias: Vec<f32>) -> Self {
        Self {
            window,
            filters: vec![filters],
            bias,
            activation: Activation::Identity,
            source,
            is_rows: false,
            norm: None,
            is_gated: false,
            has_residual: false,
            enlarges: None,
        }
    }

    /// Whether narrow arithmetic serves it. With few outputs or channels, rounding the input costs
    /// more than it saves, and narrow matrices on few tokens are the projections that make an embedding.
    pub fn suits_narrow(&self) -> bool {
        let Window { input, output, .. } = self.window;
        let few = if self.is_rows && output.pixels() < 1024 { 128 } else { 16 };
        (self.window.is_pointwise() || input.channels >= 32)
            && output.pixels() > 1
            && output.channels > few
    }

    /// Whether it is a plain product so far, into which more can be fused.
    pub fn is_open(&self) -> bool {
        self.activation == Activation::Identity && !self.has_residual && self.enlarges.is_none()
    }

    /// The weights of each output channel in turn.
    pub fn matrix(&self) -> Cow<'_, [f32]> {
        match &self.filters[..] {
            [only] => only.matrix(),
            several => Vec::from_iter(several.iter().map(Filters::matrix)).concat().into(),
        }
    }
}

/// A layer norm along one axis.
#[derive(Clone)]
pub struct Norm {
    pub axis: usize,
    pub epsilon: f32,
    pub gains: Vec<f32>,
    pub shifts: Vec<f32>,
}

/// What a layer computes.
pub enum Op<'g> {
    Conv(Conv<'g>),
    /// A convolution of each channel alone, with the convolution that feeds it. With `row_sums`
    /// the sum of each row follows the image.
    Depthwise {
        expand: Option<Box<Conv<'g>>>,
        conv: Conv<'g>,
        row_sums: bool,
    },
    /// The mean of each channel along `axis`, of the image or of the row sums that follow it.
    Mean {
        input: Shape,
        axis: usize,
        row_sums: bool,
    },
    Pool(Window, Pooling),
    Lrn(Lrn, Shape),
    Activate(Activation),
    /// Of two tensors, the second of which may be broadcast.
    Combine(Combination, Activation),
    /// Multiplies an image by a factor for each channel.
    Gate,
    Norm(Norm, Activation),
    /// Along an axis.
    Softmax(usize),
    /// The matrix product of two tensors, neither of which is a matrix of weights.
    Product,
    /// `softmax(scale * queries * keys) * values`, where the keys are columns.
    Attention {
        scale: f32,
    },
    /// Joins tensors along an axis.
    Concat(usize),
    /// The normalised signed square root of the product of two images, summed over their pixels.
    Bilinear([Shape; 2]),
    /// The same values with another shape.
    Reshape,
    /// Some of the values, in another order.
    Move(Move),
}

/// How a pooling window's values are combined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Max,
    /// The mean of the pixels that are inside the image.
    Mean,
    /// The mean with padding counted as zeros.
    PaddedMean,
}

/// One or more ONNX nodes, with the tensors that they read and the one that they give.
pub struct Layer<'g> {
    pub op: Op<'g>,
    pub inputs: Vec<&'g str>,
    pub output: &'g str,
}
