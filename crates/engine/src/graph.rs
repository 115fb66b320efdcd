//! A checked view of an ONNX graph, and the way from any part of it to a tract model.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use tract_onnx::data_resolver::FopenDataResolver;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::dimension;
use tract_onnx::pb::{GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, type_proto};
use tract_onnx::tract_hir::internal::{
    Arc, DatumExt, DatumType, Factoid, Framework, InferenceModel, InferenceModelExt, Tensor,
};

use super::EngineError;

/// The most values that one tensor may hold.
pub const MAX_VALUES: usize = 1 << 28;

/// Whether a tensor of these dimensions is within [`MAX_VALUES`].
pub fn is_within_limit(dims: &[usize]) -> bool {
    let volume = dims.iter().try_fold(1usize, |volume, &dim| volume.checked_mul(dim.max(1)));
    volume.is_some_and(|volume| volume <= MAX_VALUES)
}

/// The nodes of an ONNX graph that some outputs need.
pub struct Graph<'g> {
    model: &'g ModelProto,
    pub inputs: Vec<(&'g str, Vec<usize>)>,
    pub outputs: Vec<&'g str>,
    /// Each node follows those that it reads.
    pub nodes: Vec<&'g NodeProto>,
    producers: HashMap<&'g str, &'g NodeProto>,
    initializers: HashMap<&'g str, &'g TensorProto>,
    /// The dimensions of the f32 tensors, as far as they are known.
    pub dims: HashMap<&'g str, Vec<usize>>,
    /// The constants that tract has computed, once it has been asked.
    folded: Option<HashMap<&'g str, Arc<Tensor>>>,
}

impl<'g> Graph<'g> {
    /// Checks what tract takes on trust. With no `outputs`, it keeps the graph's own.
    pub fn new(model: &'g ModelProto, outputs: &'g [String]) -> Result<Self, EngineError> {
        let proto = model.graph.as_ref().ok_or_else(|| EngineError::graph("it is empty"))?;
        let initializers: HashMap<_, _> = proto.initializer.iter().map(|t| (&*t.name, t)).collect();
        let inputs = proto.input.iter().filter(|input| !initializers.contains_key(&*input.name));
        let inputs: Vec<_> = inputs.map(fixed_input).collect::<Result<_, _>>()?;
        let mut producers = HashMap::new();
        for node in &proto.node {
            for name in node.output.iter().map(String::as_str).filter(|name| !name.is_empty()) {
                let is_given =
                    initializers.contains_key(name) || inputs.iter().any(|i| i.0 == name);
                if producers.insert(name, node).is_some() || is_given {
                    return Err(EngineError::graph(format!("it defines `{name}` twice")));
                }
            }
        }
        let outputs = match outputs {
            [] => proto.output.iter().map(|output| &*output.name).collect(),
            names => names.iter().map(String::as_str).collect(),
        };
        let (dims, nodes) = (inputs.iter().cloned().collect(), Vec::new());
        let mut graph =
            Self { model, inputs, outputs, nodes, producers, initializers, dims, folded: None };
        graph.nodes = graph.needed_nodes()?;
        graph.check_nodes()?;
        Ok(graph)
    }

    /// A depth-first walk back from the outputs.
    fn needed_nodes(&self) -> Result<Vec<&'g NodeProto>, EngineError> {
        let (mut order, mut is_done) = (Vec::new(), HashMap::new());
        let mut stack: Vec<_> = self.outputs.iter().rev().map(|&name| (name, false)).collect();
        while let Some((name, is_leaving)) = stack.pop() {
            let Some(&node) = self.producers.get(name) else {
                match self.initializers.get(name) {
                    Some(tensor) => check_tensor(tensor)?,
                    None if self.dims.contains_key(name) => {}
                    None => return Err(EngineError::graph(format!("it has no tensor `{name}`"))),
                }
                continue;
            };
            match (is_leaving, is_done.get(&std::ptr::from_ref(node))) {
                (true, _) => order.push(node),
                (false, Some(true)) => continue,
                (false, Some(false)) => {
                    return Err(EngineError::graph(format!("`{name}` depends on itself")));
                }
                (false, None) => {
                    stack.push((name, true));
                    stack.extend(self.reads(node).into_iter().rev().map(|name| (name, false)));
                }
            }
            is_done.insert(std::ptr::from_ref(node), is_leaving);
        }
        Ok(order)
    }

    fn check_nodes(&self) -> Result<(), EngineError> {
        let known = tract_onnx::onnx().op_register.0;
        for node in &self.nodes {
            let name = || if node.name.is_empty() { &node.output[0] } else { &node.name }.clone();
            if !known.contains_key(&node.op_type) {
                return Err(EngineError::Unsupported { op: node.op_type.clone(), node: name() });
            }
            for attribute in &node.attribute {
                attribute.t.iter().try_for_each(check_tensor)?;
                let is_wrong = match &*attribute.name {
                    "strides" | "dilations" | "kernel_shape" => {
                        attribute.ints.iter().any(|&n| n < 1)
                    }
                    "group" => attribute.i < 1,
                    _ => false,
                };
                // tract never ends, and takes all memory, on an axis that comes twice.
                let axes = attribute.ints.len() as i64;
                if attribute.name == "perm"
                    && (axes > 32 || !(0..axes).all(|axis| attribute.ints.contains(&axis)))
                {
                    let problem =
                        format!("node {} has a `perm` that is no order of its axes", name());
                    return Err(EngineError::graph(problem));
                }
                if is_wrong {
                    let problem = format!("node {} has `{}` below 1", name(), attribute.name);
                    return Err(EngineError::graph(problem));
                }
            }
        }
        Ok(())
    }

    /// The tensors that a node reads, with those that its sub-graphs take from around them.
    pub fn reads(&self, node: &'g NodeProto) -> Vec<&'g str> {
        let mut names: Vec<_> = node.input.iter().map(|n| &**n).filter(|n| !n.is_empty()).collect();
        for inner in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
            let used = inner.node.iter().flat_map(|node| self.reads(node));
            names.extend(used.chain(inner.output.iter().map(|output| &*output.name)).filter(|n| {
                self.producers.contains_key(n)
                    || self.initializers.contains_key(n)
                    || self.dims.contains_key(n)
            }));
        }
        names
    }

    /// The node that gives a tensor, if it is of this operator.
    pub fn producer(&self, name: &str, op: &str) -> Option<&'g NodeProto> {
        self.producers.get(name).copied().filter(|node| node.op_type == op)
    }

    fn stored<'a>(&'a self, mut name: &'a str) -> Option<&'g TensorProto> {
        while let Some(identity) = self.producer(name, "Identity") {
            name = identity.input.first()?;
        }
        let constant = || self.producer(name, "Constant")?.get_attr("value").ok();
        self.initializers.get(name).copied().or_else(constant)
    }

    fn tensor(&self, name: &str) -> Option<Arc<Tensor>> {
        let load = |proto| tract_onnx::tensor::load_tensor(&FopenDataResolver, proto, None).ok();
        let stored = self.stored(name).and_then(load).map(Arc::new);
        stored.or_else(|| self.folded.as_ref()?.get(name).cloned())
    }

    /// The dimensions and values of an f32 constant. Weights are borrowed from the file.
    pub fn floats(&self, name: &str) -> Option<(Vec<usize>, Cow<'g, [f32]>)> {
        if let Some(proto) = self.stored(name)
            && proto.data_type == DataType::Float as i32
            && let Ok(values @ [_, ..]) = bytemuck::try_cast_slice(&proto.raw_data)
        {
            return Some((proto.dims.iter().map(|&dim| dim as usize).collect(), values.into()));
        }
        let tensor = self.tensor(name)?;
        let values = tensor.to_plain_array_view::<f32>().ok()?.iter().copied().collect();
        Some((tensor.shape().to_vec(), values))
    }

    /// The values of an integer constant.
    pub fn integers(&self, name: &str) -> Option<Vec<i64>> {
        let tensor = self.tensor(name)?;
        let tensor = tensor.cast_to::<i64>().ok()?;
        Some(tensor.to_plain_array_view::<i64>().ok()?.iter().copied().collect())
    }

    /// Has tract work out every shape and constant, and says whether it had not yet. That takes
    /// longer than all the rest of loading, so only graphs with other operators ask for it.
    pub fn analyse(&mut self) -> Result<bool, EngineError> {
        if self.folded.is_some() {
            return Ok(false);
        }
        let mut model = self.to_tract(self.nodes.iter().map(|&node| node.clone()).collect())?;
        model.analyse(false).map_err(EngineError::graph)?;
        let mut folded = HashMap::new();
        for (&outlet, label) in &model.outlet_labels {
            let fact = model.outlet_fact(outlet).map_err(EngineError::graph)?;
            let Some((&name, _)) = self.producers.get_key_value(label.as_str()) else { continue };
            if let Some(value) = fact.value.concretize() {
                folded.insert(name, value);
            } else if fact.datum_type.concretize() == Some(DatumType::F32)
                && let Ok(Some(dims)) = fact.shape.as_concrete_finite()
                && is_within_limit(&dims)
                && !dims.contains(&0)
            {
                self.dims.insert(name, dims.to_vec());
            }
        }
        self.folded = Some(folded);
        Ok(true)
    }

    /// A tract model of these nodes, with this graph's inputs, outputs and constants.
    pub fn to_tract(&self, mut nodes: Vec<NodeProto>) -> Result<InferenceModel, EngineError> {
        let mut used: HashSet<&str> = self.outputs.iter().copied().collect();
        for node in &mut nodes {
            // tract needs unique names, which ONNX promises only for tensors.
            node.name =
                node.output.iter().find(|name| !name.is_empty()).cloned().unwrap_or_default();
        }
        used.extend(nodes.iter().flat_map(|node| self.reads(node)));
        let original = self.model.graph.iter();
        let initializer = original.clone().flat_map(|graph| &graph.initializer);
        let initializer = initializer.filter(|t| used.contains(&*t.name)).cloned().collect();
        let input = original.flat_map(|graph| &graph.input);
        let input = input.filter(|input| !self.initializers.contains_key(&*input.name));
        let named = |name: &&str| ValueInfoProto { name: name.to_string(), ..Default::default() };
        let (input, output) = (input.cloned().collect(), self.outputs.iter().map(named).collect());
        let graph = GraphProto { node: nodes, initializer, input, output, ..Default::default() };
        let opset_import = self.model.opset_import.clone();
        let proto = ModelProto { graph: Some(graph), opset_import, ..Default::default() };
        let mut model =
            tract_onnx::onnx().model_for_proto_model(&proto).map_err(EngineError::graph)?;
        for (index, (_, dims)) in self.inputs.iter().enumerate() {
            model.set_input_fact(index, f32::fact(dims).into()).map_err(EngineError::graph)?;
        }
        Ok(model)
    }

    /// The whole graph as tract's, with no rewrites.
    pub fn to_plain_tract(&self) -> Result<InferenceModel, EngineError> {
        self.to_tract(self.nodes.iter().map(|&node| node.clone()).collect())
    }
}

/// The name and dimensions of an input. A batch size that is left free becomes 1.
fn fixed_input(input: &ValueInfoProto) -> Result<(&str, Vec<usize>), EngineError> {
    let dims = || {
        let type_proto::Value::TensorType(tensor) = input.r#type.as_ref()?.value.as_ref()?;
        let dims =
            tensor.shape.as_ref()?.dim.iter().enumerate().map(|(axis, dim)| match dim.value {
                Some(dimension::Value::DimValue(size @ 1..)) => usize::try_from(size).ok(),
                _ => (axis == 0).then_some(1),
            });
        let dims: Vec<_> = dims.collect::<Option<_>>()?;
        (tensor.elem_type == DataType::Float as i32 && is_within_limit(&dims)).then_some(dims)
    };
    let name = &*input.name;
    let problem = || format!("its input `{name}` must be f32, of a fixed size up to {MAX_VALUES}");
    Ok((name, dims().ok_or_else(|| EngineError::graph(problem()))?))
}

/// Checks that a stored tensor holds as many bytes as its dimensions claim.
fn check_tensor(tensor: &TensorProto) -> Result<(), EngineError> {
    let dims: Option<Vec<usize>> = tensor.dims.iter().map(|&dim| dim.try_into().ok()).collect();
    let volume = dims.filter(|dims| is_within_limit(dims)).map(|dims| dims.iter().product());
    let kind = DataType::try_from(tensor.data_type).ok().and_then(|kind| kind.try_into().ok());
    let size = kind.map(|kind: DatumType| kind.size_of());
    let bytes = volume.zip(size).map(|(volume, size): (usize, _)| volume * size);
    let problem = match bytes {
        _ if !tensor.external_data.is_empty() => "is in another file; save the model as one file",
        None => "has an impossible size or type",
        Some(bytes) if ![0, bytes].contains(&tensor.raw_data.len()) => "does not fit its size",
        Some(_) => return Ok(()),
    };
    Err(EngineError::graph(format!("its tensor `{}` {problem}", tensor.name)))
}
