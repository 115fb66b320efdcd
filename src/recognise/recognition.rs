//! What Fathom makes of a frame.

use std::sync::Arc;
use std::time::Duration;

use ndarray::Array2;

use crate::Prediction;
use crate::frame::Frame;
use crate::geometry::Found;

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
    /// The objects, nearest first, or in the order that a finder of your own gave them.
    pub objects: Vec<Object>,
}

impl Recognition {
    /// An object's mask over the whole frame, indexed by `[row, column]`. `object.found.mask.view()`
    /// is the part inside its box, with no copy.
    pub fn mask(&self, object: &Object) -> Array2<bool> {
        let (Found { rect, mask, .. }, bounds) = (&object.found, self.frame.bounds());
        let mut whole = Array2::default((bounds.height(), bounds.width()));
        for ((y, x), &inside) in mask.view().indexed_iter() {
            whole.get_mut((rect.y0 + y, rect.x0 + x)).into_iter().for_each(|pixel| *pixel = inside);
        }
        whole
    }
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
