//! The model file, the recipes that describe one, and the backbones that it is built on.

pub(crate) mod backbone;
mod builtin;
mod file;
mod foreign;
pub(crate) mod graph;
mod hub;
mod import;
mod input;
mod metadata;
mod protobuf;
mod recipe;
mod sparse;
mod training;

pub use crate::frame::Target;
pub use builtin::is_built_in;
pub(crate) use file::MAX_MODEL_BYTES;
pub use file::ModelFile;
pub(crate) use import::imported_graph;
pub use input::{DepthEncoding, DepthSpec, InputSpec, Layout};
pub(crate) use metadata::check_labels;
pub use metadata::{
    Branch, FORMAT_VERSION, KnownAnswer, MAX_CLASSES, Metadata, MethodKind, Pooling,
};
pub use recipe::{AugmentSpec, BackboneSpec, BranchSpec, ElmForm, HeadSpec, Recipe, Taps};
pub use sparse::{CodePooling, Cue, LayerSpec, SparseSpec};
pub use training::{GradientRule, Optimizer, Schedule, TrainSpec};

/// The name of the output that holds one probability a label.
pub const SCORES: &str = "scores";
/// The name of the output that holds the short feature vector.
pub const EMBEDDING: &str = "embedding";
