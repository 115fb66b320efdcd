//! A sparse hierarchy behind its linear head.

use std::time::{Duration, Instant};

use fathom_engine::{Engine, EngineOptions};

use super::{Answer, Method, Tensor};
use crate::frame::Subject;
use crate::model::{ModelFile, engine_error};
use crate::sparse::{DESCRIPTOR, Describer, Observation};
use crate::{Result, Threads};

/// A sparse model, ready to run.
pub(crate) struct SparseMethod {
    name: String,
    describer: Describer,
    head: Engine,
}

impl SparseMethod {
    pub fn new(model: &ModelFile) -> Result<Self> {
        let head = Engine::compile(&model.onnx, &EngineOptions::default())
            .map_err(engine_error(&model.name))?;
        Ok(Self { name: model.name.clone(), describer: Describer::of(model)?, head })
    }
}

impl Method for SparseMethod {
    fn answer(&self, subject: &Subject, threads: Threads) -> Result<Option<Answer>> {
        let Some(descriptors) = self.describer.describe(subject, threads)? else { return Ok(None) };
        let (start, mut outputs) = (Instant::now(), Vec::new());
        self.head
            .run(&[&descriptors.concat()], &mut outputs, Threads::ONE)
            .map_err(engine_error(&self.name))?;
        Ok(Some(Answer {
            scores: outputs.concat(),
            embedding: Vec::new(),
            network_time: start.elapsed(),
        }))
    }

    fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>> {
        let tensor = |descriptors: Vec<Vec<f32>>| {
            let values = ndarray::Array::from(descriptors.concat()).insert_axis(ndarray::Axis(0));
            Tensor { name: DESCRIPTOR.into(), values: values.into_dyn() }
        };
        Ok(self.describer.describe(subject, Threads::ONE)?.map(tensor).into_iter().collect())
    }

    fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>> {
        let mut last = Instant::now();
        let mut lap = |step: String| (step, std::mem::replace(&mut last, Instant::now()).elapsed());
        let Some(seen) = Observation::new(&self.describer.spec, subject)? else {
            return Ok(Vec::new());
        };
        let mut steps = vec![lap("preprocessing".into())];
        for (index, cue) in self.describer.spec.cues.iter().enumerate() {
            std::hint::black_box(self.describer.describe_cue(&seen, index, Threads::ONE));
            steps.push(lap(cue.name()));
        }
        Ok(steps)
    }
}
