//! Making models from data, and measuring them.

mod augment;
mod classifier;
mod evaluate;
mod features;
mod fit;
mod import;
mod shorten;
mod taught;

pub use classifier::{Classifier, ClassifierOptions};
pub use evaluate::{Evaluation, evaluate};
pub use fit::{Fitted, fit, refit};
pub use import::import;
