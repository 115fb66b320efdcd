//! Flat regions, grown from square tiles of the grid.
//!
//! A plane is linear in inverse depth: `1 / z = c . (x / z, y / z, 1)`. A stereo sensor's noise is
//! even in inverse depth too, so plain least squares is the right fit, and its sums add up.

use glam::{DMat3, DVec3, Mat3, Vec3, Vec3Swizzles};

use super::Plane;
use super::grid::Grid;
use super::outline::Outline;
use super::upright_box::level_axes;

/// Cells on a tile's side.
pub(super) const TILE: usize = 5;
const MIN_TILES: usize = 6;
/// A region this large has a sure enough plane to follow a gentle warp away from it.
const WARPED_TILES: usize = 40;
const MAX_WARP_M: f32 = 0.02;
/// Only the largest regions are kept.
const MAX_REGIONS: usize = 32;
/// The root-mean-square error allowed in a tile: the sensor's, in inverse metres...
const SENSOR_ERROR: f64 = 0.0025;
/// ...plus the surface's own unevenness.
const UNEVENNESS_M: f64 = 0.002;
/// Parts of one plane that are this close are one surface with something in front of it.
const MAX_GAP_M: f32 = 0.35;

/// Sums over cells of the products of `r = (x / z, y / z, 1)` and `w = 1 / z`.
#[derive(Clone, Copy)]
struct Moments {
    rr: DMat3,
    rw: DVec3,
    ww: f64,
}

impl Moments {
    fn add(&mut self, other: &Self) {
        self.rr += other.rr;
        self.rw += other.rw;
        self.ww += other.ww;
    }

    fn cells(&self) -> f64 {
        self.rr.z_axis.z
    }

    fn solve(&self) -> DVec3 {
        let DMat3 { x_axis: a, y_axis: b, z_axis: c } = self.rr;
        let (bc, ca, ab) = (b.cross(c), c.cross(a), a.cross(b));
        DVec3::new(bc.dot(self.rw), ca.dot(self.rw), ab.dot(self.rw)) / a.dot(bc)
    }

    fn mean_square_error(&self, fit: DVec3) -> f64 {
        (self.ww + fit.dot(self.rr * fit - 2.0 * self.rw)) / self.cells()
    }

    /// The squared error of `fit`, as a share of what is allowed.
    fn misfit(&self, fit: DVec3) -> f64 {
        let allowed = SENSOR_ERROR + UNEVENNESS_M * fit.length() * self.rw.z / self.cells();
        self.mean_square_error(fit) / (allowed * allowed)
    }

    /// Whether this tile is close to `fit`, about parallel to it, and level with its neighbour.
    fn continues_warp(&self, neighbour: &Self, fit: DVec3) -> bool {
        let height_m =
            |tile: &Self| ((1.0 - fit.dot(tile.rr.z_axis) / tile.rw.z) / fit.length()) as f32;
        height_m(self).abs() < MAX_WARP_M
            && (height_m(self) - height_m(neighbour)).abs() < 0.003
            && self.solve().normalize().dot(fit.normalize()) > 0.975
    }

    fn centre_m(&self) -> Vec3 {
        (self.rr.z_axis / self.rw.z).as_vec3()
    }
}

/// One flat surface.
pub(super) struct Region {
    pub plane: Plane,
    /// Columns: rightwards in the plane, forwards in it, and its normal.
    pub axes: Mat3,
    /// Around its tiles' centres.
    pub outline: Outline,
    /// The fit's root-mean-square error, in inverse metres.
    pub error: f32,
    pub tiles: Vec<u32>,
    /// How much of the view it takes, counting what is near and central for more.
    pub prominence: f32,
    moments: Moments,
}

impl Region {
    fn new(moments: Moments, tiles: Vec<u32>, all: &[Option<Moments>]) -> Option<Self> {
        let fit = moments.solve();
        let normal = -fit.as_vec3().try_normalize()?;
        let axes = level_axes(normal);
        let centres = tiles.iter().filter_map(|&t| all[t as usize].as_ref()).map(Moments::centre_m);
        let (mut outline, mut prominence) = (Outline::EMPTY, 0.0);
        for centre in centres {
            outline = outline.with(axes.transpose_mul_vec3(centre).xy());
            prominence += 1.0 / (centre.z + 10.0 * centre.xy().length_squared() / centre.z);
        }
        let plane = Plane { normal, offset_m: fit.length().recip() as f32 };
        let error = moments.mean_square_error(fit).max(0.0).sqrt() as f32;
        Some(Self { plane, axes, outline, error, tiles, prominence, moments })
    }

    pub fn centre_m(&self) -> Vec3 {
        self.moments.centre_m()
    }

    /// How far outside the outline a point is, seen along the normal.
    pub fn distance_m(&self, point_m: Vec3) -> f32 {
        self.outline.distance(self.axes.transpose_mul_vec3(point_m).xy())
    }

    /// Whether a smaller region is more of this surface.
    fn continues_as(&self, other: &Self, all: &[Option<Moments>]) -> bool {
        let centres = other.tiles.iter().filter_map(|&t| all[t as usize].as_ref());
        let centres = centres.map(|tile| self.axes.transpose_mul_vec3(tile.centre_m()).xy());
        self.plane.normal.dot(other.plane.normal) > 0.97
            && other.moments.misfit(self.moments.solve()) < 4.0
            && self.outline.gap(&Outline::around(centres)) < MAX_GAP_M
    }
}

#[derive(Default)]
pub(super) struct Planes {
    /// Largest first.
    pub regions: Vec<Region>,
    /// Tiles in a row, counting a partial one at the end.
    pub columns: usize,
    pub rows: usize,
    /// `None` for a tile that is not flat or has too little depth.
    tiles: Vec<Option<Moments>>,
    seeds: Vec<u64>,
    taken: Vec<bool>,
    column_sums: [Vec<f32>; 6],
}

impl Planes {
    pub fn fit(&mut self, grid: &Grid) {
        (self.columns, self.rows) = (grid.width.div_ceil(TILE), grid.height.div_ceil(TILE));
        self.measure_tiles(grid);
        self.taken.clear();
        self.taken.resize(self.tiles.len(), false);
        self.regions.clear();
        self.seeds.sort_unstable();
        let mut grown = Vec::new();
        for i in 0..self.seeds.len() {
            grown.extend(self.grow(self.seeds[i] as u32));
        }
        grown.sort_by_key(|region: &Region| std::cmp::Reverse(region.tiles.len()));
        for region in grown {
            let whole = self.regions.iter().position(|r| r.continues_as(&region, &self.tiles));
            if let Some(whole) = whole.map(|i| &mut self.regions[i]) {
                let mut moments = whole.moments;
                moments.add(&region.moments);
                let tiles = [&whole.tiles[..], &region.tiles].concat();
                if let Some(joined) = Region::new(moments, tiles, &self.tiles) {
                    *whole = joined;
                }
            } else if self.regions.len() < MAX_REGIONS {
                self.regions.push(region);
            }
        }
    }

    /// The middle of one of a region's tiles.
    pub fn tile_centre_m(&self, tile: u32) -> Vec3 {
        self.tiles[tile as usize].as_ref().map_or(Vec3::ZERO, Moments::centre_m)
    }

    /// Sums each band of rows down its columns, which vectorises, and then across each tile.
    fn measure_tiles(&mut self, grid: &Grid) {
        self.tiles.clear();
        self.seeds.clear();
        let width = grid.width;
        for (band, ray_y) in grid.z_m.chunks(width * TILE).zip(grid.ray_y.chunks(TILE)) {
            for sums in &mut self.column_sums {
                sums.clear();
                sums.resize(width, 0.0);
            }
            let [n, v, vv, w, vw, ww] = self.column_sums.each_mut().map(|sums| &mut sums[..width]);
            for (row, &y) in band.chunks_exact(width).zip(ray_y) {
                add_row(row, y - ray_y[0], n, v, vv, w, vw, ww);
            }
            for start in (0..width).step_by(TILE) {
                let columns = start..width.min(start + TILE);
                if n[columns.clone()].iter().sum::<f32>() < 0.75 * (TILE * TILE) as f32 {
                    self.tiles.push(None);
                    continue;
                }
                let mut s = [0.0f64; 10];
                for x in columns {
                    let u = f64::from(grid.ray_x[x]);
                    let [n, v, vv, w, vw, ww] =
                        [n[x], v[x], vv[x], w[x], vw[x], ww[x]].map(f64::from);
                    let terms = [n, u * n, v, u * u * n, u * v, vv, w, u * w, vw, ww];
                    s.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
                // The sums took y from the band's first row, to keep their precision.
                let (y, [n, u, v, uu, uv, vv, w, uw, vw, ww]) = (f64::from(ray_y[0]), s);
                let (v, uv, vv) = (v + y * n, uv + y * u, vv + y * (2.0 * v + y * n));
                let rr = DMat3::from_cols_array(&[uu, uv, u, uv, vv, v, u, v, n]);
                let tile = Moments { rr, rw: DVec3::new(uw, vw + y * w, w), ww };
                let fit = tile.solve();
                let misfit = tile.misfit(fit);
                // A tile across a step in depth fits a plane seen edge on.
                let flat = misfit < 1.0 && fit.length() * 0.1 < w / n;
                if flat {
                    let rank = u64::from((misfit.max(0.0) as f32).to_bits());
                    self.seeds.push(rank << 32 | self.tiles.len() as u64);
                }
                self.tiles.push(flat.then_some(tile));
            }
        }
    }

    fn grow(&mut self, seed: u32) -> Option<Region> {
        if self.taken[seed as usize] {
            return None;
        }
        let mut moments = self.tiles[seed as usize]?;
        let mut fit = moments.solve();
        let mut members = vec![seed];
        self.taken[seed as usize] = true;
        let mut next = 0;
        while let Some(&tile) = members.get(next) {
            next += 1;
            let (tile, columns) = (tile as usize, self.columns);
            let left = (tile % columns > 0).then(|| tile - 1);
            let right = (tile % columns + 1 < columns).then_some(tile + 1);
            for near in [left, right, tile.checked_sub(columns), Some(tile + columns)] {
                let Some(near) = near.filter(|&t| self.taken.get(t) == Some(&false)) else {
                    continue;
                };
                let joins = |more: &&Moments| {
                    more.misfit(fit) < 1.0
                        || members.len() > WARPED_TILES
                            && self.tiles[tile].is_some_and(|from| more.continues_warp(&from, fit))
                };
                if let Some(more) = self.tiles[near].as_ref().filter(joins) {
                    self.taken[near] = true;
                    members.push(near as u32);
                    moments.add(more);
                    if members.len() < 16 || members.len().is_multiple_of(8) {
                        fit = moments.solve();
                    }
                }
            }
        }
        if members.len() < MIN_TILES {
            members.iter().for_each(|&tile| self.taken[tile as usize] = false);
            return None;
        }
        Region::new(moments, members, &self.tiles)
    }
}

/// Adds a row at height `y` to the column sums of 1, y, y², w, yw and w².
#[expect(clippy::too_many_arguments, reason = "separate slices are known not to overlap")]
#[inline(never)]
fn add_row(
    z_m: &[f32],
    y: f32,
    n: &mut [f32],
    v: &mut [f32],
    vv: &mut [f32],
    w: &mut [f32],
    vw: &mut [f32],
    ww: &mut [f32],
) {
    let len = z_m.len();
    let (n, v, vv) = (&mut n[..len], &mut v[..len], &mut vv[..len]);
    let (w, vw, ww) = (&mut w[..len], &mut vw[..len], &mut ww[..len]);
    for x in 0..len {
        let valid = if z_m[x] > 0.0 { 1.0 } else { 0.0 };
        let inverse = valid / (z_m[x] + (1.0 - valid));
        n[x] += valid;
        v[x] += valid * y;
        vv[x] += valid * y * y;
        w[x] += inverse;
        vw[x] += inverse * y;
        ww[x] += inverse * inverse;
    }
}
