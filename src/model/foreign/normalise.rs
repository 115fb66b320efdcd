//! Bringing another program's graph to the one form that Fathom edits: sorted, and in f32.

use std::collections::HashMap;

use half::{bf16, f16};
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::{GraphProto, NodeProto, TensorProto};

use crate::model::graph::float_tensor;

const OTHER_FLOATS: [DataType; 3] = [DataType::Float16, DataType::Bfloat16, DataType::Double];

/// Puts each node after those that it reads. Sorted nodes keep their order.
pub(super) fn sort(nodes: Vec<NodeProto>) -> Vec<NodeProto> {
    let outputs = nodes.iter().enumerate().flat_map(|(i, n)| n.output.iter().map(move |o| (o, i)));
    let producers: HashMap<_, _> = outputs.filter(|(name, _)| !name.is_empty()).collect();
    let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, is_leaving)) = stack.pop() {
        if is_leaving {
            order.push(index);
        } else if !std::mem::replace(&mut is_seen[index], true) {
            stack.push((index, true));
            let reads = nodes[index].input.iter().filter_map(|name| producers.get(name));
            stack.extend(reads.map(|&earlier| (earlier, false)));
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| nodes[index].take()).collect()
}

/// Makes every floating-point weight, constant and cast f32.
pub(super) fn to_f32(graph: &mut GraphProto) {
    graph.initializer.iter_mut().for_each(convert);
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        attribute.t.iter_mut().for_each(convert);
        if ["to", "dtype"].contains(&&*attribute.name)
            && OTHER_FLOATS.iter().any(|&kind| kind as i64 == attribute.i)
        {
            attribute.i = DataType::Float as i64;
        }
    }
}

/// A tensor has its values either as bytes or in a list, where a 16-bit one takes a whole integer.
fn convert(tensor: &mut TensorProto) {
    let halves = || {
        let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
        raw.chain(tensor.int32_data.iter().map(|&bits| bits as u16))
    };
    let values: Vec<f32> = match DataType::try_from(tensor.data_type) {
        Ok(DataType::Float16) => halves().map(|bits| f16::from_bits(bits).to_f32()).collect(),
        Ok(DataType::Bfloat16) => halves().map(|bits| bf16::from_bits(bits).to_f32()).collect(),
        Ok(DataType::Double) => {
            let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
            raw.chain(tensor.double_data.iter().copied()).map(|value| value as f32).collect()
        }
        _ => return,
    };
    *tensor = float_tensor(&tensor.name, tensor.dims.clone(), &values);
}
