//! The `[train]` section of a recipe. Only `fathom train` reads it.

use serde::{Deserialize, Serialize};

use super::input::first_broken;

/// How the streams' gradients become steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Optimizer {
    /// Stochastic gradient descent with momentum, as in the paper.
    #[default]
    Sgd,
    /// Adam, which learns sooner from random weights.
    Adam,
}

/// How the learning rates change over a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Schedule {
    /// They rise over the first twentieth, and fall to 0 along half a cosine.
    #[default]
    Cosine,
    /// They stay as given.
    Constant,
}

/// What is passed down where a branch's gradient meets that of the later layers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GradientRule {
    /// Their sum: the chain rule, for the sum of the branches' losses.
    #[default]
    Sum,
    /// Their product, element by element (Zaki et al., equations 6 and 7).
    Product,
}

/// How to fine-tune.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TrainSpec {
    /// The most passes over the data that change the streams.
    pub epochs: usize,
    /// Passes before those, which change only the branches' softmax layers.
    pub head_epochs: usize,
    /// Samples a step.
    pub batch: usize,
    /// How the streams are stepped. The softmax layers always use SGD.
    pub optimizer: Optimizer,
    /// The streams' learning rate.
    pub rate: f32,
    /// The softmax layers' learning rate.
    pub head_rate: f32,
    /// The share of the last step that carries over.
    pub momentum: f32,
    /// Each step takes this, times the rate, off each of the streams' weights.
    pub weight_decay: f32,
    /// The streams' gradient is scaled down to this norm where it is longer.
    pub clip: f32,
    /// How the rates change.
    pub schedule: Schedule,
    /// How gradients meet at a tap.
    pub gradients: GradientRule,
    /// The share of each class that is held out, where the data set has no validation split.
    pub validation: f32,
    /// Training stops after so many epochs with no better validation loss.
    pub patience: usize,
    /// Decides the validation groups, the order of the samples and their augmentation.
    pub seed: u64,
}

impl Default for TrainSpec {
    fn default() -> Self {
        Self {
            epochs: 20,
            head_epochs: 1,
            batch: 32,
            optimizer: Optimizer::default(),
            rate: 0.001,
            head_rate: 0.1,
            momentum: 0.9,
            weight_decay: 0.0005,
            clip: 5.0,
            schedule: Schedule::default(),
            gradients: GradientRule::default(),
            validation: 0.15,
            patience: 6,
            seed: 0,
        }
    }
}

impl TrainSpec {
    pub(super) fn check(&self) -> Result<(), String> {
        let positive = |value: f32| value.is_normal() && value > 0.0;
        first_broken(&[
            (self.epochs <= 100_000, "train.epochs must be 100000 at most"),
            (self.head_epochs <= 1000, "train.head_epochs must be 1000 at most"),
            ((1..=4096).contains(&self.batch), "train.batch must be 1 to 4096"),
            (positive(self.rate), "train.rate must be above 0"),
            (positive(self.head_rate), "train.head_rate must be above 0"),
            ((0.0..1.0).contains(&self.momentum), "train.momentum must be from 0 to below 1"),
            ((0.0..=1.0).contains(&self.weight_decay), "train.weight_decay must be 0 to 1"),
            (positive(self.clip), "train.clip must be above 0"),
            ((0.01..=0.5).contains(&self.validation), "train.validation must be 0.01 to 0.5"),
            (self.patience > 0, "train.patience must be 1 or more"),
        ])
    }
}
