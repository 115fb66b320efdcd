//! Making models from data, and measuring them: the work of a workstation.
//!
//! ```
//! use fathom::dataset::{Dataset, Split};
//! use fathom::model::Recipe;
//! use fathom::{Classifier, Model, Task, learn};
//!
//! let task = Task::default();
//! let data = Dataset::open("sim".as_ref(), task.threads)?;
//! let fitted = learn::fit(&data.split(Split::Train)?, &Recipe::load("object")?, task)?;
//! let classifier = Classifier::new(Model::new(&fitted.model, &Default::default())?)?;
//! assert!(learn::evaluate(&classifier, &data.split(Split::Test)?, task)?.accuracy > 0.9);
//! # Ok::<(), fathom::Error>(())
//! ```

mod bilinear;
mod chart;
mod evaluate;
mod features;
mod fit;
mod import;
mod npy;
mod report;
mod shorten;
mod sparse;
mod study;
#[cfg(feature = "train")]
mod train;
mod trials;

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
