//! Steps of SGD and Adam on one long vector of weights, and the schedule of their rates.

use burn_tensor::{Device, Tensor, TensorData};

use super::device::download;
use crate::Result;
use crate::model::{Optimizer, Schedule, TrainSpec};

/// The share of a run over which the rates rise.
const WARM_UP: f32 = 0.05;
/// How slowly Adam's mean of the squared gradients moves.
const SQUARES_MOMENTUM: f32 = 0.999;

/// Weights, and the running means of their gradients and of those squared.
pub(super) type Stored = [Vec<f32>; 3];

/// Weights that have taken no step.
pub(super) fn at_rest(values: Vec<f32>) -> Stored {
    let zeros = vec![0.0; values.len()];
    [values, zeros.clone(), zeros]
}

/// [`Stored`], on the device.
pub(super) struct Descent {
    pub values: Tensor<1>,
    velocity: Tensor<1>,
    squares: Tensor<1>,
}

impl Descent {
    pub fn upload(stored: Stored, device: &Device) -> Self {
        let [values, velocity, squares] = stored.map(|part| {
            let shape = [part.len()];
            Tensor::from_data(TensorData::new(part, shape), device)
        });
        Self { values, velocity, squares }
    }

    pub fn download(&self) -> Result<Stored> {
        let read = |part: &Tensor<1>| download(part.clone());
        Ok([read(&self.values)?, read(&self.velocity)?, read(&self.squares)?])
    }

    /// Steps the softmax layers. `pace` is the schedule's factor.
    pub fn step_heads(&mut self, gradient: Tensor<1>, spec: &TrainSpec, pace: f32) {
        self.velocity = self.velocity.clone() * spec.momentum + gradient;
        self.values = self.values.clone() - self.velocity.clone() * (spec.head_rate * pace);
    }

    /// Takes the streams' `count`th step, counted from 1.
    pub fn step_streams(&mut self, gradient: Tensor<1>, spec: &TrainSpec, pace: f32, count: usize) {
        let excess = (gradient.clone().square().sum().sqrt() / spec.clip).clamp_min(1.0);
        let gradient = gradient / excess;
        self.velocity = self.velocity.clone() * spec.momentum + gradient.clone();
        let mut direction = self.velocity.clone();
        if spec.optimizer == Optimizer::Adam {
            self.squares = self.squares.clone() * SQUARES_MOMENTUM + gradient.square();
            // Turns a decaying sum into a mean.
            let share = |momentum: f32| (1.0 - momentum) / (1.0 - momentum.powf(count as f32));
            let size = (self.squares.clone() * share(SQUARES_MOMENTUM)).sqrt() + 1e-8;
            direction = direction * share(spec.momentum) / size;
        }
        let rate = spec.rate * pace;
        self.values = self.values.clone() * (1.0 - rate * spec.weight_decay) - direction * rate;
    }
}

/// The factor on the rates when a share `done` of the run is over.
pub(super) fn pace(schedule: Schedule, done: f32) -> f32 {
    match schedule {
        Schedule::Constant => 1.0,
        Schedule::Cosine => {
            (done / WARM_UP).min((done * std::f32::consts::FRAC_PI_2).cos().powi(2))
        }
    }
}
