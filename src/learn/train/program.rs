//! An ONNX graph run forwards on a batch, and backwards by either rule for gradients that meet.

use std::collections::{BTreeMap, HashMap, HashSet};

use burn_tensor::{Device, Gradients, Tensor};
use tract_onnx::pb::NodeProto;

use super::array::{Array, Outcome};
use super::movement::evaluate;
use super::node::{Node, Value};
use super::weights::stream_of;
use crate::model::GradientRule;
use crate::model::graph::Graph;

pub(super) struct Program {
    nodes: Vec<NodeProto>,
    opset: i64,
    constants: HashMap<String, Value>,
    outputs: Vec<String>,
    /// The last node that reads each tensor.
    last_use: HashMap<String, usize>,
    /// The tensors that hold samples.
    batched: HashSet<String>,
    /// The taps that both a branch and a later layer read.
    meetings: HashSet<String>,
    pub device: Device,
}

/// What a run gave.
pub(super) struct Pass {
    pub outputs: Vec<Array>,
    /// How many numbers its nodes made.
    pub activations: usize,
    cuts: Vec<Cut>,
}

/// A place where the record of operations is severed, so that the gradient can be changed there.
struct Cut {
    /// Each tensor that is alive, the tap first, with the leaf that took its place.
    tensors: Vec<[Tensor<4>; 2]>,
    /// The leaf that the branches read in place of the tap.
    branch: Tensor<4>,
}

pub(super) fn leaf(tensor: Tensor<4>) -> Tensor<4> {
    tensor.inner().autodiff().require_grad()
}

fn in_stream(node: &NodeProto) -> bool {
    node.output.first().is_some_and(|output| stream_of(output).is_some())
}

impl Program {
    /// `given` names the initialisers that each run brings its own values for.
    pub fn new(
        graph: Graph,
        given: &HashSet<&str>,
        outputs: Vec<String>,
        device: &Device,
    ) -> Outcome<Self> {
        let Graph { nodes, initializers, opset, .. } = graph;
        let mut constants = HashMap::new();
        for tensor in initializers.iter().filter(|tensor| !given.contains(tensor.name.as_str())) {
            constants.insert(tensor.name.clone(), Value::constant(tensor, device)?);
        }
        let mut last_use = HashMap::new();
        let mut batched = HashSet::from(["color", "depth"].map(String::from));
        let mut read_by = [HashSet::new(), HashSet::new()];
        for (index, node) in nodes.iter().enumerate() {
            last_use.extend(node.input.iter().map(|input| (input.clone(), index)));
            if node.op_type != "Shape" && node.input.iter().any(|input| batched.contains(input)) {
                batched.extend(node.output.iter().cloned());
            }
            read_by[usize::from(in_stream(node))].extend(node.input.iter().cloned());
        }
        last_use.extend(outputs.iter().map(|output| (output.clone(), nodes.len())));
        let (meetings, device) = (&read_by[0] & &read_by[1], device.clone());
        Ok(Self { nodes, opset, constants, outputs, last_use, batched, meetings, device })
    }

    /// Runs the graph on `color` and `depth`, with `weights` for the given initialisers.
    pub fn run<'a>(
        &'a self,
        [color, depth]: [Array; 2],
        weights: impl Iterator<Item = (&'a str, Array)>,
        rule: GradientRule,
    ) -> Outcome<Pass> {
        let batch = color.shape[0];
        let given: HashMap<_, _> = weights.chain([("color", color), ("depth", depth)]).collect();
        // In the order of their names, so that gradients are always added up in one order.
        let (mut alive, mut tapped) = (BTreeMap::<&str, Value>::new(), HashMap::new());
        let (mut cuts, mut activations) = (Vec::new(), 0);
        for (index, proto) in self.nodes.iter().enumerate() {
            let find = |name: &String| {
                let tap = tapped.get(name).filter(|_| !in_stream(proto));
                let found = tap.or(alive.get(name.as_str())).or(self.constants.get(name)).cloned();
                found.or_else(|| given.get(name.as_str()).cloned().map(Value::Array))
            };
            let holds_samples = proto.input.first().is_some_and(|x| self.batched.contains(x));
            let outputs = evaluate(&Node {
                proto,
                inputs: proto.input.iter().map(find).collect(),
                batch: holds_samples.then_some(batch),
                opset: self.opset,
                device: &self.device,
            })
            .map_err(|problem| format!("node {} ({}): {problem}", proto.name, proto.op_type))?;
            for (name, value) in proto.output.iter().zip(outputs) {
                if let Value::Array(array) = &value {
                    activations += array.size();
                }
                alive.insert(name, value);
            }
            alive.retain(|&name, _| self.last_use.get(name).is_some_and(|&last| last > index));
            for tap in proto.output.iter().filter(|name| self.meetings.contains(*name)) {
                if rule == GradientRule::Product
                    && let Some((cut, branch)) = Cut::at(tap, &mut alive)
                {
                    cuts.push(cut);
                    tapped.insert(tap, Value::Array(branch));
                }
            }
        }
        let output = |name: &String| match alive.get(name.as_str()) {
            Some(Value::Array(array)) => Ok(array.clone()),
            _ => Err(format!("it has no output {name}")),
        };
        let outputs = self.outputs.iter().map(output).collect::<Outcome<_>>()?;
        Ok(Pass { outputs, activations, cuts })
    }
}

impl Cut {
    /// Replaces every tracked tensor with a leaf, so that no skip connection goes around the cut.
    /// Also gives the tap as the branches are to read it.
    fn at(tap: &str, alive: &mut BTreeMap<&str, Value>) -> Option<(Self, Array)> {
        let branch = match alive.get(tap)? {
            Value::Array(array) if array.tensor.is_tracked() => array.clone().map(leaf),
            _ => return None,
        };
        let mut tensors = Vec::new();
        for (&name, value) in alive {
            if let Value::Array(Array { tensor, .. }) = value
                && tensor.is_tracked()
            {
                let before = std::mem::replace(tensor, leaf(tensor.clone()));
                let place = if name == tap { 0 } else { tensors.len() };
                tensors.insert(place, [before, tensor.clone()]);
            }
        }
        Some((Self { tensors, branch: branch.tensor.clone() }, branch))
    }
}

impl Pass {
    /// The gradient of `loss` for each of `leaves`, from the last cut back to the first.
    pub fn backward(self, loss: Tensor<1>, leaves: &[&Tensor<4>]) -> Vec<Tensor<4>> {
        let mut sums: Vec<Option<Tensor<4>>> = vec![None; leaves.len()];
        let mut gather = |gradients: &mut Gradients| {
            for (sum, leaf) in sums.iter_mut().zip(leaves) {
                *sum =
                    sum.take().into_iter().chain(leaf.grad_remove(gradients)).reduce(|a, b| a + b);
            }
        };
        drop(self.outputs);
        let mut gradients = loss.backward();
        gather(&mut gradients);
        let of_branches: Vec<_> =
            self.cuts.iter().map(|cut| cut.branch.grad_remove(&mut gradients)).collect();
        for (cut, mut of_branch) in self.cuts.into_iter().zip(of_branches).rev() {
            let pull = |[before, after]: [Tensor<4>; 2]| {
                let met = after.grad_remove(&mut gradients).into_iter().chain(of_branch.take());
                Some((before * met.reduce(|a, b| a * b)?).sum())
            };
            if let Some(pulled) = cut.tensors.into_iter().filter_map(pull).reduce(|a, b| a + b) {
                gradients = pulled.backward();
                gather(&mut gradients);
            }
        }
        let or_zeros = |(sum, leaf): (Option<Tensor<4>>, &&Tensor<4>)| {
            sum.unwrap_or_else(|| Tensor::clone(leaf).inner().zeros_like())
        };
        sums.into_iter().zip(leaves).map(or_zeros).collect()
    }
}
