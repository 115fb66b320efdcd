//! Finds the ONNX nodes, and the patterns of nodes, that the engine has kernels for.
//!
//! A pattern is matched backwards from its last node. Whatever does not match exactly is left to
//! tract, and the nodes inside a pattern stay too if something else reads them.

mod activations;
mod attributes;
mod bilinear;
mod expression;
mod images;
mod moves;
mod tokens;

use std::collections::HashMap;

use tract_onnx::pb::NodeProto;

use super::EngineError;
use super::graph::{Graph, is_within_limit, with_rank};
use super::kernels::{Activation, Combination};
use super::layer::{Layer, Op};

/// The layers of a graph, by the tensor that each gives.
pub type Layers<'g> = HashMap<&'g str, Layer<'g>>;

/// A layer's operation and inputs, and the dimensions of its output.
type Match<'g> = Option<(Op<'g>, Vec<&'g str>, Vec<usize>)>;

/// The operators that are worth leaving tract's layout for.
const HEAVY: [&str; 7] =
    ["Conv", "ConvTranspose", "Gemm", "LayerNormalization", "LRN", "MatMul", "MaxPool"];

/// Makes a layer of every node that matches, and notes the dimensions of its output in the graph.
pub fn find_layers<'g>(graph: &mut Graph<'g>) -> Result<Layers<'g>, EngineError> {
    let mut layers = Layers::new();
    for node in graph.nodes.clone() {
        let is_heavy = HEAVY.contains(&&*node.op_type);
        let follows =
            |name: &str| layers.contains_key(name) || graph.inputs.iter().any(|own| own.0 == name);
        let reads_layer = node.input.iter().any(|name| follows(name));
        let mut found = match_outputs(graph, node);
        // A light node is left to tract unless it carries on from a layer, or ends a pattern.
        let is_wanted = |layer: &(Layer, _)| {
            let is_pattern =
                layer.0.inputs.iter().any(|name| node.input.iter().all(|own| own != name));
            is_heavy || reads_layer || is_pattern
        };
        if found.is_none()
            && (is_heavy || reads_layer && waits_for_shapes(graph, node))
            && graph.analyse()?
        {
            found = match_outputs(graph, node);
        }
        for (layer, dims) in found.filter(|found| found.iter().all(is_wanted)).into_iter().flatten()
        {
            graph.dims.insert(layer.output, dims);
            layers.insert(layer.output, layer);
        }
    }
    Ok(layers)
}

/// Whether a node reads what exporters compute from shapes and constants, which tract can fold.
fn waits_for_shapes(graph: &Graph, node: &NodeProto) -> bool {
    let is_unknown = |name: &String| {
        !name.is_empty() && !graph.dims.contains_key(&**name) && graph.constant_dims(name).is_none()
    };
    matches!(
        &*node.op_type,
        "Add" | "Concat" | "Expand" | "Pad" | "Reshape" | "Resize" | "Slice" | "Tile"
    ) && node.input.iter().any(is_unknown)
}

/// A layer for each of a node's outputs, or none at all.
fn match_outputs<'g>(
    graph: &Graph<'g>,
    node: &'g NodeProto,
) -> Option<Vec<(Layer<'g>, Vec<usize>)>> {
    let fits = |dims: &[usize]| match *dims {
        _ if dims.is_empty() || dims.contains(&0) => false,
        // Packing adds up to 15 channels to an image.
        [batch, channels, height, width] => {
            is_within_limit(&[batch, channels.saturating_add(15), height, width])
        }
        _ => is_within_limit(dims),
    };
    let layer = |(index, output): (usize, &'g String)| {
        let (op, inputs, dims) = match_node(graph, node, index)?;
        let is_known =
            |name: &&str| graph.dims.get(name).is_some_and(|dims| dims.is_empty() || fits(dims));
        let varies = inputs.iter().any(|name| !graph.is_constant(name));
        (fits(&dims) && varies && inputs.iter().all(is_known))
            .then_some((Layer { op, inputs, output }, dims))
    };
    let is_standard = matches!(&*node.domain, "" | "ai.onnx");
    (is_standard && (node.output.len() == 1 || node.op_type == "Split")).then_some(())?;
    node.output.iter().enumerate().map(layer).collect()
}

fn match_node<'g>(graph: &Graph<'g>, node: &'g NodeProto, output: usize) -> Match<'g> {
    match &*node.op_type {
        "Conv" => images::conv(graph, node),
        "ConvTranspose" => images::transposed_conv(graph, node),
        "BatchNormalization" => images::batch_norm(graph, node),
        "GlobalAveragePool" | "ReduceMean" => images::mean(graph, node),
        "MaxPool" | "AveragePool" => images::pool(graph, node),
        "LRN" => images::lrn(graph, node),
        "Gemm" => tokens::gemm(graph, node),
        "MatMul" => tokens::matmul(graph, node),
        "LayerNormalization" => tokens::layer_norm(graph, node),
        "Softmax" => tokens::softmax(graph, node),
        "Div" => bilinear::bilinear(graph, node).or_else(|| tokens::spelt_norm(graph, node)),
        "Add" => combine(graph, node, Combination::Add),
        "Mul" => activations::activation(graph, node)
            .or_else(|| combine(graph, node, Combination::Multiply)),
        "Concat" => moves::concat(graph, node),
        "Cast" | "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" => {
            moves::reshape(graph, node)
        }
        "Expand" | "Gather" | "Pad" | "Resize" | "Slice" | "Split" | "Tile" | "Transpose" => {
            moves::moved(graph, node, output)
        }
        _ => activations::activation(graph, node),
    }
}

/// The dimensions that two tensors are broadcast to.
fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let rank = a.len().max(b.len());
    let pairs = with_rank(a, rank).into_iter().zip(with_rank(b, rank));
    pairs.map(|(a, b)| (a == b || a.min(b) == 1).then_some(a.max(b))).collect()
}

/// A sum or a product, of which one side is as large as the result.
fn combine<'g>(graph: &Graph<'g>, node: &'g NodeProto, how: Combination) -> Match<'g> {
    let [a, b] = &node.input[..] else { return None };
    let dims = broadcast(graph.dims.get(&**a)?, graph.dims.get(&**b)?)?;
    [(&**a, &**b), (b, a)].into_iter().find_map(|(x, y)| {
        let other = with_rank(&graph.dims[y], dims.len());
        let is_gate = matches!(dims[..], [batch, channels, ..] if other == [batch, channels, 1, 1]);
        // Kernels repeat whole runs, so what varies is repeated only along the leading axes.
        let is_repeated = dims
            .ends_with(&other[other.iter().take_while(|&&size| size == 1).count()..])
            && other.last() == dims.last();
        let op = match how {
            Combination::Multiply
                if is_gate && dims[0] == 1 && graph.dims[y].len() == 4 && !graph.is_constant(y) =>
            {
                Op::Gate
            }
            _ => Op::Combine(how, Activation::Identity),
        };
        (graph.dims[x] == dims
            && !graph.is_constant(x)
            && (is_gate || is_repeated || graph.is_constant(y)))
        .then(|| (op, vec![x, y], dims.clone()))
    })
}
