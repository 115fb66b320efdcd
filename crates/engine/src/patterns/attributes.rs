//! Reading a node's inputs and attributes. `None` means that one is missing or malformed.

use tract_onnx::pb::NodeProto;

use crate::graph::Graph;

pub(super) fn input(node: &NodeProto, index: usize) -> Option<&str> {
    node.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
}

pub(super) fn float(node: &NodeProto, name: &str, default: f32) -> Option<f32> {
    Some(node.get_attr_opt(name).ok()?.unwrap_or(default))
}

pub(super) fn integer(node: &NodeProto, name: &str, default: i64) -> Option<i64> {
    Some(node.get_attr_opt(name).ok()?.unwrap_or(default))
}

pub(super) fn text<'n>(node: &'n NodeProto, name: &str, default: &'n str) -> Option<&'n str> {
    Some(node.get_attr_opt(name).ok()?.unwrap_or(default))
}

/// A list that older operator sets give as an attribute, and newer ones as an input.
pub(super) fn integers(
    graph: &Graph,
    node: &NodeProto,
    name: &str,
    index: usize,
) -> Option<Vec<i64>> {
    node.get_attr_vec(name).ok().or_else(|| graph.integers(input(node, index)?))
}

/// An axis, which may be counted from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Option<usize> {
    let axis = if axis < 0 { axis.checked_add(rank as i64)? } else { axis };
    usize::try_from(axis).ok().filter(|&axis| axis < rank)
}

/// The axes that a reduction is over, in order.
pub(super) fn reduced_axes(graph: &Graph, node: &NodeProto, rank: usize) -> Option<Vec<usize>> {
    let axes = integers(graph, node, "axes", 1)?.into_iter().map(|own| axis(own, rank));
    let mut axes: Vec<_> = axes.collect::<Option<_>>()?;
    axes.sort_unstable();
    Some(axes)
}

pub(super) fn scalar(graph: &Graph, name: &str) -> Option<f32> {
    graph.dims.get(name).filter(|dims| matches!(dims[..], [] | [1]))?;
    graph.floats(name)?.first().copied()
}

/// A constant input with a value for each channel. One that is left out is all `default`.
pub(super) fn per_channel(
    graph: &Graph,
    name: Option<&str>,
    channels: usize,
    default: f32,
) -> Option<Vec<f32>> {
    let Some(name) = name else { return Some(vec![default; channels]) };
    graph.dims.get(name).filter(|&dims| *dims == [channels] || *dims == [1, channels])?;
    Some(graph.floats(name)?.into_owned())
}
