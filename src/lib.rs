//! RGB-D scene and object recognition for robots.

pub mod engine;
mod error;
pub mod frame;
pub mod geometry;
pub mod source;

pub use error::{Error, Result};
