//! Results for programs and for people.

mod json;
mod messages;
mod picture;
mod recorder;
mod ros;
mod text;
mod viewer;

pub use json::json_line;
pub use picture::{annotated, annotated_png, save_picture};
pub use recorder::Recorder;
pub use ros::{Ros, RosSettings};
pub use text::{plain, readable};
pub use viewer::{Viewer, ViewerAddress};
