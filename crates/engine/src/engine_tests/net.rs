//! Builds small ONNX graphs with random weights.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

/// A tensor of the graph.
#[derive(Clone)]
pub struct Wire {
    pub name: String,
    pub dims: Vec<usize>,
}

pub fn ints(name: &str, values: &[usize]) -> AttributeProto {
    let ints = values.iter().map(|&value| value as i64).collect();
    AttributeProto { ints, ..attribute(name, AttributeType::Ints) }
}

pub fn int(name: &str, value: usize) -> AttributeProto {
    AttributeProto { i: value as i64, ..attribute(name, AttributeType::Int) }
}

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: value, ..attribute(name, AttributeType::Float) }
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: value.into(), ..attribute(name, AttributeType::String) }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind as i32, ..Default::default() }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub pads: [usize; 4],
    /// An `auto_pad` that takes the place of `pads`.
    pub same: Option<&'static str>,
}

impl Window {
    pub fn square(kernel: usize, stride: usize) -> Self {
        let (pads, dilation) = ([kernel / 2; 4], [1; 2]);
        Self { kernel: [kernel; 2], stride: [stride; 2], dilation, pads, same: None }
    }

    pub fn field(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    fn output(&self, input: &Wire, channels: usize) -> Vec<usize> {
        let size = |axis: usize| match (self.same, input.dims[2 + axis]) {
            (Some(_), size) => size.div_ceil(self.stride[axis]),
            (None, size) => {
                (size + self.pads[axis] + self.pads[axis + 2] - self.field(axis))
                    / self.stride[axis]
                    + 1
            }
        };
        vec![input.dims[0], channels, size(0), size(1)]
    }

    pub fn attributes(&self) -> Vec<AttributeProto> {
        let padding = match self.same {
            Some(mode) => text("auto_pad", mode),
            None => ints("pads", &self.pads),
        };
        vec![ints("kernel_shape", &self.kernel), ints("strides", &self.stride), padding]
    }
}

pub struct Net {
    graph: GraphProto,
    inputs: Vec<Wire>,
    random: StdRng,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        Self { graph: GraphProto::default(), inputs: vec![], random: StdRng::seed_from_u64(seed) }
    }

    pub fn reseed(&mut self, seed: u64) {
        self.random = StdRng::seed_from_u64(seed);
    }

    pub fn model(&self) -> ModelProto {
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
        ModelProto { graph: Some(self.graph.clone()), opset_import, ..Default::default() }
    }

    /// Random values for each input.
    pub fn sample(&self, seed: u64) -> Vec<Vec<f32>> {
        let mut random = StdRng::seed_from_u64(seed);
        let lengths = self.inputs.iter().map(|input| input.dims.iter().product());
        lengths
            .map(|length| (0..length).map(|_| random.random_range(-2.0..2.0)).collect())
            .collect()
    }

    pub fn input(&mut self, name: &str, [channels, height, width]: [usize; 3]) -> Wire {
        self.tensor(name, &[1, channels, height, width])
    }

    /// An input of any shape.
    pub fn tensor(&mut self, name: &str, dims: &[usize]) -> Wire {
        let wire = Wire { name: name.into(), dims: dims.to_vec() };
        let dim = wire.dims.iter().map(|&size| Dimension {
            value: Some(dimension::Value::DimValue(size as i64)),
            ..Default::default()
        });
        let shape = Some(TensorShapeProto { dim: dim.collect() });
        let tensor = type_proto::Tensor { elem_type: DataType::Float as i32, shape };
        let value = Some(type_proto::Value::TensorType(tensor));
        let r#type = Some(TypeProto { value, ..Default::default() });
        self.graph.input.push(ValueInfoProto { name: name.into(), r#type, ..Default::default() });
        self.inputs.push(wire.clone());
        wire
    }

    pub fn outputs(&mut self, wires: &[&Wire]) {
        let info = |wire: &&Wire| ValueInfoProto { name: wire.name.clone(), ..Default::default() };
        self.graph.output = wires.iter().map(info).collect();
    }

    /// Stores a tensor, or finds the same one stored.
    fn store(&mut self, dims: &[usize], kind: DataType, raw_data: Vec<u8>) -> Wire {
        let (stored, sizes) =
            (&mut self.graph.initializer, dims.iter().map(|&dim| dim as i64).collect());
        let same = stored.iter().position(|old| old.raw_data == raw_data && old.dims == sizes);
        let name = format!("constant{}", same.unwrap_or(stored.len()));
        if same.is_none() {
            let (name, data_type) = (name.clone(), kind as i32);
            stored.push(TensorProto {
                name,
                dims: sizes,
                data_type,
                raw_data,
                ..Default::default()
            });
        }
        Wire { name, dims: dims.to_vec() }
    }

    pub fn constant(&mut self, dims: &[usize], values: Vec<f32>) -> Wire {
        self.store(dims, DataType::Float, bytemuck::cast_slice(&values).to_vec())
    }

    pub fn halves(&mut self, dims: &[usize]) -> Wire {
        let half = |_| half::f16::from_f32(self.random.random_range(-1.0..1.0)).to_le_bytes();
        let bytes = (0..dims.iter().product()).flat_map(half).collect();
        self.store(dims, DataType::Float16, bytes)
    }

    pub fn integers(&mut self, values: &[i64]) -> Wire {
        self.store(&[values.len()], DataType::Int64, bytemuck::cast_slice(values).to_vec())
    }

    pub fn uniform(&mut self, dims: &[usize], low: f32, high: f32) -> Wire {
        let values =
            (0..dims.iter().product()).map(|_| self.random.random_range(low..high)).collect();
        self.constant(dims, values)
    }

    /// Weights and a bias that keep values near 1.
    fn parameters(&mut self, dims: &[usize]) -> [Wire; 2] {
        let limit = (4.0 / dims[1..].iter().product::<usize>() as f32).sqrt();
        [self.uniform(dims, -limit, limit), self.uniform(&dims[..1], -0.5, 0.5)]
    }

    pub fn node(
        &mut self,
        op: &str,
        inputs: &[&Wire],
        attributes: impl IntoIterator<Item = AttributeProto>,
        dims: Vec<usize>,
    ) -> Wire {
        let name = format!("{op}{}", self.graph.node.len());
        self.graph.node.push(NodeProto {
            op_type: op.into(),
            input: inputs.iter().map(|input| input.name.clone()).collect(),
            output: vec![name.clone()],
            attribute: attributes.into_iter().collect(),
            ..Default::default()
        });
        Wire { name, dims }
    }

    /// A node whose output is shaped like its first input.
    pub fn map(&mut self, op: &str, inputs: &[&Wire]) -> Wire {
        self.node(op, inputs, [], inputs[0].dims.clone())
    }

    pub fn conv(&mut self, x: &Wire, channels: usize, groups: usize, window: &Window) -> Wire {
        let [weights, bias] =
            self.parameters(&[channels, x.dims[1] / groups, window.kernel[0], window.kernel[1]]);
        let more = [int("group", groups), ints("dilations", &window.dilation)];
        let attributes = window.attributes().into_iter().chain(more);
        self.node("Conv", &[x, &weights, &bias], attributes, window.output(x, channels))
    }

    pub fn dense(&mut self, x: &Wire, outputs: usize) -> Wire {
        let inputs = x.dims.iter().product();
        let flat = self.node("Flatten", &[x], [], vec![1, inputs]);
        let [weights, bias] = self.parameters(&[outputs, inputs]);
        self.node("Gemm", &[&flat, &weights, &bias], [int("transB", 1)], vec![1, outputs])
    }

    pub fn activation(&mut self, x: &Wire, name: &str) -> Wire {
        let factor = match name {
            "None" => return x.clone(),
            "Relu6" => {
                let bounds = [0.0, 0.6].map(|bound| self.constant(&[], vec![bound]));
                return self.map("Clip", &[x, &bounds[0], &bounds[1]]);
            }
            "Gelu" => {
                let [root, one, half] =
                    [2f32.sqrt(), 1.0, 0.5].map(|value| self.constant(&[], vec![value]));
                let scaled = self.map("Div", &[x, &root]);
                let erf = self.map("Erf", &[&scaled]);
                let factor = self.map("Add", &[&erf, &one]);
                let doubled = self.map("Mul", &[x, &factor]);
                return self.map("Mul", &[&doubled, &half]);
            }
            "Silu" => self.map("Sigmoid", &[x]),
            "SpeltHardSwish" => {
                self.node("HardSigmoid", &[x], [float("alpha", 1.0 / 6.0)], x.dims.clone())
            }
            _ => return self.map(name, &[x]),
        };
        self.map("Mul", &[x, &factor])
    }

    pub fn squeeze_excite(&mut self, x: &Wire, activation: &str) -> Wire {
        let (channels, pointwise) = (x.dims[1], Window::square(1, 1));
        let mean = self.node("GlobalAveragePool", &[x], [], vec![x.dims[0], channels, 1, 1]);
        let reduced = self.conv(&mean, channels.div_ceil(8), 1, &pointwise);
        let reduced = self.activation(&reduced, activation);
        let gate = self.conv(&reduced, channels, 1, &pointwise);
        let gate = self.map("Sigmoid", &[&gate]);
        self.map("Mul", &[x, &gate])
    }

    /// Expand, depthwise and project, with a residual where the shapes allow one.
    pub fn inverted_residual(
        &mut self,
        input: &Wire,
        [expanded, channels]: [usize; 2],
        window: &Window,
        activation: &str,
        is_excited: bool,
    ) -> Wire {
        let x = self.conv(input, expanded, 1, &Window::square(1, 1));
        let x = self.activation(&x, activation);
        let x = self.conv(&x, expanded, expanded, window);
        let x = self.activation(&x, activation);
        let x = if is_excited { self.squeeze_excite(&x, activation) } else { x };
        let x = self.conv(&x, channels, 1, &Window::square(1, 1));
        if x.dims == input.dims { self.map("Add", &[input, &x]) } else { x }
    }

    pub fn bilinear(&mut self, color: &Wire, depth: &Wire) -> Wire {
        let [left, right] = [color, depth].map(|tap| {
            let shape = self.integers(&[0, tap.dims[1] as i64, -1]);
            self.map("Reshape", &[tap, &shape])
        });
        let right = self.node("Transpose", &[&right], [ints("perm", &[0, 2, 1])], vec![]);
        let product =
            self.node("MatMul", &[&left, &right], [], vec![1, color.dims[1], depth.dims[1]]);
        let (sign, size) = (self.map("Sign", &[&product]), self.map("Abs", &[&product]));
        let size = self.map("Sqrt", &[&size]);
        let root = self.map("Mul", &[&sign, &size]);
        let (squares, axes) = (self.map("Mul", &[&root, &root]), self.integers(&[1, 2]));
        let sum = self.map("ReduceSum", &[&squares, &axes]);
        let (norm, least) = (self.map("Sqrt", &[&sum]), self.constant(&[], vec![1e-12]));
        let norm = self.map("Max", &[&norm, &least]);
        self.map("Div", &[&root, &norm])
    }
}
