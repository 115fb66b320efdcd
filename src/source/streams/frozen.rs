//! Noticing a stream that sends one image again and again, under new stamps.
//!
//! A real sensor never gives the same pixels twice, but a simulator does while nothing moves. So an
//! unchanged image is stale only once the other stream has moved on.

use crate::frame::{ColorImage, DepthImage, Image, Rgb};

const COLUMNS: usize = 32;
const ROWS: usize = 24;
/// Each cell is the mean of this many pixels, squared.
const SAMPLES: usize = 8;
/// Colour has moved where a cell changes by this many levels more than the light explains...
const MOVED_LEVELS: f32 = 8.0;
/// ...and depth where this many cells change by this share. Its edges flicker.
const MOVED_DEPTH_CELLS: usize = 12;
const MOVED_DEPTH_SHARE: f32 = 0.05;
/// The mean level has changed by more than noise.
const BRIGHTNESS_LEVELS: f32 = 0.75;

/// An image reduced to its cells' means. A cell with holes in its depth is NaN.
struct Thumbnail([f32; COLUMNS * ROWS]);

impl Thumbnail {
    fn of<P: Copy>(image: &Image<P>, level: impl Fn(P) -> f32) -> Self {
        Self(std::array::from_fn(|cell| {
            let sample = |at: usize| {
                let x =
                    (cell % COLUMNS * SAMPLES + at % SAMPLES) * image.width() / (COLUMNS * SAMPLES);
                let y =
                    (cell / COLUMNS * SAMPLES + at / SAMPLES) * image.height() / (ROWS * SAMPLES);
                level(image[(x, y)])
            };
            (0..SAMPLES * SAMPLES).map(sample).sum::<f32>() / (SAMPLES * SAMPLES) as f32
        }))
    }

    fn of_color(color: &ColorImage) -> Self {
        Self::of(color, |Rgb { r, g, b }| (f32::from(r) + f32::from(g) + f32::from(b)) / 3.0)
    }

    fn of_depth(depth: &DepthImage) -> Self {
        Self::of(depth, |z| if z == 0 { f32::NAN } else { z.into() })
    }

    fn mean(&self) -> f32 {
        self.0.iter().sum::<f32>() / self.0.len() as f32
    }

    fn is_blank(&self) -> bool {
        let mean = self.mean();
        self.0.iter().all(|level| (level - mean).abs() < MOVED_LEVELS)
    }

    /// Each cell, and what it would be if `before` had only been scaled.
    fn against<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (f32, f32)> + 'a {
        let cells = || self.0.iter().zip(&before.0).filter(|(a, b)| !(*a + *b).is_nan());
        let (now, then) = cells().fold((0.0, 0.0), |(now, then), (a, b)| (now + a, then + b));
        cells().map(move |(now_level, then_level)| (*now_level, then_level * now / then.max(1.0)))
    }
}

/// The colour and depth images of one frame.
pub(super) type Images<'a> = (&'a ColorImage, &'a DepthImage);

/// Whether colour has moved on since `before`, while depth has not changed at all. Where depth has
/// `never_rested` until now, it is from a real sensor, and any change of colour counts.
pub(super) fn depth_is_frozen(before: Images, now: Images, never_rested: bool) -> bool {
    let [then, color] = [before.0, now.0].map(Thumbnail::of_color);
    let moved = color.against(&then).any(|(level, lit)| (level - lit).abs() > MOVED_LEVELS);
    let changed = never_rested && (color.mean() - then.mean()).abs() > BRIGHTNESS_LEVELS;
    (moved || changed) && now.1.pixels().iter().any(|&z| z != 0)
}

/// Whether depth has moved on since `before`, while colour has not changed at all.
pub(super) fn color_is_frozen(before: Images, now: Images) -> bool {
    let [then, depth] = [before.1, now.1].map(Thumbnail::of_depth);
    let moved =
        depth.against(&then).filter(|(z, scaled)| (z - scaled).abs() > MOVED_DEPTH_SHARE * z);
    moved.count() >= MOVED_DEPTH_CELLS && !Thumbnail::of_color(now.0).is_blank()
}
