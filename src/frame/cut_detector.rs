//! Telling when the view has changed abruptly, from a thumbnail that is cheap to take of every frame.

use std::time::Duration;

use super::{Frame, Rect};

const COLUMNS: usize = 16;
const ROWS: usize = 12;
/// Each cell is the mean of this many pixels, squared.
const SAMPLES: usize = 4;
/// Two frames in a row show different things where their cells differ by this much on average.
const CUT_LEVELS: u32 = 12;
/// A view with less contrast than this, or less depth than the next, may be dead.
const FAINT_LEVELS: u8 = 16;
const FAINT_DEPTH_SHARE: f32 = 0.05;
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub(crate) struct Thumbnail {
    cells: [u8; COLUMNS * ROWS],
    bounds: Rect,
    /// Whether the frame is so faint that no answer about another may stand for it.
    pub faint: bool,
}

impl Thumbnail {
    pub fn of(frame: &Frame) -> Self {
        let (bounds, mut measured) = (frame.bounds(), 0);
        let cells: [u8; COLUMNS * ROWS] = std::array::from_fn(|cell| {
            let mut sum = 0;
            for sample in 0..SAMPLES * SAMPLES {
                let x = (cell % COLUMNS * SAMPLES + sample % SAMPLES) * bounds.width()
                    / (COLUMNS * SAMPLES);
                let y = (cell / COLUMNS * SAMPLES + sample / SAMPLES) * bounds.height()
                    / (ROWS * SAMPLES);
                let pixel = frame.color()[(x, y)];
                sum += usize::from(pixel.r) + 2 * usize::from(pixel.g) + usize::from(pixel.b);
                measured += usize::from(frame.depth()[(x, y)] != 0);
            }
            (sum / (4 * SAMPLES * SAMPLES)) as u8
        });
        let contrast = cells.iter().max().unwrap_or(&0) - cells.iter().min().unwrap_or(&0);
        let faint = contrast < FAINT_LEVELS
            || (measured as f32) < FAINT_DEPTH_SHARE * (cells.len() * SAMPLES * SAMPLES) as f32;
        Self { cells, bounds, faint }
    }

    /// Whether this frame carries straight on from `last`, which was `gap` earlier.
    pub fn follows(&self, last: &Self, gap: Option<Duration>) -> bool {
        let change: u32 =
            self.cells.iter().zip(last.cells).map(|(a, b)| u32::from(a.abs_diff(b))).sum();
        gap.is_some_and(|gap| gap <= LONGEST_GAP)
            && self.bounds == last.bounds
            && change <= CUT_LEVELS * self.cells.len() as u32
            && !(self.faint || last.faint)
    }
}
