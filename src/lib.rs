//! RGB-D scene and object recognition for robots.
//!
//! Open a source, load what names things, and loop over the results:
//!
//! ```
//! use fathom::{Classifier, Objects, Pipeline, source};
//!
//! let frames = source::open("sim", &Default::default())?;
//! let pipeline = Pipeline::new(Some(Classifier::scenes("scene")?), Objects::Find)?;
//! for result in pipeline.run(frames).take(2) {
//!     let result = result?;
//!     println!("{:?}", result.scene);
//!     for object in &result.objects {
//!         println!("{:?} at {:?}", object.prediction.label, object.found.position_m);
//!     }
//!     assert!(!result.objects.is_empty());
//! }
//! # Ok::<(), fathom::Error>(())
//! ```
//!
//! `Objects::Name(Classifier::objects("my-folder")?)` names the objects as well. Work is spread
//! over the current `rayon` pool.
//!
//! | to | see |
//! | --- | --- |
//! | bring your own camera | [`source::Source`], or hand frames to [`Pipeline::recognise`] |
//! | teach while running | [`Pipeline::watch`] |
//! | name one picture | [`Classifier`] |
//! | make and measure a model | [`learn`] |
//! | show, record or publish results | [`output`] |

mod bilinear;
pub mod board;
mod classify;
pub mod dataset;
pub mod diagnose;
pub mod engine;
mod error;
pub mod files;
pub mod frame;
pub mod geometry;
pub mod learn;
mod loaded;
mod method;
pub mod model;
pub mod output;
mod prepare;
mod progress;
pub mod runtime;
mod simd;
pub mod source;
#[doc(hidden)]
pub mod sparse;
mod wire;

pub use error::{Error, Result};
pub use frame::Frame;
pub use learn::Classifier;
pub use loaded::{Model, ModelOptions, Prediction};
pub use method::{Answer, Tensor};
pub use progress::Progress;
pub use runtime::{Objects, Pipeline, Recognition};
