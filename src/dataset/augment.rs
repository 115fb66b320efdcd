//! Other views of a training sample: closer, turned, mirrored, relit, and through a rougher sensor.

use glam::{Affine2, Vec2};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::Result;
use crate::dataset::View;
use crate::frame::{Calibration, ColorImage, DepthImage, Frame, Image, Mask, Rgb};
use crate::model::{AugmentSpec, InputSpec, Target};

/// A changed copy of `view`. Odd `turn`s are mirrored, and the same `seed` gives the same copy.
pub(crate) fn augment(
    view: &View,
    spec: &AugmentSpec,
    input: &InputSpec,
    turn: usize,
    seed: u64,
) -> Result<View> {
    let random = &mut Random::seed_from_u64(seed);
    let frame = &view.frame;
    let size = Vec2::new(frame.bounds().width() as f32, frame.bounds().height() as f32);
    let scale = random.random_range(spec.closest..=1.0);
    let mut roll = random.random_range(-1.0..=1.0) * spec.roll_degrees.to_radians();
    let mut shrink = 1.0;
    if input.target == Target::Scene {
        // A wide view has no room to turn in, and detail finer than the network's is wasted.
        roll *= (3.0 * (1.0 - scale)).min(1.0);
        shrink = (size.x * scale / input.width as f32).clamp(1.0, 2.0);
    }
    let out = (size * scale / shrink).round().max(Vec2::ONE);
    let mirror = if spec.mirror && turn % 2 == 1 { -1.0 } else { 1.0 };
    let shift = Vec2::new(random.random_range(-0.5..0.5), random.random_range(-0.5..0.5));
    let centre = (size - 1.0) / 2.0 + shift * size * (1.0 - scale);
    let warp = Affine2::from_scale_angle_translation(Vec2::new(mirror, 1.0) * shrink, roll, centre)
        * Affine2::from_translation((1.0 - out) / 2.0);
    let (width, height) = (out.x as usize, out.y as usize);
    let source = |x: usize, y: usize| {
        warp.transform_point2(Vec2::new(x as f32, y as f32)).clamp(Vec2::ZERO, size - 1.0)
    };

    let tones = tone_curves(spec.lighting, random);
    let color = ColorImage::from_fn(width, height, |x, y| {
        let [r, g, b] = blend(frame.color(), source(x, y));
        Rgb { r: tones[0][r], g: tones[1][g], b: tones[2][b] }
    });
    let nearest = |x, y| {
        let at = source(x, y) + 0.5;
        (at.x as u32 as usize, at.y as u32 as usize)
    };
    let mut depth = DepthImage::from_fn(width, height, |x, y| frame.depth()[nearest(x, y)]);
    let mask =
        view.mask.as_ref().map(|mask| Mask::from_fn(width, height, |x, y| mask[nearest(x, y)]));
    let mut calibration = Calibration { intrinsics: None, ..frame.calibration };
    if spec.sensor {
        let keep_unit = input.target == Target::Object
            || input.depth.encoding == crate::model::DepthEncoding::Metres;
        depth = roughen(&depth, &color, frame.calibration, keep_unit, random);
        calibration.depth_scale = calibration.depth_scale.filter(|_| keep_unit);
    }
    let mut changed = Frame::new(color, depth, calibration)?;
    changed.name.clone_from(&frame.name);
    Ok(View { frame: changed, mask })
}

/// The colour between four pixels.
fn blend(image: &ColorImage, at: Vec2) -> [usize; 3] {
    let (x, y) = ((at.x * 256.0) as u32, (at.y * 256.0) as u32);
    let (x0, y0, across, down) =
        ((x >> 8) as usize, (y >> 8) as usize, u64::from(x & 255), u64::from(y & 255));
    let (x1, y1) = ((x0 + 1).min(image.width() - 1), (y0 + 1).min(image.height() - 1));
    // The three channels are blended at once, 21 bits apart.
    let packed = |x: usize, y: usize| {
        let Rgb { r, g, b } = image.pixels()[y * image.width() + x];
        u64::from(r) | u64::from(g) << 21 | u64::from(b) << 42
    };
    const LANES: u64 = 1 | 1 << 21 | 1 << 42;
    let mix = |a: u64, b: u64, share: u64| {
        ((a * (256 - share) + b * share + 128 * LANES) >> 8) & (255 * LANES)
    };
    let row = |y| mix(packed(x0, y), packed(x1, y), across);
    let mixed = mix(row(y0), row(y1), down);
    [0, 21, 42].map(|shift| (mixed >> shift) as usize & 255)
}

/// A gamma, an exposure and a white balance, as a table for each channel.
fn tone_curves(vary: bool, random: &mut Random) -> [[u8; 256]; 3] {
    let mut around = |reach: f32| if vary { random.random_range(-reach..reach).exp() } else { 1.0 };
    let (gamma, exposure) = (around(0.3), around(0.23));
    [(); 3].map(|()| {
        let gain = 255.0 * exposure * around(0.08);
        std::array::from_fn(|level| ((level as f32 / 255.0).powf(gamma) * gain).round() as u8)
    })
}

/// Depth as a structured-light camera gives it: in noisy steps of disparity, and missing along
/// edges, in patches, on dark surfaces, far away and at the border. Unless `keep_unit` is set, the
/// view is taken to be a room of some likely size, and the result is in millimetres.
fn roughen(
    depth: &DepthImage,
    color: &ColorImage,
    calibration: Calibration,
    keep_unit: bool,
    random: &mut Random,
) -> DepthImage {
    let (width, height) = (depth.width(), depth.height());
    let farthest = f32::from(depth.pixels().iter().copied().max().unwrap_or(1).max(1));
    let stated = calibration.depth_scale.filter(|_| keep_unit).map(|scale| scale.units_per_metre());
    let units_in = stated.unwrap_or(farthest / random.random_range(3.0..7.0));
    let units_out = if keep_unit { units_in } else { 1000.0 };
    let [broad, medium, fine] =
        [13, 40, 120].map(|cells| smooth_noise(width, height, cells, random));
    let (patches, dark) = (random.random_range(0.12..0.36), random.random_range(0.3..1.0));
    let (reach_m, step) = (random.random_range(4.0..10.0), random.random_range(0.001..0.004f32));
    let mut border = |side: usize| if random.random() && !keep_unit { side / 22 } else { 0 };
    let (right, top) = (width - border(width), border(height));
    DepthImage::from_fn(width, height, |x, y| {
        let at = y * width + x;
        let z = depth.pixels()[at];
        let jump = |a: usize, b: usize| depth.pixels()[a].abs_diff(depth.pixels()[b]);
        let across = jump(at - usize::from(x > 0), at + usize::from(x + 1 < width));
        let down =
            jump(if y > 0 { at - width } else { at }, if y + 1 < height { at + width } else { at });
        let (z_m, Rgb { r, g, b }) = (f32::from(z) / units_in, color.pixels()[at]);
        let (broad, medium, fine) = (broad.pixels()[at], medium.pixels()[at], fine.pixels()[at]);
        let missing = (z == 0)
            | ((across.max(down) > z / 16) & (medium > 0.35))
            | (0.7 * broad + 0.3 * fine < patches)
            | ((r.max(g).max(b) < 30) & (medium > dark))
            | (z_m > reach_m)
            | (x >= right)
            | (y < top);
        let steps = (1.0 / (z_m * step) + 1.5 * (fine - 0.5) + 0.5) as i32;
        if missing { 0 } else { (units_out / (steps as f32 * step)) as u16 }
    })
}

/// Values from 0 to 1 that change smoothly, about `cells` times across.
fn smooth_noise(width: usize, height: usize, cells: usize, random: &mut Random) -> Image<f32> {
    let cell = (width / cells).max(1);
    let share = |i: usize| (i % cell) as f32 / cell as f32;
    let mut line = || -> Vec<f32> {
        let knots: Vec<f32> = (0..width / cell + 2).map(|_| random.random()).collect();
        let between = |pair: &[f32]| {
            let (from, to) = (pair[0], pair[1]);
            (0..cell).map(move |x| from + (to - from) * x as f32 / cell as f32)
        };
        knots.windows(2).flat_map(between).collect()
    };
    let lines: Vec<_> = (0..height / cell + 2).map(|_| line()).collect();
    let mut noise = Image::from_fn(width, height, |_, _| 0.0);
    for (y, row) in noise.pixels_mut().chunks_exact_mut(width).enumerate() {
        let (above, below, down) = (&lines[y / cell], &lines[y / cell + 1], share(y));
        for ((value, above), below) in row.iter_mut().zip(above).zip(below) {
            *value = above + (below - above) * down;
        }
    }
    noise
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ramp() -> View {
        let color = ColorImage::from_fn(60, 40, |x, y| [x as u8 * 4, y as u8 * 6, 77].into());
        let depth = DepthImage::from_fn(60, 40, |x, y| (1000 + 9 * x + y) as u16);
        let mask = Some(Mask::from_fn(60, 40, |x, _| x < 9));
        View { frame: Frame::new(color, depth, Calibration::default()).unwrap(), mask }
    }

    #[test]
    fn mirroring_alone_flips_every_image_exactly() {
        let view = ramp();
        let flipped = augment(&view, &AugmentSpec::default(), &InputSpec::default(), 1, 5).unwrap();
        for (x, y) in [(0, 0), (3, 17), (59, 39)] {
            assert_eq!(flipped.frame.color()[(x, y)], view.frame.color()[(59 - x, y)]);
            assert_eq!(flipped.frame.depth()[(x, y)], view.frame.depth()[(59 - x, y)]);
            assert_eq!(flipped.mask.as_ref().unwrap()[(x, y)], x > 50);
        }
    }

    #[test]
    fn the_rough_sensor_makes_holes_and_keeps_metric_depth_close() {
        let (mut view, spec) = (ramp(), AugmentSpec { sensor: true, ..Default::default() });
        view.frame.calibration.depth_scale = Some(crate::frame::DepthScale::MILLIMETRES);
        let input = InputSpec { target: Target::Object, ..Default::default() };
        let rough = augment(&view, &spec, &input, 2, 1).unwrap();
        let pairs = || rough.frame.depth().pixels().iter().zip(view.frame.depth().pixels());
        assert!((1..1200).contains(&pairs().filter(|(z, _)| **z == 0).count()));
        assert!(pairs().all(|(z, truth)| *z == 0 || z.abs_diff(*truth) < 20));
    }
}
