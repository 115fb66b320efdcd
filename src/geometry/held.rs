//! Finds an object that is held up before the camera, clear of what is behind it.

use crate::frame::{Camera, DepthImage, Image, Mask, Rect};

/// A held object is no further away than this...
const FARTHEST_M: f32 = 1.2;
/// ...and all that is seen of it is within this depth of its middle.
const THICKNESS_M: f32 = 0.15;
/// Neighbouring pixels of one surface differ by less than this.
const STEP_M: f32 = 0.015;
/// At least this share of its outline drops away to something behind it, or to no depth.
const CLEAR_SHARE: f32 = 0.75;
/// An arm is thinner than this share of the thickest part of what it holds.
const ARM_SHARE: f32 = 0.7;
const MIN_PIXELS: usize = 400;

/// The box and mask of what floats near the middle of the view, less the arm that holds it.
/// A standing object whose outline is mostly clear passes too.
pub(crate) fn held_object(depth: &DepthImage, camera: &Camera) -> Option<(Rect, Mask)> {
    let units = |metres: f32| (metres * camera.depth_scale.units_per_metre()) as u16;
    let bounds = depth.bounds();
    let around_middle = |parts: usize, rank: usize| {
        let (x, y) = (bounds.x1 / 2, bounds.y1 / 2);
        let (dx, dy) = (x / parts, y / parts);
        let row = |y| (x - dx..=x + dx).step_by(2).map(move |x| (x, y));
        let pixels = (y - dy..=y + dy).step_by(2).flat_map(row);
        let near = |&pixel: &(usize, usize)| (1..units(FARTHEST_M)).contains(&depth[pixel]);
        let mut pixels: Vec<_> = pixels.filter(near).collect();
        pixels.sort_by_key(|&pixel| depth[pixel]);
        pixels.get(pixels.len() / rank).copied()
    };
    let seeds = [around_middle(10, 4), around_middle(3, 20)];
    seeds.into_iter().flatten().find_map(|seed| {
        let (step, thickness) = (units(STEP_M), units(THICKNESS_M));
        let is_level = |pixel| depth[pixel] != 0 && depth[pixel].abs_diff(depth[seed]) <= thickness;
        let mut region =
            flood(bounds, seed, |from, to| is_level(to) && depth[to].abs_diff(depth[from]) <= step);
        // What runs out of the view, or away behind, without a step is a surface or an arm.
        let (mut outline, mut clear) = (0, 0);
        for pixel in marked(&region) {
            for next in neighbours(pixel, bounds).filter(|next| next.is_none_or(|n| !region[n])) {
                let drops =
                    |next| depth[next] == 0 || depth[next] > depth[pixel].saturating_add(step);
                (outline, clear) = (outline + 1, clear + usize::from(next.is_some_and(drops)));
            }
        }
        if (clear as f32) < CLEAR_SHARE * outline as f32 {
            return None;
        }
        if clear < outline {
            region = without_arm(&region)?;
        }
        let rect = region.outline()?;
        let is_whole = !rect.touches_edge(bounds);
        (is_whole && marked(&region).count() >= MIN_PIXELS).then_some((rect, region.crop(rect)?))
    })
}

/// The part of `region` around its thickest place, up to where it narrows.
fn without_arm(region: &Mask) -> Option<Mask> {
    let inward = distances(region, false);
    let thickest = marked(region).max_by_key(|&pixel| inward[pixel])?;
    let radius = (ARM_SHARE * f32::from(inward[thickest])) as u16;
    let core = flood(region.bounds(), thickest, |_, to| inward[to] > radius);
    let outward = distances(&core, true);
    let is_near = |pixel| region[pixel] && outward[pixel] <= radius + radius / 8 + 1;
    Some(Mask::from_fn(region.width(), region.height(), |x, y| is_near((x, y))))
}

/// Each pixel's distance, along rows, columns and diagonals, from the nearest that is `target`.
fn distances(mask: &Mask, target: bool) -> Image<u16> {
    let (width, height) = (mask.width(), mask.height());
    let mut steps =
        Image::from_fn(width, height, |x, y| u16::MAX * u16::from(mask[(x, y)] != target));
    for sign in [1, -1] {
        for index in 0..width * height {
            let index = if sign > 0 { index } else { width * height - 1 - index };
            let (x, y) = (index % width, index / width);
            for (dx, dy) in [(-1, 0), (-1, -1), (0, -1), (1, -1)] {
                let (from_x, from_y) =
                    (x.wrapping_add_signed(sign * dx), y.wrapping_add_signed(sign * dy));
                if from_x < width && from_y < height {
                    steps[(x, y)] = steps[(x, y)].min(steps[(from_x, from_y)].saturating_add(1));
                }
            }
        }
    }
    steps
}

type Pixel = (usize, usize);

/// The pixels that can be reached from `seed` by steps that `joins` allows.
fn flood(bounds: Rect, seed: Pixel, joins: impl Fn(Pixel, Pixel) -> bool) -> Mask {
    let mut region = Mask::from_fn(bounds.width(), bounds.height(), |x, y| (x, y) == seed);
    let mut edge = vec![seed];
    while let Some(from) = edge.pop() {
        for to in neighbours(from, bounds).flatten() {
            if !region[to] && joins(from, to) {
                region[to] = true;
                edge.push(to);
            }
        }
    }
    region
}

/// The four pixels beside one, with `None` for those outside the image.
fn neighbours((x, y): Pixel, bounds: Rect) -> impl Iterator<Item = Option<Pixel>> {
    let beside = [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)];
    beside.into_iter().map(move |(x, y)| (x < bounds.x1 && y < bounds.y1).then_some((x, y)))
}

fn marked(mask: &Mask) -> impl Iterator<Item = Pixel> {
    let pixels = mask.pixels().iter().enumerate().filter(|(_, inside)| **inside);
    pixels.map(|(index, _)| (index % mask.width(), index / mask.width()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::sim::Sim;

    #[test]
    fn a_held_box_is_cut_from_its_arm_and_a_table_is_never_held() {
        let sim = Sim::with_objects(1, []);
        let table = sim.render(0).0.depth().clone();
        assert_eq!(held_object(&table, &sim.camera()), None);

        let truth = Rect { x0: 250, y0: 150, x1: 390, y1: 330 };
        let holding = DepthImage::from_fn(640, 480, |x, y| match (x, y) {
            (250..390, 150..330) => 450,
            (390.., 220..290) => 450 + (x as u16 - 390) / 4,
            _ => table[(x, y)],
        });
        let (rect, _) = held_object(&holding, &sim.camera()).unwrap();
        assert!(rect.iou(truth) > 0.9, "{rect:?}");
    }
}
