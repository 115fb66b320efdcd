//! Decides which flat regions are supports and which are walls, and what each cell belongs to.

use glam::{Mat3, Vec2, Vec3, Vec3Swizzles};

use super::grid::{Grid, ends_of};
use super::outline::{Outline, max, min};
use super::planes::{Planes, Region, TILE};
use super::{FinderSettings, Plane};

/// The cosine of the most that a support may tilt: 15 degrees.
const LEVEL: f32 = 0.966;
const MIN_SUPPORT_LENGTH_M: f32 = 0.15;
/// A longer support with nothing seen below it is the ground.
const MAX_TABLE_LENGTH_M: f32 = 2.0;
const MAX_SUPPORTS: usize = 12;
/// How far past the seen part of a support an object may reach: it hides what is behind it.
const OVERHANG_M: f32 = 0.2;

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
        Self { per_metre: 3.0 * region.error.clamp(0.001, 0.004) * region.plane.offset_m }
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
    /// Whether it is the main one and not open ground, among whose furniture more doubt is due.
    pub is_table: bool,
    /// The camera's height over it, measured along the up direction.
    pub drop_m: f32,
}

impl Support {
    /// A point as right, forward and up from the spot on the plane below the camera.
    #[inline]
    pub fn local_m(&self, point_m: Vec3) -> Vec3 {
        self.axes.transpose_mul_vec3(point_m) + Vec3::Z * self.plane.offset_m
    }

    pub fn is_level_with(&self, other: &Self) -> bool {
        (self.drop_m - other.drop_m).abs() < 0.05
    }

    /// The inverse of [`local_m`](Self::local_m).
    pub fn point_m(&self, local_m: Vec3) -> Vec3 {
        self.axes * (local_m - Vec3::Z * self.plane.offset_m)
    }
}

#[derive(Default)]
pub(super) struct Supports {
    /// Highest first.
    pub list: Vec<Support>,
    /// For each cell.
    pub labels: Vec<Label>,
    /// For each tile, the least and greatest height of one surface's tiles in and around it.
    warp_m: Vec<(f32, f32)>,
    /// The same, for each column of one row of tiles.
    band_m: [Vec<f32>; 2],
    inner: Vec<Label>,
    seeds: Vec<(usize, usize)>,
}

impl Supports {
    pub fn survey(&mut self, grid: &Grid, planes: &Planes, settings: &FinderSettings) {
        self.list.clear();
        let regions = &planes.regions;
        let Some(up) = settings.up.or_else(|| estimate_up(regions)) else { return };
        let is_level = |region: &&Region| region.plane.normal.dot(up) > LEVEL;
        let mut level: Vec<&Region> = (regions.iter().filter(is_level))
            .filter(|region| region.outline.length() > MIN_SUPPORT_LENGTH_M)
            .filter(|top| {
                !regions
                    .iter()
                    .filter(is_level)
                    .any(|r| is_lid(top, r, settings) || is_stretch(top, r))
            })
            .take(MAX_SUPPORTS)
            .collect();
        let drop_m = |region: &Region| -up.dot(region.centre_m());
        level.sort_by(|a, b| drop_m(a).total_cmp(&drop_m(b)));
        // A table wins over the floor around it, unless it is only at the edge of the view.
        let most_prominent = level.iter().map(|region| region.prominence).fold(0.0, f32::max);
        let main = level.iter().position(|region| region.prominence > 0.25 * most_prominent);
        let main_drop_m = main.map_or(0.0, |main| drop_m(level[main]));
        let is_raised = level.iter().any(|region| drop_m(region) > main_drop_m + 0.2);
        self.list.extend(level.iter().enumerate().map(|(index, region)| Support {
            plane: region.plane,
            axes: region.axes,
            outline: region.outline,
            tolerance: Tolerance::of(region),
            main: main == Some(index),
            is_table: main == Some(index)
                && (is_raised || region.outline.length() < MAX_TABLE_LENGTH_M),
            drop_m: drop_m(region),
        }));

        let walls = (regions.iter().filter(|region| !is_level(region)))
            .filter(|region| region.outline.length() > 1.2 * settings.max_size_m);
        // Stretches of a support that are cut off from the rest and warped off its plane.
        let stretches = regions.iter().filter(is_level).filter_map(|part| {
            let label = ON + level.iter().position(|whole| is_stretch(part, whole))? as Label;
            Some((part, label))
        });
        let surfaces: Vec<(&Region, Label)> = (level.iter().copied().zip(ON..))
            .chain(stretches)
            .chain(walls.map(|wall| (wall, WALL)))
            .collect();
        self.label_surfaces(grid, planes, &surfaces);
        self.spread(grid);
        self.trace_outlines(grid);
        self.label_the_rest(grid, settings.max_size_m);
    }

    /// Labels the cells that lie in a surface, in and beside its tiles. The tiles' own heights
    /// widen the tolerance, because a sensor bends a flat table by a centimetre or so.
    fn label_surfaces(&mut self, grid: &Grid, planes: &Planes, surfaces: &[(&Region, Label)]) {
        let (columns, rows) = (planes.columns, planes.rows);
        self.labels.clear();
        self.labels.extend(grid.z_m.iter().map(|&z_m| if z_m > 0.0 { LOOSE } else { MISSING }));
        for &(region, label) in surfaces {
            self.warp_m.clear();
            self.warp_m.resize(columns * rows, (f32::INFINITY, f32::NEG_INFINITY));
            for &tile in &region.tiles {
                let (x, y) = ((tile % columns as u32) as usize, (tile / columns as u32) as usize);
                let height_m = region.plane.height_m(planes.tile_centre_m(tile));
                for row in y.saturating_sub(1)..rows.min(y + 2) {
                    for span in
                        &mut self.warp_m[row * columns..][x.saturating_sub(1)..columns.min(x + 2)]
                    {
                        *span = (min(span.0, height_m), max(span.1, height_m));
                    }
                }
            }
            let (Plane { normal, offset_m }, tolerance) = (region.plane, Tolerance::of(region));
            for (band, warp_m) in self.warp_m.chunks_exact(columns).enumerate() {
                let is_near = |span: &(f32, f32)| span.0 <= span.1;
                let (Some(first), Some(last)) =
                    (warp_m.iter().position(is_near), warp_m.iter().rposition(is_near))
                else {
                    continue;
                };
                let [low_m, high_m] = &mut self.band_m;
                low_m.clear();
                low_m.extend(warp_m[first..=last].iter().flat_map(|span| [span.0; TILE]));
                high_m.clear();
                high_m.extend(warp_m[first..=last].iter().flat_map(|span| [span.1; TILE]));
                let ray_x = &grid.ray_x[first * TILE..grid.width.min((last + 1) * TILE)];
                let len = ray_x.len();
                let (low_m, high_m) = (&low_m[..len], &high_m[..len]);
                for y in band * TILE..grid.height.min((band + 1) * TILE) {
                    let (start, slope) =
                        (y * grid.width + first * TILE, normal.y * grid.ray_y[y] + normal.z);
                    let (labels, z_m) =
                        (&mut self.labels[start..][..len], &grid.z_m[start..][..len]);
                    for x in 0..len {
                        let height_m = (normal.x * ray_x[x] + slope) * z_m[x] + offset_m;
                        let off_m = max(low_m[x] - height_m, height_m - high_m[x]);
                        let inside = (labels[x] == LOOSE) & (off_m < tolerance.at(z_m[x]));
                        labels[x] = if inside { label } else { labels[x] };
                    }
                }
            }
        }
    }

    /// Follows each support, cell by cell, into the gaps between objects that no tile fits.
    fn spread(&mut self, grid: &Grid) {
        let width = grid.width;
        self.seeds.clear();
        for y in 1..grid.height - 1 {
            let (row, below) = self.labels[y * width..].split_at(width);
            // Folding without an early exit vectorises, and most stretches have nothing.
            let is_front = |(&here, &below): (&Label, &Label)| (here == LOOSE) & (below >= ON);
            for (start, (row, below)) in (0..).step_by(16).zip(row.chunks(16).zip(below.chunks(16)))
            {
                if row.iter().zip(below).fold(false, |any, pair| any | is_front(pair)) {
                    let fronts =
                        (start..).zip(row.iter().zip(below)).filter(|&(_, pair)| is_front(pair));
                    self.seeds.extend(fronts.map(|(x, _)| (x, y)));
                }
            }
        }

        let mut queue = Vec::new();
        for &(x, y) in &self.seeds {
            let label = self.labels[(y + 1) * width + x];
            let support = &self.list[usize::from(label - ON)];
            let height_m = |x: usize, y: usize| support.plane.height_m(grid.point_m(x, y));
            queue.push((x, y));
            while let Some((x, y)) = queue.pop() {
                let (cell, z_m) = (y * width + x, grid.z_m[y * width + x]);
                // An upright face rises by twice the spacing between these two neighbours.
                if self.labels[cell] == LOOSE
                    && height_m(x, y).abs() < 1.7 * support.tolerance.at(z_m)
                    && (height_m(x, y - 1) - height_m(x, y + 1)).abs() < 0.7 * grid.pitch * z_m
                    && grid.z_m[cell - width] > 0.0
                {
                    self.labels[cell] = label;
                    queue.extend([(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]);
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
                for x in ends_of(&self.inner, label).into_iter().flatten() {
                    support.outline =
                        support.outline.with(support.local_m(grid.point_m(x, y)).xy());
                }
            }
        }
    }

    /// Gives each loose cell to the highest support beneath it.
    fn label_the_rest(&mut self, grid: &Grid, max_size_m: f32) {
        let mut known = [(Vec2::INFINITY, 0.0); MAX_SUPPORTS];
        for (y, row) in self.labels.chunks_exact_mut(grid.width).enumerate() {
            let Some([first, last]) = ends_of(row, LOOSE) else { continue };
            for (x, cell) in
                (first..).zip(&mut row[first..=last]).filter(|(_, cell)| **cell == LOOSE)
            {
                let point_m = grid.point_m(x, y);
                for (support, index) in self.list.iter().zip(0..) {
                    let height_m = support.plane.height_m(point_m);
                    let tolerance_m = support.tolerance.at(point_m.z);
                    if height_m < -tolerance_m || height_m > 1.1 * max_size_m {
                        continue;
                    }
                    let (reach_m, label) =
                        if height_m < tolerance_m { (0.03, ON) } else { (OVERHANG_M, ABOVE) };
                    // The distance changes no faster than the point moves, so it is seldom measured.
                    let (at_m, (known_at_m, distance_m)) =
                        (support.local_m(point_m).xy(), &mut known[usize::from(index)]);
                    if at_m.distance_squared(*known_at_m) >= f32::powi(*distance_m - reach_m, 2) {
                        (*known_at_m, *distance_m) = (at_m, support.outline.distance(at_m));
                    }
                    if *distance_m < reach_m {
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

/// Whether `part` is more of the larger surface `whole`.
fn is_stretch(part: &Region, whole: &Region) -> bool {
    part.tiles.len() < whole.tiles.len()
        && whole.plane.height_m(part.centre_m()).abs() < 0.01 + 0.004 * part.centre_m().z.powi(2)
        && whole.distance_m(part.centre_m()) < 0.15 + part.outline.length() / 2.0
}

/// Whether `top` is only the top of an object that stands on `base`.
fn is_lid(top: &Region, base: &Region, settings: &FinderSettings) -> bool {
    let centre_m = top.centre_m();
    top.outline.length() < settings.max_size_m.min(base.outline.length())
        && (0.01..0.65 * settings.max_size_m).contains(&base.plane.height_m(centre_m))
        && base.distance_m(centre_m) < OVERHANG_M
}
