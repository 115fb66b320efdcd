//! Making models from data, and measuring them.

mod augment;
mod chart;
mod classifier;
mod evaluate;
mod features;
mod fit;
mod import;
mod npy;
mod report;
mod shorten;
mod sparse;
mod study;
mod taught;
#[cfg(feature = "train")]
mod train;
mod trials;

pub(crate) use classifier::Origin;
pub use classifier::{Classifier, ClassifierOptions};
pub use evaluate::{ConfidenceBin, Evaluation, evaluate};
pub use fit::{Fitted, fit, refit};
pub use import::import;
pub use npy::save_features;
pub use report::report;
pub use sparse::CueStudy;
pub use study::{Study, Variant, study};
#[cfg(feature = "train")]
pub use train::{Epoch, TrainDevice, TrainOptions, Trained, train};
pub use trials::{Scatter, TrialResults};
