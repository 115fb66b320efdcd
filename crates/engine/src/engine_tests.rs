//! Each rewrite against tract as it comes, on every instruction set that this CPU has.

mod damaged;
mod net;
mod rewrites;
mod tokens;

use std::sync::LazyLock;

use net::{Net, Window};
use proptest::test_runner::{Config, RngSeed};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{
    Engine, EngineError, EngineOptions, Precision, Ranges, Threads, kernels, measure_ranges,
};

static POOLS: LazyLock<[ThreadPool; 3]> = LazyLock::new(|| {
    [2, 3, 12].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
});

/// The same cases at each run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose others.
fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn slices(inputs: &[Vec<f32>]) -> Vec<&[f32]> {
    inputs.iter().map(Vec::as_slice).collect()
}

fn run(engine: &Engine, inputs: &[Vec<f32>], threads: Threads) -> Vec<Vec<f32>> {
    let mut outputs = Vec::new();
    engine.run(&slices(inputs), &mut outputs, threads).unwrap();
    outputs
}

/// The largest difference, as a share of the largest expected value.
fn error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().all(|value| value.is_finite()), "{actual:?}");
    let scale = expected.iter().fold(1e-2, |scale, value| value.abs().max(scale));
    actual.iter().zip(expected).fold(0.0, |error, (a, e)| ((a - e).abs() / scale).max(error))
}

/// Checks a graph against plain tract on each instruction set, and that no count of threads and no
/// earlier run changes a bit of the result. Returns the kinds of step that ran.
fn check_on(net: &Net, precision: Precision, inputs: &[Vec<f32>], tolerance: f32) -> Vec<String> {
    let model = net.model();
    let plain = EngineOptions { plain: true, ..Default::default() };
    let plain = Engine::compile(&model, &plain).unwrap();
    let expected = run(&plain, inputs, Threads::ONE);
    let ranges = match precision {
        Precision::F32 => Ranges::default(),
        _ => measure_ranges(&model, &[net.sample(1), net.sample(2)], Threads::ONE).unwrap(),
    };
    let options = EngineOptions { precision, ranges, ..Default::default() };
    let poison: Vec<_> = inputs.iter().map(|input| vec![f32::NAN; input.len()]).collect();
    let mut kinds = Vec::new();
    for name in Engine::instruction_sets() {
        let engine = Engine::compile_for(&model, &options, name).unwrap();
        assert_eq!(engine.output_shapes(), plain.output_shapes());
        let actual = run(&engine, inputs, Threads::ONE);
        for (actual, expected) in actual.iter().zip(&expected) {
            let error = error(actual, expected);
            assert!(error <= tolerance, "{name} is {error} from tract");
        }
        for pool in &*POOLS {
            run(&engine, &poison, pool.into());
            let spread = run(&engine, inputs, pool.into());
            assert!(spread == actual, "{name} differs on {} threads", pool.current_num_threads());
        }
        kinds.extend(engine.profile(&slices(inputs)).unwrap().into_iter().map(|step| step.0));
    }
    kinds
}

/// Checks each narrow precision that this CPU has, f16 four times as tightly as int8, and says
/// whether each ran on narrow steps.
fn check_narrow(net: &Net, inputs: &[Vec<f32>], tolerance: f32) -> bool {
    let forms = [(Precision::Int8, tolerance), (Precision::F16, tolerance / 4.0)];
    forms.into_iter().filter(|form| form.0.is_available()).fold(
        true,
        |all, (precision, tolerance)| {
            check_on(net, precision, inputs, tolerance).contains(&format!("pointwise {precision}"))
                && all
        },
    )
}

/// Checks a graph in f32 that should need none of tract's own operators.
fn check(net: &Net) -> Vec<String> {
    let kinds = check_on(net, Precision::F32, &net.sample(0), 1e-4);
    assert!(!kinds.is_empty() && !kinds.iter().any(|kind| kind.starts_with("tract")), "{kinds:?}");
    kinds
}

/// How many steps of a graph in f32 are of a kind that starts so.
fn count_steps(net: &Net, kind: &str) -> usize {
    let (engine, mut steps) =
        (Engine::compile(&net.model(), &EngineOptions::default()).unwrap(), Vec::new());
    let super::Plan::Here(plan) = &engine.plan else { unreachable!() };
    engine.evaluate(plan, &slices(&net.sample(0)), Threads::ONE, Some(&mut steps)).unwrap();
    steps.iter().filter(|step| step.0.starts_with(kind)).count()
}

/// A small two-stream EfficientNet with a bilinear head, large enough for threads to share it.
fn two_streams() -> Net {
    let mut net = Net::new(7);
    let taps = ["color", "depth"].map(|name| {
        // The same seed gives the second stream the same weights.
        net.reseed(11);
        let image = net.input(name, [3, 88, 72]);
        let stem = net.conv(&image, 24, 1, &Window::square(3, 2));
        let mut x = net.activation(&stem, "Silu");
        for (channels, kernel, stride) in [(24, 3, 1), (40, 5, 2), (112, 3, 2), (112, 5, 1)] {
            x = net.inverted_residual(
                &x,
                [144, channels],
                &Window::square(kernel, stride),
                "Silu",
                true,
            );
        }
        x
    });
    let branch = net.bilinear(&taps[0], &taps[1]);
    let logits = net.dense(&branch, 10);
    net.outputs(&[&branch, &logits]);
    net
}

#[test]
fn two_streams_match_in_each_precision() {
    let net = two_streams();
    let kinds = check(&net);
    let fused = ["expand and depthwise", "pooling", "fully connected", "pointwise", "bilinear"];
    assert!(fused.iter().all(|kind| kinds.contains(&kind.to_string())), "{kinds:?}");
    assert_eq!(
        [count_steps(&net, "element-wise"), count_steps(&net, "layout")],
        [0, 2],
        "one for each output"
    );
    assert!(check_narrow(&net, &net.sample(0), 0.2));
    for lacking in
        [Precision::Int8, Precision::F16].into_iter().filter(|&precision| !precision.is_available())
    {
        check_on(&net, lacking, &net.sample(0), 1e-4);
    }
}

/// The path that a GPU takes, with tract's CPU runtime in the place of CUDA's.
#[test]
fn an_offloaded_graph_answers_each_caller_as_the_engine_does() {
    let (net, options) = (two_streams(), EngineOptions::default());
    let here = Engine::compile(&net.model(), &options).unwrap();
    let away = Engine::on_runtime(&net.model(), &options, &tract_core::runtime::DefaultRuntime);
    let away = away.unwrap();
    assert_eq!(away.output_shapes(), here.output_shapes());
    POOLS[0].broadcast(|thread| {
        let inputs = net.sample(thread.index() as u64);
        let [away, here] = [&away, &here].map(|engine| run(engine, &inputs, Threads::ONE));
        assert!(away.len() == 2 && away.iter().zip(&here).all(|(a, h)| error(a, h) < 1e-4));
    });
    let wrong = away.run(&[&[0.0], &[0.0]], &mut Vec::new(), Threads::ONE);
    assert!(matches!(wrong, Err(EngineError::Input { .. })));
}

#[test]
fn many_threads_can_run_one_engine() {
    use rayon::prelude::*;
    let net = two_streams();
    let engine = Engine::compile(&net.model(), &EngineOptions::default()).unwrap();
    let samples: Vec<_> = (0..6).map(|seed| net.sample(seed)).collect();
    let answer = |spread| {
        let engine = &engine;
        move |sample: &Vec<_>| run(engine, sample, spread)
    };
    let expected: Vec<_> = samples.iter().map(answer(Threads::ONE)).collect();
    for spread in [Threads::ONE, Threads::CURRENT_POOL] {
        let actual: Vec<_> = POOLS[2].install(|| samples.par_iter().map(answer(spread)).collect());
        assert!(actual == expected);
    }
}

#[test]
fn any_tensor_can_be_an_output() {
    let mut net = Net::new(3);
    let image = net.input("image", [5, 9, 8]);
    let first = net.conv(&image, 20, 1, &Window::square(1, 1));
    let active = net.activation(&first, "Silu");
    let last = net.conv(&active, 20, 20, &Window::square(3, 1));
    net.outputs(&[&last, &image, &first]);
    check(&net);

    let (inputs, model) = (net.sample(0), net.model());
    let all =
        run(&Engine::compile(&model, &EngineOptions::default()).unwrap(), &inputs, Threads::ONE);
    let options = EngineOptions { outputs: vec![first.name], ..Default::default() };
    let pruned = Engine::compile(&model, &options).unwrap();
    assert_eq!(run(&pruned, &inputs, Threads::ONE), all[2..]);
    assert!(
        pruned.profile(&slices(&inputs)).unwrap().iter().all(|step| !step.0.contains("depthwise"))
    );
}

#[test]
fn smooth_activations_keep_their_stated_accuracy() {
    use kernels::Activation::{CoarseGelu, CoarseSilu, Sigmoid, Silu, TanhGelu};
    let far = [-3e38, -1e20, -1e6, -100.0, 100.0, 1e6, 1e20, 3e38].repeat(2);
    let inputs: Vec<f32> = (-4000..4000).map(|i| i as f32 / 200.0).chain(far).collect();
    for kernels in kernels::available() {
        let (name, lanes) = (kernels.traits().name, kernels.traits().lanes);
        let pixels: Vec<_> = (0..inputs.len() as u32).step_by(lanes).collect();
        for (activation, tolerance) in [
            (Sigmoid, 2e-6),
            (Silu, 4e-6),
            (CoarseSilu, 1.2e-3),
            (TanhGelu, 4e-6),
            (CoarseGelu, 8e-4),
        ] {
            let mut values = inputs.clone();
            let cells = kernels::cells(&mut values);
            kernels.activate(
                activation,
                kernels::Destination { cells, pixels: &pixels, vectors: 1, stride: 0 },
            );
            for (x, actual) in inputs.iter().map(|&x| f64::from(x)).zip(values) {
                let cubic = (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
                let logit = if matches!(activation, TanhGelu | CoarseGelu) { cubic } else { x };
                let expected = if activation == Sigmoid { 1.0 } else { x } / (1.0 + (-logit).exp());
                // Past 20 the tolerance grows with the value.
                let error = (f64::from(actual) - expected).abs() / (expected / 20.0).max(1.0);
                assert!(error <= tolerance, "{name}: {activation:?} of {x} is {error} out");
            }
        }
    }
}

/// Equal weights and equal inputs take every partial sum to its extreme, and the input is far
/// outside the ranges that were measured.
#[test]
fn narrow_sums_neither_saturate_nor_clip() {
    for (weight, input) in [(1.0, 900.0), (-1.0, 900.0), (1.0, -900.0)] {
        let mut net = Net::new(5);
        let image = net.input("image", [200, 16, 16]);
        let weights = net.constant(&[32, 200, 1, 1], vec![weight; 32 * 200]);
        let output = net.node("Conv", &[&image, &weights], [], vec![1, 32, 16, 16]);
        net.outputs(&[&output]);
        assert!(check_narrow(&net, &[vec![input; 200 * 16 * 16]], 0.03));
    }
}

#[test]
fn ranges_survive_json_and_are_required() {
    let net = two_streams();
    let ranges = measure_ranges(&net.model(), &[net.sample(1)], Threads::ONE).unwrap();
    let text = serde_json::to_string(&ranges).unwrap();
    assert_eq!(serde_json::from_str::<Ranges>(&text).unwrap(), ranges);
    assert!(measure_ranges(&net.model(), &[], Threads::ONE).is_err());

    let options = EngineOptions { precision: Precision::Int8, ..Default::default() };
    let refusal = Engine::compile(&net.model(), &options).err();
    assert_eq!(
        matches!(refusal, Some(EngineError::NoRanges { .. })),
        Precision::Int8.is_available()
    );
}

#[test]
fn ranges_are_those_of_the_samples() {
    let mut net = Net::new(0);
    let image = net.input("image", [2, 1, 2]);
    let output = net.conv(&image, 32, 1, &Window::square(1, 1));
    net.outputs(&[&output]);
    let samples = [[4.0, 4.0, -0.03, -0.03], [-2.0, -2.0, -0.01, -0.01]].map(|s| vec![s.to_vec()]);
    let ranges = measure_ranges(&net.model(), &samples, Threads::ONE)
        .unwrap()
        .of("image", 2)
        .unwrap()
        .unwrap();
    for (range, [mean, spread]) in ranges.iter().zip([[1.0, 3.0], [-0.02, 0.01]]) {
        assert!(
            (range.spread / spread - 1.0).abs() < 0.07 && (range.mean - mean).abs() < spread / 25.0
        );
    }
}
