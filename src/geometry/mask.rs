//! Traces an object at full resolution, around the cells that it was found in.

use super::cluster::Piece;
use super::grid::{Grid, ends_of};
use super::outline::{max, min};
use super::support::Support;
use crate::frame::{Camera, DepthImage, Mask, Rect};

/// An object's box and mask.
pub(super) fn trace(
    piece: &Piece,
    support: &Support,
    grid: &Grid,
    depth: &DepthImage,
    camera: &Camera,
) -> Option<(Rect, Mask)> {
    let (cells, spans) = depth_spans(piece, grid);
    // Cell 0 is the grid's border, so cell c covers the pixels from (c - 1) * step.
    let step = grid.step;
    let pixel = |cell: usize| cell.saturating_sub(1) * step;
    let area =
        Rect { x0: pixel(cells.x0), y0: pixel(cells.y0), x1: pixel(cells.x1), y1: pixel(cells.y1) };
    let area = area.intersection(depth.bounds())?;
    let width = area.width();

    let (lens, plane) = (camera.intrinsics, support.plane);
    let metres_per_unit = camera.depth_scale.units_per_metre().recip();
    let floor_m = 0.7 * support.tolerance.at(piece.depth_m()) - plane.offset_m;
    let slopes: Vec<f32> =
        (area.x0..area.x1).map(|x| plane.normal.x * (x as f32 - lens.cx) / lens.fx).collect();
    let (mut near_m, mut far_m) = (vec![0.0; width], vec![0.0; width]);
    let mut pixels = vec![false; area.area()];
    for (row, y) in pixels.chunks_exact_mut(width).zip(area.y0..) {
        if y % step == 0 {
            let spans = &spans[(y / step + 1 - cells.y0) * cells.width()..];
            let spans = &spans[area.x0 / step + 1 - cells.x0..];
            for offset in 0..step.min(width) {
                for (x, span) in (offset..width).step_by(step).zip(spans) {
                    (near_m[x], far_m[x]) = *span;
                }
            }
        }
        let slope = plane.normal.y * (y as f32 - lens.cy) / lens.fy + plane.normal.z;
        let units = &depth.pixels()[y * depth.width() + area.x0..][..width];
        let (near_m, far_m, slopes) = (&near_m[..width], &far_m[..width], &slopes[..width]);
        for x in 0..width {
            let z_m = f32::from(units[x]) * metres_per_unit;
            row[x] = (z_m > near_m[x]) & (z_m < far_m[x]) & ((slopes[x] + slope) * z_m > floor_m);
        }
    }
    let tight = fill_holes(
        &mut pixels,
        area,
        depth,
        (piece.depth_m() - piece.outline.length() / 2.0) / metres_per_unit,
    )?;
    let rows = pixels.chunks_exact(width).skip(tight.y0).take(tight.height());
    let inside = rows.map(|row| &row[tight.x0..tight.x1]).collect::<Vec<_>>().concat();
    let (x0, y0) = (area.x0 + tight.x0, area.y0 + tight.y0);
    let rect = Rect { x0, y0, x1: x0 + tight.width(), y1: y0 + tight.height() };
    Some((rect, Mask::new(rect.width(), rect.height(), inside).ok()?))
}

/// The box of cells in and beside a piece, and the span of depth that is the piece's in each.
fn depth_spans(piece: &Piece, grid: &Grid) -> (Rect, Vec<(f32, f32)>) {
    let mut cells = Rect { x0: usize::MAX, y0: usize::MAX, x1: 0, y1: 0 };
    for (x, y) in piece.points.iter().map(|point| grid.locate(point.cell)) {
        (cells.x0, cells.x1) = (cells.x0.min(x - 1), cells.x1.max(x + 2));
        (cells.y0, cells.y1) = (cells.y0.min(y - 1), cells.y1.max(y + 2));
    }
    let mut spans = vec![(f32::INFINITY, 0.0); cells.area()];
    let slack_m = 0.6 * grid.reach_m(piece.depth_m());
    for point in &piece.points {
        let (x, y) = grid.locate(point.cell);
        let (near_m, far_m) = (max(point.z_m - slack_m, 0.0), point.z_m + slack_m);
        for row in y - 1 - cells.y0..y + 2 - cells.y0 {
            for span in &mut spans[row * cells.width() + x - 1 - cells.x0..][..3] {
                *span = (min(span.0, near_m), max(span.1, far_m));
            }
        }
    }
    (cells, spans)
}

/// Adds the pixels that have the object on all four sides, unless they show something nearer than
/// `near_units`: holes in the depth, and the floor of a bowl. Returns the mask's box in `area`.
fn fill_holes(
    pixels: &mut [bool],
    area: Rect,
    depth: &DepthImage,
    near_units: f32,
) -> Option<Rect> {
    let (width, near_units) = (area.width(), near_units as u16);
    let mut below = pixels.to_vec();
    for y in (1..area.height()).rev() {
        let (upper, lower) = below[(y - 1) * width..].split_at_mut(width);
        upper.iter_mut().zip(&*lower).for_each(|(upper, &lower)| *upper |= lower);
    }
    let mut above = vec![false; width];
    let mut tight = Rect { x0: usize::MAX, y0: usize::MAX, x1: 0, y1: 0 };
    for (y, (row, below)) in
        pixels.chunks_exact_mut(width).zip(below.chunks_exact(width)).enumerate()
    {
        let Some([first, last]) = ends_of(row, true) else { continue };
        let end = last + 1;
        tight =
            Rect { x0: tight.x0.min(first), y0: tight.y0.min(y), x1: tight.x1.max(end), y1: y + 1 };
        let units = &depth.pixels()[(area.y0 + y) * depth.width() + area.x0..][first..end];
        let (row, above, below) =
            (&mut row[first..end], &mut above[first..end], &below[first..end]);
        for x in 0..units.len() {
            above[x] |= row[x];
            row[x] |= above[x] & below[x] & ((units[x] == 0) | (units[x] >= near_units));
        }
    }
    (tight.area() > 0).then_some(tight)
}
