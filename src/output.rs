//! Results for programs and for people.

mod json;
mod picture;
mod text;

pub use json::json_line;
pub use picture::annotated_png;
pub use text::{plain, readable};
