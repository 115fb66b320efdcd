//! From frames to results.

mod background;
mod calibration_check;
mod glance;
mod health;
mod matching;
mod opinion;
mod pipeline;
mod recognition;
mod reload;
mod sitting;
mod teacher;
mod tracker;
mod variety;

pub(crate) use background::yield_to_frames;
pub use health::{Health, HealthReport, Latency};
pub use pipeline::{Objects, Pipeline, Results};
pub use recognition::{Object, Recognition, Scene};
pub use sitting::{MAX_VIEWS, Pick, Sitting};
pub use teacher::{DEFAULT_VIEWS, Teacher};
