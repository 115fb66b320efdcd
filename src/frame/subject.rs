//! The part of a frame that is to be recognised.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::foreground::{foreground, median};
use super::{Frame, Mask, Rect};
use crate::{Error, Result};

/// What a model looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// The whole view. Depth is relative, so no calibration is needed.
    #[default]
    Scene,
    /// One object, cut from its background. Depth is metric.
    Object,
}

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
        Err(Error::frame(problem))
    }

    /// The frame that holds it.
    pub fn frame(&self) -> &'a Frame {
        self.frame
    }

    /// Its box in the frame.
    pub fn rect(&self) -> Rect {
        self.rect
    }

    /// Which pixels of the box are the object's: the mask, or else those near the centre's depth
    /// and above whatever it stands on.
    pub fn foreground(&self) -> Result<Cow<'a, Mask>> {
        if let Some(mask) = self.mask.filter(|mask| mask.spans().any(|span| span.is_some())) {
            return Ok(Cow::Borrowed(mask));
        }
        let scale = self.frame.depth_scale("naming an object")?;
        Ok(Cow::Owned(foreground(self.frame.depth(), self.rect, scale)))
    }

    /// The longer side and the width of its mask's outline, at its median depth. That needs a mask
    /// and calibration.
    pub fn size_m(&self) -> Option<[f32; 2]> {
        let (mask, camera) = (self.mask?, self.frame.camera("measuring").ok()?);
        let tight = mask.outline()?;
        let masked = |(y, row): (usize, &'a [bool])| {
            let depths = self.frame.depth().row(self.rect.y0 + y)[self.rect.x0..].iter().zip(row);
            depths.step_by(3).filter(|&(&z, &inside)| inside && z != 0).map(|(&z, _)| z)
        };
        let middle = median(mask.rows().enumerate().step_by(3).flat_map(masked).collect())?;
        let z_m = f32::from(middle) / camera.depth_scale.units_per_metre();
        let width = tight.width() as f32 / camera.intrinsics.fx * z_m;
        Some([width.max(tight.height() as f32 / camera.intrinsics.fy * z_m), width])
    }
}
