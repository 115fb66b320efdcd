//! The decimated depth image on which planes and clusters are found.

use glam::Vec3;

use crate::frame::{Camera, DepthImage};

/// Cells a radian: one every 5 mm at 1 m, whatever the camera's resolution.
const CELLS_PER_RADIAN: f32 = 190.0;
/// Bounds the work for a lens that is very wide for its image.
const MAX_CELLS: f32 = 110_000.0;

/// One depth sample in each square of `step` pixels, inside a border of empty cells, so that every
/// cell with depth has four neighbours.
#[derive(Default)]
pub(super) struct Grid {
    pub width: usize,
    pub height: usize,
    /// Pixels from one cell to the next.
    pub step: usize,
    /// Radians from one cell to the next: their spacing in metres at 1 m.
    pub pitch: f32,
    /// Each cell's depth; 0 where it is missing or too far.
    pub z_m: Vec<f32>,
    /// x / z of each column.
    pub ray_x: Vec<f32>,
    /// y / z of each row.
    pub ray_y: Vec<f32>,
}

impl Grid {
    pub fn sample(&mut self, depth: &DepthImage, camera: &Camera, far_m: f32) {
        let lens = camera.intrinsics;
        let focal = lens.fx.min(lens.fy);
        let fewest = (depth.pixels().len() as f32 / MAX_CELLS).sqrt().ceil();
        let step = (focal / CELLS_PER_RADIAN).round().max(fewest).clamp(1.0, 64.0) as usize;
        (self.step, self.pitch) = (step, step as f32 / focal);
        (self.width, self.height) = (depth.width() / step + 2, depth.height() / step + 2);

        let pixel = |cell: usize| (cell * step + step / 2) as f32 - step as f32;
        self.ray_x.clear();
        self.ray_x.extend((0..self.width).map(|x| (pixel(x) - lens.cx) / lens.fx));
        self.ray_y.clear();
        self.ray_y.extend((0..self.height).map(|y| (pixel(y) - lens.cy) / lens.fy));

        self.z_m.clear();
        self.z_m.resize(self.width * self.height, 0.0);
        let metres_per_unit = camera.depth_scale.units_per_metre().recip();
        let inner = self.z_m.chunks_exact_mut(self.width).skip(1).take(self.height - 2);
        for (cells, row) in inner.zip(depth.rows().skip(step / 2).step_by(step)) {
            // A constant stride lets the usual cases vectorise.
            match step {
                3 => pick(row, 3, &mut cells[1..]),
                4 => pick(row, 4, &mut cells[1..]),
                _ => pick(row, step, &mut cells[1..]),
            }
            for cell in cells {
                let z_m = *cell * metres_per_unit;
                *cell = if (z_m <= far_m) & (*cell < f32::from(u16::MAX)) { z_m } else { 0.0 };
            }
        }
    }

    /// The column and row of a cell.
    #[inline]
    pub fn locate(&self, cell: u32) -> (usize, usize) {
        ((cell % self.width as u32) as usize, (cell / self.width as u32) as usize)
    }

    #[inline]
    pub fn point_m(&self, x: usize, y: usize) -> Vec3 {
        Vec3::new(self.ray_x[x], self.ray_y[y], 1.0) * self.z_m[y * self.width + x]
    }

    /// One step of a typical stereo sensor's depth.
    #[inline]
    pub fn depth_step_m(&self, z_m: f32) -> f32 {
        0.003 * z_m * z_m
    }

    /// The largest change in depth between neighbouring cells of one surface: a slope of about 75
    /// degrees, and the sensor's noise.
    #[inline]
    pub fn reach_m(&self, z_m: f32) -> f32 {
        3.5 * self.pitch * z_m + 1.7 * self.depth_step_m(z_m)
    }
}

#[inline(always)]
fn pick(row: &[u16], step: usize, cells: &mut [f32]) {
    for (cell, pixels) in cells.iter_mut().zip(row.chunks_exact(step)) {
        *cell = f32::from(pixels[step / 2]);
    }
}

/// The first and last index of `value` in a row. It tests 16 at a time, which vectorises.
#[inline]
pub(super) fn ends_of<T: Copy + PartialEq>(row: &[T], value: T) -> Option<[usize; 2]> {
    let has_it = |chunk: &[T; 16]| chunk.iter().fold(false, |any, &item| any | (item == value));
    let (chunks, _) = row.as_chunks();
    let from = 16 * chunks.iter().position(has_it).unwrap_or(chunks.len());
    let first = from + row[from..].iter().position(|&item| item == value)?;
    let (_, chunks) = row.as_rchunks();
    let to = row.len() - 16 * chunks.iter().rev().position(has_it).unwrap_or(chunks.len());
    Some([first, row[..to].iter().rposition(|&item| item == value)?])
}
