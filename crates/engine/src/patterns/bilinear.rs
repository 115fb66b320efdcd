//! A bilinear branch.

use std::sync::LazyLock;

use tract_onnx::pb::NodeProto;

use super::Match;
use super::attributes::{integer, reduced_axes};
use super::expression::Expression::{self, Any, Number};
use super::expression::node;
use crate::graph::{Graph, is_within_limit};
use crate::layer::{Op, Shape};
use crate::steps::LEAST_NORM;

/// `g / max(|g|, 1e-12)`, where `g` is the signed square root of one map's channels times
/// another's, summed over their positions.
static BRANCH: LazyLock<Expression> = LazyLock::new(|| {
    let turned = node("Transpose", [Any("right")]).named("turned");
    let product = node("MatMul", [Any("left"), turned]).named("product");
    let root = node("Sign", [product]) * node("Sqrt", [node("Abs", [Any("product")])]);
    let norm = node("Sqrt", [node("ReduceSum", [Any("root") * Any("root")]).named("sum")]);
    root.named("root") / node("Max", [norm, Number(LEAST_NORM)])
});

pub(super) fn bilinear<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    BRANCH.find(graph, &node.output[0], |names| {
        let sum = graph.producer(names.get("sum")?, "ReduceSum")?;
        let order =
            graph.producer(names.get("turned")?, "Transpose")?.get_attr_slice::<i64>("perm");
        let is_whole = reduced_axes(graph, sum, 3)? == [1, 2] && integer(sum, "keepdims", 1)? == 1;
        (is_whole && order.ok()? == [0, 2, 1]).then_some(())?;
        let map = |name| {
            let name = names.get(name)?;
            let [1, channels, height] = graph.dims.get(name)?[..] else { return None };
            Some((name, Shape { channels, height, width: 1 }))
        };
        let ((a, left), (b, right)) = (map("left")?, map("right")?);
        let dims = vec![1, left.channels, right.channels];
        (left.pixels() == right.pixels() && is_within_limit(&[left.channels, right.channels + 15]))
            .then_some((Op::Bilinear([left, right]), vec![a, b], dims))
    })
}
