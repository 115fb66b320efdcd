//! Telling an object from its surroundings by depth alone, where it has no mask.

use glam::{DMat3, DVec3};

use super::{DepthImage, DepthScale, Mask, Rect};
use crate::simd::vectorised;

/// The object lies within this distance of the depth at the box's centre.
const REACH_M: f32 = 0.15;
/// A pixel this near to the support, along its ray, is part of the support.
const SUPPORT_M: f64 = 0.012;
/// The support explains at least this share of the box's lower border.
const SUPPORT_SHARE: f64 = 0.6;

/// The pixels of `rect` that are near its centre's depth, less any surface that they stand on.
pub(super) fn foreground(depth: &DepthImage, rect: Rect, scale: DepthScale) -> Mask {
    let mut mask = Mask::from_fn(rect.width(), rect.height(), |_, _| false);
    let (dx, dy) = (rect.width() / 3, rect.height() / 3);
    let centre = Rect { x0: rect.x0 + dx, y0: rect.y0 + dy, x1: rect.x1 - dx, y1: rect.y1 - dy };
    let margin = SUPPORT_M * f64::from(scale.units_per_metre());
    let in_front =
        |plane: DVec3, pixel: DVec3| (pixel.z + margin) * plane.dot(pixel.with_z(1.0)) < 1.0;
    let mut middle: Vec<_> = sampled(depth, centre, 1024).collect();
    // A box filled by one flat thing has no support to take away.
    let stands_out =
        |plane: &DVec3| 20 * middle.iter().filter(|&&p| in_front(*plane, p)).count() > middle.len();
    let plane = support(depth, rect, margin).filter(stands_out).unwrap_or(DVec3::ZERO);
    middle.retain(|&pixel| in_front(plane, pixel));
    let middle = median(middle.iter().map(|pixel| pixel.z as u16).collect());
    let Some(middle) = middle.or_else(|| median_depth(depth, rect)) else { return mask };

    let reach = (REACH_M * scale.units_per_metre()) as u16;
    let (near, far) = (middle.saturating_sub(reach).max(1), middle.saturating_add(reach));
    let (plane, margin) = (plane.as_vec3(), margin as f32);
    let across: Vec<f32> = (rect.x0..rect.x1).map(|x| plane.x * x as f32 + plane.z).collect();
    vectorised(
        #[inline(always)]
        || {
            for (y, out) in (rect.y0..).zip(mask.pixels_mut().chunks_exact_mut(rect.width())) {
                let (row, down) = (&depth.row(y)[rect.x0..], plane.y * y as f32);
                for ((out, &z), across) in out.iter_mut().zip(row).zip(&across) {
                    *out = (z >= near)
                        & (z <= far)
                        & ((f32::from(z) + margin) * (across + down) < 1.0);
                }
            }
        },
    );
    mask
}

/// The plane along the bottom and lower sides of `rect`, as `1 / z = a x + b y + c`. That form is
/// linear in the pixel, so it needs no intrinsics.
fn support(depth: &DepthImage, rect: Rect, margin: f64) -> Option<DVec3> {
    let (band, lower) =
        ((rect.width().min(rect.height()) / 16).max(1), rect.y1 - rect.height().div_ceil(3));
    let strips = [
        Rect { x1: rect.x0 + band, y0: lower, ..rect },
        Rect { y0: rect.y1 - band, ..rect },
        Rect { x0: rect.x1 - band, y0: lower, ..rect },
    ];
    let [left, bottom, right] = strips.map(|strip| sampled(depth, strip, 48).collect::<Vec<_>>());
    let border = [left.as_slice(), &bottom, &right].concat();
    let on = |plane: DVec3| {
        let near =
            move |p: &&DVec3| (p.z * plane.dot(p.with_z(1.0)) - 1.0).abs() * p.z < 0.6 * margin;
        border.iter().filter(near)
    };
    let guess = |turn: usize| {
        let pick =
            |strip: &[DVec3], step: usize| strip.get(turn * step % strip.len().max(1)).copied();
        fit([pick(&left, 7)?, pick(&bottom, 11)?, pick(&right, 13)?].iter())
    };
    let plane = fit(on((0..24).filter_map(guess).max_by_key(|&plane| on(plane).count())?))?;
    let enough = on(plane).count() as f64 >= SUPPORT_SHARE * border.len() as f64;
    enough.then_some(plane)
}

/// The least-squares plane through pixels with their depths.
fn fit<'a>(pixels: impl Iterator<Item = &'a DVec3>) -> Option<DVec3> {
    let (mut normal, mut right) = (DMat3::ZERO, DVec3::ZERO);
    for pixel in pixels {
        let at = pixel.with_z(1.0);
        normal += DMat3::from_cols(at * at.x, at * at.y, at);
        right += at / pixel.z;
    }
    (normal.determinant() > 0.5).then(|| normal.inverse() * right)
}

/// The column, row and depth of about `count` pixels spread over `rect`, less the unmeasured.
fn sampled(depth: &DepthImage, rect: Rect, count: usize) -> impl Iterator<Item = DVec3> {
    let step = (rect.area() / count).isqrt().max(1);
    let row = move |y| (rect.x0..rect.x1).step_by(step).map(move |x| (x, y));
    let pixels = (rect.y0..rect.y1).step_by(step).flat_map(row);
    pixels.map(|(x, y)| DVec3::new(x as f64, y as f64, depth[(x, y)].into())).filter(|p| p.z > 0.0)
}

/// The median of the measured depths in `rect`.
pub(crate) fn median_depth(depth: &DepthImage, rect: Rect) -> Option<u16> {
    median(sampled(depth, rect, 2048).map(|pixel| pixel.z as u16).collect())
}

pub(super) fn median(mut depths: Vec<u16>) -> Option<u16> {
    let middle = depths.len() / 2;
    (!depths.is_empty()).then(|| *depths.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use crate::frame::Subject;
    use crate::source::sim::{Kind, Sim};

    #[test]
    fn a_crop_with_no_mask_loses_the_table_under_its_object() {
        for (seed, kind) in (0..).zip(Kind::ALL) {
            let (frame, truths) = Sim::alone(kind, seed).render(0);
            let crop = truths[0].rect.grown(15, frame.bounds());
            let found = Subject::new(&frame, crop, None).unwrap().foreground().unwrap();
            let count = |mask: &[bool]| mask.iter().filter(|&&inside| inside).count() as f32;
            let ratio = count(found.pixels()) / count(truths[0].mask.pixels());
            assert!((0.6..1.1).contains(&ratio), "{kind:?}: {ratio}");
        }
    }
}
