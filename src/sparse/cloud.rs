//! An object's points, their normals, and their neighbours.

use std::ops::Range;

use glam::{Mat3, Vec3};

use crate::simd::vectorised;

/// Normals are fitted to the points within this distance.
const NORMAL_RADIUS_M: f32 = 0.015;
pub(super) const LANES: usize = 16;

/// Points in the camera's frame with normals that face it, sorted along y so that a point's
/// neighbours lie in one run.
pub struct Cloud {
    /// The x, y and z of every point.
    pub(super) points: [Vec<f32>; 3],
    pub(super) normals: [Vec<f32>; 3],
}

impl Cloud {
    /// Estimates the normals of `points`, which are sorted by their y.
    pub fn new(points: &[Vec3]) -> Self {
        let mut cloud = Self::with_normals(points, &[]);
        let normals: Vec<_> = vectorised(
            #[inline(always)]
            || {
                let mut normals = Vec::with_capacity(points.len());
                for &point in points {
                    normals.push(cloud.normal_at(point));
                }
                normals
            },
        );
        cloud.normals = apart(&normals);
        cloud
    }

    /// Points that are sorted by their y, with normals that are known.
    pub fn with_normals(points: &[Vec3], normals: &[Vec3]) -> Self {
        Self { points: apart(points), normals: apart(normals) }
    }

    /// The points with their normals.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Vec3, Vec3)> + '_ {
        let at = |[x, y, z]: &[Vec<f32>; 3], i: usize| Vec3::new(x[i], y[i], z[i]);
        (0..self.points[0].len()).map(move |i| (at(&self.points, i), at(&self.normals, i)))
    }

    /// The run that holds every point within `radius_m` of `centre`.
    #[inline(always)]
    pub(super) fn near(&self, centre: Vec3, radius_m: f32) -> Range<usize> {
        let rows = &self.points[1];
        rows.partition_point(|&y| y < centre.y - radius_m)
            ..rows.partition_point(|&y| y <= centre.y + radius_m)
    }

    /// The direction in which the points around `centre` vary least.
    #[inline(always)]
    fn normal_at(&self, centre: Vec3) -> Vec3 {
        let run = self.near(centre, NORMAL_RADIUS_M);
        let mut sums = [[0.0f32; LANES]; 10];
        for first in run.clone().step_by(LANES) {
            let [mut x, mut y, mut z] = [[f32::MAX; LANES]; 3];
            for (lanes, all) in [&mut x, &mut y, &mut z].into_iter().zip(&self.points) {
                match all[first..].first_chunk() {
                    Some(whole) => *lanes = *whole,
                    None => lanes[..all.len() - first].copy_from_slice(&all[first..]),
                }
            }
            for lane in 0..LANES {
                let (x, y, z) = (x[lane] - centre.x, y[lane] - centre.y, z[lane] - centre.z);
                let inside = x * x + y * y + z * z <= NORMAL_RADIUS_M * NORMAL_RADIUS_M;
                let (one, x, y, z) = if inside { (1.0, x, y, z) } else { (0.0, 0.0, 0.0, 0.0) };
                for (sum, term) in
                    sums.iter_mut().zip([one, x, y, z, x * x, x * y, x * z, y * y, y * z, z * z])
                {
                    sum[lane] += term;
                }
            }
        }
        let [count, x, y, z, xx, xy, xz, yy, yz, zz] = sums.map(|lanes| lanes.iter().sum::<f32>());
        let sum = Vec3::new(x, y, z);
        let scatter = Mat3::from_cols_array(&[xx, xy, xz, xy, yy, yz, xz, yz, zz])
            - Mat3::from_cols(sum * x, sum * y, sum * z) / count;
        // Powers of the adjugate are ruled by the scatter's least axis. Too few points give none.
        let Mat3 { x_axis: a, y_axis: b, z_axis: c } = scatter / (xx + yy + zz);
        let mut power = Mat3::from_cols(b.cross(c), c.cross(a), a.cross(b));
        for _ in 0..5 {
            power /= power.x_axis.x + power.y_axis.y + power.z_axis.z;
            power *= power;
        }
        let toward_camera = -centre.normalize_or(Vec3::Z);
        if count < 3.0 {
            toward_camera
        } else {
            (power * toward_camera).normalize_or(toward_camera)
        }
    }
}

fn apart(vectors: &[Vec3]) -> [Vec<f32>; 3] {
    [0, 1, 2].map(|axis| vectors.iter().map(|vector| vector[axis]).collect())
}
