//! From frames to results. To follow one frame through, read `pipeline.rs`.

mod calibration_check;
mod finding;
mod health;
mod heat;
mod label_votes;
mod matching;
mod pipeline;
mod results;
mod tracker;
mod usage;

pub use health::{Health, HealthReport, Latency};
pub use heat::Heat;
pub use pipeline::{Objects, Pipeline};
pub use results::Results;
pub use usage::Usage;

#[doc(no_inline)]
pub use crate::recognise::{Object, Recognition, Scene};
#[doc(no_inline)]
pub use crate::teach::{Pick, Sitting, Teacher};
