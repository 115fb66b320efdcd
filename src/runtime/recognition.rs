//! What Fathom makes of a frame.

use std::sync::Arc;
use std::time::Duration;

use crate::Prediction;
use crate::frame::Frame;
use crate::geometry::{Found, MAX_OBJECTS};

/// The scene and the objects in one frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recognition {
    /// How many results came before it.
    pub index: u64,
    /// The frame.
    pub frame: Arc<Frame>,
    /// From when the frame arrived, or was in memory, to this result.
    pub latency: Duration,
    /// The room or place, unless the pipeline has no scene classifier.
    pub scene: Option<Scene>,
    /// What stands on the frame's support planes.
    pub objects: heapless::Vec<Object, MAX_OBJECTS>,
}

/// The room or place in a frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scene {
    /// What it is.
    pub prediction: Prediction,
    /// How long before this frame the label was last confirmed.
    pub label_age: Duration,
}

/// An object in a frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Object {
    /// Stays the same while the object is tracked; without tracking, its place in the list.
    pub id: u64,
    /// What it is. The label is `None` where it is unknown.
    pub prediction: Prediction,
    /// How long before this frame the label was last confirmed.
    pub label_age: Duration,
    /// Its box, mask, plane and 3D box.
    pub found: Found,
}
