//! Reading an ONNX network that another program wrote.

mod normalise;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};

use tract_onnx::pb::{ModelProto, TensorProto, ValueInfoProto};

use super::graph::{Graph, declared_shape};
use super::{MAX_MODEL_BYTES, protobuf};
use crate::error::{Hint, Problem, problem};
use crate::{Error, Result, files};

/// The oldest operator set in which the nodes that Fathom adds mean what it expects.
const OLDEST_OPSET: i64 = 11;

/// A network with its nodes in order, and its weights in memory as f32.
pub(super) struct Foreign {
    pub graph: Graph,
    pub inputs: Vec<ValueInfoProto>,
    pub outputs: Vec<String>,
}

impl Foreign {
    pub fn read(path: &Path) -> Result<Self> {
        let fail = |problem: Problem| Error::model(&path.display().to_string(), problem);
        let onnx = protobuf::decode(&files::read(path, MAX_MODEL_BYTES)?)
            .map_err(|why| fail(why.into()))?;
        let Some(ModelProto { graph: Some(mut graph), opset_import, ir_version, .. }) = onnx else {
            return Err(fail("not an ONNX file, or cut short".hint("export it again")));
        };
        let standard = |domain: &str| ["", "ai.onnx"].contains(&domain);
        let opset = opset_import.iter().find(|set| standard(&set.domain)).map_or(0, |s| s.version);
        if opset < OLDEST_OPSET {
            return Err(fail(
                format!("opset {opset} is too old").hint("export it again at opset 17"),
            ));
        }
        let nested =
            |node: &tract_onnx::pb::NodeProto| node.attribute.iter().any(|a| a.g.is_some());
        if let Some(node) = graph.node.iter().find(|n| !standard(&n.domain) || nested(n)) {
            return Err(fail(
                format!(
                    "node {} uses the operator {}, which is not supported",
                    node.name, node.op_type
                )
                .hint("export the network again with standard ONNX operators and no control flow"),
            ));
        }
        let mut room = MAX_MODEL_BYTES;
        for tensor in graph.initializer.iter_mut().filter(|t| !t.external_data.is_empty()) {
            inline(tensor, files::folder_of(path), &mut room).map_err(&fail)?;
        }
        normalise::to_f32(&mut graph);
        let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        graph.input.retain(|input| !stored.contains(&input.name));
        Ok(Self {
            inputs: graph.input,
            outputs: graph.output.into_iter().map(|output| output.name).collect(),
            graph: Graph::new(
                normalise::sort(graph.node),
                graph.initializer,
                opset,
                ir_version.max(4),
            ),
        })
    }
}

/// Makes the network take `shape`, which is NCHW, at a declared input, or says how the two differ.
/// An NHWC input gets a transposition. Sides that are not fixed, and the batch, fit anything.
pub(super) fn feed(
    graph: &mut Graph,
    input: &ValueInfoProto,
    shape: [usize; 4],
) -> Result<(), Problem> {
    const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
    let declared = declared_shape(input);
    let fits = |shape: [usize; 4]| {
        let mut sides = declared.iter().zip(shape).skip(1);
        declared.len() == 4 && sides.all(|(own, side)| own.is_none_or(|d| d == side || d == 0))
    };
    if declared.is_empty() || fits(shape) {
        return Ok(());
    } else if fits(CHANNELS_LAST.map(|axis| shape[axis])) {
        let transposed = graph.rename(&input.name, &format!("{}/nhwc", input.name));
        graph.transpose(&input.name, &CHANNELS_LAST.map(|axis| axis as i64));
        graph.nodes.rotate_right(1);
        graph.nodes[0].output = vec![transposed];
        return Ok(());
    }
    let sides: Vec<_> = declared.iter().map(|d| d.map_or("?".into(), |d| d.to_string())).collect();
    Err(format!(
        "its input {} is {}, but the recipe makes {}",
        input.name,
        sides.join("x"),
        shape.map(|side| side.to_string()).join("x")
    )
    .hint("change the recipe's [input]"))
}

/// Moves a tensor's bytes in from the file beside the network, as PyTorch's exporter writes it.
fn inline(tensor: &mut TensorProto, folder: &Path, room: &mut u64) -> Result<(), Problem> {
    let entries: HashMap<_, _> = tensor.external_data.drain(..).map(|e| (e.key, e.value)).collect();
    let location = Path::new(entries.get("location").map_or("", String::as_str));
    let path = folder.join(location);
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(format!("its weights are outside its folder, in {}", location.display()).into());
    }
    let unreadable = |cause| {
        problem(cause).after(format_args!("its weights in {} cannot be read: ", path.display()))
    };
    let file = File::open(&path).map_err(unreadable)?;
    let number = |key| entries.get(key).and_then(|value| value.parse::<u64>().ok());
    let offset = number("offset").unwrap_or(0);
    let rest = file.metadata().map_err(unreadable)?.len().saturating_sub(offset);
    let length = number("length").unwrap_or(rest);
    *room = room.checked_sub(length).ok_or("its weights are over the limit of 1 GiB")?;
    if length > rest {
        return Err(format!("its weights in {} are cut short", path.display()).into());
    }
    tensor.raw_data = vec![0; length as usize];
    tensor.data_location = None;
    file.read_exact_at(&mut tensor.raw_data, offset).map_err(unreadable)
}
