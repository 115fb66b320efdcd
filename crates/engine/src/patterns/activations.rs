//! Activations, as single nodes or spelt out.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};
use std::sync::LazyLock;

use tract_onnx::pb::NodeProto;

use super::Match;
use super::attributes::{float, input, scalar, text};
use super::expression::Expression::{self, Any, Number};
use super::expression::{node, product};
use crate::graph::Graph;
use crate::kernels::Activation;
use crate::layer::Op;

static SPELT: LazyLock<[(Activation, Expression); 4]> = LazyLock::new(|| {
    let x = || Any("x");
    let gelu = |curve| product([x(), curve + Number(1.0), Number(0.5)]);
    let scaled = (x() / Number(SQRT_2)).or(x() * Number(FRAC_1_SQRT_2));
    let cube = node("Pow", [x(), Number(3.0)]).or(x() * x() * x());
    let cubic = (x() + cube * Number(0.044715)) * Number(0.797_884_6);
    [
        (Activation::Silu, x() * node("Sigmoid", [x()])),
        (Activation::HardSwish, x() * node("HardSigmoid", [x()]).named("hard")),
        (Activation::Gelu, gelu(node("Erf", [scaled]))),
        (Activation::TanhGelu, gelu(node("Tanh", [cubic]))),
    ]
});

pub(super) fn activation<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let single = || {
        Some(match &*node.op_type {
            "Relu" => Activation::Clamp(0.0, f32::INFINITY),
            "Clip" => clip(graph, node)?,
            "Sigmoid" => Activation::Sigmoid,
            "HardSwish" => Activation::HardSwish,
            "HardSigmoid" => hard_sigmoid(node)?,
            "Gelu" if text(node, "approximate", "none")? == "tanh" => Activation::TanhGelu,
            "Gelu" => Activation::Gelu,
            _ => return None,
        })
    };
    let spelt = |(activation, expression): &(Activation, Expression)| {
        expression.find(graph, &node.output[0], |names| {
            let hard = names.get("hard").and_then(|name| graph.producer(name, "HardSigmoid"));
            let standard = Some(Activation::HardSigmoid(1.0 / 6.0, 0.5));
            hard.is_none_or(|node| hard_sigmoid(node) == standard)
                .then_some((*activation, names.get("x")?))
        })
    };
    let (activation, x) = single().zip(input(node, 0)).or_else(|| SPELT.iter().find_map(spelt))?;
    Some((Op::Activate(activation), vec![x], graph.dims.get(x)?.clone()))
}

fn clip(graph: &Graph, node: &NodeProto) -> Option<Activation> {
    let bound = |index, name, default| match input(node, index) {
        Some(tensor) => scalar(graph, tensor),
        None => float(node, name, default),
    };
    Some(Activation::Clamp(bound(1, "min", f32::NEG_INFINITY)?, bound(2, "max", f32::INFINITY)?))
}

fn hard_sigmoid(node: &NodeProto) -> Option<Activation> {
    Some(Activation::HardSigmoid(float(node, "alpha", 0.2)?, float(node, "beta", 0.5)?))
}
