//! Results for programs and for people.
//!
//! Anything that takes results is an [`Output`], and [`Outputs`] hands each result to several.
//!
//! ```
//! use fathom::output::{Lines, Outputs, json_line};
//! use fathom::{Objects, Pipeline, source};
//!
//! let results = Pipeline::new(None, Objects::Find)?.run(source::open("sim", &Default::default())?);
//! let mut outputs = Outputs::new(results.health(), Default::default());
//! outputs.add(Lines::new(std::io::stdout(), json_line, &outputs)?)?;
//! for result in results.take(2) {
//!     outputs.write(&result?)?;
//! }
//! outputs.finish()?;
//! # Ok::<(), fathom::Error>(())
//! ```

mod json;
mod lines;
#[cfg(any(feature = "recordings", feature = "ros"))]
mod messages;
mod outputs;
mod picture;
mod queue;
#[cfg(feature = "recordings")]
mod recorder;
#[cfg(feature = "ros")]
mod ros;
mod text;
#[cfg(feature = "viewer")]
mod viewer;

pub use json::json_line;
pub use lines::Lines;
pub use outputs::Outputs;
#[doc(hidden)]
pub use picture::save_picture;
pub use picture::{annotated, annotated_png};
#[doc(hidden)]
pub use queue::Queue;
#[cfg(feature = "recordings")]
pub use recorder::Recorder;
#[cfg(feature = "ros")]
pub use ros::{Ros, RosSettings};
pub use text::{plain, readable};
#[cfg(feature = "viewer")]
pub use viewer::{Viewer, ViewerAddress};

use crate::{Recognition, Result};

/// Something that takes a run's results. Implement it to send them to your own robot, and add it to
/// [`Outputs`]. `examples/custom_finder.rs` has one.
pub trait Output: Send + 'static {
    /// Takes the next result. After an error it is given no more.
    fn write(&mut self, result: &Recognition) -> Result<()>;

    /// Completes what was written. It is called once, after the last result.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether [`write`](Self::write) may be slow, or wait for anything. If so, [`Outputs`] calls it
    /// on a thread of its own, so that it cannot hold up a live frame.
    fn may_wait(&self) -> bool {
        true
    }
}
