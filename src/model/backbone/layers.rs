//! The layers that backbones are made of, with their weights read by name.

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

use super::Tap;
use crate::error::{Hint, Problem};
use crate::model::graph::{Attribute, Graph};

pub(super) type Outcome<T = ()> = Result<T, Problem>;

/// A feature map.
#[derive(Clone)]
pub(super) struct Map {
    pub tensor: String,
    pub channels: usize,
    /// Rows, then columns.
    pub size: [usize; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Linear,
    Relu,
    Silu,
    HardSwish,
    Sigmoid,
    HardSigmoid,
}

pub(super) struct Layers<'a> {
    weights: SafeTensors<'a>,
    tensorflow: bool,
    pub graph: Graph,
    pub taps: Vec<Tap>,
}

impl<'a> Layers<'a> {
    /// Opens the weights, and gives the input image.
    pub fn new(bytes: &'a [u8], size: [usize; 2]) -> Outcome<(Self, Map)> {
        let weights = SafeTensors::deserialize(bytes).map_err(|error| {
            format!("not a safetensors file ({error})")
                .hint("safetensors.torch.save_file writes one")
        })?;
        let layers = Self { weights, tensorflow: false, graph: Graph::default(), taps: Vec::new() };
        Ok((layers, Map { tensor: "image".into(), channels: 3, size }))
    }

    /// Pads as TensorFlow's `SAME` does, and uses its batch norm's epsilon.
    pub fn as_tensorflow(&mut self) -> &mut Self {
        self.tensorflow = true;
        self
    }

    /// Whether there is a layer of this name.
    pub fn has(&self, layer: &str) -> bool {
        self.weights.tensor(&format!("{layer}.weight")).is_ok()
    }

    /// A tensor that has `N` sides, none of them empty.
    pub fn read<const N: usize>(&self, name: &str) -> Outcome<([usize; N], Vec<f32>)> {
        let wrong = |what| format!("the tensor {name} {what}").hint("check backbone.architecture");
        let tensor = self.weights.tensor(name).map_err(|_| wrong("is missing"))?;
        let shape = <[usize; N]>::try_from(tensor.shape()).ok().filter(|s| !s.contains(&0));
        let halves = tensor.data().as_chunks().0.iter();
        let values = match tensor.dtype() {
            Dtype::F32 => bytemuck::pod_collect_to_vec(tensor.data()),
            Dtype::F16 => halves.map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            Dtype::BF16 => halves.map(|&half| bf16::from_le_bytes(half).to_f32()).collect(),
            _ => return Err(wrong("is not of 16- or 32-bit floats")),
        };
        Ok((shape.ok_or_else(|| wrong("has the wrong shape"))?, values))
    }

    /// A tensor of `length` values.
    pub fn vector(&self, name: &str, length: usize) -> Outcome<Vec<f32>> {
        match self.read(name)? {
            ([found], values) if found == length => Ok(values),
            ([found], _) => {
                Err(format!("the tensor {name} has {found} values, not {length}").into())
            }
        }
    }

    pub fn tap(&mut self, name: impl Into<String>, tensor: &str, stage: bool) {
        self.taps.push(Tap { name: name.into(), tensor: tensor.into(), stage });
    }

    /// A convolution that keeps the size at stride 1, with the batch norm `norm` folded in.
    pub fn conv(&mut self, x: &Map, name: &str, norm: Option<&str>, stride: usize) -> Outcome<Map> {
        self.padded_conv(x, name, norm, stride, None)
    }

    /// As [`Self::conv`], with the padding on each side given.
    pub fn padded_conv(
        &mut self,
        x: &Map,
        name: &str,
        norm: Option<&str>,
        stride: usize,
        padding: Option<usize>,
    ) -> Outcome<Map> {
        let (shape, mut weights) = self.read(&format!("{name}.weight"))?;
        let [channels, inputs_a_group, kernel, kernel_columns] = shape;
        if kernel != kernel_columns || !x.channels.is_multiple_of(inputs_a_group) {
            return Err(format!("{name} does not fit the layer before it").into());
        }
        let bias_name = format!("{name}.bias");
        let mut bias = match self.weights.tensor(&bias_name) {
            Ok(_) => self.vector(&bias_name, channels)?,
            Err(_) => vec![0.0; channels],
        };
        if let Some(norm) = norm {
            self.fold_norm(norm, &mut weights, &mut bias)?;
        }
        let pads = x.size.map(|side| match padding {
            Some(padding) => [padding; 2],
            None if self.tensorflow => {
                let total = ((side.div_ceil(stride) - 1) * stride + kernel).saturating_sub(side);
                [total / 2, total - total / 2]
            }
            None => [kernel / 2; 2],
        });
        let weights = self.graph.weights(&format!("{name}.weight"), &shape, &weights);
        let bias = self.graph.weights(&bias_name, &[channels], &bias);
        let group = ("group", Attribute::Int((x.channels / inputs_a_group) as i64));
        let window = Window { kernel, stride, pads };
        window.apply(&mut self.graph, "Conv", x, &[&weights, &bias], &[group], channels)
    }

    fn fold_norm(&self, norm: &str, weights: &mut [f32], bias: &mut [f32]) -> Outcome {
        let part = |part| self.vector(&format!("{norm}.{part}"), bias.len());
        let (gain, shift) = (part("weight")?, part("bias")?);
        let (mean, variance) = (part("running_mean")?, part("running_var")?);
        let epsilon = if self.tensorflow { 1e-3 } else { 1e-5 };
        for (c, filter) in weights.chunks_mut(weights.len() / bias.len()).enumerate() {
            let scale = gain[c] / (variance[c] + epsilon).sqrt();
            filter.iter_mut().for_each(|weight| *weight *= scale);
            bias[c] = (bias[c] - mean[c]) * scale + shift[c];
        }
        Ok(())
    }

    /// The maximum of 3x3 windows at stride 2, with `padding` before and after each axis.
    pub fn max_pool(&mut self, x: &Map, padding: impl Fn(usize) -> [usize; 2]) -> Outcome<Map> {
        let window = Window { kernel: 3, stride: 2, pads: x.size.map(padding) };
        window.apply(&mut self.graph, "MaxPool", x, &[], &[], x.channels)
    }

    pub fn activate(&mut self, x: Map, activation: Activation) -> Map {
        let (graph, input) = (&mut self.graph, x.tensor.as_str());
        let tensor = match activation {
            Activation::Linear => return x,
            Activation::Relu => graph.op("Relu", &[input]),
            Activation::HardSwish => graph.op("HardSwish", &[input]),
            Activation::Sigmoid => graph.op("Sigmoid", &[input]),
            Activation::HardSigmoid => {
                let slope = [("alpha", Attribute::Float(1.0 / 6.0))];
                graph.op_with("HardSigmoid", &[input], &slope)
            }
            Activation::Silu => {
                let gate = graph.op("Sigmoid", &[input]);
                graph.op("Mul", &[input, &gate])
            }
        };
        Map { tensor, ..x }
    }

    /// Convolution, batch norm and activation, where `conv` and `norm` follow `block`.
    pub fn unit(
        &mut self,
        x: &Map,
        block: &str,
        [conv, norm]: [&str; 2],
        stride: usize,
        activation: Activation,
    ) -> Outcome<Map> {
        let y = self.conv(x, &format!("{block}{conv}"), Some(&format!("{block}{norm}")), stride)?;
        Ok(self.activate(y, activation))
    }

    /// `x` combined with `other` by an element-wise operator.
    pub fn combine(&mut self, operator: &str, x: Map, other: &Map) -> Map {
        Map { tensor: self.graph.op(operator, &[&x.tensor, &other.tensor]), ..x }
    }
}

/// A square window that slides over a map.
struct Window {
    kernel: usize,
    stride: usize,
    /// Before and after the rows, then the columns.
    pads: [[usize; 2]; 2],
}

impl Window {
    fn apply(
        &self,
        graph: &mut Graph,
        operator: &str,
        x: &Map,
        weights: &[&str],
        more: &[(&str, Attribute)],
        channels: usize,
    ) -> Outcome<Map> {
        let Self { kernel, stride, pads: [rows, columns] } = *self;
        let side = |side: usize, [before, after]: [usize; 2]| {
            let span = (side + before + after).checked_sub(kernel);
            span.map(|span| span / stride + 1).ok_or("the input is too small for this backbone")
        };
        let size = [side(x.size[0], rows)?, side(x.size[1], columns)?];
        let pads = [rows[0], columns[0], rows[1], columns[1]].map(|pad| pad as i64);
        let window = [
            ("kernel_shape", Attribute::Ints(&[kernel as i64; 2])),
            ("strides", Attribute::Ints(&[stride as i64; 2])),
            ("pads", Attribute::Ints(&pads)),
        ];
        let inputs = [&[x.tensor.as_str()], weights].concat();
        let tensor = graph.op_with(operator, &inputs, &[&window, more].concat());
        Ok(Map { tensor, channels, size })
    }
}
