//! Noticing a stream that sends one image again and again, under new stamps.
//!
//! A real sensor never gives the same pixels twice, but a simulator does while nothing moves. So an
//! unchanged image is stale only once the other stream has moved on.

use super::Stream;
use crate::frame::{Image, Rgb};
use crate::source::raw::RawFrame;

const COLUMNS: usize = 32;
const ROWS: usize = 24;
const CELLS: usize = COLUMNS * ROWS;
/// Each cell is the mean of this many pixels, squared.
const SAMPLES: usize = 8;
/// A cell has moved where its colour changes by this many levels more than the light explains...
const MOVED_LEVELS: f32 = 8.0;
/// ...or its depth by this share.
const MOVED_DEPTH_SHARE: f32 = 0.03;
/// The mean level has changed by more than noise.
const BRIGHTNESS_LEVELS: f32 = 0.75;
/// A change in a quarter of the view at most, over this many frames, is a simulator's lamp or its
/// last step. Real motion lasts longer...
const BRIEF_MOVES: u32 = 2;
/// ...and this many frames with none show that it is over.
const STILL_FRAMES: u32 = 3;

/// One stream's image, reduced to its cells' means. A cell that is mostly holes is NaN.
struct Thumbnail([f32; CELLS], Stream);

impl Thumbnail {
    fn of(frame: &RawFrame, stream: Stream) -> Self {
        let grey = |Rgb { r, g, b }| Some((f32::from(r) + f32::from(g) + f32::from(b)) / 3.0);
        let cells = match stream {
            Stream::Color => Self::cells(&frame.color, grey),
            Stream::Depth => Self::cells(&frame.depth, |z| (z != 0).then_some(z.into())),
        };
        Self(cells, stream)
    }

    fn cells<P: Copy>(image: &Image<P>, level: impl Fn(P) -> Option<f32>) -> [f32; CELLS] {
        std::array::from_fn(|cell| {
            let sample = |at: usize| {
                let x =
                    (cell % COLUMNS * SAMPLES + at % SAMPLES) * image.width() / (COLUMNS * SAMPLES);
                let y =
                    (cell / COLUMNS * SAMPLES + at / SAMPLES) * image.height() / (ROWS * SAMPLES);
                level(image[(x, y)])
            };
            let samples = (0..SAMPLES * SAMPLES).filter_map(sample);
            let (count, sum) =
                samples.fold((0, 0.0), |(count, sum), level| (count + 1, sum + level));
            if 2 * count > SAMPLES * SAMPLES { sum / count as f32 } else { f32::NAN }
        })
    }

    fn mean(&self) -> f32 {
        self.0.iter().sum::<f32>() / CELLS as f32
    }

    /// Whether it shows nothing, as from a covered lens, and so may well repeat.
    fn is_blank(&self) -> bool {
        let mean = self.mean();
        match self.1 {
            Stream::Color => self.0.iter().all(|level| (level - mean).abs() < MOVED_LEVELS),
            Stream::Depth => self.0.iter().all(|z| z.is_nan()),
        }
    }

    /// The cells that differ from `before` by more than a change of scale explains.
    fn moved_cells(&self, before: &Self) -> usize {
        let cells = || self.0.iter().zip(&before.0).filter(|(a, b)| !(*a + *b).is_nan());
        let (now, then) = cells().fold((0.0, 0.0), |(now, then), (a, b)| (now + a, then + b));
        let limit = |level: f32| {
            if self.1 == Stream::Color { MOVED_LEVELS } else { MOVED_DEPTH_SHARE * level }
        };
        cells().filter(|&(a, b)| (a - b * now / then.max(1.0)).abs() > limit(*a)).count()
    }

    fn is_relit(&self, before: &Self) -> bool {
        self.1 == Stream::Color && (self.mean() - before.mean()).abs() > BRIGHTNESS_LEVELS
    }
}

#[derive(PartialEq)]
pub(super) enum Verdict {
    /// The other stream has not moved either.
    Still,
    Frozen,
    /// The other stream changed once and came to rest, so this frame is the one to compare with.
    Settled,
}

/// Follows the stream that changes, for as long as the other repeats.
pub(super) struct Watch {
    repeating: Stream,
    /// The changing stream, when the other was last new, and in the last frame.
    first: Thumbnail,
    last: Thumbnail,
    moves: u32,
    stills: u32,
}

impl Watch {
    /// `fresh` is the last frame in which both images were new.
    pub fn new(fresh: &RawFrame, repeating: Stream) -> Self {
        let changing = if repeating == Stream::Color { Stream::Depth } else { Stream::Color };
        let [first, last] = [(); 2].map(|()| Thumbnail::of(fresh, changing));
        Self { repeating, first, last, moves: 0, stills: 0 }
    }

    pub fn repeating(&self) -> Stream {
        self.repeating
    }

    /// Where depth has `never_rested` until now, it is from a real sensor, and a change of light
    /// counts too.
    pub fn judge(&mut self, frame: &RawFrame, never_rested: bool) -> Verdict {
        let now = Thumbnail::of(frame, self.first.1);
        let differs =
            |before| now.moved_cells(before) > 0 || (never_rested && now.is_relit(before));
        let (has_moved, is_moving) = (differs(&self.first), differs(&self.last));
        let is_slight = 4 * now.moved_cells(&self.first) <= CELLS || self.first.is_blank();
        (self.moves, self.stills) = match is_moving {
            true => (self.moves.saturating_add(1), 0),
            false => (self.moves, self.stills.saturating_add(1)),
        };
        self.last = now;
        if !has_moved || Thumbnail::of(frame, self.repeating).is_blank() {
            Verdict::Still
        } else if is_slight
            && (1..=BRIEF_MOVES).contains(&self.moves)
            && self.stills >= STILL_FRAMES
        {
            Verdict::Settled
        } else {
            Verdict::Frozen
        }
    }
}
