//! Naming things at run time: a compiled [`Model`], a [`Classifier`] on it, and their answers.

mod classifier;
mod method;
mod model;
mod name;
mod network;
mod prediction;
mod recognition;
mod sparse_method;
mod taught_head;

pub use classifier::{Classifier, ClassifierOptions};
pub(crate) use classifier::{Examples, Origin};
pub(crate) use method::Method;
pub use method::{Answer, Tensor};
pub use model::{Model, ModelOptions};
pub use name::ClassifierName;
pub(crate) use network::Network;
pub use prediction::Prediction;
pub use recognition::{Object, Recognition, Scene};
pub(crate) use taught_head::{TaughtClass, TaughtHead, size_m};
