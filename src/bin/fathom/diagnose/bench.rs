//! Timing a model on frames in memory.

use std::time::Instant;

use fathom::frame::{Frame, Subject};
use fathom::runtime::Latency;
use fathom::source::sim::{Kind, Sim};
use fathom::{Model, Precision, Prediction, Result, Threads};
use serde::Serialize;

use crate::errors;

const WARM_UP: usize = 10;

/// How long a model takes, in milliseconds.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The median for all of the ONNX graph.
    pub network_ms: f64,
    /// The median from a frame in memory to its label.
    pub frame_ms: f64,
    /// The 99th percentile of that.
    pub frame_p99_ms: f64,
    /// How many frames were timed.
    pub frames: usize,
    /// The threads that it had.
    pub threads: usize,
    /// The arithmetic.
    pub precision: Precision,
}

/// A few different simulated frames of 640x480, each with an object in its middle.
pub fn bench_frames(threads: Threads) -> Vec<Frame> {
    (0..)
        .zip(Kind::ALL)
        .map(|(seed, kind)| Sim::alone(kind, seed).render_on(threads, 0).0)
        .collect()
}

/// Times `count` runs on `frames` in turn. Each starts from pixels.
pub fn bench(model: &Model, frames: &[Frame], count: usize, threads: Threads) -> Result<Timing> {
    let (mut network, mut whole) = (Vec::new(), Vec::new());
    for frame in frames.iter().cycle().take(count.saturating_add(WARM_UP)) {
        let start = Instant::now();
        let Some(answer) = model.answer(&frame.into(), threads)? else { continue };
        std::hint::black_box(Prediction::of(
            &model.metadata().labels,
            answer.scores().as_slice().unwrap_or_default(),
            0.0,
        ));
        whole.push(start.elapsed());
        network.push(answer.network_time);
    }
    if whole.len() <= WARM_UP {
        return Err(errors::setting(
            "bench",
            "there is no frame with live colour and depth to time",
        ));
    }
    let frames = whole.len() - WARM_UP;
    let [network, whole] = [network, whole].map(|mut times| Latency::of(times.split_off(WARM_UP)));
    Ok(Timing {
        network_ms: network.p50,
        frame_ms: whole.p50,
        frame_p99_ms: whole.p99,
        frames,
        threads: threads.count(),
        precision: model.precision(),
    })
}

/// The median milliseconds of each kind of step over `count` runs on one thread, longest first.
pub fn profile(model: &Model, frames: &[Frame], count: usize) -> Result<Vec<(String, f64)>> {
    let mut times = std::collections::BTreeMap::<_, Vec<_>>::new();
    for frame in frames.iter().cycle().take(count) {
        for (step, time) in model.profile(&Subject::from(frame))? {
            times.entry(step).or_default().push(time);
        }
    }
    let mut medians: Vec<_> =
        times.into_iter().map(|(step, times)| (step, Latency::of(times).p50)).collect();
    medians.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(medians)
}
