//! The hierarchical sparse shape descriptor of Yu, Tseng and Fu (2012).
//!
//! Models use it through [`Model`](crate::Model). Its parts are public so that they can be checked
//! against other implementations, and may change between releases.

mod cloud;
mod coder;
mod describer;
mod dictionary;
mod hierarchy;
mod histograms;
mod observation;
mod pictures;
mod plane;
mod saliency;
mod signals;
mod spin;

pub use cloud::Cloud;
pub use coder::{Coder, Codes, Penalty};
pub(crate) use describer::DESCRIPTOR;
pub use describer::Describer;
pub(crate) use dictionary::batch_size;
pub use dictionary::learn_dictionary;
pub use hierarchy::{Hierarchy, Sight};
pub use histograms::{fpfh, vfh};
pub use observation::Observation;
pub use spin::SpinGrid;

pub use crate::heads::svm;

#[cfg(test)]
mod tests;
