//! Writing and editing ONNX graphs.

use std::collections::HashSet;

use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

/// The operator set of the graphs that Fathom builds.
const OPSET: i64 = 17;

/// The value of a node's attribute.
#[derive(Clone, Copy)]
pub(crate) enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
}

/// A graph under construction. Tensors are known by their names.
#[derive(Clone)]
pub(crate) struct Graph {
    pub nodes: Vec<NodeProto>,
    pub initializers: Vec<TensorProto>,
    pub opset: i64,
    pub ir_version: i64,
    /// Above the number in every name that this has made.
    serial: usize,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new(), OPSET, 8)
    }
}

impl Graph {
    pub fn new(
        nodes: Vec<NodeProto>,
        initializers: Vec<TensorProto>,
        opset: i64,
        ir_version: i64,
    ) -> Self {
        let names = nodes.iter().map(|node| &node.name).chain(initializers.iter().map(|t| &t.name));
        let numbers = names.filter_map(|name| name.rsplit_once('.')?.1.parse::<u32>().ok());
        let serial = numbers.max().unwrap_or(0) as usize;
        Self { nodes, initializers, opset, ir_version, serial }
    }

    /// The part of a model that computes `tensors`.
    pub fn up_to(onnx: ModelProto, tensors: &[String]) -> Self {
        let output = tensors.iter().map(|tensor| port(tensor, &[])).collect();
        let mut graph = GraphProto { output, ..onnx.graph.unwrap_or_default() };
        drop_unused(&mut graph);
        let opset = onnx.opset_import.first().map_or(OPSET, |set| set.version);
        Self::new(graph.node, graph.initializer, opset, onnx.ir_version)
    }

    fn fresh_name(&mut self, kind: &str) -> String {
        self.serial += 1;
        format!("{}.{}", kind.to_lowercase(), self.serial)
    }

    /// Adds a node with no attributes, and returns its output.
    pub fn op(&mut self, kind: &str, inputs: &[&str]) -> String {
        self.op_with(kind, inputs, &[])
    }

    /// Adds a node, and returns its output.
    pub fn op_with(
        &mut self,
        kind: &str,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> String {
        let output = self.fresh_name(kind);
        self.nodes.push(NodeProto {
            op_type: kind.into(),
            name: output.clone(),
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![output.clone()],
            attribute: attributes.iter().map(|&(name, value)| attribute(name, value)).collect(),
            ..Default::default()
        });
        output
    }

    /// Gives a tensor another name wherever it stands, and returns that name.
    pub fn rename(&mut self, tensor: &str, name: &str) -> String {
        let uses = self.nodes.iter_mut().flat_map(|n| n.input.iter_mut().chain(&mut n.output));
        uses.filter(|used| *used == tensor).for_each(|used| *used = name.into());
        name.into()
    }

    /// Adds an f32 initialiser.
    pub fn weights(&mut self, name: &str, shape: &[usize], values: &[f32]) -> String {
        let dims = shape.iter().map(|&side| side as i64).collect();
        self.initializers.push(float_tensor(name, dims, values));
        name.into()
    }

    /// Adds an f32 scalar that is no weight.
    pub fn scalar(&mut self, value: f32) -> String {
        let name = self.fresh_name("constant");
        self.weights(&name, &[], &[value])
    }

    /// Adds a list of integers, such as a shape.
    pub fn integers(&mut self, values: &[i64]) -> String {
        let name = self.fresh_name("constant");
        self.initializers.push(TensorProto {
            name: name.clone(),
            dims: vec![values.len() as i64],
            data_type: DataType::Int64 as i32,
            raw_data: values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ..Default::default()
        });
        name
    }

    /// `x` in another shape, where 0 keeps a side and -1 takes the rest.
    pub fn reshape(&mut self, x: &str, shape: &[i64]) -> String {
        let shape = self.integers(shape);
        self.op("Reshape", &[x, &shape])
    }

    pub fn transpose(&mut self, x: &str, order: &[i64]) -> String {
        self.op_with("Transpose", &[x], &[("perm", Attribute::Ints(order))])
    }

    /// `x` times the transpose of `weights`, which has a row for each of `bias`, plus `bias`.
    pub fn linear(&mut self, name: &str, x: &str, weights: &[f32], bias: &[f32]) -> String {
        let shape = [bias.len(), weights.len() / bias.len().max(1)];
        let weights = self.weights(&format!("{name}.weight"), &shape, weights);
        let bias = self.weights(&format!("{name}.bias"), &shape[..1], bias);
        self.op_with("Gemm", &[x, &weights, &bias], &[("transB", Attribute::Int(1))])
    }

    /// `x` divided by its Euclidean norm over `axes`. Zeros stay zeros.
    pub fn normalise(&mut self, x: &str, axes: &[i64]) -> String {
        let squares = self.op("Mul", &[x, x]);
        let sum = if self.opset < 13 {
            self.op_with("ReduceSum", &[&squares], &[("axes", Attribute::Ints(axes))])
        } else {
            let axes = self.integers(axes);
            self.op("ReduceSum", &[&squares, &axes])
        };
        let (norm, floor) = (self.op("Sqrt", &[&sum]), self.scalar(1e-12));
        let norm = self.op("Max", &[&norm, &floor]);
        self.op("Div", &[x, &norm])
    }

    /// The finished model, less whatever its outputs do not need.
    pub fn into_onnx(
        self,
        inputs: Vec<ValueInfoProto>,
        outputs: Vec<ValueInfoProto>,
    ) -> ModelProto {
        let mut graph = GraphProto {
            name: "fathom".into(),
            node: self.nodes,
            initializer: self.initializers,
            input: inputs,
            output: outputs,
            ..Default::default()
        };
        drop_unused(&mut graph);
        ModelProto {
            ir_version: self.ir_version,
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: self.opset }],
            producer_name: "fathom".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(graph),
            ..Default::default()
        }
    }
}

/// Removes the nodes and initialisers that no output depends on.
pub(crate) fn drop_unused(graph: &mut GraphProto) {
    let mut needed: HashSet<String> = graph.output.iter().map(|o| o.name.clone()).collect();
    graph.node.reverse();
    graph.node.retain(|node| {
        let keep = node.output.iter().any(|output| !output.is_empty() && needed.contains(output));
        if keep {
            needed.extend(node.input.iter().cloned());
        }
        keep
    });
    graph.node.reverse();
    graph.initializer.retain(|tensor| needed.contains(&tensor.name));
}

fn attribute(name: &str, value: Attribute) -> AttributeProto {
    let typed = |kind: AttributeType| AttributeProto {
        name: name.into(),
        r#type: kind as i32,
        ..Default::default()
    };
    match value {
        Attribute::Int(i) => AttributeProto { i, ..typed(AttributeType::Int) },
        Attribute::Ints(ints) => AttributeProto { ints: ints.into(), ..typed(AttributeType::Ints) },
        Attribute::Float(f) => AttributeProto { f, ..typed(AttributeType::Float) },
    }
}

pub(crate) fn float_tensor(name: &str, dims: Vec<i64>, values: &[f32]) -> TensorProto {
    const { assert!(cfg!(target_endian = "little"), "ONNX and safetensors are little-endian") };
    TensorProto {
        name: name.into(),
        dims,
        data_type: DataType::Float as i32,
        raw_data: bytemuck::cast_slice(values).to_vec(),
        ..Default::default()
    }
}

/// The values of an f32 tensor.
pub(crate) fn floats(tensor: &TensorProto) -> Option<Vec<f32>> {
    (tensor.data_type == DataType::Float as i32).then(|| match tensor.raw_data.as_slice() {
        [] => tensor.float_data.clone(),
        raw => bytemuck::pod_collect_to_vec(raw),
    })
}

/// Declares an f32 input or output. An empty shape leaves it unstated.
pub(crate) fn port(name: &str, shape: &[usize]) -> ValueInfoProto {
    let side = |&side: &usize| Dimension {
        value: Some(dimension::Value::DimValue(side as i64)),
        ..Default::default()
    };
    let shape =
        (!shape.is_empty()).then(|| TensorShapeProto { dim: shape.iter().map(side).collect() });
    let tensor = type_proto::Tensor { elem_type: DataType::Float as i32, shape };
    let value = Some(type_proto::Value::TensorType(tensor));
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { value, ..Default::default() }),
        ..Default::default()
    }
}

/// The declared sides of an input or output; `None` for one that is not fixed.
pub(crate) fn declared_shape(port: &ValueInfoProto) -> Vec<Option<usize>> {
    let Some(type_proto::Value::TensorType(tensor)) =
        port.r#type.as_ref().and_then(|kind| kind.value.as_ref())
    else {
        return Vec::new();
    };
    let side = |dimension: &Dimension| match dimension.value {
        Some(dimension::Value::DimValue(side)) => side.try_into().ok(),
        _ => None,
    };
    tensor.shape.iter().flat_map(|shape| &shape.dim).map(side).collect()
}

/// Declares the inputs that `input` describes.
pub(crate) fn input_ports(input: &super::InputSpec) -> Vec<ValueInfoProto> {
    let declare = |(name, channels)| port(name, &[1, channels, input.height, input.width]);
    input.tensors().into_iter().map(declare).collect()
}
