//! What every way of turning pixels into features has in common.

use std::time::Duration;

use ndarray::{ArrayD, ArrayView1};

use crate::frame::Subject;
use crate::{Result, Threads};

/// What a model makes of a subject.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    pub(crate) scores: Vec<f32>,
    pub(crate) embedding: Vec<f32>,
    /// The time spent in the ONNX graph.
    pub network_time: Duration,
}

impl Answer {
    /// One probability for each of the model's labels.
    pub fn scores(&self) -> ArrayView1<'_, f32> {
        (&self.scores).into()
    }

    /// A short feature vector of unit length. That of an imported classifier is empty.
    pub fn embedding(&self) -> ArrayView1<'_, f32> {
        (&self.embedding).into()
    }
}

/// One input of a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// Its name in the graph.
    pub name: String,
    /// Its values.
    pub values: ArrayD<f32>,
}

/// A model's graph with whatever comes before it.
pub(crate) trait Method: Send + Sync {
    /// `None` where the input is dead.
    fn answer(&self, subject: &Subject, threads: Threads) -> Result<Option<Answer>>;

    /// What the graph is fed; nothing where the input is dead.
    fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>>;

    /// The time of each kind of step, on this thread.
    fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>>;
}
