//! Teaching new objects and places: choosing their views, storing them, and naming by them.
//!
//! A [`Sitting`] collects the views of one thing from a stream of results. A [`TaughtFolder`]
//! stores them as a [`Lesson`]. [`Classifier::objects`](crate::Classifier::objects) learns such a
//! folder, and a [`Teacher`] does all three for a pipeline that is running.

mod cache;
mod diverse_views;
mod embeddings;
mod folder;
mod head;
mod open;
mod reload;
mod teacher;
mod view_collector;

pub use folder::{Forgotten, Lesson, RESTORABLE_DAYS, TaughtFolder};
pub use teacher::{DEFAULT_VIEWS, Teacher};
pub use view_collector::{MAX_VIEWS, Pick, Sitting};
