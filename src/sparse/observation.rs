//! What the cues are made from: an object's cut-out, and its cloud.

use glam::{Vec2, Vec3};

use super::cloud::Cloud;
use super::hierarchy::Sight;
use super::histograms::{FPFH_LENGTH, fpfh};
use super::plane::{Plane, mean_of};
use super::saliency::saliency;
use super::signals::{Padding, Signals, nearest_seeds};
use super::spin::SpinGrid;
use crate::frame::{Image, Rect, Subject};
use crate::model::{CodePooling, Cue, InputSpec, SparseSpec};
use crate::prepare::Prepared;
use crate::{Result, Threads};

/// A cloud is thinned to about this many points.
const POINTS: usize = 3000;
/// An object with fewer has no shape to speak of.
const LEAST_POINTS: usize = 30;
const FPFH_RADIUS_M: f32 = 0.025;

/// One object, as far as a recipe's cues look at it.
pub struct Observation {
    /// Red, green and blue from 0 to 1, unless no cue uses colour.
    color: Vec<Plane>,
    pub(super) depth: Plane,
    /// The cloud, and which of its points is nearest to each pixel.
    cloud: Option<(Cloud, Image<u32>)>,
    pooling: CodePooling,
}

impl Observation {
    /// `None` where the input is dead, or there are too few points.
    pub fn new(spec: &SparseSpec, subject: &Subject) -> Result<Option<Self>> {
        let (input, mut prepared) = (spec.input(), Prepared::default());
        let needs_cloud = spec.cues.iter().any(|cue| cue.uses_cloud());
        let points = needs_cloud.then(|| thinned(subject)).transpose()?;
        if !prepared.fill(&input, subject, Threads::ONE)?
            || points.as_ref().is_some_and(|p| p.len() < LEAST_POINTS)
        {
            return Ok(None);
        }
        let [from, to] = prepared.placement;
        let mut planes: Vec<_> =
            prepared.inputs(&input).iter().flat_map(|all| cut(all, &input, to)).collect();
        let Some(depth) = planes.pop() else { return Ok(None) };
        let color = planes
            .iter()
            .zip(input.mean)
            .map(|(plane, mean)| plane.map(|value| value + mean))
            .collect();

        let cloud = points.map(|points| {
            let (corner, zoom) = (
                Vec2::new(from.x0 as f32, from.y0 as f32),
                to.width() as f32 / from.width() as f32,
            );
            let seeds: Vec<_> = points
                .iter()
                .map(|(_, pixel)| ((*pixel - corner + 0.5) * zoom - 0.5).into())
                .collect();
            let points: Vec<_> = points.iter().map(|(point, _)| *point).collect();
            (Cloud::new(&points), nearest_seeds(&seeds, to.width(), to.height()))
        });
        Ok(Some(Self { color, depth, cloud, pooling: spec.pooling }))
    }

    /// The cloud, where a cue uses it.
    pub fn cloud(&self) -> Option<&Cloud> {
        self.cloud.as_ref().map(|(cloud, _)| cloud)
    }

    /// The first-layer signals of one of the recipe's cues. VFH has none.
    pub fn sight(&self, cue: Cue) -> Option<Sight> {
        let (color, depth) = (self.color.as_slice(), std::slice::from_ref(&self.depth));
        if cue.uses_color() && color.is_empty() {
            return None;
        }
        let signals = match (cue, &self.cloud) {
            (Cue::Intensity, _) => Signals::of_images(&[&[mean_of(color)]]),
            (Cue::Rgb, _) => Signals::of_images(&[color]),
            (Cue::Depth, _) => Signals::of_images(&[depth]),
            (Cue::Rgbd, _) => Signals::of_images(&[color, depth]),
            (Cue::Shape, Some((cloud, nearest))) => Signals::of_points(
                SpinGrid::PAPER.images(cloud),
                SpinGrid::PAPER.rings * SpinGrid::PAPER.levels,
                nearest,
            ),
            (Cue::Fpfh, Some((cloud, nearest))) => {
                Signals::of_points(fpfh(cloud, FPFH_RADIUS_M), FPFH_LENGTH, nearest)
            }
            _ => return None,
        };
        let weights = (self.pooling == CodePooling::Saliency).then(|| {
            let map = saliency(if cue.uses_color() { color } else { depth });
            Padding::of(&map).on_grid(|at| map[at])
        });
        Some(Sight { signals, weights, pooling: self.pooling })
    }
}

/// The part `to` of each plane of an input.
fn cut<'a>(all: &'a [f32], input: &'a InputSpec, to: Rect) -> impl Iterator<Item = Plane> + 'a {
    let part = move |plane: &[f32]| {
        Plane::from_fn(to.width(), to.height(), |x, y| plane[(to.y0 + y) * input.width + to.x0 + x])
    };
    all.chunks(input.width * input.height).map(part)
}

/// Evenly chosen points of the object, each with its pixel, sorted by y.
fn thinned(subject: &Subject) -> Result<Vec<(Vec3, Vec2)>> {
    let (frame, rect) = (subject.frame(), subject.rect());
    let (camera, mask) = (frame.camera("a shape cue")?, subject.foreground()?);
    let depth = |x: usize, y: usize| {
        if mask[(x, y)] { frame.depth()[(rect.x0 + x, rect.y0 + y)] } else { 0 }
    };
    let grid = |step: f32| {
        let along = move |side: usize| {
            (0..(side as f32 / step).ceil() as usize)
                .map(move |i| ((i as f32 * step) as usize).min(side - 1))
        };
        along(rect.height())
            .flat_map(move |y| along(rect.width()).map(move |x| (x, y)))
            .filter(|&(x, y)| depth(x, y) != 0)
    };
    let step = (grid(1.0).count() as f32 / POINTS as f32).sqrt().max(1.0);
    let point = |(x, y): (usize, usize)| {
        let pixel = Vec2::new((rect.x0 + x) as f32, (rect.y0 + y) as f32);
        (
            camera
                .intrinsics
                .deproject(pixel, f32::from(depth(x, y)) / camera.depth_scale.units_per_metre()),
            pixel,
        )
    };
    let mut points: Vec<_> =
        grid(step).take(2 * POINTS).map(point).filter(|(point, _)| point.length() < 1e4).collect();
    points.sort_by(|a, b| a.0.y.total_cmp(&b.0.y));
    Ok(points)
}
