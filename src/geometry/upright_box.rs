//! From a mask to an object's points, and from those to the smallest upright box around them.

use glam::{Mat3, Quat, Vec2, Vec3};

use super::Plane;
use super::outline::Outline;
use crate::frame::{Camera, DepthImage, Mask, Rect};

/// A mask is sampled at about this many pixels, at most.
const SAMPLES: usize = 4096;
/// A pixel whose neighbours on both sides differ from it by this share of its depth is in mid-air,
/// between an edge and what lies behind it.
const FLYING_SHARE: f32 = 0.02;
/// Points on the two sides of so wide a gap in depth, as a share of it, are not of one object. It
/// leaves room for a bowl, whose inside is partly hidden by its rim.
const GAP_SHARE: f32 = 0.12;

/// Columns: rightwards in the plane that has this unit normal, forwards in it, and the normal.
pub(super) fn level_axes(normal: Vec3) -> Mat3 {
    let right = Vec3::X.reject_from_normalized(normal).try_normalize().unwrap_or(Vec3::Z);
    Mat3::from_cols(right, normal.cross(right), normal)
}

/// An object's points, in a level frame whose origin is straight under the camera.
#[derive(Clone, Debug)]
pub(super) struct Points {
    /// As [`level_axes`] gives them.
    pub axes: Mat3,
    pub camera_height_m: f32,
    pub from_above_m: Vec<Vec2>,
    /// Around `from_above_m`.
    pub outline: Outline,
    /// Of the box's bottom and its top.
    pub heights_m: [f32; 2],
    /// Between neighbouring points.
    pub spacing_m: f32,
}

impl Points {
    /// Those under a mask, without the flying pixels and the background that it takes in.
    pub fn sample(
        (rect, mask): (Rect, &Mask),
        plane: Option<Plane>,
        up: Option<Vec3>,
        depth: &DepthImage,
        camera: &Camera,
    ) -> Option<Self> {
        rect.intersection(depth.bounds()).filter(|inside| *inside == rect)?;
        let marked = mask.pixels().iter().filter(|&&inside| inside).count();
        let step = (marked / SAMPLES).isqrt() + 1;
        let mut points_m = Vec::new();
        for (row, y) in mask.rows().zip(rect.y0..).step_by(step) {
            for (_, x) in row.iter().zip(rect.x0..).step_by(step).filter(|(inside, _)| **inside) {
                let z_m = f32::from(depth[(x, y)]) / camera.depth_scale.units_per_metre();
                if z_m > 0.0 && !is_flying(depth, x, y) {
                    points_m.push(camera.intrinsics.deproject(Vec2::new(x as f32, y as f32), z_m));
                }
            }
        }
        points_m.retain(|point| point.is_finite());
        points_m.sort_by(|a, b| a.z.total_cmp(&b.z));
        let layers = points_m.chunk_by(|near, far| far.z - near.z < GAP_SHARE * near.z);
        let points_m = layers.rev().max_by_key(|layer| layer.len())?;

        let up = plane.map(|plane| plane.normal).or(up).and_then(Vec3::try_normalize);
        let axes = level_axes(up.unwrap_or(Vec3::NEG_Y));
        let camera_height_m = plane.map_or(0.0, |plane| plane.offset_m);
        let level = || {
            points_m.iter().map(|&point| axes.transpose_mul_vec3(point) + Vec3::Z * camera_height_m)
        };
        let spacing_m = step as f32 * points_m[points_m.len() / 2].z / camera.intrinsics.fx;
        let top_m = level().map(|point| point.z).fold(f32::MIN, f32::max);
        let heights_m = match plane {
            Some(_) => [0.0, top_m.max(0.0)],
            None => [level().map(|point| point.z).fold(f32::MAX, f32::min), top_m],
        };
        let from_above_m: Vec<_> = level().map(Vec3::truncate).collect();
        let outline = Outline::around(from_above_m.iter().copied());
        let points = Self { axes, camera_height_m, from_above_m, outline, heights_m, spacing_m };
        camera_height_m.is_finite().then_some(points)
    }

    /// The centre, pose and sides of the box.
    pub fn upright_box(&self) -> ([f32; 3], [f32; 4], [f32; 3]) {
        let Self { axes, heights_m: [bottom_m, top_m], .. } = *self;
        let (centre, mut along, sides) =
            self.outline.smallest_rectangle(self.from_above_m.iter().copied());
        if along.x < 0.0 {
            along = -along;
        }
        // The outermost samples lie, on average, a little inside the object's true edge.
        let sides: Vec2 = sides + 0.5 * self.spacing_m;
        let position = axes * centre.extend((bottom_m + top_m) / 2.0 - self.camera_height_m);
        let pose =
            Mat3::from_cols(axes * along.extend(0.0), axes * along.perp().extend(0.0), axes.z_axis);
        let pose = Quat::from_mat3(&pose).normalize();
        let pose = if pose.w < 0.0 { -pose } else { pose };
        (position.into(), pose.into(), sides.extend(top_m - bottom_m).into())
    }
}

fn is_flying(depth: &DepthImage, x: usize, y: usize) -> bool {
    let z = depth[(x, y)];
    let differs = |x: usize, y: usize| {
        let other = (x < depth.width() && y < depth.height()).then(|| depth[(x, y)]);
        other.is_some_and(|other| {
            other != 0 && f32::from(other.abs_diff(z)) > FLYING_SHARE * f32::from(z)
        })
    };
    // Each is a pair of opposite neighbours: across, down, and on the two diagonals.
    let [left, above] = [x, y].map(|place| place.wrapping_sub(1));
    let pairs = [
        (left, y, x + 1, y),
        (x, above, x, y + 1),
        (left, above, x + 1, y + 1),
        (left, y + 1, x + 1, above),
    ];
    let counts =
        pairs.map(|(x0, y0, x1, y1)| u8::from(differs(x0, y0)) + u8::from(differs(x1, y1)));
    // Where an edge turns a corner, a pixel in mid-air has a neighbour like it on one side of each.
    counts[..2].contains(&2) || counts.iter().sum::<u8>() >= 6
}
