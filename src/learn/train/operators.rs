//! ONNX's arithmetic operators, on tensors that carry gradients.

use burn_tensor::module::{avg_pool2d, conv2d, max_pool2d};
use burn_tensor::ops::{AvgPoolOptions, ConvOptions, MaxPoolOptions, PadMode};
use burn_tensor::{Device, Tensor, activation};

use super::array::{Array, Outcome};
use super::node::{Node, Value, axis};

/// A root's slope is infinite at 0, so below this it is taken as flat.
const LEAST_ROOTED: f32 = 1e-10;
/// From so many positions, a GPU runs a depthwise convolution by [`depthwise_by_sample`].
const LARGE_MAP: usize = 200;

pub(super) fn apply(node: &Node) -> Outcome<Array> {
    let kind = node.proto.op_type.as_str();
    if let "Add" | "Sub" | "Mul" | "Div" | "Max" | "Min" = kind {
        return binary(node);
    }
    let x = node.array(0)?;
    Ok(match kind {
        "Relu" => x.map(activation::relu),
        "LeakyRelu" => x.map(|x| activation::leaky_relu(x, node.float("alpha", 0.01).into())),
        "PRelu" => x.zip(node.array(1)?, |x, slope| {
            activation::relu(x.clone()) - activation::relu(-x) * slope
        })?,
        "Sigmoid" => x.map(activation::sigmoid),
        "HardSigmoid" => {
            x.map(|x| (x * node.float("alpha", 0.2) + node.float("beta", 0.5)).clamp(0.0, 1.0))
        }
        "HardSwish" => x.map(activation::hard_swish),
        "Gelu" if node.text("approximate") == b"tanh" => x.map(activation::gelu_approximate),
        "Gelu" => x.map(activation::gelu),
        "Tanh" => x.map(Tensor::tanh),
        "Erf" => x.map(Tensor::erf),
        "Exp" => x.map(Tensor::exp),
        "Abs" => x.map(Tensor::abs),
        "Neg" => x.map(|x| -x),
        "Sign" => x.map(|x| x.inner().sign()),
        "Sqrt" => x.map(|x| x.clamp_min(LEAST_ROOTED).sqrt()),
        "Pow" => {
            let power = node.number(1)?.unwrap_or(1.0);
            x.map(|x| x.powf_scalar(power))
        }
        "Clip" => {
            let (low, high) = (node.number(1)?, node.number(2)?);
            x.map(|x| x.clamp(low.unwrap_or(f32::MIN), high.unwrap_or(f32::MAX)))
        }
        "Softmax" => {
            let along = axis(node.int("axis", if node.opset < 13 { 1 } else { -1 }), x.rank());
            let along = x.padding()? + along;
            x.map(|x| activation::softmax(x, along))
        }
        "MatMul" => x.matmul(node.array(1)?)?,
        "Gemm" => gemm(node)?,
        "Conv" => convolve(node, x)?,
        "MaxPool" | "AveragePool" => pool(node, x)?,
        "GlobalAveragePool" => {
            let positions: Vec<_> = (x.padding()? + 2..4).collect();
            Array::of_rank(x.tensor.mean_dims(&positions), x.shape.len())
        }
        "ReduceSum" | "ReduceMean" => reduce(node, x)?,
        "BatchNormalization" => batch_norm(node, x)?,
        "LayerNormalization" => layer_norm(node, x)?,
        "LRN" => response_norm(node, x)?,
        _ => return Err("the trainer lacks this operator".into()),
    })
}

fn binary(node: &Node) -> Outcome<Array> {
    let kind = node.proto.op_type.as_str();
    let (array, number) = match (kind, &node.inputs[..]) {
        (_, [Some(Value::Array(array)), Some(Value::Number(number))])
        | ("Add" | "Mul", [Some(Value::Number(number)), Some(Value::Array(array))]) => {
            (array.clone(), *number)
        }
        _ => {
            let work: fn(Tensor<4>, Tensor<4>) -> Tensor<4> = match kind {
                "Add" => |a, b| a + b,
                "Sub" => |a, b| a - b,
                "Mul" => |a, b| a * b,
                "Div" => |a, b| a / b,
                "Max" => Tensor::max_pair,
                _ => Tensor::min_pair,
            };
            let next = |so_far: Array, place| so_far.zip(node.array(place)?, work);
            return (1..node.inputs.len()).try_fold(node.array(0)?, next);
        }
    };
    Ok(array.map(|x| match kind {
        "Add" => x + number,
        "Sub" => x - number,
        "Mul" => x * number,
        "Div" => x / number,
        "Max" => x.clamp_min(number),
        _ => x.clamp_max(number),
    }))
}

fn gemm(node: &Node) -> Outcome<Array> {
    let side = |place, flag| match node.int(flag, 0) {
        0 => node.array(place),
        _ => node.array(place)?.transpose(&[1, 0]),
    };
    let product = side(0, "transA")?.matmul(side(1, "transB")?)?;
    let product = product.map(|x| x * node.float("alpha", 1.0));
    if node.input(2).is_none() {
        return Ok(product);
    }
    product.zip(node.array(2)?.map(|x| x * node.float("beta", 1.0)), |a, b| a + b)
}

/// How a kernel slides over a map.
struct Window {
    stride: [usize; 2],
    padding: [(usize, usize); 2],
    dilation: [usize; 2],
}

impl Window {
    fn of(node: &Node, x: &Array, kernel: [usize; 2]) -> Outcome<Self> {
        if x.rank() != 4 {
            return Err("its input is not a map of two dimensions".into());
        }
        let (stride, dilation) = (node.sizes("strides", 1), node.sizes("dilations", 1));
        let pads: [usize; 4] = node.sizes("pads", 0);
        let padding = std::array::from_fn(|i| {
            let (side, reach) = (x.shape[2 + i], (kernel[i] - 1) * dilation[i] + 1);
            let total = ((side.div_ceil(stride[i]) - 1) * stride[i] + reach).saturating_sub(side);
            match node.text("auto_pad") {
                b"SAME_UPPER" => (total / 2, total - total / 2),
                b"SAME_LOWER" => (total - total / 2, total / 2),
                _ => (pads[i], pads[2 + i]),
            }
        });
        Ok(Self { stride, padding, dilation })
    }
}

fn convolve(node: &Node, x: Array) -> Outcome<Array> {
    let weights = node.array(1)?.tensor;
    let [filters, _, rows, columns] = weights.dims();
    let Window { stride, padding, dilation } = Window::of(node, &x, [rows, columns])?;
    let options = ConvOptions { stride, padding, dilation, groups: node.int("group", 1) as usize };
    let bias = node.input(2).map(|_| node.array(2)).transpose()?;
    let bias = bias.map(|bias| bias.tensor.reshape([filters]));
    let [_, channels, height, width] = x.tensor.dims();
    let depthwise = options.groups == channels && filters == channels;
    if !depthwise || height * width < LARGE_MAP || *node.device == Device::flex() {
        return Ok(Array::of_rank(conv2d(x.tensor, weights, bias, options), 4));
    }
    let y = depthwise_by_sample(x.tensor, weights, options);
    let biases = bias.map(|bias| bias.reshape([1, filters, 1, 1]));
    Ok(Array::of_rank(biases.into_iter().fold(y, |y, bias| y + bias), 4))
}

/// Takes every channel of every sample as a channel of one image. burn gives each weight's
/// gradient one GPU thread, so this shares that sum among as many threads as there are samples.
fn depthwise_by_sample(x: Tensor<4>, weights: Tensor<4>, options: ConvOptions<2>) -> Tensor<4> {
    let ([batch, channels, height, width], [.., rows, columns]) = (x.dims(), weights.dims());
    let groups = batch * channels;
    // The channels stay innermost in memory, as the GPU's kernels want them.
    let image = x.permute([2, 3, 0, 1]).reshape([1, height, width, groups]).permute([0, 3, 1, 2]);
    let copies =
        weights.reshape([1, channels, rows, columns]).expand([batch, channels, rows, columns]);
    let weights = copies.reshape([groups, 1, rows, columns]);
    let y = conv2d(image, weights, None, ConvOptions { groups, ..options });
    let [.., height, width] = y.dims();
    y.permute([0, 2, 3, 1]).reshape([height, width, batch, channels]).permute([2, 3, 0, 1])
}

fn pool(node: &Node, x: Array) -> Outcome<Array> {
    let (kernel_size, ceil_mode) = (node.sizes("kernel_shape", 1), node.int("ceil_mode", 0) != 0);
    let Window { stride, padding, dilation } = Window::of(node, &x, kernel_size)?;
    let pooled = if node.proto.op_type == "MaxPool" {
        max_pool2d(x.tensor, MaxPoolOptions { kernel_size, stride, padding, dilation, ceil_mode })
    } else {
        let count_include_pad = node.int("count_include_pad", 0) != 0;
        let options = AvgPoolOptions { kernel_size, stride, padding, count_include_pad, ceil_mode };
        avg_pool2d(x.tensor, options)
    };
    Ok(Array::of_rank(pooled, 4))
}

fn reduce(node: &Node, x: Array) -> Outcome<Array> {
    let (rank, padding) = (x.rank(), x.padding()?);
    let listed = node.integers(1, "axes").ok_or("it reduces over the batch")?;
    let axes: Vec<_> = listed.iter().rev().map(|&listed| padding + axis(listed, rank)).collect();
    let reduced = match node.proto.op_type.as_str() {
        "ReduceSum" => x.tensor.sum_dims(&axes),
        _ => x.tensor.mean_dims(&axes),
    };
    let stays = |axis: &usize| node.int("keepdims", 1) != 0 || !axes.contains(axis);
    let shape: Vec<_> = (padding..4).filter(stays).map(|axis| reduced.dims()[axis]).collect();
    Ok(Array::shaped(reduced, &shape))
}

/// With the stored statistics, which training leaves alone.
fn batch_norm(node: &Node, x: Array) -> Outcome<Array> {
    let mut channels = vec![1; x.rank()];
    channels[1] = x.shape[1];
    let part = |place| node.array(place).map(|array| array.reshape(&channels).tensor);
    let gain = part(1)? / (part(4)? + node.float("epsilon", 1e-5)).sqrt();
    let shift = part(2)? - part(3)? * gain.clone();
    x.padding()?;
    Ok(x.map(|x| x * gain + shift))
}

fn layer_norm(node: &Node, x: Array) -> Outcome<Array> {
    let axes: Vec<_> = (x.padding()? + axis(node.int("axis", -1), x.rank())..4).collect();
    let normed = x.map(|x| {
        let centred = x.clone() - x.mean_dims(&axes);
        let variance = centred.clone().square().mean_dims(&axes);
        centred / (variance + node.float("epsilon", 1e-5)).sqrt()
    });
    let scaled = normed.zip(node.array(1)?, |a, b| a * b)?;
    if node.input(2).is_none() { Ok(scaled) } else { scaled.zip(node.array(2)?, |a, b| a + b) }
}

fn response_norm(node: &Node, x: Array) -> Outcome<Array> {
    let (size, along, channels) = (node.int("size", 1) as usize, x.padding()? + 1, x.shape[1]);
    let mut padding = [(0, 0); 4];
    padding[along] = ((size - 1) / 2, size / 2);
    Ok(x.map(|x| {
        let squares = x.clone().square().pad(padding, PadMode::Constant(0.0));
        let shifted = |start| squares.clone().narrow(along, start, channels);
        let sum = (1..size).fold(shifted(0), |sum, start| sum + shifted(start));
        let energy = sum * (node.float("alpha", 1e-4) / size as f32) + node.float("bias", 1.0);
        x * energy.powf_scalar(-node.float("beta", 0.75))
    }))
}
