//! Results for programs and for people.

mod json;
mod messages;
mod picture;
mod recorder;
mod text;

pub use json::json_line;
pub use picture::{annotated_png, png};
pub use recorder::Recorder;
pub use text::{plain, readable};
