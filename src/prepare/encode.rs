//! Depth as image channels.

use std::f32::consts::TAU;

use super::depth::Grid;
use crate::frame::Rect;
use crate::model::{DepthEncoding, DepthSpec, InputSpec};
use crate::simd::{atan2, vectorised};

/// How depths become a level from 0 to 1, and differences between cells become slopes.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    near: f32,
    per_unit: f32,
    /// Across and down.
    slope: [f32; 2],
    /// Whether a slope is also divided by its depth.
    perspective: bool,
}

impl Scaling {
    /// Slopes are those of a camera whose focal length is the width of `view`, so they need
    /// neither the intrinsics nor the depth unit.
    pub fn scene(spec: &InputSpec, far: f32, view: Rect) -> Self {
        let down = (spec.height * view.width()) as f32 / view.height() as f32;
        Self { near: 0.0, per_unit: 1.0 / far, slope: [spec.width as f32, down], perspective: true }
    }

    /// Slopes are those of an object as wide as its window is deep.
    pub fn object(spec: &InputSpec, [near, far]: [f32; 2]) -> Self {
        let per_unit = 1.0 / (far - near).max(f32::EPSILON);
        Self { near, per_unit, slope: [spec.width as f32 * per_unit; 2], perspective: false }
    }

    pub fn metres(units_per_metre: f32) -> Self {
        Self { near: 0.0, per_unit: 1.0 / units_per_metre, slope: [0.0; 2], perspective: false }
    }
}

/// Writes one normalised plane for each channel of `spec`.
pub(super) fn encode(grid: &Grid, spec: &DepthSpec, scaling: Scaling, planes: &mut [f32]) {
    let level = |z: f32| ((z - scaling.near) * scaling.per_unit).clamp(0.0, 1.0);
    match spec.encoding {
        DepthEncoding::Gradient => each_cell(
            grid,
            spec,
            scaling,
            planes,
            #[inline(always)]
            |z, across, down| {
                let magnitude = (across * across + down * down).sqrt();
                [
                    level(z),
                    magnitude / (1.0 + magnitude),
                    direction(down, across) * (1.0 / TAU) + 0.5,
                ]
            },
        ),
        DepthEncoding::Normals => each_cell(
            grid,
            spec,
            scaling,
            planes,
            #[inline(always)]
            |_, across, down| {
                let facing = (1.0 + across * across + down * down).sqrt().recip();
                [0.5 + 0.5 * across * facing, 0.5 + 0.5 * down * facing, facing]
            },
        ),
        DepthEncoding::Jet => each_cell(grid, spec, scaling, planes, |z, _, _| {
            [3.0, 2.0, 1.0].map(|peak| (1.5 - (4.0 * level(z) - peak).abs()).clamp(0.0, 1.0))
        }),
        DepthEncoding::Grey | DepthEncoding::Metres => {
            let most = if spec.encoding == DepthEncoding::Grey { 1.0 } else { f32::MAX };
            for (c, plane) in planes.chunks_exact_mut(grid.z.len()).enumerate() {
                for (out, z) in plane.iter_mut().zip(&grid.z) {
                    let level = ((z - scaling.near) * scaling.per_unit).clamp(0.0, most);
                    *out = (level - spec.mean[c]) / spec.std[c];
                }
            }
        }
    }
}

/// Gives `channels` each cell's depth and its Prewitt slopes across and down.
fn each_cell(
    grid: &Grid,
    spec: &DepthSpec,
    scaling: Scaling,
    planes: &mut [f32],
    channels: impl Fn(f32, f32, f32) -> [f32; 3],
) {
    let width = grid.width;
    let (mean, gain) = ([0, 1, 2].map(|c| spec.mean[c]), [0, 1, 2].map(|c| 1.0 / spec.std[c]));
    let slope = scaling.slope.map(|slope| slope / 6.0);
    let (first, rest) = planes.split_at_mut(grid.z.len());
    let (second, third) = rest.split_at_mut(grid.z.len());
    let (mut sums, mut rises) = (vec![0.0; width + 2], vec![0.0; width + 2]);
    vectorised(
        #[inline(always)]
        || {
            for y in 0..grid.height {
                let [above, here, below] = [-1, 0, 1].map(|dy| &grid.row(y as isize + dy)[..width]);
                let (sums, rises) = (&mut sums[..width + 2], &mut rises[..width + 2]);
                for x in 0..width {
                    sums[x + 1] = (above[x] + below[x]) + here[x];
                    rises[x + 1] = below[x] - above[x];
                }
                (sums[0], sums[width + 1]) = (sums[1], sums[width]);
                (rises[0], rises[width + 1]) = (rises[1], rises[width]);
                let row = y * width..(y + 1) * width;
                let (a, b, c) =
                    (&mut first[row.clone()], &mut second[row.clone()], &mut third[row]);
                let (a, b, c) = (&mut a[..width], &mut b[..width], &mut c[..width]);
                let (left, right) = (&sums[..width], &sums[2..][..width]);
                let rises = [&rises[..width], &rises[1..][..width], &rises[2..][..width]];
                for x in 0..width {
                    let nearness = 1.0 / if scaling.perspective { here[x] } else { 1.0 };
                    let across = (right[x] - left[x]) * slope[0] * nearness;
                    let down = (rises[0][x] + rises[1][x] + rises[2][x]) * slope[1] * nearness;
                    let values = channels(here[x], across, down);
                    a[x] = (values[0] - mean[0]) * gain[0];
                    b[x] = (values[1] - mean[1]) * gain[1];
                    c[x] = (values[2] - mean[2]) * gain[2];
                }
            }
        },
    );
}

/// Slopes below this are rounding error, and count as level.
const LEVEL: f32 = 1e-3;

/// A level cell has the direction 0, and one that is level in `y` never flips between -π and π.
#[inline(always)]
fn direction(y: f32, x: f32) -> f32 {
    let flush = |slope: f32| if slope.abs() < LEVEL { 0.0 } else { slope };
    atan2(flush(y), flush(x))
}
