//! Which initialisers are weights, and keeping them end to end in one vector.

use std::collections::{HashMap, HashSet};

use burn_tensor::Tensor;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::{GraphProto, NodeProto, TensorProto};

use super::array::Array;
use super::node::shape_of;
use crate::model::graph::{drop_unused, float_tensor, floats};

/// `color/` or `depth/`, for a tensor of that stream.
pub(super) fn stream_of(tensor: &str) -> Option<&'static str> {
    ["color/", "depth/"].into_iter().find(|stream| tensor.starts_with(stream))
}

/// The names and shapes of the tensors in a vector of weights.
#[derive(Default)]
pub(super) struct Packing(pub Vec<(String, Vec<usize>)>);

/// Gives each stream its own copy of every weight, and returns the copies. Constants, such as a
/// batch norm's numbers or an input's mean, stay shared, even where one is a weight elsewhere.
pub(super) fn untie(graph: &mut GraphProto) -> (Packing, Vec<f32>) {
    let is_f32 = |tensor: &&TensorProto| tensor.data_type == DataType::Float as i32;
    let mut stored: HashMap<String, &TensorProto> =
        graph.initializer.iter().filter(is_f32).map(|t| (t.name.clone(), t)).collect();
    let (mut products, mut copies, mut seen) = (HashSet::new(), Vec::new(), HashSet::new());
    let (mut packing, mut values) = (Packing::default(), Vec::new());
    for node in &mut graph.node {
        let Some(output) = node.output.first().cloned() else { continue };
        let Some(stream) = stream_of(&output) else { continue };
        match (node.op_type.as_str(), node.input.first().and_then(|input| stored.get(input))) {
            // Exporters store equal tensors once, and hand them on through these.
            ("Identity", Some(&tensor)) => drop(stored.insert(output, tensor)),
            ("MatMul" | "Conv", _) => drop(products.insert(output)),
            _ => {}
        }
        for place in weight_places(node, &products) {
            let Some(input) = node.input.get_mut(place) else { continue };
            let Some(&tensor) = stored.get(input).filter(|t| !t.dims.is_empty()) else { continue };
            let own = tensor.name.starts_with(stream);
            if !own {
                input.insert_str(0, stream);
            }
            if seen.insert(input.clone()) {
                packing.0.push((input.clone(), shape_of(tensor)));
                values.extend(floats(tensor).unwrap_or_default());
                copies
                    .extend((!own).then(|| TensorProto { name: input.clone(), ..tensor.clone() }));
            }
        }
    }
    graph.initializer.extend(copies);
    drop_unused(graph);
    (packing, values)
}

/// The inputs of `node` that are weights if they are stored. `products` are what a bias is added to.
fn weight_places(node: &NodeProto, products: &HashSet<String>) -> std::ops::Range<usize> {
    match node.op_type.as_str() {
        "Conv" | "Gemm" | "LayerNormalization" | "PRelu" => 1..3,
        "MatMul" | "Transpose" => 0..2,
        "Add" if node.input.iter().any(|input| products.contains(input)) => 0..2,
        _ => 0..0,
    }
}

impl Packing {
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum()
    }

    /// Each tensor's name, shape and place in the vector.
    pub fn places(&self) -> impl Iterator<Item = (&str, &[usize], std::ops::Range<usize>)> {
        self.0.iter().scan(0, |end, (name, shape)| {
            let start = *end;
            *end += shape.iter().product::<usize>();
            Some((name.as_str(), shape.as_slice(), start..*end))
        })
    }

    pub fn unpack(&self, vector: &Tensor<1>) -> Vec<(&str, Array)> {
        let part =
            |place: std::ops::Range<usize>| vector.clone().narrow(0, place.start, place.len());
        self.places()
            .map(|(name, shape, place)| (name, Array::shaped(part(place), shape)))
            .collect()
    }

    /// Puts `values` back into the graph that was untied.
    pub fn write(&self, values: &[f32], graph: &mut GraphProto) {
        let places: HashMap<_, _> = self.places().map(|(name, _, place)| (name, place)).collect();
        for tensor in &mut graph.initializer {
            if let Some(place) = places.get(tensor.name.as_str()) {
                *tensor = float_tensor(&tensor.name, tensor.dims.clone(), &values[place.clone()]);
            }
        }
    }
}
