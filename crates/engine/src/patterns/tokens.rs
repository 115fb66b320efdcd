//! What transformers are made of: matrix products, layer norm, softmax and attention.

use std::sync::LazyLock;

use tract_onnx::pb::NodeProto;

use super::attributes::{axis, float, input, integer, per_channel, reduced_axes, scalar};
use super::expression::Expression::{self, Any, Number};
use super::expression::node;
use super::{Match, broadcast};
use crate::graph::{Graph, is_within_limit};
use crate::kernels::Activation;
use crate::layer::{Conv, Filters, Norm, Op, Shape, Window};

/// The rows of a node's first input times the constant matrix that is its second.
fn linear<'g>(
    graph: &Graph<'g>,
    node: &'g NodeProto,
    mut is_transposed: bool,
    bias: Option<&str>,
) -> Match<'g> {
    let (x, mut weights) = (input(node, 0)?, input(node, 1)?);
    if let Some(turn) = graph.producer(weights, "Transpose")
        && turn.get_attr_slice::<i64>("perm").is_ok_and(|order| order == [1, 0])
    {
        (weights, is_transposed) = (input(turn, 0)?, !is_transposed);
    }
    let ([first, second], (&columns, rows)) =
        (graph.dims.get(weights)?[..].try_into().ok()?, graph.dims.get(x)?.split_last()?);
    let (inputs, outputs) = if is_transposed { (first, second) } else { (second, first) };
    let shape = Shape { channels: inputs, height: rows.iter().product(), width: 1 };
    let fits = is_within_limit(&[inputs.max(outputs) + 15, shape.height]);
    (columns == inputs && fits).then_some(())?;
    let filters = Filters { is_transposed, ..Filters::new(graph.weights(weights)?, outputs) };
    let conv = Conv::new(
        x,
        Window::pointwise(shape, outputs),
        filters,
        per_channel(graph, bias, outputs, 0.0)?,
    );
    Some((Op::Conv(Conv { is_rows: true, ..conv }), vec![x], [rows, &[outputs]].concat()))
}

pub(super) fn gemm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let factors = (float(node, "alpha", 1.0)?, float(node, "beta", 1.0)?);
    let is_matrix = graph.dims.get(input(node, 0)?)?.len() == 2 && integer(node, "transA", 0)? == 0;
    (factors == (1.0, 1.0) && is_matrix).then_some(())?;
    linear(graph, node, integer(node, "transB", 0)? == 0, input(node, 2))
}

pub(super) fn matmul<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    linear(graph, node, true, None).or_else(|| attention(graph, node)).or_else(|| {
        let (left, right) = (input(node, 0)?, input(node, 1)?);
        let dims = product_dims(graph.dims.get(left)?, graph.dims.get(right)?)?;
        Some((Op::Product, vec![left, right], dims))
    })
}

fn product_dims(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let ((a, &[rows, depth]), (b, &[same, columns])) =
        (left.split_last_chunk()?, right.split_last_chunk()?);
    Some([&broadcast(a, b).filter(|_| depth == same)?[..], &[rows, columns]].concat())
}

static ATTENTION: LazyLock<Expression> = LazyLock::new(|| {
    let weights = || node("Softmax", [Any("scores")]).named("weights");
    // PyTorch guards against rows that a mask has emptied. With no mask there are none.
    let guarded = node("Where", [node("IsNaN", [weights()]), Number(0.0), weights()]);
    let cast = node("Cast", [weights()]).named("cast");
    let recast = node("Cast", [cast.clone()]).named("recast");
    node("MatMul", [weights().or(guarded).or(cast).or(recast), Any("values")])
});

static SCALED: LazyLock<Expression> =
    LazyLock::new(|| (Any("x") * Any("factor")).or(Any("x") / Any("divisor")));

/// The tensor of which `name` is a positive multiple. The factor goes into `scale`.
fn unscaled<'g>(graph: &Graph<'g>, name: &'g str, scale: &mut f32) -> &'g str {
    let found = SCALED.find(graph, name, |names| {
        let number = |name| scalar(graph, names.get(name)?);
        let factor = number("factor").or_else(|| number("divisor").map(f32::recip))?;
        (1e-6..1e6).contains(&factor).then_some((names.get("x")?, factor))
    });
    found.inspect(|(_, factor)| *scale *= factor).map_or(name, |(x, _)| x)
}

fn attention<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    ATTENTION.find(graph, &node.output[0], |names| {
        let casts = ["cast", "recast"]
            .into_iter()
            .filter_map(|name| graph.producer(names.get(name)?, "Cast"));
        casts.map(|cast| integer(cast, "to", 0)).all(|to| to == Some(1)).then_some(())?;
        let mut scale = 1.0;
        let product =
            graph.producer(unscaled(graph, names.get("scores")?, &mut scale), "MatMul")?;
        let queries = unscaled(graph, input(product, 0)?, &mut scale);
        let (keys, values) =
            (unscaled(graph, input(product, 1)?, &mut scale), names.get("values")?);
        let scores = product_dims(graph.dims.get(queries)?, graph.dims.get(keys)?)?;
        let softmax = graph.producer(names.get("weights")?, "Softmax")?;
        (softmax_axis(graph, softmax, scores.len())? + 1 == scores.len()).then_some(())?;
        let dims = product_dims(&scores, graph.dims.get(values)?)?;
        Some((Op::Attention { scale }, vec![queries, keys, values], dims))
    })
}

fn softmax_axis(graph: &Graph, node: &NodeProto, rank: usize) -> Option<usize> {
    // Before set 13 it was over all the axes from that one on.
    let is_old = graph.opset() < 13;
    axis(integer(node, "axis", if is_old { 1 } else { -1 })?, rank)
        .filter(|axis| !is_old || axis + 1 == rank)
}

pub(super) fn softmax<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let dims = graph.dims.get(x)?;
    Some((Op::Softmax(softmax_axis(graph, node, dims.len())?), vec![x], dims.clone()))
}

pub(super) fn layer_norm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let dims = graph.dims.get(x)?;
    let axis =
        axis(integer(node, "axis", -1)?, dims.len()).filter(|axis| axis + 1 == dims.len())?;
    let gains = per_channel(graph, input(node, 1), dims[axis], 1.0)?;
    let shifts = per_channel(graph, input(node, 2), dims[axis], 0.0)?;
    let norm = Norm { axis, epsilon: float(node, "epsilon", 1e-5)?, gains, shifts };
    Some((Op::Norm(norm, Activation::Identity), vec![x], dims.clone()))
}

static SPELT_NORM: LazyLock<Expression> = LazyLock::new(|| {
    let centred = || Any("x") - node("ReduceMean", [Any("x")]).named("mean");
    let squares = node("Pow", [centred(), Number(2.0)]).or(centred() * centred());
    centred() / node("Sqrt", [node("ReduceMean", [squares]).named("variance") + Any("epsilon")])
});

/// A layer norm along any axis, spelt out. Its gains and shifts are fused later.
pub(super) fn spelt_norm<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    SPELT_NORM.find(graph, &node.output[0], |names| {
        let x = names.get("x")?;
        let dims = graph.dims.get(x)?;
        let axes = |name| {
            let mean = graph.producer(names.get(name)?, "ReduceMean")?;
            reduced_axes(graph, mean, dims.len())
                .filter(|_| integer(mean, "keepdims", 1) == Some(1))
        };
        let [axis] = axes("mean").filter(|own| axes("variance").as_ref() == Some(own))?[..] else {
            return None;
        };
        let (gains, shifts) = (vec![1.0; dims[axis]], vec![0.0; dims[axis]]);
        let norm = Norm { axis, epsilon: scalar(graph, names.get("epsilon")?)?, gains, shifts };
        Some((Op::Norm(norm, Activation::Identity), vec![x], dims.clone()))
    })
}
