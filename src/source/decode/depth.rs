//! Depth as files store it, and its conversion to 16 bits.

use std::io::Cursor;
use std::path::Path;

use image::DynamicImage;
use image::codecs::pnm::PnmDecoder;

use super::{arrays, decode, sized};
use crate::error::Hint;
use crate::frame::{DepthImage, DepthScale, Image};
use crate::{Error, Result};

/// No depth camera sees most of its view from nearer than this. Fractions that would put it there
/// in the stated unit, or in millimetres, are metres.
const NEAREST_MEDIAN_M: f32 = 0.05;
/// The mark for "missing", and more than 16 bits hold.
const SATURATED: f32 = u16::MAX as f32;

/// The values in a depth file.
pub(crate) enum StoredDepth {
    /// Whole numbers, in a unit that is stated elsewhere.
    Units(DepthImage),
    /// Eight bits of them, which is a picture of depth more often than a measurement.
    Levels(DepthImage),
    Millimetres(DepthImage),
    /// Floating-point numbers.
    Reals(Image<f32>),
}

impl StoredDepth {
    pub fn read(path: &Path, bytes: &[u8]) -> Result<Self> {
        if let Some(array) = arrays::read(bytes) {
            return array.map_err(|problem| Error::input(path, problem));
        }
        let image = decode(path, bytes)?;
        let size = (image.width() as usize, image.height() as usize);
        let eight_bits = image.color().bytes_per_pixel() == image.color().channel_count();
        let mut depths = match image {
            DynamicImage::ImageLuma16(grey) => grey.into_raw(),
            DynamicImage::ImageLuma8(grey) => grey.iter().map(|&z| z.into()).collect(),
            DynamicImage::ImageRgb32F(_) | DynamicImage::ImageRgba32F(_) => {
                let bits: Vec<u32> = bytemuck::cast_vec(image.into_rgb32f().into_raw());
                return sized(path, size, bytemuck::cast_vec(grey(path, &bits)?)).map(Self::Reals);
            }
            _ if eight_bits => grey(path, &image.into_rgb8())?.into_iter().map(u16::from).collect(),
            _ => grey(path, &image.into_rgb16())?,
        };
        if let Ok(pnm) = PnmDecoder::new(Cursor::new(bytes)) {
            // The decoder stretches values to the full range, as suits a picture.
            let (stated, full) =
                (pnm.header().maximal_sample(), if eight_bits { 255 } else { 65_535 });
            if stated < full {
                depths
                    .iter_mut()
                    .for_each(|z| *z = ((u32::from(*z) * stated + full / 2) / full) as u16);
            } else if from_kinect_disparity(&mut depths) {
                return sized(path, size, depths).map(Self::Millimetres);
            }
        }
        sized(path, size, depths).map(if eight_bits { Self::Levels } else { Self::Units })
    }

    /// The depth image and its unit, given the unit that is `stated` for the file.
    pub fn in_units(self, stated: Option<DepthScale>) -> (DepthImage, Option<DepthScale>) {
        let (mut depth, scale) = match self {
            Self::Units(depth) | Self::Levels(depth) => (depth, stated),
            Self::Millimetres(depth) => (depth, stated.or(Some(DepthScale::MILLIMETRES))),
            Self::Reals(reals) => quantised(&reals, stated),
        };
        depth.clear_saturated();
        (depth, scale)
    }
}

/// One channel of three that are the same.
fn grey<T: Copy + PartialEq>(path: &Path, rgb: &[T]) -> Result<Vec<T>> {
    let pixels = rgb.as_chunks().0.iter();
    let levels = pixels.map(|&[r, g, b]| (r == g && g == b).then_some(r)).collect::<Option<_>>();
    let problem = "a coloured picture, not depth values".hint("save depth as 16-bit grey PNG");
    levels.ok_or_else(|| Error::input(path, problem))
}

/// Rounds to the stated unit where that is fine enough and holds the values, or else to millimetres.
fn quantised(reals: &Image<f32>, stated: Option<DepthScale>) -> (DepthImage, Option<DepthScale>) {
    let measured = |z: &f32| *z > 0.0 && *z < SATURATED;
    let values = || reals.pixels().iter().copied().filter(measured);
    let unit = stated.unwrap_or(DepthScale::MILLIMETRES).units_per_metre();
    let too_near = values().filter(|z| z / unit < NEAREST_MEDIAN_M).count();
    let in_metres = 2 * too_near >= values().count();
    let (factor, scale) = match stated {
        None if !in_metres => (1.0, None),
        _ => {
            let own = if in_metres { 1.0 } else { unit };
            let overflows = |z: f32| z / own * unit >= SATURATED && z / own * 1e3 < SATURATED;
            let kept = stated.filter(|_| unit >= 1e3 && !values().any(overflows));
            let scale = kept.unwrap_or(DepthScale::MILLIMETRES);
            (scale.units_per_metre() / own, Some(scale))
        }
    };
    let rounded = |z: f32| if measured(&z) { (z * factor + 0.5) as u16 } else { 0 };
    (DepthImage::from_fn(reals.width(), reals.height(), |x, y| rounded(reals[(x, y)])), scale)
}

/// Raw NYU depth is the Kinect's 11-bit disparity, stored little-endian against PGM's rule. Turns
/// that into millimetres, with the constants of the data set's toolbox, and says whether it did.
fn from_kinect_disparity(values: &mut [u16]) -> bool {
    let is_disparity =
        values.iter().all(|v| v.swap_bytes() < 2048) && values.iter().any(|&v| v >= 2048);
    if is_disparity {
        for value in values {
            let millimetres = 351_300.0 / (1092.5 - f32::from(value.swap_bytes()));
            *value = if millimetres <= 10_000.0 { millimetres.round() as u16 } else { 0 };
        }
    }
    is_disparity
}
