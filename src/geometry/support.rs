//! Decides which flat regions are supports and which are walls, and what each cell belongs to.

use glam::{Mat3, Vec3, Vec3Swizzles};

use super::grid::Grid;
use super::outline::Outline;
use super::planes::{Planes, Region, TILE};
use super::{FinderSettings, Plane};

/// The cosine of the most that a support may tilt: 15 degrees.
const LEVEL: f32 = 0.966;
const MIN_SUPPORT_LENGTH_M: f32 = 0.15;
const MAX_SUPPORTS: usize = 12;
/// How far past the seen part of a support an object may reach: it hides what is behind it.
const OVERHANG_M: f32 = 0.12;

/// What a cell shows: one of the constants, or a support's index added to `ON` or `ABOVE`.
pub(super) type Label = u8;
pub(super) const MISSING: Label = 0;
/// Over no support.
pub(super) const LOOSE: Label = 1;
pub(super) const WALL: Label = 2;
/// Part of a support.
pub(super) const ON: Label = 16;
/// Over a support, and so perhaps part of an object.
pub(super) const ABOVE: Label = 32;

/// How far from a plane its own points may lie.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    per_metre: f32,
}

impl Tolerance {
    fn of(region: &Region) -> Self {
        // An error e in inverse depth moves a point at depth z by e * z * offset along the normal.
        Self { per_metre: 3.0 * region.error.max(0.001) * region.plane.offset_m }
    }

    #[inline]
    pub fn at(self, z_m: f32) -> f32 {
        0.004 + self.per_metre * z_m
    }
}

/// A level surface that things can stand on.
pub(super) struct Support {
    pub plane: Plane,
    /// Columns: rightwards in the plane, forwards in it, and up.
    pub axes: Mat3,
    pub outline: Outline,
    pub tolerance: Tolerance,
    /// Whether it is the one that the camera is looking at.
    pub main: bool,
    /// The camera's height over it, measured along the up direction.
    pub drop_m: f32,
}

impl Support {
    /// A point as right, forward and up from the spot on the plane below the camera.
    #[inline]
    pub fn local_m(&self, point_m: Vec3) -> Vec3 {
        self.axes.transpose_mul_vec3(point_m) + Vec3::Z * self.plane.offset_m
    }
}

#[derive(Default)]
pub(super) struct Supports {
    /// Highest first.
    pub list: Vec<Support>,
    /// For each cell.
    pub labels: Vec<Label>,
    /// For each tile, a bit for each surface that reaches it or a neighbour.
    nearby: Vec<u32>,
    inner: Vec<Label>,
}

impl Supports {
    pub fn survey(&mut self, grid: &Grid, planes: &Planes, settings: &FinderSettings) {
        self.list.clear();
        let regions = &planes.regions;
        let Some(up) = settings.up.or_else(|| estimate_up(regions)) else { return };
        let is_level = |region: &&Region| region.plane.normal.dot(up) > LEVEL;
        let mut level: Vec<&Region> = (regions.iter().filter(is_level))
            .filter(|region| region.outline.length() > MIN_SUPPORT_LENGTH_M)
            .filter(|top| !regions.iter().filter(is_level).any(|r| is_lid(top, r, settings)))
            .take(MAX_SUPPORTS)
            .collect();
        let drop_m = |region: &Region| -up.dot(region.centre_m());
        level.sort_by(|a, b| drop_m(a).total_cmp(&drop_m(b)));
        let most_prominent = level.iter().map(|region| region.prominence).fold(0.0, f32::max);
        self.list.extend(level.iter().map(|region| Support {
            plane: region.plane,
            axes: region.axes,
            outline: region.outline,
            tolerance: Tolerance::of(region),
            main: region.prominence == most_prominent,
            drop_m: drop_m(region),
        }));

        let walls = (regions.iter().filter(|region| !is_level(region)))
            .filter(|region| region.outline.length() > 1.2 * settings.max_size_m);
        let surfaces: Vec<(&Region, Label)> =
            level.into_iter().zip(ON..).chain(walls.map(|wall| (wall, WALL))).collect();
        self.label_surfaces(grid, planes, &surfaces);
        self.trace_outlines(grid);
        self.label_the_rest(grid, settings.max_size_m);
    }

    /// Labels the cells that lie in a surface, in and beside its tiles.
    fn label_surfaces(&mut self, grid: &Grid, planes: &Planes, surfaces: &[(&Region, Label)]) {
        let (columns, rows) = (planes.columns, planes.rows);
        self.nearby.clear();
        self.nearby.resize(columns * rows, 0);
        for (bit, (region, _)) in surfaces.iter().enumerate() {
            for &tile in &region.tiles {
                let (x, y) = ((tile % columns as u32) as usize, (tile / columns as u32) as usize);
                for row in y.saturating_sub(1)..rows.min(y + 2) {
                    let near =
                        &mut self.nearby[row * columns..][x.saturating_sub(1)..columns.min(x + 2)];
                    near.iter_mut().for_each(|bits| *bits |= 1 << bit);
                }
            }
        }
        self.labels.clear();
        self.labels.extend(grid.z_m.iter().map(|&z_m| if z_m > 0.0 { LOOSE } else { MISSING }));
        for (band, nearby) in self.nearby.chunks_exact(columns).enumerate() {
            for (bit, &(region, label)) in surfaces.iter().enumerate() {
                let (Plane { normal, offset_m }, tolerance) = (region.plane, Tolerance::of(region));
                let mut start = 0;
                for run in nearby.chunk_by(|a, b| (a ^ b) >> bit & 1 == 0) {
                    let span = start..grid.width.min(start + run.len() * TILE);
                    start = span.end;
                    if run[0] >> bit & 1 == 0 {
                        continue;
                    }
                    for y in band * TILE..grid.height.min((band + 1) * TILE) {
                        let slope = normal.y * grid.ray_y[y] + normal.z;
                        let labels = &mut self.labels[y * grid.width..][span.clone()];
                        let depths = &grid.z_m[y * grid.width..][span.clone()];
                        for ((cell, &z_m), &x) in
                            labels.iter_mut().zip(depths).zip(&grid.ray_x[span.clone()])
                        {
                            let height_m = (normal.x * x + slope) * z_m + offset_m;
                            let inside = (*cell == LOOSE) & (height_m.abs() < tolerance.at(z_m));
                            *cell = if inside { label } else { *cell };
                        }
                    }
                }
            }
        }
    }

    /// Widens each outline from its tiles to its cells. Only cells with the support above and
    /// below them count: the plane also cuts a thin line through whatever stands behind it.
    fn trace_outlines(&mut self, grid: &Grid) {
        let width = grid.width;
        for y in 2..grid.height.saturating_sub(2) {
            let row = |y: usize| &self.labels[y * width..][..width];
            self.inner.clear();
            self.inner.extend(row(y).iter().zip(row(y - 2)).zip(row(y + 1)).map(
                |((&here, &up), &down)| if (here == up) & (here == down) { here } else { MISSING },
            ));
            for (support, label) in self.list.iter_mut().zip(ON..) {
                if !self.inner.contains(&label) {
                    continue;
                }
                let is_it = |&cell: &Label| cell == label;
                let ends = [self.inner.iter().position(is_it), self.inner.iter().rposition(is_it)];
                for x in ends.into_iter().flatten() {
                    support.outline =
                        support.outline.with(support.local_m(grid.point_m(x, y)).xy());
                }
            }
        }
    }

    /// Gives each loose cell to the highest support beneath it.
    fn label_the_rest(&mut self, grid: &Grid, max_size_m: f32) {
        for (y, row) in self.labels.chunks_exact_mut(grid.width).enumerate() {
            for (x, cell) in row.iter_mut().enumerate().filter(|(_, cell)| **cell == LOOSE) {
                let point_m = grid.point_m(x, y);
                for (support, index) in self.list.iter().zip(0..) {
                    let height_m = support.plane.height_m(point_m);
                    let tolerance_m = support.tolerance.at(point_m.z);
                    if height_m < -tolerance_m || height_m > 1.1 * max_size_m {
                        continue;
                    }
                    let (reach_m, label) =
                        if height_m < tolerance_m { (0.03, ON) } else { (OVERHANG_M, ABOVE) };
                    if support.outline.distance(support.local_m(point_m).xy()) < reach_m {
                        *cell = label + index;
                        break;
                    }
                }
            }
        }
    }
}

/// The normal of the most prominent surface that faces the top of the image or, if none does,
/// faces a camera that looks steeply down.
fn estimate_up(regions: &[Region]) -> Option<Vec3> {
    let score = |region: &Region| {
        let normal = region.plane.normal;
        let large = region.outline.length() > 0.4;
        let likelihood = match -normal.y {
            upward if upward > 0.5 && upward > normal.x.abs() && normal.z < 0.5 => 1.0,
            upward if upward > 0.2 && normal.z < -0.7 => 0.3,
            upward if upward > -0.25 && normal.z < -0.9 => 0.02,
            _ => 0.0,
        };
        region.prominence * likelihood * if large { 1.0 } else { 0.02 }
    };
    let best = regions.iter().max_by(|a, b| score(a).total_cmp(&score(b)))?;
    (score(best) > 0.0).then_some(best.plane.normal)
}

/// Whether `top` is only the top of an object that stands on `base`.
fn is_lid(top: &Region, base: &Region, settings: &FinderSettings) -> bool {
    let centre_m = top.centre_m();
    top.outline.length() < settings.max_size_m.min(base.outline.length())
        && (0.01..0.65 * settings.max_size_m).contains(&base.plane.height_m(centre_m))
        && base.outline.distance(base.axes.transpose_mul_vec3(centre_m).xy()) < OVERHANG_M
}
