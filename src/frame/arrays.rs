//! Frames and images to and from `ndarray`.

use ndarray::{ArrayView2, ArrayView3};

use super::image::check_size;
use super::{Calibration, ColorImage, Frame, Image, Rgb};
use crate::error::Hint;
use crate::{Error, Result};

impl Frame {
    /// Copies a frame from arrays of any strides: `color` is RGB, indexed by `[row, column, channel]`,
    /// and `depth` is aligned to it, indexed by `[row, column]`.
    ///
    /// ```
    /// use fathom::Frame;
    /// use fathom::ndarray::{Array2, Array3, s};
    ///
    /// let bgr = Array3::from_shape_fn((480, 640, 3), |(_, _, channel)| channel as u8);
    /// let depth = Array2::from_elem((480, 640), 1000);
    /// let frame = Frame::from_arrays(bgr.slice(s![.., .., ..;-1]), depth.view(), Default::default())?;
    /// assert_eq!(frame.color()[(0, 0)], [2, 1, 0].into());
    /// # Ok::<(), fathom::Error>(())
    /// ```
    pub fn from_arrays(
        color: ArrayView3<u8>,
        depth: ArrayView2<u16>,
        calibration: Calibration,
    ) -> Result<Self> {
        Self::new(ColorImage::from_channels(color)?, Image::from_array(depth)?, calibration)
    }
}

impl<P: Copy> Image<P> {
    /// Copies an array that is indexed by `[row, column]`.
    pub fn from_array(array: ArrayView2<P>) -> Result<Self> {
        let (height, width) = array.dim();
        // A view can be far larger than its memory, so this comes before the copy.
        check_size(width, height)?;
        let mut pixels = Vec::with_capacity(height * width);
        for row in array.rows() {
            match row.as_slice() {
                Some(row) => pixels.extend_from_slice(row),
                None => pixels.extend((0..width).map(|x| row[x])),
            }
        }
        Self::new(width, height, pixels)
    }

    /// The image as an array indexed by `[row, column]`.
    pub fn view(&self) -> ArrayView2<'_, P> {
        ArrayView2::from_shape((self.height(), self.width()), self.pixels())
            .expect("the constructors check the pixel count")
    }
}

impl ColorImage {
    /// Copies an RGB array that is indexed by `[row, column, channel]`.
    pub fn from_channels(array: ArrayView3<u8>) -> Result<Self> {
        let (height, width, 3) = array.dim() else {
            let problem = format!("colour has the shape {:?}", array.shape());
            return Err(Error::frame(problem.hint("it must be [rows, columns, 3], in RGB order")));
        };
        check_size(width, height)?;
        let mut pixels = Vec::with_capacity(height * width);
        for row in array.outer_iter() {
            match row.as_slice() {
                Some(bytes) => pixels.extend_from_slice(bytemuck::cast_slice(bytes)),
                None => {
                    pixels.extend((0..width).map(|x| Rgb::from([0, 1, 2].map(|c| row[(x, c)]))))
                }
            }
        }
        Self::new(width, height, pixels)
    }

    /// The image as an array indexed by `[row, column, channel]`.
    pub fn channels(&self) -> ArrayView3<'_, u8> {
        ArrayView3::from_shape(
            (self.height(), self.width(), 3),
            bytemuck::cast_slice(self.pixels()),
        )
        .expect("the constructors check the pixel count")
    }
}
