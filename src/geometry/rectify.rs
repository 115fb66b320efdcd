//! Undoing a lens's distortion, so that the finder's rays can be a pinhole's.

use glam::Vec2;

use crate::frame::{DepthImage, Distortion, Image, Intrinsics, MAX_SIDE, Mask, Rect};

/// A lens that moves no pixel farther than this is as good as a pinhole.
const NEGLIGIBLE_PIXELS: f32 = 0.5;
/// The rectified image reaches at most this share of a side beyond the raw one.
const MOST_MARGIN: f32 = 0.25;
/// Distortion is worked out on a lattice of this pitch, and is nearly linear between its points.
const PITCH: usize = 4;

/// Pixels that stay side by side: where they start in the rectified and in the raw image.
struct Run {
    to: u32,
    from: u32,
    length: u32,
}

/// Redraws one camera's depth as a pinhole would see it, and masks the other way.
pub(super) struct Rectifier {
    lens: Intrinsics,
    raw: Rect,
    /// The camera of the rectified image.
    pub pinhole: Intrinsics,
    runs: Vec<Run>,
    depth: DepthImage,
    /// Where each raw pixel is in the rectified image.
    places: Image<[u16; 2]>,
}

/// `exact` for each pixel, by interpolation on a lattice.
fn pixel_map(width: usize, height: usize, exact: impl Fn(Vec2) -> Vec2) -> Image<Vec2> {
    let point = |x: usize, y: usize| exact(Vec2::new(x as f32, y as f32) * PITCH as f32);
    let lattice = Image::from_fn(width / PITCH + 2, height / PITCH + 2, point);
    Image::from_fn(width, height, |x, y| {
        let [across, down] = [x, y].map(|at| (at % PITCH) as f32 / PITCH as f32);
        let row = |y| lattice[(x / PITCH, y)].lerp(lattice[(x / PITCH + 1, y)], across);
        row(y / PITCH).lerp(row(y / PITCH + 1), down) + 0.5
    })
}

impl Rectifier {
    /// Whether images of these bounds need rectifying.
    pub fn is_needed(lens: &Intrinsics, raw: Rect) -> bool {
        let moves = |at: usize| {
            let pixel = Vec2::new((at % 5 * raw.x1) as f32, (at / 5 * raw.y1) as f32) / 4.0;
            lens.project(lens.pinhole().deproject(pixel, 1.0)).distance(pixel) > NEGLIGIBLE_PIXELS
        };
        lens.distortion != Distortion::None && (0..25).any(moves)
    }

    pub fn is_for(&self, lens: &Intrinsics, raw: Rect) -> bool {
        (self.lens, self.raw) == (*lens, raw)
    }

    pub fn new(lens: Intrinsics, raw: Rect) -> Self {
        let (size, mut pinhole) = (Vec2::new(raw.x1 as f32, raw.y1 as f32), lens.pinhole());
        // The rectified image reaches to the middle of each of the raw one's edges.
        let ideal = |x: f32, y: f32| pinhole.project(lens.deproject(Vec2::new(x, y) * size, 1.0));
        let within =
            |edge: Vec2, at: Vec2| edge.max(at - MOST_MARGIN * size).min(at + MOST_MARGIN * size);
        let start = within(Vec2::new(ideal(0.0, 0.5).x, ideal(0.5, 0.0).y), Vec2::ZERO).round();
        let end = within(Vec2::new(ideal(1.0, 0.5).x, ideal(0.5, 1.0).y), size).round();
        (pinhole.cx, pinhole.cy) = (pinhole.cx - start.x, pinhole.cy - start.y);
        let [width, height] =
            (end - start).to_array().map(|side| (side as usize).clamp(1, MAX_SIDE));

        let sources = pixel_map(width, height, |pixel| lens.project(pinhole.deproject(pixel, 1.0)));
        let mut runs: Vec<Run> = Vec::new();
        for (source, to) in sources.pixels().iter().zip(0..) {
            if !(source.cmpge(Vec2::ZERO).all() && source.cmplt(size).all()) {
                continue;
            }
            let from = source.y as u32 * raw.x1 as u32 + source.x as u32;
            match runs.last_mut() {
                Some(run) if (run.to + run.length, run.from + run.length) == (to, from) => {
                    run.length += 1
                }
                _ => runs.push(Run { to, from, length: 1 }),
            }
        }
        let places = pixel_map(raw.x1, raw.y1, |pixel| pinhole.project(lens.deproject(pixel, 1.0)));
        let place =
            |x, y| places[(x, y)].to_array().map(|at| if at >= 0.0 { at as u16 } else { u16::MAX });
        let (depth, places) =
            (Image::from_fn(width, height, |_, _| 0), Image::from_fn(raw.x1, raw.y1, place));
        Self { lens, raw, pinhole, runs, depth, places }
    }

    /// Redraws `raw`, which has the bounds that this was made for.
    pub fn rectify(&mut self, raw: &DepthImage) -> &DepthImage {
        let (pixels, raw) = (self.depth.pixels_mut(), raw.pixels());
        for run in &self.runs {
            let [to, from, length] = [run.to, run.from, run.length].map(|at| at as usize);
            pixels[to..][..length].copy_from_slice(&raw[from..][..length]);
        }
        &self.depth
    }

    /// A box and mask of the rectified image, in the raw one.
    pub fn distort(&self, rect: Rect, mask: &Mask) -> Option<(Rect, Mask)> {
        let point = |at: usize| {
            let (x, y) =
                (rect.x0 + at % 3 * rect.width() / 2, rect.y0 + at / 3 * rect.height() / 2);
            self.lens.project(self.pinhole.deproject(Vec2::new(x as f32, y as f32), 1.0))
        };
        let (low, high) = (0..9)
            .map(point)
            .fold((Vec2::MAX, Vec2::MIN), |(low, high), at| (low.min(at), high.max(at)));
        let around = Rect {
            x0: low.x as usize,
            y0: low.y as usize,
            x1: high.x as usize,
            y1: high.y as usize,
        };
        let area = around.grown(2, self.raw).intersection(self.raw)?;
        let inside = Mask::from_fn(area.width(), area.height(), |x, y| {
            let [x, y] = self.places[(area.x0 + x, area.y0 + y)].map(usize::from);
            let (x, y) = (x.wrapping_sub(rect.x0), y.wrapping_sub(rect.y0));
            x < mask.width() && y < mask.height() && mask[(x, y)]
        });
        let tight = inside.outline()?;
        let (x0, y0) = (area.x0 + tight.x0, area.y0 + tight.y0);
        Some((
            Rect { x0, y0, x1: x0 + tight.width(), y1: y0 + tight.height() },
            inside.crop(tight)?,
        ))
    }
}
