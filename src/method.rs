//! What every way of turning pixels into features has in common.

use std::time::Duration;

use crate::Result;
use crate::engine::Spread;
use crate::frame::Subject;

/// What a model makes of a subject.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    /// One probability for each of the model's labels.
    pub scores: Vec<f32>,
    /// A short feature vector of unit length. An imported classifier has none.
    pub embedding: Vec<f32>,
    /// The time spent in the ONNX graph.
    pub network_time: Duration,
}

/// One input of a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// Its name in the graph.
    pub name: String,
    /// Its values.
    pub values: ndarray::ArrayD<f32>,
}

/// A model's graph with whatever comes before it.
pub(crate) trait Method: Send + Sync {
    /// `None` where the input is dead.
    fn answer(&self, subject: &Subject, spread: Spread) -> Result<Option<Answer>>;

    /// What the graph is fed; nothing where the input is dead.
    fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>>;

    /// The time of each kind of step, on this thread.
    fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>>;
}
