//! Finding objects in a frame, and placing them in 3D.
//!
//! An [`ObjectFinder`] gives each object's pixels as a [`Segment`], and [`Segment::place`] makes a
//! [`Found`] of it, with its 3D box. [`Finder`] is the built-in one, which works on depth alone.

mod cluster;
mod depth_finder;
mod grid;
mod held;
mod join;
mod mask;
mod outline;
mod patch;
mod planes;
mod rectify;
mod seam;
mod segment;
mod select;
mod support;
mod upright_box;

pub use depth_finder::{Finder, FinderSettings};
use glam::{Quat, Vec3};
pub(crate) use held::held_object;
pub use segment::Segment;

use crate::frame::{Camera, Frame, Mask, Rect};
use crate::{Result, Threads};

/// The most objects reported in one frame. Past it the first are kept, and a warning is logged.
pub const MAX_OBJECTS: usize = 64;

/// Says which pixels of a frame are objects. Implement it to bring your own detector, and give it to
/// [`Pipeline::with_object_finder`](crate::Pipeline::with_object_finder), which places, tracks and
/// names what it finds. `examples/custom_finder.rs` has one.
pub trait ObjectFinder: Send {
    /// The objects in `frame`, the most wanted first. `camera` is the frame's calibration, and
    /// `threads` are those that the frame's work may use.
    fn segment(&mut self, frame: &Frame, camera: &Camera, threads: Threads)
    -> Result<Vec<Segment>>;
}

/// A plane in the optical frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plane {
    /// The unit normal, on the camera's side.
    pub normal: Vec3,
    /// The camera's height above the plane.
    pub offset_m: f32,
}

impl Plane {
    /// How far a point is above the plane.
    #[inline]
    pub fn height_m(&self, point_m: Vec3) -> f32 {
        self.normal.dot(point_m) + self.offset_m
    }
}

/// One object. Its 3D box is the smallest upright one around what is seen of it, in the optical
/// frame (x right, y down, z forward). If it has a plane, the box reaches down to that.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found {
    /// The box in the image.
    pub rect: Rect,
    /// Which pixels of `rect` are the object's, holes in its depth included.
    pub mask: Mask,
    /// The surface that it stands on, if it is known to stand on one.
    pub plane: Option<Plane>,
    /// The centre of the 3D box.
    pub position_m: [f32; 3],
    /// The box's pose as a quaternion x, y, z, w: its x is the length and its z is up.
    pub orientation: [f32; 4],
    /// Length, width and height. The length is never less than the width.
    pub size_m: [f32; 3],
}

impl Found {
    /// The direction of the box's height.
    pub(crate) fn up(&self) -> Vec3 {
        self.plane
            .map_or_else(|| Quat::from_array(self.orientation) * Vec3::Z, |plane| plane.normal)
    }
}
