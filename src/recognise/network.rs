//! A compiled graph behind its preprocessing. Imported classifiers run through this too.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use fathom_engine::{Engine, EngineOptions};
use tract_onnx::pb::ModelProto;

use crate::frame::Subject;
use crate::model::{EMBEDDING, InputSpec, SCORES, engine_error};
use crate::prepare::Prepared;
use crate::recognise::{Answer, Method, Tensor};
use crate::{Result, Threads};

pub(crate) struct Network {
    name: String,
    input: InputSpec,
    outputs: Vec<String>,
    pub engine: Engine,
    /// As many as have ever been in use at once.
    idle: Mutex<Vec<Prepared>>,
}

impl Network {
    pub fn new(
        name: &str,
        onnx: &ModelProto,
        input: &InputSpec,
        options: &EngineOptions,
    ) -> Result<Self> {
        let engine = Engine::compile(onnx, options).map_err(engine_error(name))?;
        let (name, input, outputs) = (name.into(), input.clone(), options.outputs.clone());
        Ok(Self { name, input, outputs, engine, idle: Mutex::default() })
    }

    /// The outputs that were asked for.
    pub fn run_inputs(&self, inputs: &[&[f32]], threads: Threads) -> Result<Vec<Vec<f32>>> {
        let mut outputs = Vec::new();
        self.engine.run(inputs, &mut outputs, threads).map_err(engine_error(&self.name))?;
        Ok(outputs)
    }

    /// Calls `work` with the subject's inputs, unless they are dead.
    pub fn with_inputs<T>(
        &self,
        subject: &Subject,
        threads: Threads,
        work: impl FnOnce(&[&[f32]]) -> Result<T>,
    ) -> Result<Option<T>> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut prepared = idle().pop().unwrap_or_default();
        let alive = prepared.fill(&self.input, subject, threads)?;
        let result = alive.then(|| work(&prepared.inputs(&self.input))).transpose();
        idle().push(prepared);
        result
    }
}

impl Method for Network {
    fn answer(&self, subject: &Subject, threads: Threads) -> Result<Option<Answer>> {
        self.with_inputs(subject, threads, |inputs| {
            let start = Instant::now();
            let mut outputs = self.run_inputs(inputs, threads)?;
            let network_time = start.elapsed();
            let mut take = |name: &str| {
                let place = self.outputs.iter().position(|output| output == name);
                place.map(|place| std::mem::take(&mut outputs[place])).unwrap_or_default()
            };
            Ok(Answer { scores: take(SCORES), embedding: take(EMBEDDING), network_time })
        })
    }

    fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>> {
        let InputSpec { width, height, .. } = self.input;
        let tensor = |((name, channels), values): ((&str, usize), &&[f32])| {
            let value = |(_, c, y, x)| values[(c * height + y) * width + x];
            let values = ndarray::Array4::from_shape_fn((1, channels, height, width), value);
            Tensor { name: name.into(), values: values.into_dyn() }
        };
        let tensors = |inputs: &[&[f32]]| {
            Ok(self.input.tensors().into_iter().zip(inputs).map(tensor).collect())
        };
        Ok(self.with_inputs(subject, Threads::ONE, tensors)?.unwrap_or_default())
    }

    fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>> {
        let start = Instant::now();
        let steps = self.with_inputs(subject, Threads::ONE, |inputs| {
            let mut steps = vec![("preprocessing".into(), start.elapsed())];
            steps.extend(self.engine.profile(inputs).map_err(engine_error(&self.name))?);
            Ok(steps)
        });
        Ok(steps?.unwrap_or_default())
    }
}
