//! From frames to results.

mod pipeline;
mod recognition;

pub use pipeline::{Objects, Pipeline, Results};
pub use recognition::{Object, Recognition};
