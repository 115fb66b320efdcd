//! From frames to results.

mod glance;
mod health;
mod matching;
mod opinion;
mod pipeline;
mod recognition;
mod tracker;

pub use health::{Health, HealthReport, Latency};
pub use pipeline::{Objects, Pipeline, Results};
pub use recognition::{Object, Recognition, Scene};
