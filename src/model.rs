//! The model file, the recipes that describe one, and the backbones that it is built on.

pub(crate) mod backbone;
mod builtin;
mod engine_error;
mod file;
mod foreign;
pub(crate) mod graph;
mod hub;
mod import;
mod input;
mod metadata;
mod name;
mod protobuf;
mod recipe;
mod sparse;
mod training;

pub(crate) use engine_error::engine_error;
pub use file::{MAX_MODEL_BYTES, ModelFile};
pub(crate) use import::imported_graph;
pub use input::{DepthEncoding, DepthSpec, InputSpec, Layout};
pub(crate) use metadata::check_labels;
pub use metadata::{
    Branch, FORMAT_VERSION, KnownAnswer, MAX_CLASSES, Metadata, MethodKind, Pooling,
};
pub use name::{BuiltInModel, ModelName};
pub use recipe::{AugmentSpec, BackboneSpec, BranchSpec, ElmForm, HeadSpec, Recipe, Taps};
pub use sparse::{CodePooling, Cue, LayerSpec, SparseSpec};
pub use training::{GradientRule, Optimizer, Schedule, TrainSpec};

pub use crate::frame::Target;

/// The name of the output that holds one probability a label.
pub const SCORES: &str = "scores";
/// The name of the output that holds the short feature vector.
pub const EMBEDDING: &str = "embedding";
