//! The layers that the engine has kernels for, as they are found in a graph and then fused.

use std::borrow::Cow;

use super::kernels::{Activation, Lrn};

/// The size of an image. Any other tensor counts as one pixel with a channel for each value.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub fn of(dims: &[usize]) -> Self {
        match *dims {
            [1, channels, height, width] => Self { channels, height, width },
            _ => Self { channels: dims.iter().product(), height: 1, width: 1 },
        }
    }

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

/// A convolution, or a matrix product as a pointwise one whose pixels are the rows.
pub struct Conv<'g> {
    pub window: Window,
    /// In ONNX's order: output channel, input channel, row, column.
    pub weights: Cow<'g, [f32]>,
    /// Whether the weights are a matrix with a column for each output instead.
    pub is_transposed: bool,
    pub bias: Cow<'g, [f32]>,
    pub activation: Activation,
    /// The ONNX tensor that it reads, under which its ranges are stored.
    pub source: &'g str,
    /// Whether the layer's second input is a factor for each channel of the first.
    pub is_gated: bool,
    /// Whether the layer's last input is added before the activation.
    pub has_residual: bool,
}

impl Conv<'_> {
    /// Whether narrow arithmetic serves it. With few outputs, rounding the input costs more than
    /// it saves, and narrow matrices are the projections that make an embedding.
    pub fn suits_narrow(&self) -> bool {
        let (output, few) = (self.window.output, if self.is_transposed { 128 } else { 16 });
        self.window.is_pointwise() && output.pixels() > 1 && output.channels > few
    }

    /// The weights of one output channel.
    pub fn filter(&self, output: usize) -> Cow<'_, [f32]> {
        let outputs = self.window.output.channels;
        if self.is_transposed {
            return self.weights[output..].iter().step_by(outputs).copied().collect();
        }
        let length = self.weights.len() / outputs;
        self.weights[output * length..][..length].into()
    }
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
    /// The mean of each channel, of the image or of the row sums that follow it.
    Mean {
        input: Shape,
        row_sums: bool,
    },
    Pool(Window, Pooling),
    Lrn(Lrn),
    Activate(Activation),
    Add(Activation),
    /// Multiplies an image by a factor for each channel.
    Gate,
    /// Joins images along their channels, of which each has the number given.
    Concat(Vec<usize>),
    /// The normalised signed square root of the product of two images, summed over their pixels.
    Bilinear([Shape; 2]),
    /// The same values with another shape.
    Reshape(Shape),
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
