//! The finder that needs depth alone: the level surfaces, and what stands on them.
//!
//! `Finder::segment_by_pinhole` lists the stages in order; `docs/objects.md` explains them.

use glam::Vec3;
use serde::Deserialize;

use super::cluster::{Clusters, Piece};
use super::grid::Grid;
use super::planes::Planes;
use super::rectify::Rectifier;
use super::support::Supports;
use super::upright_box::Points;
use super::{Found, MAX_OBJECTS, ObjectFinder, Plane, Segment, join, mask, select};
use crate::error::Hint;
use crate::frame::{Camera, DepthImage, Frame};
use crate::{Error, Result, Threads};

/// Depth is read this far past the working range, so that the range's end does not cut
/// object-sized pieces off furniture.
const RANGE_MARGIN_M: f32 = 0.5;

/// Where to look for objects.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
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

impl FinderSettings {
    /// The same, with this [`range_m`](Self::range_m).
    pub fn with_range(self, range_m: (f32, f32)) -> Self {
        Self { range_m, ..self }
    }

    /// The same, with this [`up`](Self::up).
    pub fn with_up(self, up: Option<Vec3>) -> Self {
        Self { up, ..self }
    }

    /// The same, with this [`max_size_m`](Self::max_size_m).
    pub fn with_max_size(self, max_size_m: f32) -> Self {
        Self { max_size_m, ..self }
    }
}

/// Finds what stands on level surfaces, from depth alone. It reuses its buffers, but no frame's
/// answer depends on an earlier frame.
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
            let problem = format!("{up} is not a direction").hint("a level camera's is 0,-1,0");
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
    pub fn find(&mut self, depth: &DepthImage, camera: &Camera) -> Vec<Found> {
        let segments = self.segment_depth(depth, camera).into_iter();
        segments.filter_map(|segment| segment.place(depth, camera, None)).collect()
    }

    fn segment_depth(&mut self, depth: &DepthImage, camera: &Camera) -> Vec<Segment> {
        let (lens, bounds) = (camera.intrinsics, depth.bounds());
        if !Rectifier::is_needed(&lens, bounds) {
            return self
                .segment_by_pinhole(depth, &Camera { intrinsics: lens.pinhole(), ..*camera });
        }
        let kept = self.rectifier.take().filter(|kept| kept.is_for(&lens, bounds));
        let mut rectifier = kept.unwrap_or_else(|| Rectifier::new(lens, bounds));
        let camera = Camera { intrinsics: rectifier.pinhole, ..*camera };
        let segments = self.segment_by_pinhole(rectifier.rectify(depth), &camera);
        let rectifier = self.rectifier.insert(rectifier);
        let in_the_raw_image = |segment: Segment| {
            let (rect, mask) = rectifier.distort(segment.rect, &segment.mask)?;
            Some(Segment { rect, mask, ..segment })
        };
        segments.into_iter().filter_map(in_the_raw_image).collect()
    }

    fn segment_by_pinhole(&mut self, depth: &DepthImage, camera: &Camera) -> Vec<Segment> {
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
            let points = Points {
                axes: support.axes,
                camera_height_m: support.plane.offset_m,
                from_above_m: piece.points.iter().map(|point| point.at_m).collect(),
                outline: piece.outline,
                heights_m: [0.0, piece.top_m],
                spacing_m: piece.spacing_m,
            };
            Some(Segment { rect, mask, plane: Some(support.plane), points: Some(points) })
        };
        objects.iter().filter_map(describe).take(MAX_OBJECTS).collect()
    }

    /// The nearest and farthest depth of an object's centre.
    pub(crate) fn range_m(&self) -> (f32, f32) {
        self.settings.range_m
    }

    /// The direction that the settings give as up.
    pub(crate) fn up(&self) -> Option<Vec3> {
        self.settings.up
    }

    /// The support planes of the last frame given to [`find`](Self::find), highest first.
    pub fn planes(&self) -> impl Iterator<Item = Plane> + '_ {
        self.supports.list.iter().map(|support| support.plane)
    }
}

impl ObjectFinder for Finder {
    fn segment(&mut self, frame: &Frame, camera: &Camera, _: Threads) -> Result<Vec<Segment>> {
        Ok(self.segment_depth(frame.depth(), camera))
    }
}

impl std::fmt::Debug for Finder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Finder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
