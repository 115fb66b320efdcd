//! The bytes of image files as colour, depth and masks. `path` names them in messages.

use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageError, ImageReader, Limits};

use crate::frame::{ColorImage, DepthImage, DepthScale, Image, MAX_SIDE, Mask};
use crate::{Error, Result, files};

/// The largest image file.
const MAX_IMAGE_BYTES: u64 = 512 << 20;

pub(super) const EXTENSIONS: [&str; 9] =
    ["png", "jpg", "jpeg", "ppm", "pgm", "pnm", "tif", "tiff", "bmp"];

pub(super) fn color(path: &Path, bytes: &[u8]) -> Result<ColorImage> {
    let image = decode(path, bytes)?.into_rgb8();
    let (width, height) = (image.width() as usize, image.height() as usize);
    let mut bytes = image.into_raw();
    bytes.shrink_to_fit();
    sized(path, (width, height), bytemuck::cast_vec(bytes))
}

/// A depth image, and its unit where the format fixes one.
pub(super) fn depth(path: &Path, bytes: &[u8]) -> Result<(DepthImage, Option<DepthScale>)> {
    let image = decode(path, bytes)?;
    let size = (image.width() as usize, image.height() as usize);
    let mut depths = match image {
        DynamicImage::ImageLuma16(grey) => grey.into_raw(),
        DynamicImage::ImageLuma8(grey) => grey.iter().map(|&z| z.into()).collect(),
        other => {
            let shift =
                if other.color().bytes_per_pixel() > other.color().channel_count() { 0 } else { 8 };
            let colored = other.into_rgb16();
            if colored.pixels().any(|p| p[0] != p[1] || p[1] != p[2]) {
                let problem = "a coloured picture, not depth values; save depth as 16-bit grey PNG";
                return Err(Error::input(path, problem));
            }
            colored.pixels().map(|pixel| pixel[0] >> shift).collect()
        }
    };
    let pgm = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pgm"));
    let scale = (pgm && from_kinect_disparity(&mut depths)).then_some(DepthScale::MILLIMETRES);
    let mut depth = sized(path, size, depths)?;
    depth.clear_saturated();
    Ok((depth, scale))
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

pub(super) fn mask(path: &Path, bytes: &[u8]) -> Result<Mask> {
    let image = decode(path, bytes)?.into_rgba16();
    let inside = image.pixels().map(|p| p[3] != 0 && p.0[..3] != [0; 3]).collect();
    sized(path, (image.width() as usize, image.height() as usize), inside)
}

fn sized<P: Copy>(
    path: &Path,
    (width, height): (usize, usize),
    pixels: Vec<P>,
) -> Result<Image<P>> {
    Image::new(width, height, pixels).map_err(|error| Error::input(path, error))
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    files::read(path, MAX_IMAGE_BYTES)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<DynamicImage> {
    let damaged = |cause: &dyn std::fmt::Display| {
        let remedy = "copy or save it again";
        Error::input(path, format!("the image is cut short or damaged ({cause}); {remedy}"))
    };
    // The JPEG decoder paints the missing part of a cut file grey, and reports nothing.
    let last = |marker: u8| bytes.windows(2).rposition(|pair| pair == [0xff, marker]);
    if bytes.starts_with(&[0xff, 0xd8])
        && !bytes.ends_with(&[0xff, 0xd9])
        && last(0xd9) <= last(0xda)
    {
        return Err(damaged(&"it has no end marker"));
    }
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format();
    let mut reader = reader.map_err(Error::io("read", path))?;
    let mut limits = Limits::default();
    limits.max_image_width = Some(MAX_SIDE as u32);
    limits.max_image_height = Some(MAX_SIDE as u32);
    reader.limits(limits);
    reader.decode().map_err(|error| match error {
        ImageError::Limits(_) => {
            Error::input(path, format!("over the limit of {MAX_SIDE} pixels a side; scale it down"))
        }
        ImageError::Unsupported(_) if !bytes.is_empty() => {
            Error::input(path, "not a kind of image that Fathom reads; save it as PNG")
        }
        error => damaged(&error),
    })
}
