//! Times the engine on any ONNX file, for `benches/network.py`.
//!
//! Takes the file, a file of f32 input sets, a file to write the outputs to, a precision or
//! `plain`, a number of threads, a number of runs and perhaps an instruction set. The first half
//! of the input sets give the ranges. Prints one line of JSON.

use std::error::Error;
use std::time::Instant;

use fathom_engine::{Engine, EngineOptions, Precision, Threads, measure_ranges};
use prost::Message;
use tract_onnx::pb::ModelProto;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, inputs, outputs, form, threads, runs, instructions @ ..] = &arguments[..] else {
        eprintln!("run this through benches/network.py");
        return Ok(());
    };
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.parse()?)
        .use_current_thread()
        .build()?;
    let threads = Threads::from(&pool);
    let model = ModelProto::decode(&*std::fs::read(model)?)?;
    let mut options = EngineOptions { plain: form == "plain", ..Default::default() };
    let shapes = Engine::compile(&model, &EngineOptions::default())?.input_shapes();
    let lengths: Vec<usize> = shapes.iter().map(|shape| shape.iter().product()).collect();
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(inputs)?);
    let samples = values.chunks_exact(lengths.iter().sum()).map(|mut set| {
        lengths.iter().filter_map(|&length| Some(set.split_off(..length)?.to_vec())).collect()
    });
    let samples: Vec<Vec<_>> = samples.collect();
    let (calibration, trials) = samples.split_at(samples.len() / 2);
    if let Ok(narrow @ (Precision::Int8 | Precision::F16)) = form.parse() {
        (options.precision, options.ranges) =
            (narrow, measure_ranges(&model, calibration, threads)?);
    }

    let start = Instant::now();
    let engine = match instructions {
        [name] => Engine::compile_for(&model, &options, name)?,
        _ => Engine::compile(&model, &options)?,
    };
    let load_ms = start.elapsed().as_secs_f64() * 1e3;
    let (mut results, mut written, mut times_ms) = (Vec::new(), Vec::new(), Vec::new());
    for (run, sample) in trials.iter().cycle().take(runs.parse()?).enumerate() {
        let inputs: Vec<_> = sample.iter().map(Vec::as_slice).collect();
        let start = Instant::now();
        engine.run(&inputs, &mut results, threads)?;
        times_ms.push(start.elapsed().as_secs_f64() * 1e3);
        if run < trials.len() {
            written.extend(results.iter().flatten());
        }
    }
    std::fs::write(outputs, bytemuck::cast_slice::<f32, u8>(&written))?;
    let steps = engine.profile(&Vec::from_iter(samples[0].iter().map(Vec::as_slice)))?;
    let steps_ms =
        Vec::from_iter(steps.into_iter().map(|(kind, time)| (kind, time.as_secs_f64() * 1e3)));
    println!(
        "{}",
        serde_json::json!({ "load_ms": load_ms, "times_ms": times_ms, "steps_ms": steps_ms })
    );
    Ok(())
}
