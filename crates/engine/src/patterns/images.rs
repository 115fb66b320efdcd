//! Convolutions, pooling and the like, on an image or a batch of them.

use tract_onnx::pb::NodeProto;

use super::Match;
use super::attributes::{float, input, integer, per_channel, reduced_axes, text};
use super::moves::zero_padding;
use crate::graph::{Graph, Weights, is_within_limit};
use crate::kernels::{Lrn, MAX_ROWS};
use crate::layer::{Conv, Filters, Op, Pooling, Shape, Window};

/// The largest window, stride, dilation or padding along an axis.
const MAX_WINDOW: usize = MAX_ROWS;

fn sizes<const N: usize>(node: &NodeProto, name: &str, default: usize) -> Option<[usize; N]> {
    let sizes = node.get_attr_opt_vec(name).ok()?.unwrap_or(vec![default; N]);
    sizes.try_into().ok().filter(|sizes: &[usize; N]| sizes.iter().all(|&n| n <= MAX_WINDOW))
}

fn image(graph: &Graph, name: &str) -> Option<Shape> {
    let [_, channels, height, width] = graph.dims.get(name)?[..] else { return None };
    Some(Shape { channels, height, width })
}

/// The dimensions of as many images of `shape` as there are in `x`.
fn dims(graph: &Graph, x: &str, shape: Shape) -> Vec<usize> {
    vec![graph.dims[x][0], shape.channels, shape.height, shape.width]
}

/// A node's window, with `outer` more padding around the image: top, left, bottom, right.
fn window(
    node: &NodeProto,
    input: Shape,
    channels: usize,
    kernel: [usize; 2],
    outer: [usize; 4],
) -> Option<Window> {
    let (stride, dilation) = (sizes(node, "strides", 1)?, sizes(node, "dilations", 1)?);
    let pads: [usize; 4] = sizes(node, "pads", 0)?;
    let mode = text(node, "auto_pad", "NOTSET")?;
    let rounds_up = integer(node, "ceil_mode", 0)? != 0;
    let axis = |axis: usize, size: usize| {
        (1..=MAX_WINDOW).contains(&kernel[axis]).then_some(())?;
        let (size, stride) = (size + outer[axis] + outer[axis + 2], stride[axis]);
        let field = (kernel[axis] - 1) * dilation[axis] + 1;
        let same = ((size.div_ceil(stride) - 1) * stride + field).saturating_sub(size);
        let (before, total) = match mode {
            "NOTSET" => (pads[axis], pads[axis] + pads[axis + 2]),
            "VALID" if pads == [0; 4] => (0, 0),
            "SAME_UPPER" if pads == [0; 4] => (same / 2, same),
            "SAME_LOWER" if pads == [0; 4] => (same.div_ceil(2), same),
            _ => return None,
        };
        let room = (size + total).checked_sub(field)?;
        let last = if rounds_up { room.div_ceil(stride) } else { room / stride };
        let is_last_outside = rounds_up && last * stride >= size + before;
        Some((before + outer[axis], last + 1 - usize::from(is_last_outside), size + total))
    };
    let ((top, height, rows), (left, width, columns)) =
        (axis(0, input.height)?, axis(1, input.width)?);
    let (output, pad) = (Shape { channels, height, width }, [top, left]);
    is_within_limit(&[input.channels + 15, rows, columns]).then_some(())?;
    Some(Window { input, output, kernel, stride, dilation, pad })
}

/// The image that a `Pad` node surrounds with zeros, and by how much.
fn padding<'g>(graph: &Graph<'g>, name: &str) -> Option<(&'g str, [usize; 4])> {
    let node = graph.producer(name, "Pad")?;
    let [0, 0, top, left, 0, 0, bottom, right] = zero_padding(graph, node)?[..] else {
        return None;
    };
    let pads = [top, left, bottom, right].map(|pad| pad as usize);
    pads.iter().all(|&pad| pad <= MAX_WINDOW).then_some((input(node, 0)?, pads))
}

pub(super) fn conv<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let (x, outer) = padding(graph, input(node, 0)?).unwrap_or((input(node, 0)?, [0; 4]));
    let (shape, weights) = (image(graph, x)?, input(node, 1)?);
    let [outputs, inputs, rows, columns] = graph.dims.get(weights)?[..] else { return None };
    let window = window(node, shape, outputs, [rows, columns], outer)?;
    let bias = per_channel(graph, input(node, 2), outputs, 0.0)?;
    let conv = Conv::new(x, window, Filters::new(graph.weights(weights)?, outputs), bias);
    let op = match integer(node, "group", 1)? as usize {
        1 if inputs == shape.channels => Op::Conv(conv),
        groups if inputs == 1 && groups == shape.channels && groups == outputs => {
            Op::Depthwise { expand: None, conv, row_sums: false }
        }
        _ => return None,
    };
    Some((op, vec![x], dims(graph, x, window.output)))
}

/// A transposed convolution whose windows do not overlap is a pointwise one that gives a square of
/// pixels for each of its input's.
pub(super) fn transposed_conv<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let (x, weights) = (input(node, 0)?, input(node, 1)?);
    let (shape, stored) = (image(graph, x)?, graph.floats(weights)?);
    let [inputs, channels, rows, columns] = graph.dims.get(weights)?[..] else { return None };
    let is_plain = sizes(node, "strides", 1)? == [rows, columns]
        && (sizes(node, "dilations", 1)?, sizes(node, "output_padding", 0)?) == ([1; 2], [0; 2])
        && (sizes(node, "pads", 0)?, integer(node, "group", 1)?) == ([0; 4], 1)
        && text(node, "auto_pad", "NOTSET")? == "NOTSET"
        && node.attribute.iter().all(|attribute| attribute.name != "output_shape");
    (is_plain && inputs == shape.channels).then_some(())?;
    let (area, outputs) = (rows * columns, rows * columns * channels);
    let weight = |i: usize| {
        stored[(i % inputs * channels + i / inputs % channels) * area + i / inputs / channels]
    };
    let filters = Filters::new(Weights::Full((0..stored.len()).map(weight).collect()), outputs);
    let bias = per_channel(graph, input(node, 2), channels, 0.0)?.repeat(area);
    let conv = Conv::new(x, Window::pointwise(shape, outputs), filters, bias);
    let output = Shape { channels, height: shape.height * rows, width: shape.width * columns };
    Some((
        Op::Conv(Conv { enlarges: Some([rows, columns]), ..conv }),
        vec![x],
        dims(graph, x, output),
    ))
}

/// A batch norm that the exporter could not fold is a depthwise convolution of one pixel.
pub(super) fn batch_norm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let (x, epsilon) = (input(node, 0)?, float(node, "epsilon", 1e-5)?);
    let shape = image(graph, x)?;
    let read = |index| per_channel(graph, Some(input(node, index)?), shape.channels, 0.0);
    let (scale, offset, mean, variance) = (read(1)?, read(2)?, read(3)?, read(4)?);
    let channels = 0..shape.channels;
    let gain: Vec<_> =
        channels.clone().map(|c| scale[c] / (variance[c] + epsilon).sqrt()).collect();
    let bias = channels.map(|c| offset[c] - mean[c] * gain[c]).collect();
    let filters = Filters::new(Weights::Full(gain.into()), shape.channels);
    let conv = Conv::new(x, Window::pointwise(shape, shape.channels), filters, bias);
    Some((Op::Depthwise { expand: None, conv, row_sums: false }, vec![x], dims(graph, x, shape)))
}

/// The mean of each channel over an image's pixels, or over a sequence's tokens.
pub(super) fn mean<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let from = graph.dims.get(x).filter(|dims| dims.len() > 2)?;
    let (rank, places) = (from.len(), Vec::from_iter(2..from.len()));
    let axes = if node.op_type == "ReduceMean" {
        reduced_axes(graph, node, rank)?
    } else {
        places.clone()
    };
    let axis = if axes == places {
        1
    } else {
        axes.iter().copied().eq(1..rank - 1).then_some(rank - 1)?
    };
    let input = image(graph, x).filter(|_| axis == 1).unwrap_or(Shape {
        channels: from[axis],
        height: axes.iter().map(|&axis| from[axis]).product(),
        width: 1,
    });
    let keeps = integer(node, "keepdims", 1)? != 0;
    let size = |own| if axes.contains(&own) { keeps.then_some(1) } else { Some(from[own]) };
    Some((Op::Mean { input, axis, row_sums: false }, vec![x], (0..rank).filter_map(size).collect()))
}

pub(super) fn pool<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let shape = image(graph, x)?;
    let window = window(node, shape, shape.channels, sizes(node, "kernel_shape", 0)?, [0; 4])?;
    let pooling = match (&*node.op_type, integer(node, "count_include_pad", 0)?) {
        ("MaxPool", _) => Pooling::Max,
        (_, 0) => Pooling::Mean,
        _ => (integer(node, "ceil_mode", 0)? == 0).then_some(Pooling::PaddedMean)?,
    };
    // Every window must hold some of the image.
    let meets = |axis: usize, size: usize, outputs: usize| {
        let (pad, kernel) = (window.pad[axis], window.kernel[axis]);
        window.dilation[axis] == 1
            && pad < kernel
            && window.span(axis, outputs) - kernel < pad + size
    };
    let output = window.output;
    (output.pixels() > 0
        && meets(0, shape.height, output.height)
        && meets(1, shape.width, output.width))
    .then(|| (Op::Pool(window, pooling), vec![x], dims(graph, x, output)))
}

pub(super) fn lrn<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let size = node.get_attr("size").ok().filter(|size| (1..=MAX_WINDOW).contains(size))?;
    let (gain, bias) = (float(node, "alpha", 1e-4)? / size as f32, float(node, "bias", 1.0)?);
    let shape =
        image(graph, x).filter(|_| float(node, "beta", 0.75) == Some(0.75) && bias > 0.0)?;
    Some((Op::Lrn(Lrn { size, gain, bias }, shape), vec![x], dims(graph, x, shape)))
}
