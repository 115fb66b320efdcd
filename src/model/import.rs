//! The graph of a classifier trained elsewhere, with Fathom's names for its inputs and output.

use std::path::Path;

use tract_onnx::pb::ModelProto;

use super::backbone::{copy_stream, share_weights};
use super::foreign::{Foreign, check_input};
use super::graph::{Attribute, input_ports, port};
use super::{InputSpec, SCORES};
use crate::{Error, Result};

/// Reads the network at `path`. Its first output becomes `scores`, through a softmax unless it
/// ends in one. That output's shape is left unstated.
pub(crate) fn imported_graph(path: &Path, input: &InputSpec) -> Result<ModelProto> {
    let fail = |problem: String| Error::model(&path.display().to_string(), problem);
    let Foreign { mut graph, mut inputs, outputs } = Foreign::read(path)?;
    let wanted = input.tensors();
    if inputs.len() != wanted.len() {
        return Err(fail(format!(
            "it has {} inputs, but the recipe makes {}; set input.layout to color, depth, stacked \
             or both",
            inputs.len(),
            wanted.len()
        )));
    }
    inputs.sort_by_key(|input| input.name.to_lowercase().contains("depth"));
    for (declared, &(_, channels)) in inputs.iter().zip(&wanted) {
        check_input(declared, [1, channels, input.height, input.width]).map_err(&fail)?;
    }
    let output = outputs.first().ok_or_else(|| fail("it has no output".into()))?;
    let last = graph.nodes.iter().find(|node| node.output.contains(output));
    let ends_in_softmax = last.is_some_and(|node| node.op_type == "Softmax");

    share_weights(&mut graph);
    let names: Vec<_> = inputs.iter().zip(&wanted).map(|(i, w)| (i.name.as_str(), w.0)).collect();
    graph.nodes = copy_stream(&graph.nodes, "network", &names);
    let mut scores = graph.reshape(&format!("network/{output}"), &[1, -1]);
    if !ends_in_softmax {
        scores = graph.op_with("Softmax", &[&scores], &[("axis", Attribute::Int(1))]);
    }
    graph.rename(&scores, SCORES);
    Ok(graph.into_onnx(input_ports(input), vec![port(SCORES, &[])]))
}
