//! The part of a frame that is to be recognised.

use std::borrow::Cow;

use super::{DepthImage, Frame, Mask, Rect};
use crate::{Error, Result};

/// With no mask, an object is whatever lies within this distance of the depth at its centre.
const FOREGROUND_M: f32 = 0.15;

/// A whole frame, or one object in it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    frame: &'a Frame,
    rect: Rect,
    mask: Option<&'a Mask>,
}

impl<'a> From<&'a Frame> for Subject<'a> {
    fn from(frame: &'a Frame) -> Self {
        Self { frame, rect: frame.bounds(), mask: None }
    }
}

impl<'a> Subject<'a> {
    /// What is inside `rect`. A mask has the size of `rect`.
    pub fn new(frame: &'a Frame, rect: Rect, mask: Option<&'a Mask>) -> Result<Self> {
        let size = |rect: Rect| (rect.width(), rect.height());
        let problem = if rect.intersection(frame.bounds()) != Some(rect) {
            format!("the box {:?} is empty or leaves the frame", <[usize; 4]>::from(rect))
        } else if let Some(mask) = mask.filter(|mask| size(mask.bounds()) != size(rect)) {
            format!("a mask of {:?} does not fit a box of {:?}", size(mask.bounds()), size(rect))
        } else {
            return Ok(Self { frame, rect, mask });
        };
        Err(Error::Frame { problem })
    }

    /// The frame that holds it.
    pub fn frame(&self) -> &'a Frame {
        self.frame
    }

    /// Its box in the frame.
    pub fn rect(&self) -> Rect {
        self.rect
    }

    /// Which pixels of the box are the object's: the mask, or else those near the centre's depth.
    pub fn foreground(&self) -> Result<Cow<'a, Mask>> {
        if let Some(mask) = self.mask.filter(|mask| mask.pixels().contains(&true)) {
            return Ok(Cow::Borrowed(mask));
        }
        let reach = FOREGROUND_M * self.frame.depth_scale("naming an object")?.units_per_metre();
        let (rect, depth) = (self.rect, self.frame.depth());
        let (dx, dy) = (rect.width() / 3, rect.height() / 3);
        let centre =
            Rect { x0: rect.x0 + dx, y0: rect.y0 + dy, x1: rect.x1 - dx, y1: rect.y1 - dy };
        let middle = median_depth(depth, centre).or_else(|| median_depth(depth, rect));
        Ok(Cow::Owned(Mask::from_fn(rect.width(), rect.height(), |x, y| {
            let z = depth[(rect.x0 + x, rect.y0 + y)];
            z != 0 && middle.is_some_and(|middle| f32::from(z.abs_diff(middle)) <= reach)
        })))
    }
}

/// The median of the measured depths in `rect`.
pub(crate) fn median_depth(depth: &DepthImage, rect: Rect) -> Option<u16> {
    let step = (rect.area() / 4096).isqrt().max(1);
    let rows = depth.rows().take(rect.y1).skip(rect.y0).step_by(step);
    let sampled = rows.flat_map(|row| row[rect.x0..rect.x1].iter().step_by(step));
    let mut measured: Vec<u16> = sampled.copied().filter(|&z| z != 0).collect();
    let middle = measured.len() / 2;
    (!measured.is_empty()).then(|| *measured.select_nth_unstable(middle).1)
}
