//! Finds objects in a depth image: the level surfaces, and what stands on them.
//!
//! [`Finder::find`] lists the stages in order; `docs/objects.md` explains them.

mod cluster;
mod grid;
mod held;
mod join;
mod mask;
mod outline;
mod patch;
mod planes;
mod rectify;
mod seam;
mod select;
mod support;

use glam::{Mat3, Quat, Vec2, Vec3};
use serde::Deserialize;

use crate::frame::{Camera, DepthImage, Mask, Rect};
use crate::{Error, Result};
use cluster::{Clusters, Piece};
use grid::Grid;
pub(crate) use held::held_object;
use planes::Planes;
use rectify::Rectifier;
use support::{Support, Supports};

/// The most objects reported in one frame. Past it the nearest are kept, and a warning is logged.
pub const MAX_OBJECTS: usize = 64;

/// Depth is read this far past the working range, so that the range's end does not cut
/// object-sized pieces off furniture.
const RANGE_MARGIN_M: f32 = 0.5;

/// Where to look for objects.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FinderSettings {
    /// The nearest and farthest depth of an object's centre.
    pub range_m: (f32, f32),
    /// Up, in the optical frame. `None` estimates it in each frame, for a roughly upright camera
    /// that may look as steeply as straight down.
    pub up: Option<Vec3>,
    /// The longest side of an object. Anything larger is furniture.
    pub max_size_m: f32,
}

impl Default for FinderSettings {
    fn default() -> Self {
        Self { range_m: (0.1, 2.5), up: None, max_size_m: 0.55 }
    }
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

/// One object. Its 3D box is the smallest upright one around what is seen of it, standing on its
/// plane, in the optical frame (x right, y down, z forward).
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// The box in the image.
    pub rect: Rect,
    /// Which pixels of `rect` are the object's, holes in its depth included.
    pub mask: Mask,
    /// The surface that it stands on.
    pub plane: Plane,
    /// The centre of the 3D box.
    pub position_m: [f32; 3],
    /// The box's pose as a quaternion x, y, z, w: its x is the length and its z is up.
    pub orientation: [f32; 4],
    /// Length, width and height. The length is never less than the width.
    pub size_m: [f32; 3],
}

/// Finds objects, reusing its buffers. No frame's answer depends on an earlier frame.
///
/// ```
/// use fathom::geometry::{Finder, FinderSettings};
/// use fathom::source::sim::Sim;
///
/// let (frame, truth) = Sim::new(1).render(0);
/// let mut finder = Finder::new(FinderSettings::default())?;
/// let found = finder.find(frame.depth(), &frame.camera("finding objects")?);
/// assert_eq!(found.len(), truth.len());
/// # Ok::<(), fathom::Error>(())
/// ```
pub struct Finder {
    settings: FinderSettings,
    grid: Grid,
    planes: Planes,
    supports: Supports,
    clusters: Clusters,
    rectifier: Option<Rectifier>,
    warned_of_excess: bool,
}

impl Finder {
    /// Checks the settings.
    pub fn new(mut settings: FinderSettings) -> Result<Self> {
        let (near, far) = settings.range_m;
        if !(near >= 0.0 && near < far && far.is_finite()) {
            let problem = format!("{near},{far} is not near,far in metres with 0 <= near < far");
            return Err(Error::setting("range", problem));
        }
        if !(0.05..=5.0).contains(&settings.max_size_m) {
            let problem = format!("{} is outside 0.05 to 5 metres", settings.max_size_m);
            return Err(Error::setting("largest object size", problem));
        }
        if let Some(up) = &mut settings.up {
            let problem = format!("{up} is not a direction; a level camera's is 0,-1,0");
            *up = up.try_normalize().ok_or_else(|| Error::setting("up", problem))?;
        }
        Ok(Self {
            settings,
            grid: Grid::default(),
            planes: Planes::default(),
            supports: Supports::default(),
            clusters: Clusters::default(),
            rectifier: None,
            warned_of_excess: false,
        })
    }

    /// The objects in a depth image, nearest first.
    pub fn find(
        &mut self,
        depth: &DepthImage,
        camera: &Camera,
    ) -> heapless::Vec<Found, MAX_OBJECTS> {
        let (lens, bounds) = (camera.intrinsics, depth.bounds());
        if !Rectifier::is_needed(&lens, bounds) {
            return self.find_by_pinhole(depth, &Camera { intrinsics: lens.pinhole(), ..*camera });
        }
        let kept = self.rectifier.take().filter(|kept| kept.is_for(&lens, bounds));
        let mut rectifier = kept.unwrap_or_else(|| Rectifier::new(lens, bounds));
        let camera = Camera { intrinsics: rectifier.pinhole, ..*camera };
        let found = self.find_by_pinhole(rectifier.rectify(depth), &camera);
        let rectifier = self.rectifier.insert(rectifier);
        let in_the_raw_image = |found: Found| {
            let (rect, mask) = rectifier.distort(found.rect, &found.mask)?;
            Some(Found { rect, mask, ..found })
        };
        found.into_iter().filter_map(in_the_raw_image).collect()
    }

    fn find_by_pinhole(
        &mut self,
        depth: &DepthImage,
        camera: &Camera,
    ) -> heapless::Vec<Found, MAX_OBJECTS> {
        let Self { settings, grid, planes, supports, clusters, .. } = self;
        grid.sample(depth, camera, settings.range_m.1 + RANGE_MARGIN_M);
        planes.fit(grid);
        supports.survey(grid, planes, settings);
        let pieces = clusters.gather(grid, supports, settings.max_size_m);
        let mut objects = join::join(pieces);

        objects.retain(|piece| select::is_object(piece, &supports.list, settings));
        objects.sort_by(|a, b| a.depth_m().total_cmp(&b.depth_m()));

        if objects.len() > MAX_OBJECTS && !std::mem::replace(&mut self.warned_of_excess, true) {
            log::warn!("{} objects in view; keeping the nearest {MAX_OBJECTS}", objects.len());
        }
        let describe = |piece: &Piece| {
            let support = &supports.list[piece.support];
            let (rect, mask) = mask::trace(piece, support, grid, depth, camera)?;
            let (position_m, orientation, size_m) = upright_box(piece, support);
            Some(Found { rect, mask, plane: support.plane, position_m, orientation, size_m })
        };
        objects.iter().filter_map(describe).take(MAX_OBJECTS).collect()
    }

    /// The nearest and farthest depth of an object's centre.
    pub(crate) fn range_m(&self) -> (f32, f32) {
        self.settings.range_m
    }

    /// The support planes of the last frame given to [`find`](Self::find), highest first.
    pub fn planes(&self) -> impl Iterator<Item = Plane> + '_ {
        self.supports.list.iter().map(|support| support.plane)
    }
}

impl std::fmt::Debug for Finder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Finder").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// The centre, pose and sides of a piece's box.
fn upright_box(piece: &Piece, support: &Support) -> ([f32; 3], [f32; 4], [f32; 3]) {
    let (centre, mut along, sides) =
        piece.outline.smallest_rectangle(piece.points.iter().map(|point| point.at_m));
    if along.x < 0.0 {
        along = -along;
    }
    // The outermost samples lie, on average, a little inside the object's true edge.
    let sides: Vec2 = sides + 0.5 * piece.spacing_m;
    let axes = support.axes;
    let position = support.point_m(centre.extend(piece.top_m / 2.0));
    let pose =
        Mat3::from_cols(axes * along.extend(0.0), axes * along.perp().extend(0.0), axes.z_axis);
    let pose = Quat::from_mat3(&pose).normalize();
    let pose = if pose.w < 0.0 { -pose } else { pose };
    (position.into(), pose.into(), sides.extend(piece.top_m).into())
}
