//! RGB-D scene and object recognition for robots.

mod error;
pub mod frame;

pub use error::{Error, Result};
