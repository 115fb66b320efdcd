//! The colour input: resized, split into planes and normalised.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::framing::Framing;
use super::resize_failed;
use crate::Result;
use crate::frame::{ColorImage, Frame, Rect, Rgb};
use crate::model::InputSpec;
use crate::simd::vectorised;

/// Colour is dead where nearly all of it lies within this many levels: black, white or blank.
const DEAD_SPREAD: u16 = 10;

#[derive(Default)]
pub(super) struct Buffers {
    resizer: Resizer,
    resized: Vec<Rgb>,
}

impl Buffers {
    /// Writes the three planes, and says whether the image is alive.
    pub fn fill(
        &mut self,
        spec: &InputSpec,
        frame: &Frame,
        framing: &Framing,
        planes: &mut [f32],
    ) -> Result<bool> {
        let Framing { from, to, .. } = *framing;
        let image = frame.color();
        self.resized.resize(to.area(), Rgb::default());
        let bytes = bytemuck::cast_slice(image.pixels());
        let source =
            TypedImageRef::<U8x3>::from_buffer(image.width() as u32, image.height() as u32, bytes);
        let bytes = bytemuck::cast_slice_mut(&mut self.resized);
        let target = TypedImage::from_buffer(to.width() as u32, to.height() as u32, bytes);
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(FilterType::Bilinear))
            .crop(from.x0 as f64, from.y0 as f64, from.width() as f64, from.height() as f64);
        let (source, mut target) = (source.map_err(resize_failed)?, target.map_err(resize_failed)?);
        self.resizer.resize_typed(&source, &mut target, &options).map_err(resize_failed)?;

        if framing.object.is_some() {
            planes.fill(0.0);
        }
        let (first, rest) = planes.split_at_mut(spec.width * spec.height);
        let (green, last) = rest.split_at_mut(first.len());
        let mut gain = spec.std.map(|std| 1.0 / (255.0 * std));
        let mut offset = [0, 1, 2].map(|c| -spec.mean[c] / spec.std[c]);
        let (red, blue) = if spec.bgr { (last, first) } else { (first, last) };
        if spec.bgr {
            gain.reverse();
            offset.reverse();
        }
        vectorised(
            #[inline(always)]
            || {
                for (y, row) in self.resized.chunks_exact(to.width()).enumerate() {
                    let span = framing.object.as_ref().map_or(0..row.len(), |o| o.spans[y].clone());
                    let start = (to.y0 + y) * spec.width + to.x0 + span.start;
                    let out =
                        red[start..].iter_mut().zip(&mut green[start..]).zip(&mut blue[start..]);
                    for (((red, green), blue), pixel) in out.zip(&row[span]) {
                        *red = f32::from(pixel.r) * gain[0] + offset[0];
                        *green = f32::from(pixel.g) * gain[1] + offset[1];
                        *blue = f32::from(pixel.b) * gain[2] + offset[2];
                    }
                }
            },
        );
        Ok(is_alive(image, from))
    }
}

/// Whether any channel varies over `rect`. Means of cells are compared, which leaves out a dark
/// sensor's noise, and so is the odd hot pixel or status light.
pub(crate) fn is_alive(image: &ColorImage, rect: Rect) -> bool {
    const CELLS: usize = 16;
    const SAMPLES: usize = 6;
    let places = |start: usize, length: usize| -> [usize; CELLS * SAMPLES] {
        std::array::from_fn(|i| start + i * length / (CELLS * SAMPLES))
    };
    let (columns, mut sums) = (places(rect.x0, rect.width()), [[0u16; CELLS * CELLS]; 3]);
    for (down, y) in places(rect.y0, rect.height()).into_iter().enumerate() {
        let row = image.row(y);
        for (across, &x) in columns.iter().enumerate() {
            let (cell, Rgb { r, g, b }) = (down / SAMPLES * CELLS + across / SAMPLES, row[x]);
            sums.iter_mut().zip([r, g, b]).for_each(|(sums, level)| sums[cell] += u16::from(level));
        }
    }
    sums.into_iter().any(|mut sums| {
        let (tail, last) = (sums.len() / 100, sums.len() - 1);
        let low = *sums.select_nth_unstable(tail).1;
        *sums.select_nth_unstable(last - tail).1 - low > DEAD_SPREAD * (SAMPLES * SAMPLES) as u16
    })
}
