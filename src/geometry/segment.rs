//! An object's pixels, as any finder gives them.

use glam::Vec3;
use ndarray::ArrayView2;

use super::upright_box::Points;
use super::{Found, Plane};
use crate::frame::{Camera, DepthImage, Mask, Rect};
use crate::{Error, Result};

/// Which pixels of a frame are one object's. It need not stand on anything.
#[derive(Clone, Debug)]
pub struct Segment {
    pub(super) rect: Rect,
    pub(super) mask: Mask,
    pub(super) plane: Option<Plane>,
    /// The object's points, where the finder has them already.
    pub(super) points: Option<Points>,
}

impl Segment {
    /// The pixels of the box `rect` that `mask`, which is of its size, marks.
    pub fn new(rect: Rect, mask: Mask) -> Result<Self> {
        let [size, box_size] = [mask.bounds(), rect].map(|rect| (rect.width(), rect.height()));
        if size != box_size {
            return Err(Error::frame(format!(
                "a mask of {size:?} does not fit a box of {box_size:?}"
            )));
        }
        Ok(Self { rect, mask, plane: None, points: None })
    }

    /// From a mask over the whole frame, indexed by `[row, column]`. `None` if it marks nothing.
    pub fn from_array(mask: ArrayView2<bool>) -> Result<Option<Self>> {
        let whole = Mask::from_array(mask)?;
        let cut_out = whole.outline().and_then(|rect| Some((rect, whole.crop(rect)?)));
        cut_out.map(|(rect, mask)| Self::new(rect, mask)).transpose()
    }

    /// Says that it stands on `plane`, so that its 3D box is upright on that and reaches down to it.
    pub fn standing_on(self, plane: Plane) -> Self {
        Self { plane: Some(plane), points: None, ..self }
    }

    /// Its box in the image.
    pub fn rect(&self) -> Rect {
        self.rect
    }

    /// Which pixels of that box are the object's.
    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// Gives it its 3D box, unless none of its pixels has depth or its box leaves the image.
    ///
    /// With no plane, the box is around the object's own points. It is upright along `up`, which
    /// by default is the image's own upward direction.
    pub fn place(self, depth: &DepthImage, camera: &Camera, up: Option<Vec3>) -> Option<Found> {
        let Self { rect, mask, plane, points } = self;
        let points = points.or_else(|| Points::sample((rect, &mask), plane, up, depth, camera))?;
        let (position_m, orientation, size_m) = points.upright_box();
        Some(Found { rect, mask, plane, position_m, orientation, size_m })
    }
}
