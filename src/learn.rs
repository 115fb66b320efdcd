//! Making models from data, and measuring them.
//!
//! ```
//! use fathom::dataset::{Dataset, Split};
//! use fathom::model::Recipe;
//! use fathom::{Classifier, Model, learn};
//!
//! let data = Dataset::open("sim".as_ref())?;
//! let fitted = learn::fit(&data.split(Split::Train)?, &Recipe::load("object")?, &())?;
//! let classifier = Classifier::new(Model::new(&fitted.model, &Default::default())?)?;
//! assert!(learn::evaluate(&classifier, &data.split(Split::Test)?, &())?.accuracy > 0.9);
//! # Ok::<(), fathom::Error>(())
//! ```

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
