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
//! `Objects::Name(Classifier::objects("my-folder")?)` names the objects as well.
//!
//! | to | see |
//! | --- | --- |
//! | bring your own camera | [`source::Source`], or [`Frame::from_arrays`] and [`Pipeline::recognise`] |
//! | bring your own masks | [`geometry::ObjectFinder`] |
//! | show, record or publish results | [`output`] |
//! | teach while running | [`Pipeline::watch`] and [`teach`] |
//! | name one picture | [`Classifier`] |
//! | choose the threads | [`Workers`]; by default, work goes to the current `rayon` pool |
//! | make and measure a model | `learn`, with the feature `workstation` |
//!
//! `docs/library.md` lists the features. Items that this documentation leaves out serve Fathom's
//! own programs and benchmarks, and may change.

// A build with fewer features leaves some shared code unused. The full build is linted for that.
#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports))]

pub mod dataset;
mod error;
#[doc(hidden)]
pub mod files;
pub mod frame;
pub mod geometry;
mod heads;
#[cfg(feature = "workstation")]
pub mod learn;
pub mod model;
pub mod output;
mod prepare;
pub mod recognise;
pub mod runtime;
mod simd;
pub mod source;
#[doc(hidden)]
pub mod sparse;
mod task;
pub mod teach;
mod wire;
mod workers;

pub use error::{Error, ErrorKind, Result, spell_hints_with};
#[doc(hidden)]
pub use fathom_engine::is_catching_panics;
pub use fathom_engine::{Device, Precision, Threads};
pub use frame::Frame;
pub use ndarray;
pub use recognise::{Classifier, Model, ModelOptions, Prediction, Recognition};
pub use runtime::{Objects, Pipeline};
pub use task::{Progress, Task};
pub use workers::Workers;
