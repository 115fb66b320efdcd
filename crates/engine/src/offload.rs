//! A graph on another of tract's runtimes: `tract-cuda`, for an Orin's GPU.
//!
//! That runtime keeps its stream for each thread, and cuDNN's descriptors and choice of algorithm
//! for each thread and state. So one thread keeps one state for as long as the graph lives.

#[cfg(any(feature = "cuda", test))]
mod toolkit;

use std::sync::mpsc::{Sender, channel};

use tract_core::runtime::{Runtime, State, runtime_for_name};
#[cfg(feature = "cuda")]
use tract_cuda as _;
use tract_onnx::prelude::{TVec, Tensor, TractError, TractResult, TypedModel}; // It registers itself with tract.

use super::EngineError;
use super::operator::values;
use crate::panic_text;

const NEEDS: &str =
    "it needs CUDA 12.3 or a later 12.x, with cuDNN (nvidia-jetpack, on JetPack 6.1 or 6.2)";

type Outcome<T> = Result<T, EngineError>;
type Job = (TVec<Tensor>, Sender<Outcome<Vec<Vec<f32>>>>);

/// The CUDA runtime, once its driver and libraries are known to be there and of a release that works.
pub(super) fn cuda() -> Outcome<&'static dyn Runtime> {
    #[cfg(feature = "cuda")]
    if let Some(problem) = toolkit::unsupported() {
        return Err(failed(format!("{NEEDS}, and {problem}")));
    }
    let unusable = |error: TractError| failed(format!("{NEEDS}: {}", error.root_cause()));
    let runtime = runtime_for_name("cuda")
        .map_err(unusable)?
        .ok_or_else(|| failed("this build lacks the feature `cuda`".into()))?;
    log::info!("starting the GPU; the first time, compiling its kernels takes minutes");
    Ok(runtime)
}

fn failed(problem: String) -> EngineError {
    EngineError::Gpu { problem }
}

/// `tract-cuda` panics where it cannot make its context or compile its kernels, and says why.
fn attempt<T>(work: impl FnOnce() -> TractResult<T>) -> Outcome<T> {
    let outcome = super::caught(work)
        .map_err(|panic| failed(panic_text(&*panic).unwrap_or("it panicked").into()))?;
    outcome.map_err(|error| failed(format!("{error:#}")))
}

/// A graph behind a thread of its own, which ends when this is dropped.
pub(super) struct Offloaded(Sender<Job>);

impl Offloaded {
    pub fn start(runtime: &'static dyn Runtime, model: TypedModel) -> Outcome<Self> {
        let ((jobs, queue), (prepared, news)) = (channel::<Job>(), channel());
        let serve = move || {
            let mut state = match attempt(|| runtime.prepare(model.into_decluttered()?)?.spawn()) {
                Ok(state) => state,
                Err(error) => return drop(prepared.send(Err(error))),
            };
            let _ = prepared.send(Ok(()));
            for (inputs, reply) in queue {
                let _ = reply.send(attempt(|| run(&mut *state, inputs)));
            }
        };
        let thread = std::thread::Builder::new().name("gpu".into()).spawn(serve);
        thread.map_err(|error| failed(format!("cannot start its thread: {error}")))?;
        news.recv().map_err(|_| ended())?.map(|()| Self(jobs))
    }

    pub fn run(&self, inputs: TVec<Tensor>) -> Outcome<Vec<Vec<f32>>> {
        let (reply, outputs) = channel();
        self.0.send((inputs, reply)).map_err(|_| ended())?;
        outputs.recv().map_err(|_| ended())?
    }
}

fn ended() -> EngineError {
    failed("its thread has ended".into())
}

/// An output leaves the device only when it is read, which must be on the thread that made it.
fn run(state: &mut dyn State, inputs: TVec<Tensor>) -> TractResult<Vec<Vec<f32>>> {
    let outputs = state.run(inputs.into_iter().map(Into::into).collect())?;
    outputs.iter().map(|output| Ok(values(output)?.to_vec())).collect()
}
