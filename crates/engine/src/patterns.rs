//! Finds the ONNX nodes, and the patterns of nodes, that the engine has kernels for.
//!
//! A pattern is matched backwards from its last node. Whatever does not match exactly is left to
//! tract, and the nodes inside a pattern stay too if something else reads them.

use std::borrow::Cow;
use std::collections::HashMap;

use tract_onnx::pb::NodeProto;

use super::EngineError;
use super::graph::{Graph, is_within_limit};
use super::kernels::{Activation, Lrn};
use super::layer::{Conv, Layer, Op, Pooling, Shape, Window};

/// The layers of a graph, by the tensor that each gives.
pub type Layers<'g> = HashMap<&'g str, Layer<'g>>;

/// A layer's operation and inputs, and the dimensions of its output.
type Match<'g> = Option<(Op<'g>, Vec<&'g str>, Vec<usize>)>;

/// The largest window, stride, dilation or padding along an axis.
const MAX_WINDOW: usize = super::kernels::MAX_ROWS;

/// Makes a layer of every node that matches, and notes the dimensions of its output in the graph.
pub fn find_layers<'g>(graph: &mut Graph<'g>) -> Result<Layers<'g>, EngineError> {
    let mut layers = Layers::new();
    for node in graph.nodes.clone() {
        let [output] = &node.output[..] else { continue };
        // Only these are worth leaving tract's layout for. The rest are matched only if they follow one.
        let is_heavy = matches!(&*node.op_type, "Conv" | "Gemm" | "MaxPool" | "LRN")
            || node.op_type == "MatMul"
                && input(node, 1).is_some_and(|name| graph.floats(name).is_some());
        let follows = node.input.iter().any(|input| layers.contains_key(&**input));
        let ends_pattern =
            node.op_type == "Div" || either_way(node, |a, b| gelu(graph, a, b)).is_some();
        if !is_heavy && !follows && !ends_pattern {
            continue;
        }
        let mut found = match_node(graph, node);
        if found.is_none() && is_heavy && graph.analyse()? {
            found = match_node(graph, node);
        }
        insert(graph, &mut layers, output, found);
    }
    Ok(layers)
}

fn insert<'g>(graph: &mut Graph<'g>, layers: &mut Layers<'g>, output: &'g str, found: Match<'g>) {
    // Packing adds up to 15 channels, and offsets into packed images are 32 bits.
    let fits = |dims: &[usize]| {
        let shape = Shape::of(dims);
        !dims.contains(&0) && is_within_limit(&[shape.channels + 15, shape.pixels()])
    };
    if let Some((op, inputs, dims)) = found
        && is_within_limit(&dims)
        && fits(&dims)
        && inputs.iter().all(|input| graph.dims.get(input).is_some_and(|dims| fits(dims)))
    {
        graph.dims.insert(output, dims);
        layers.insert(output, Layer { op, inputs, output });
    }
}

fn match_node<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    if !matches!(&*node.domain, "" | "ai.onnx") {
        return None;
    }
    match &*node.op_type {
        "Conv" => return conv(graph, node),
        "Div" => return bilinear(graph, node),
        "MatMul" => return product(graph, node, true, None),
        "Mul" => {
            return either_way(node, |a, b| {
                swish(graph, a, b).or_else(|| gelu(graph, a, b)).or_else(|| gate(graph, a, b))
            });
        }
        "Add" => {
            return either_way(node, |a, b| {
                graph
                    .producer(a, "MatMul")
                    .and_then(|node| product(graph, node, true, Some(b)))
                    .or_else(|| add(graph, a, b))
            });
        }
        _ => {}
    }
    let x = input(node, 0)?;
    let dims = graph.dims.get(x)?;
    let same = |op| Some((op, vec![x], dims.clone()));
    let activate = |activation| same(Op::Activate(activation));
    match &*node.op_type {
        "Relu" => activate(Activation::Clamp(0.0, f32::INFINITY)),
        "Clip" => activate(clip(graph, node)?),
        "Sigmoid" => activate(Activation::Sigmoid),
        "HardSwish" => activate(Activation::HardSwish),
        "HardSigmoid" => activate(hard_sigmoid(node)?),
        "Gemm" => gemm(graph, node),
        "BatchNormalization" => batch_norm(graph, node),
        "GlobalAveragePool" | "ReduceMean" => mean(graph, node),
        "MaxPool" | "AveragePool" => pool(graph, node),
        "LRN" => {
            let size = node.get_attr("size").ok().filter(|size| (1..=MAX_WINDOW).contains(size))?;
            let (gain, bias) =
                (float(node, "alpha", 1e-4)? / size as f32, float(node, "bias", 1.0)?);
            image(graph, x).filter(|_| float(node, "beta", 0.75) == Some(0.75) && bias > 0.0)?;
            same(Op::Lrn(Lrn { size, gain, bias }))
        }
        "Concat" => concat(graph, node),
        "Identity" | "Flatten" | "Reshape" => reshape(graph, node),
        _ => None,
    }
}

fn input(node: &NodeProto, index: usize) -> Option<&str> {
    node.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
}

/// An attribute, or its default. `None` means that it is malformed.
fn float(node: &NodeProto, name: &str, default: f32) -> Option<f32> {
    Some(node.get_attr_opt(name).ok()?.unwrap_or(default))
}

fn integer(node: &NodeProto, name: &str, default: i64) -> Option<i64> {
    Some(node.get_attr_opt(name).ok()?.unwrap_or(default))
}

fn sizes<const N: usize>(node: &NodeProto, name: &str, default: usize) -> Option<[usize; N]> {
    let sizes = node.get_attr_opt_vec(name).ok()?.unwrap_or(vec![default; N]);
    sizes.try_into().ok().filter(|sizes: &[usize; N]| sizes.iter().all(|&n| n <= MAX_WINDOW))
}

fn scalar(graph: &Graph, name: &str) -> Option<f32> {
    let (dims, values) = graph.floats(name)?;
    (values.len() == 1 && dims.len() <= 1).then(|| values[0])
}

fn image(graph: &Graph, name: &str) -> Option<Shape> {
    graph.dims.get(name).filter(|dims| matches!(dims[..], [1, _, _, _])).map(|dims| Shape::of(dims))
}

fn dims(shape: Shape) -> Vec<usize> {
    vec![1, shape.channels, shape.height, shape.width]
}

/// Tries a pattern on both orders of a node's two inputs.
fn either_way<'g, T>(
    node: &'g NodeProto,
    find: impl Fn(&'g str, &'g str) -> Option<T>,
) -> Option<T> {
    let [a, b] = &node.input[..] else { return None };
    find(a, b).or_else(|| find(b, a))
}

/// The first input of the node that gives `name`, if that node is an `op`.
fn before<'g>(graph: &Graph<'g>, name: &str, op: &str) -> Option<&'g str> {
    input(graph.producer(name, op)?, 0)
}

/// Checks that a reduction is over the last two axes of a tensor.
fn reduces(graph: &Graph, node: &NodeProto, rank: i64) -> Option<()> {
    let axes = node.get_attr_vec("axes").ok().or_else(|| graph.integers(input(node, 1)?))?;
    let mut axes: Vec<_> =
        axes.iter().map(|&axis| axis + if axis < 0 { rank } else { 0 }).collect();
    axes.sort_unstable();
    (axes == [rank - 2, rank - 1]).then_some(())
}

fn clip(graph: &Graph, node: &NodeProto) -> Option<Activation> {
    let bound = |index, name, default| match input(node, index) {
        Some(tensor) => scalar(graph, tensor),
        None => float(node, name, default),
    };
    Some(Activation::Clamp(bound(1, "min", f32::NEG_INFINITY)?, bound(2, "max", f32::INFINITY)?))
}

fn hard_sigmoid(node: &NodeProto) -> Option<Activation> {
    Some(Activation::HardSigmoid(float(node, "alpha", 0.2)?, float(node, "beta", 0.5)?))
}

/// `x` times its own sigmoid, or hard sigmoid.
fn swish<'g>(graph: &Graph<'g>, x: &'g str, factor: &str) -> Match<'g> {
    let activation = if before(graph, factor, "Sigmoid") == Some(x) {
        Activation::Silu
    } else {
        let node = graph.producer(factor, "HardSigmoid").filter(|n| input(n, 0) == Some(x))?;
        let is_standard = hard_sigmoid(node)? == Activation::HardSigmoid(1.0 / 6.0, 0.5);
        is_standard.then_some(Activation::HardSwish)?
    };
    Some((Op::Activate(activation), vec![x], graph.dims.get(x)?.clone()))
}

/// GELU as PyTorch spells it out: `x * (erf(x / sqrt(2)) + 1) * 0.5`.
fn gelu<'g>(graph: &Graph<'g>, doubled: &str, half: &str) -> Match<'g> {
    let is =
        |name: &str, value: f32| scalar(graph, name).filter(|found| (found - value).abs() < 1e-6);
    is(half, 0.5)?;
    let x = either_way(graph.producer(doubled, "Mul")?, |x, factor| {
        let erf = either_way(graph.producer(factor, "Add")?, |erf, one| is(one, 1.0).map(|_| erf))?;
        let division = graph.producer(before(graph, erf, "Erf")?, "Div")?;
        is(input(division, 1)?, std::f32::consts::SQRT_2)?;
        (input(division, 0)? == x).then_some(x)
    })?;
    Some((Op::Activate(Activation::Gelu), vec![x], graph.dims.get(x)?.clone()))
}

fn add<'g>(graph: &Graph<'g>, x: &'g str, y: &'g str) -> Match<'g> {
    let dims = graph.dims.get(x).filter(|&dims| graph.dims.get(y) == Some(dims))?;
    Some((Op::Add(Activation::Identity), vec![x, y], dims.clone()))
}

fn gate<'g>(graph: &Graph<'g>, x: &'g str, gate: &'g str) -> Match<'g> {
    let shape = image(graph, x)?;
    let is_gate = image(graph, gate)? == Shape { height: 1, width: 1, ..shape };
    is_gate.then(|| (Op::Gate, vec![x, gate], dims(shape)))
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
    let mode = node.get_attr_opt("auto_pad").ok()?.unwrap_or("NOTSET");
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
    let node = graph.producer(name, "Pad").filter(|node| node.input.len() <= 3)?;
    let is_zeros = node.get_attr_opt("mode").ok()?.unwrap_or("constant") == "constant"
        && input(node, 2).is_none_or(|value| scalar(graph, value) == Some(0.0));
    let [0, 0, top, left, 0, 0, bottom, right] = graph.integers(input(node, 1)?)?[..] else {
        return None;
    };
    let pads = [top, left, bottom, right].map(|pad| pad as usize);
    (is_zeros && pads.iter().all(|&pad| pad <= MAX_WINDOW)).then_some((input(node, 0)?, pads))
}

fn new_conv<'g>(
    source: &'g str,
    window: Window,
    weights: Cow<'g, [f32]>,
    bias: Cow<'g, [f32]>,
) -> Conv<'g> {
    let activation = Activation::Identity;
    Conv {
        window,
        weights,
        is_transposed: false,
        bias,
        activation,
        source,
        is_gated: false,
        has_residual: false,
    }
}

/// A constant input with a value for each channel. One that is left out is zeros.
fn per_channel<'g>(
    graph: &Graph<'g>,
    name: Option<&str>,
    channels: usize,
) -> Option<Cow<'g, [f32]>> {
    let Some(name) = name else { return Some(vec![0.0; channels].into()) };
    let (dims, values) = graph.floats(name)?;
    (dims == [channels] || dims == [1, channels]).then_some(values)
}

fn conv<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let (x, outer) = padding(graph, input(node, 0)?).unwrap_or((input(node, 0)?, [0; 4]));
    let (shape, (weight_dims, weights)) = (image(graph, x)?, graph.floats(input(node, 1)?)?);
    let [outputs, inputs, rows, columns] = weight_dims[..] else { return None };
    let window = window(node, shape, outputs, [rows, columns], outer)?;
    let conv = new_conv(x, window, weights, per_channel(graph, input(node, 2), outputs)?);
    let op = match integer(node, "group", 1)? as usize {
        1 if inputs == shape.channels => Op::Conv(conv),
        groups if inputs == 1 && groups == shape.channels && groups == outputs => {
            Op::Depthwise { expand: None, conv, row_sums: false }
        }
        _ => return None,
    };
    Some((op, vec![x], dims(window.output)))
}

/// The rows of a node's first input times the constant matrix that is its second.
fn product<'g>(
    graph: &Graph<'g>,
    node: &'g NodeProto,
    is_transposed: bool,
    bias: Option<&str>,
) -> Match<'g> {
    let (x, (weight_dims, weights)) = (input(node, 0)?, graph.floats(input(node, 1)?)?);
    let ([first, second], (&columns, rows)) =
        (weight_dims.try_into().ok()?, graph.dims.get(x)?.split_last()?);
    let (inputs, outputs) = if is_transposed { (first, second) } else { (second, first) };
    let shape = Shape { channels: inputs, height: rows.iter().product(), width: 1 };
    let fits = is_within_limit(&[inputs.max(outputs) + 15, shape.height]);
    (columns == inputs && matches!(rows.len(), 1 | 2) && fits).then_some(())?;
    let conv =
        new_conv(x, Window::pointwise(shape, outputs), weights, per_channel(graph, bias, outputs)?);
    Some((Op::Conv(Conv { is_transposed, ..conv }), vec![x], [rows, &[outputs]].concat()))
}

fn gemm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let factors = (float(node, "alpha", 1.0)?, float(node, "beta", 1.0)?);
    let is_matrix = graph.dims.get(input(node, 0)?)?.len() == 2 && integer(node, "transA", 0)? == 0;
    (factors == (1.0, 1.0) && is_matrix).then_some(())?;
    product(graph, node, integer(node, "transB", 0)? == 0, input(node, 2))
}

/// A batch norm that the exporter could not fold is a depthwise convolution of one pixel.
fn batch_norm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let (x, epsilon) = (input(node, 0)?, float(node, "epsilon", 1e-5)?);
    let shape = image(graph, x)?;
    let read = |index| per_channel(graph, Some(input(node, index)?), shape.channels);
    let (scale, offset, mean, variance) = (read(1)?, read(2)?, read(3)?, read(4)?);
    let channels = 0..shape.channels;
    let gain: Vec<_> =
        channels.clone().map(|c| scale[c] / (variance[c] + epsilon).sqrt()).collect();
    let bias = channels.map(|c| offset[c] - mean[c] * gain[c]).collect();
    let conv = new_conv(x, Window::pointwise(shape, shape.channels), gain.into(), bias);
    Some((Op::Depthwise { expand: None, conv, row_sums: false }, vec![x], dims(shape)))
}

fn mean<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let input = image(graph, x)?;
    if node.op_type == "ReduceMean" {
        reduces(graph, node, 4)?;
    }
    let rank = if integer(node, "keepdims", 1)? == 0 { 2 } else { 4 };
    Some((Op::Mean { input, row_sums: false }, vec![x], [1, input.channels, 1, 1][..rank].to_vec()))
}

fn pool<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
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
    .then(|| (Op::Pool(window, pooling), vec![x], dims(output)))
}

fn concat<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let inputs: Vec<_> = node.input.iter().map(String::as_str).collect();
    let first =
        image(graph, inputs[0]).filter(|_| matches!(node.get_attr("axis"), Ok(1 | -3i64)))?;
    let channels = inputs.iter().map(|name| {
        let shape = image(graph, name)?;
        ((shape.height, shape.width) == (first.height, first.width)).then_some(shape.channels)
    });
    let channels: Vec<_> = channels.collect::<Option<_>>()?;
    let output = Shape { channels: channels.iter().sum(), ..first };
    Some((Op::Concat(channels), inputs, dims(output)))
}

/// The dimensions that a `Reshape` node gives.
fn reshaped(graph: &Graph, node: &NodeProto) -> Option<Vec<usize>> {
    let (from, asked) = (graph.dims.get(input(node, 0)?)?, graph.integers(input(node, 1)?)?);
    let to = asked.iter().enumerate().map(|(axis, &size)| match size {
        0 if integer(node, "allowzero", 0)? == 0 => from.get(axis).copied(),
        -1 => Some(1),
        _ => usize::try_from(size).ok().filter(|&size| size > 0),
    });
    let mut to: Vec<_> = to.collect::<Option<_>>().filter(|to: &Vec<_>| is_within_limit(to))?;
    let volume: usize = from.iter().product();
    if let Some(free) = asked.iter().position(|&size| size == -1) {
        to[free] = volume / to.iter().product::<usize>();
    }
    (to.iter().product::<usize>() == volume).then_some(to)
}

fn reshape<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let from = graph.dims.get(x)?;
    let to = match &*node.op_type {
        "Reshape" => reshaped(graph, node)?,
        "Flatten" => {
            let (outer, inner) =
                from.split_at_checked(integer(node, "axis", 1)?.try_into().ok()?)?;
            vec![outer.iter().product(), inner.iter().product()]
        }
        _ => from.clone(),
    };
    let (from, shape) = (Shape::of(from), Shape::of(&to));
    (shape == from || shape.pixels() == 1).then_some((Op::Reshape(from), vec![x], to))
}

/// `g / max(|g|, 1e-12)`, where `g` is the signed square root of one image's channels times
/// another's, summed over their pixels.
fn bilinear<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let root = input(node, 0)?;
    let norm = either_way(graph.producer(input(node, 1)?, "Max")?, |norm, floor| {
        (scalar(graph, floor)? == super::steps::LEAST_NORM).then_some(norm)
    })?;
    let sum = graph.producer(before(graph, norm, "Sqrt")?, "ReduceSum")?;
    reduces(graph, sum, 3).filter(|()| integer(sum, "keepdims", 1) == Some(1))?;
    (graph.producer(input(sum, 0)?, "Mul")?.input == [root, root]).then_some(())?;
    let product = either_way(graph.producer(root, "Mul")?, |sign, size| {
        let product = before(graph, sign, "Sign")?;
        (before(graph, before(graph, size, "Sqrt")?, "Abs")? == product).then_some(product)
    })?;
    let product = graph.producer(product, "MatMul")?;
    let transpose = graph.producer(input(product, 1)?, "Transpose")?;
    (transpose.get_attr_slice::<i64>("perm").ok()? == [0, 2, 1]).then_some(())?;
    let tap = |name| {
        let node = graph.producer(name, "Reshape")?;
        let shape = image(graph, input(node, 0)?)?;
        let is_flat = reshaped(graph, node)? == [1, shape.channels, shape.pixels()];
        is_flat.then_some((input(node, 0)?, shape))
    };
    let ((a, left), (b, right)) = (tap(input(product, 0)?)?, tap(input(transpose, 0)?)?);
    let dims = vec![1, left.channels, right.channels];
    (left.pixels() == right.pixels() && is_within_limit(&[left.channels, right.channels + 15]))
        .then_some((Op::Bilinear([left, right]), vec![a, b], dims))
}
