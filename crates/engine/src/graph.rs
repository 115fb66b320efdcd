//! A checked view of an ONNX graph, and the way from any part of it to a tract model.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use half::f16;
use half::slice::HalfFloatSliceExt;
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

/// `dims` with axes of one value in front, as broadcasting sees it.
pub fn with_rank(dims: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - dims.len()], dims].concat()
}

/// The values of a constant as the file has them, so that large ones are widened one at a time.
#[derive(Clone)]
pub enum Weights<'g> {
    Full(Cow<'g, [f32]>),
    Half(&'g [f16]),
}

impl<'g> Weights<'g> {
    pub fn into_floats(self) -> Cow<'g, [f32]> {
        match self {
            Self::Full(values) => values,
            Self::Half(halves) => halves.to_f32_vec().into(),
        }
    }

    pub fn floats(&self) -> Cow<'_, [f32]> {
        match self {
            Self::Full(values) => Cow::Borrowed(values),
            Self::Half(_) => self.clone().into_floats(),
        }
    }

    /// What tells these from all others in the file, if they are in it.
    pub fn address(&self) -> Option<usize> {
        match self {
            Self::Full(Cow::Borrowed(values)) => Some(values.as_ptr().addr()),
            Self::Full(Cow::Owned(_)) => None,
            Self::Half(halves) => Some(halves.as_ptr().addr()),
        }
    }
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
        for name in graph.nodes.iter().flat_map(|node| &node.input) {
            if let Some(tensor) =
                graph.stored_floats(name).filter(|tensor| !tensor.dims.contains(&0))
            {
                graph.dims.insert(name, tensor.dims.iter().map(|&dim| dim as usize).collect());
            }
        }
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

    /// A stored f32 tensor, or a stored f16 one that is cast to f32.
    fn stored_floats(&self, name: &str) -> Option<&'g TensorProto> {
        let widens = |cast: &&NodeProto| {
            cast.get_attr("to").is_ok_and(|to: i32| to == DataType::Float as i32)
        };
        let (name, kind) = match self.producer(name, "Cast").filter(widens) {
            Some(cast) => (&**cast.input.first()?, DataType::Float16),
            None => (name, DataType::Float),
        };
        self.stored(name).filter(|tensor| tensor.data_type == kind as i32)
    }

    /// The dimensions of a constant of any type.
    pub fn constant_dims(&self, name: &str) -> Option<Vec<usize>> {
        match self.stored(name).or_else(|| self.stored_floats(name)) {
            Some(tensor) => Some(tensor.dims.iter().map(|&dim| dim as usize).collect()),
            None => Some(self.folded.as_ref()?.get(name)?.shape().to_vec()),
        }
    }

    pub fn is_constant(&self, name: &str) -> bool {
        self.constant_dims(name).is_some()
    }

    /// The values of an f32 constant. They are borrowed from the file where they can be.
    pub fn weights(&self, name: &str) -> Option<Weights<'g>> {
        let Some(proto) = self.stored_floats(name) else {
            let tensor = self.folded.as_ref()?.get(name)?;
            return Some(Weights::Full(
                tensor.to_plain_array_view().ok()?.iter().copied().collect(),
            ));
        };
        let borrowed = match &proto.raw_data[..] {
            [] => None,
            bytes if proto.data_type == DataType::Float as i32 => bytemuck::try_cast_slice(bytes)
                .ok()
                .map(|values| Weights::Full(Cow::Borrowed(values))),
            bytes => bytemuck::try_cast_slice(bytes).ok().map(Weights::Half),
        };
        borrowed.or_else(|| {
            let tensor = tract_onnx::tensor::load_tensor(&FopenDataResolver, proto, None).ok()?;
            Some(Weights::Full(
                tensor.cast_to::<f32>().ok()?.to_plain_array_view().ok()?.iter().copied().collect(),
            ))
        })
    }

    pub fn floats(&self, name: &str) -> Option<Cow<'g, [f32]>> {
        self.weights(name).map(Weights::into_floats)
    }

    /// The version of the standard operators.
    pub fn opset(&self) -> i64 {
        let mut sets = self.model.opset_import.iter();
        sets.find(|set| matches!(&*set.domain, "" | "ai.onnx")).map_or(0, |set| set.version)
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
            if let Some(value) =
                fact.value.concretize().filter(|_| self.stored_floats(name).is_none())
            {
                folded.insert(name, value);
            }
            if fact.datum_type.concretize() == Some(DatumType::F32)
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
    pub fn to_tract(&self, nodes: Vec<NodeProto>) -> Result<InferenceModel, EngineError> {
        let mut nodes = Vec::from_iter(nodes.into_iter().flat_map(floored_remainder));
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

/// ONNX's `Mod` of integers has the sign of the divisor, and tract's that of the dividend. This is
/// `(a % b + b) % b` for such a node, which is right with either, and any other node as it is.
fn floored_remainder(node: NodeProto) -> Vec<NodeProto> {
    let is_floored =
        node.op_type == "Mod" && !node.get_attr("fmod").is_ok_and(|fmod: i64| fmod != 0);
    let ([dividend, divisor], [result], true) = (&node.input[..], &node.output[..], is_floored)
    else {
        return vec![node];
    };
    let [truncated, raised] = ["truncated", "raised"].map(|stage| format!("{result}/{stage}"));
    let stages =
        [("Mod", dividend, &truncated), ("Add", &truncated, &raised), ("Mod", &raised, result)];
    Vec::from(stages.map(|(op, input, output)| NodeProto {
        op_type: op.into(),
        input: vec![input.clone(), divisor.clone()],
        output: vec![output.clone()],
        ..Default::default()
    }))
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
        Some(bytes)
            if kind == Some(DatumType::F32)
                && bytes != tensor.raw_data.len().max(4 * tensor.float_data.len()) =>
        {
            "does not fit its size"
        }
        Some(_) => return Ok(()),
    };
    Err(EngineError::graph(format!("its tensor `{}` {problem}", tensor.name)))
}
