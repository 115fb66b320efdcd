use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use fathom_engine::EngineOptions;
use prost::Message;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::array::Array;
use super::loader::Batch;
use super::program::{Program, leaf};
use super::*;
use crate::Progress;
use crate::heads::{Linear, dot, softmax};
use crate::model::graph::{Attribute, Graph, floats, port};
use crate::model::{GradientRule, Optimizer, SCORES};
use crate::source::sim::Kind;

const SIDE: usize = 32;
const CLASSES: [usize; 3] = [0, 1, 1];

fn noise(count: usize, size: f32, seed: u64) -> Vec<f32> {
    let mut random = Random::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-size..size)).collect()
}

/// A recipe for a small network that was exported for one sample. It has strided, depthwise and
/// pointwise convolutions, three kinds of norm, and a skip connection around its first tap.
fn small_recipe(folder: &TempDir, activation: &str) -> Recipe {
    let (mut graph, mut seed) = (Graph::default(), 0);
    let mut stored = |graph: &mut Graph, name: &str, shape: &[usize], around: f32| {
        seed += 1;
        let values = noise(shape.iter().product(), 0.5, seed);
        graph.weights(name, shape, &Vec::from_iter(values.iter().map(|value| value + around)))
    };
    let g = &mut graph;
    let mean = stored(g, "mean", &[1, 3, 1, 1], 0.0);
    let x = g.op("Sub", &["image", &mean]);
    let window = [("strides", Attribute::Ints(&[2, 2])), ("pads", Attribute::Ints(&[0, 0, 1, 1]))];
    let filters = stored(g, "stem", &[4, 3, 3, 3], 0.0);
    let x = g.op_with("Conv", &[&x, &filters], &window);
    let norm = stored(g, "statistics", &[4], 1.0);
    let skip = g.op("BatchNormalization", &[&x, &norm, &norm, &norm, &norm]);
    let early = g.op(activation, &[&skip]);
    let early = g.rename(&early, "early");
    let x = g.op_with(
        "LRN",
        &[&early],
        &[("size", Attribute::Int(3)), ("alpha", Attribute::Float(1.0))],
    );
    let window = [("group", Attribute::Int(4)), ("pads", Attribute::Ints(&[1; 4]))];
    let filters = stored(g, "depthwise", &[4, 1, 3, 3], 0.0);
    let x = g.op_with("Conv", &[&x, &filters, &norm], &window);
    let x = g.op("Add", &[&x, &skip]);
    let window =
        [("kernel_shape", Attribute::Ints(&[4, 4])), ("strides", Attribute::Ints(&[4, 4]))];
    let x = g.op_with("MaxPool", &[&x], &window);
    let x = g.reshape(&x, &[1, 4, 16]);
    let x = g.transpose(&x, &[0, 2, 1]);
    let dense = stored(g, "dense", &[4, 6], 0.0);
    let x = g.op("MatMul", &[&x, &dense]);
    let gain = stored(g, "gain", &[6], 1.0);
    let x = g.op("LayerNormalization", &[&x, &gain]);
    let x = g.transpose(&x, &[0, 2, 1]);
    let late = g.op(activation, &[&x]);
    g.rename(&late, "late");

    let outputs = vec![port("early", &[]), port("late", &[])];
    let path = folder.path().join("small.onnx");
    let onnx = graph.into_onnx(vec![port("image", &[1, 3, SIDE, SIDE])], outputs);
    std::fs::write(&path, onnx.encode_to_vec()).unwrap();
    let text = format!(
        "backbone.weights = {path:?}\ninput = {{ target = 'object', width = {SIDE}, height = {SIDE} }}\n\
         train = {{ epochs = 3, batch = 8, rate = 0.01, validation = 0.3 }}"
    );
    Recipe::parse("small", &text).unwrap()
}

/// That network untied, with random heads and a random batch.
struct Case {
    model: ModelFile,
    network: Supervised,
    weights: [Vec<f32>; 2],
    inputs: [Vec<f32>; 2],
    device: Device,
}

impl Case {
    fn new(activation: &str, device: TrainDevice) -> Self {
        let folder = TempDir::new().unwrap();
        let recipe = small_recipe(&folder, activation);
        let (streams, (device, _)) = (TwoStreams::new(&recipe).unwrap(), device.open().unwrap());
        let mut model = ModelFile::new("small", streams.onnx(branch_name), streams.metadata);
        let (packing, values) = weights::untie(model.onnx.graph.as_mut().unwrap());
        let network = Supervised::new(&model, packing, 2, &device).unwrap();
        let weights = [values, noise(network.heads.size(), 4.0, 0)];
        let inputs = [1, 2].map(|seed| noise(CLASSES.len() * 3 * SIDE * SIDE, 2.0, seed));
        Self { model, network, weights, inputs, device }
    }

    fn gradients(&self, rule: GradientRule) -> [Vec<f32>; 2] {
        let weights =
            self.weights.each_ref().map(|part| Tensor::from_data(&part[..], &self.device));
        let batch = Batch { inputs: self.inputs.clone(), classes: CLASSES.map(Some).into() };
        let slopes = self.network.slopes(batch, weights.each_ref(), Some(rule)).unwrap();
        [slopes.streams.unwrap(), slopes.heads].map(|part| download(part).unwrap())
    }

    /// The mean over the batch of the branches' summed losses, by tract, one sample at a time.
    fn loss(&self, [streams, heads]: &[Vec<f32>; 2]) -> f32 {
        let mut onnx = self.model.onnx.clone();
        self.network.streams.write(streams, onnx.graph.as_mut().unwrap());
        let outputs = vec![branch_name(0), branch_name(1)];
        let options = EngineOptions { outputs, plain: true, ..Default::default() };
        let tract = Network::new("small", &onnx, &self.model.metadata.input, &options).unwrap();
        let mut loss = 0.0;
        for (sample, class) in CLASSES.into_iter().enumerate() {
            let inputs = self.inputs.each_ref().map(|all| all.chunks(3 * SIDE * SIDE).nth(sample));
            let mut heads = heads.iter().copied();
            for branch in tract.run_inputs(&inputs.map(Option::unwrap), Threads::ONE).unwrap() {
                let [weights, bias] =
                    [2 * branch.len(), 2].map(|n| heads.by_ref().take(n).collect());
                loss -= softmax(&Linear { weights, bias }.apply(&branch), 1.0)[class].ln();
            }
        }
        loss / CLASSES.len() as f32
    }
}

fn unit(values: &[f32]) -> Vec<f32> {
    values.iter().map(|value| value / dot(values, values).sqrt()).collect()
}

fn assert_close(found: &[f32], expected: &[f32], share: f32) {
    let errors: Vec<_> = found.iter().zip(expected).map(|(a, b)| a - b).collect();
    let error = (dot(&errors, &errors) / dot(expected, expected)).sqrt();
    assert!(found.len() == expected.len() && error <= share, "{error}: {found:?} {expected:?}");
}

#[test]
fn gradients_agree_with_finite_differences_of_tracts_loss() {
    for (activation, step, tolerance) in [("Sigmoid", 1e-2, 0.03), ("Relu", 1e-3, 0.1)] {
        let case = Case::new(activation, TrainDevice::Cpu);
        let gradients = case.gradients(GradientRule::Sum);
        for (part, packing) in [&case.network.streams, &case.network.heads].into_iter().enumerate()
        {
            for (name, _, place) in packing.places() {
                // Half along the gradient, to be well above rounding, and half at random.
                let gradient = &gradients[part][place.clone()];
                let [along, astray] = [unit(gradient), unit(&noise(place.len(), 1.0, 7))];
                let way: Vec<_> = along.iter().zip(astray).map(|(a, b)| a + 0.5 * b).collect();
                let loss = |step: f32| {
                    let mut moved = case.weights.clone();
                    moved[part][place.clone()]
                        .iter_mut()
                        .zip(&way)
                        .for_each(|(w, d)| *w += step * d);
                    case.loss(&moved)
                };
                let (found, expected) =
                    (dot(gradient, &way), (loss(step) - loss(-step)) / (2.0 * step));
                let allowed = tolerance * expected.abs() + 3e-7 / step;
                assert!(
                    (found - expected).abs() < allowed,
                    "{activation} {name}: {found} {expected}"
                );
            }
        }
    }
}

#[test]
fn a_branch_of_zeros_has_finite_gradients() {
    let mut case = Case::new("Relu", TrainDevice::Cpu);
    let gains = case.network.streams.places().filter(|(name, ..)| name.ends_with("gain"));
    gains.for_each(|(.., place)| case.weights[0][place].fill(0.0));
    let gradients = case.gradients(GradientRule::Sum).concat();
    assert!(gradients.iter().all(|value| value.is_finite()) && dot(&gradients, &gradients) > 0.0);
}

#[test]
fn gradients_meet_as_each_rule_says() {
    // The tap is a = u x. Its branch is a², and the last one is v a + x u, which skips the tap.
    let mut graph = Graph::default();
    for (operator, inputs, output) in [
        ("Mul", ["color", "u"], "color/skip"),
        ("Max", ["color/skip", "depth"], "color/a"),
        ("Mul", ["color/a", "v"], "color/b"),
        ("Add", ["color/b", "color/skip"], "color/c"),
        ("Mul", ["color/a", "color/a"], "early"),
        ("Add", ["color/c", "depth"], "late"),
    ] {
        let made = graph.op(operator, &inputs);
        graph.rename(&made, output);
    }
    let (device, outputs) = (Device::flex(), vec!["early".into(), "late".into()]);
    let program = Program::new(graph, &HashSet::new(), outputs, &device).unwrap();
    let number = |value| Array::upload(vec![value], &[1], &device);
    let (x, u, v) = (2.0, 3.0, 5.0);
    let a = u * x;
    for (rule, at_tap) in [(GradientRule::Sum, 2.0 * a + v), (GradientRule::Product, 2.0 * a * v)] {
        let [u, v] = [u, v].map(|weight| number(weight).map(leaf));
        let weights = [("u", u.clone()), ("v", v.clone())].into_iter();
        let pass = program.run([number(x), number(0.0)], weights, rule).unwrap();
        let loss = (pass.outputs[0].tensor.clone() + pass.outputs[1].tensor.clone()).sum();
        let found = pass.backward(loss, &[&u.tensor, &v.tensor]);
        assert_eq!(download(Tensor::cat(found, 0)).unwrap(), [(at_tap + 1.0) * x, a], "{rule:?}");
    }
}

#[test]
#[ignore = "needs a GPU, or the software Vulkan of Mesa 26; .ci/run brings that"]
fn the_gpu_code_agrees_with_the_cpu() {
    let real = TrainDevice::Gpu(0).open().is_ok();
    let device = if real { TrainDevice::Gpu(0) } else { TrainDevice::SoftwareVulkan };
    let [gpu, cpu] = [device, TrainDevice::Cpu].map(|device| Case::new("Sigmoid", device));
    for rule in [GradientRule::Sum, GradientRule::Product] {
        for (found, expected) in gpu.gradients(rule).iter().zip(cpu.gradients(rule)) {
            assert_close(found, &expected, 1e-3);
        }
    }
}

/// Stops a run at one of its steps of fine-tuning.
struct StopAt(usize, AtomicUsize);

impl Progress for StopAt {
    fn begin(&self, stage: &str, _: usize) {
        self.1.store(if stage == "fine-tuning" { self.0 } else { usize::MAX }, Ordering::Relaxed);
    }

    fn step(&self) {
        assert!(self.1.fetch_sub(1, Ordering::Relaxed) > 1, "Out of memory");
    }
}

#[test]
fn a_resumed_run_writes_what_an_unbroken_one_does_and_tract_scores_it_alike() {
    let (folder, dataset) = (
        TempDir::new().unwrap(),
        Dataset::simulated(&Kind::ALL[..3], 10, 1, Threads::CURRENT_POOL),
    );
    let mut recipe = small_recipe(&folder, "Relu");
    recipe.train.optimizer = Optimizer::Adam;
    let checkpoint = Some(folder.path().join("checkpoint"));
    let plain = TrainOptions { device: TrainDevice::Cpu, ..Default::default() };
    let unbroken = train(&dataset, &recipe, &plain, Task::default()).unwrap();
    assert!(unbroken.best_epoch >= 2, "{:?}", unbroken.epochs);

    let options = TrainOptions { checkpoint, ..plain };
    let stopped = train(
        &dataset,
        &recipe,
        &options,
        Task::default().reporting_to(&StopAt(5, AtomicUsize::new(0))),
    );
    let advice = stopped.err().unwrap().to_string();
    assert!(advice.contains("lower `batch`") && advice.contains("is kept"), "{advice}");
    // Of the nine steps, the checkpoint holds three, so the seventh never comes.
    let resumed = train(
        &dataset,
        &recipe,
        &options,
        Task::default().reporting_to(&StopAt(7, AtomicUsize::new(0))),
    )
    .unwrap();
    assert!(resumed.model.to_bytes() == unbroken.model.to_bytes());

    let ModelFile { onnx, metadata, .. } = unbroken.model;
    let stored = |name: &str| {
        let mut all = onnx.graph.iter().flat_map(|graph| &graph.initializer);
        floats(all.find(|tensor| tensor.name == name).expect(name)).unwrap()
    };
    assert_ne!(stored("color/backbone.stem"), stored("depth/backbone.stem"));
    assert_eq!(stored("backbone.mean"), noise(3, 0.5, 1));
    assert_close(
        &stored("backbone.statistics"),
        &Vec::from_iter(noise(4, 0.5, 3).iter().map(|v| v + 1.0)),
        0.0,
    );

    let (outputs, device) = (vec![SCORES.to_owned()], Device::flex());
    let graph = Graph::up_to(onnx.clone(), &outputs);
    let program = Program::new(graph, &HashSet::new(), outputs.clone(), &device).unwrap();
    let options = EngineOptions { outputs, ..Default::default() };
    let tract = Network::new("small", &onnx, &metadata.input, &options).unwrap();
    let view = dataset.load(&dataset.samples[0]).unwrap();
    let compare = |inputs: &[&[f32]]| {
        let arrays = [0, 1].map(|i| Array::upload(inputs[i].into(), &[1, 3, SIDE, SIDE], &device));
        let mut pass = program.run(arrays, std::iter::empty(), GradientRule::Sum).unwrap();
        let found = download(pass.outputs.remove(0).tensor)?;
        assert_close(&found, &tract.run_inputs(inputs, Threads::ONE)?[0], 1e-3);
        Ok(())
    };
    tract.with_inputs(&view.subject().unwrap(), Threads::ONE, compare).unwrap().unwrap();
}

#[test]
fn a_step_that_cannot_fit_in_memory_is_refused() {
    assert!(require_memory(1 << 20).is_ok());
    assert!(require_memory(1 << 50).unwrap_err().to_string().contains("lower `batch`"));
}
