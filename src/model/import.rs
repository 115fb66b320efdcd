//! The graph of a classifier trained elsewhere, with Fathom's names for its inputs and output.

use std::collections::HashMap;
use std::path::Path;

use fathom_engine::{Engine, EngineError, EngineOptions};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tract_onnx::pb::ModelProto;

use super::backbone::{copy_stream, share_weights};
use super::foreign::{Foreign, feed};
use super::graph::{Attribute, Graph, input_ports, port};
use super::{InputSpec, SCORES};
use crate::error::{Hint, Problem};
use crate::model::engine_error;
use crate::{Error, Result};

/// Operators whose outputs are values of their first input: moved, chosen or rounded.
const KEEP_VALUES: &str = "Cast CastLike Clip DequantizeLinear Dropout Expand Flatten Gather \
                           Identity QuantizeLinear Reshape Slice Split Squeeze Transpose Unsqueeze";
/// Operators that weigh or mix their inputs, as a prior or an ensemble does.
const MIX_VALUES: &str = "Add Div Max Mean Min Mul Relu Sum";
/// A network that makes probabilities in a way of its own has one of these.
const NORMALISERS: [&str; 3] = ["Softmax", "Exp", "Div"];
/// Logits can add up to 1 by chance for one random input, but not for this many.
const PROBES: usize = 3;
/// How far rounding takes a sum of probabilities from 1.
const SUM_SLACK: f32 = 1e-3;

/// Reads the network at `path`, whose first output has a value for each of `labels`. That becomes
/// `scores`, with a probability for each distinct label. Those labels are returned too.
pub(crate) fn imported_graph(
    path: &Path,
    input: &InputSpec,
    labels: &[String],
) -> Result<(ModelProto, Vec<String>)> {
    let name = path.display().to_string();
    let fail = |problem: Problem| Error::model(&name, problem);
    let Foreign { mut graph, mut inputs, outputs } = Foreign::read(path)?;
    let wanted = input.tensors();
    if inputs.len() != wanted.len() {
        return Err(fail(
            format!("it has {} inputs, but the recipe makes {}", inputs.len(), wanted.len())
                .hint("set input.layout to color, depth, stacked or both"),
        ));
    }
    inputs.sort_by_key(|input| input.name.to_lowercase().contains("depth"));
    for (declared, &(_, channels)) in inputs.iter().zip(&wanted) {
        feed(&mut graph, declared, [1, channels, input.height, input.width]).map_err(&fail)?;
    }
    let output = outputs.first().ok_or_else(|| fail("it has no output".into()))?;
    let ending = ending(&graph, output);
    let can_normalise = graph.nodes.iter().any(|node| NORMALISERS.contains(&&*node.op_type));

    share_weights(&mut graph);
    let names: Vec<_> = inputs.iter().zip(&wanted).map(|(i, w)| (i.name.as_str(), w.0)).collect();
    graph.nodes = copy_stream(&graph.nodes, "network", &names);
    let mut scores = graph.reshape(&format!("network/{output}"), &[1, -1]);
    let bare = graph.clone().into_onnx(input_ports(input), vec![port(&scores, &[])]);
    let answers = probe(&bare).map_err(engine_error(&name))?;
    if let Some(count) = answers.iter().map(Vec::len).find(|&count| count != labels.len()) {
        let labels = labels.len();
        return Err(fail(
            format!("it gives {count} scores for {labels} labels").hint("list one label a score"),
        ));
    }
    let all = |test: fn(f32) -> bool| answers.iter().flatten().all(|&score| test(score));
    let are_distributions = answers.iter().all(|answer| is_distribution(answer));
    match ending {
        Ending::Softmax | Ending::Sigmoid if all(|score| score == 1.0) => {
            return Err(fail("every score is 1, so its softmax is over the wrong axis".into()));
        }
        Ending::Softmax | Ending::Other if can_normalise && are_distributions => {}
        Ending::Sigmoid if all(|score| (0.0..=1.0).contains(&score)) => {}
        // Percentages and sums are scaled back. Classes picked from a softmax stay as they are.
        Ending::Softmax if all(|score| score >= 0.0) => {
            let ones = graph.weights("labels.ones", &[labels.len(), 1], &vec![1.0; labels.len()]);
            let sum = graph.op("MatMul", &[&scores, &ones]);
            let one = graph.scalar(1.0);
            let sum = graph.op("Max", &[&sum, &one]);
            scores = graph.op("Div", &[&scores, &sum]);
        }
        Ending::Softmax | Ending::Sigmoid => {
            return Err(fail(
                "what follows its softmax or sigmoid gives values that are not probabilities"
                    .hint("export it without that step"),
            ));
        }
        _ => scores = graph.op_with("Softmax", &[&scores], &[("axis", Attribute::Int(1))]),
    }
    let (scores, labels) = add_up_repeats(&mut graph, scores, labels);
    graph.rename(&scores, SCORES);
    Ok((graph.into_onnx(input_ports(input), vec![port(SCORES, &[1, labels.len()])]), labels))
}

/// What a tensor's values are made from, apart from constants.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Softmax,
    Sigmoid,
    Constant,
    Other,
}

fn ending(graph: &Graph, output: &str) -> Ending {
    // Weights have no node. Nor have the network's inputs, but no scores are made of those alone.
    let mut endings = HashMap::<&str, Ending>::new();
    for node in &graph.nodes {
        let is_among = |operators: &str| operators.split(' ').any(|op| op == node.op_type);
        let mut inputs =
            node.input.iter().map(|name| endings.get(&**name).copied().unwrap_or(Ending::Constant));
        let ending = match &*node.op_type {
            "Softmax" => Ending::Softmax,
            "Sigmoid" => Ending::Sigmoid,
            "Constant" => Ending::Constant,
            _ if is_among(KEEP_VALUES) => inputs.next().unwrap_or(Ending::Other),
            _ if is_among(MIX_VALUES) => inputs
                .filter(|&ending| ending != Ending::Constant)
                .reduce(|a, b| if a == b { a } else { Ending::Other })
                .unwrap_or(Ending::Constant),
            _ => Ending::Other,
        };
        endings.extend(node.output.iter().map(|name| (name.as_str(), ending)));
    }
    endings.get(output).copied().unwrap_or(Ending::Other)
}

/// What a graph with one output gives for a few random inputs.
fn probe(onnx: &ModelProto) -> Result<Vec<Vec<f32>>, EngineError> {
    let engine = Engine::compile(onnx, &EngineOptions::default())?;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let answer = |_| {
        let noise = |shape: Vec<usize>| -> Vec<f32> {
            (0..shape.iter().product::<usize>()).map(|_| random.random()).collect()
        };
        let inputs: Vec<_> = engine.input_shapes().into_iter().map(noise).collect();
        let (inputs, mut outputs) = (Vec::from_iter(inputs.iter().map(Vec::as_slice)), Vec::new());
        engine.run(&inputs, &mut outputs, crate::Threads::ONE).map(|()| outputs.concat())
    };
    (0..PROBES).map(answer).collect()
}

fn is_distribution(values: &[f32]) -> bool {
    values.iter().all(|&value| value >= 0.0) && (values.iter().sum::<f32>() - 1.0).abs() < SUM_SLACK
}

/// Gives a label that is listed several times one score, the sum of its own, at its first place.
fn add_up_repeats(graph: &mut Graph, scores: String, labels: &[String]) -> (String, Vec<String>) {
    let (mut firsts, mut repeats, mut classes) = (Vec::new(), Vec::new(), HashMap::new());
    for (place, label) in labels.iter().enumerate() {
        match classes.get(label) {
            Some(&class) => repeats.push((place as i64, class)),
            None => {
                classes.insert(label, firsts.len());
                firsts.push(place as i64);
            }
        }
    }
    let distinct: Vec<_> = firsts.iter().map(|&place| labels[place as usize].clone()).collect();
    if repeats.is_empty() {
        return (scores, distinct);
    }
    let mut additions = vec![0.0; repeats.len() * distinct.len()];
    for (row, &(place, class)) in repeats.iter().enumerate() {
        log::info!("output {place} repeats the label {:?}, and adds to its score", distinct[class]);
        additions[row * distinct.len() + class] = 1.0;
    }
    let additions = graph.weights("labels.repeats", &[repeats.len(), distinct.len()], &additions);
    let [first, repeated] = [firsts, repeats.iter().map(|&(place, _)| place).collect()].map(|at| {
        let places = graph.integers(&at);
        graph.op_with("Gather", &[&scores, &places], &[("axis", Attribute::Int(1))])
    });
    let added = graph.op("MatMul", &[&repeated, &additions]);
    // Sigmoids, unlike a softmax, can add up to more than 1.
    let (sum, one) = (graph.op("Add", &[&first, &added]), graph.scalar(1.0));
    (graph.op("Min", &[&sum, &one]), distinct)
}
