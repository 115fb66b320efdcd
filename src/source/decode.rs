//! The bytes of image files as colour, depth and masks. `path` names them in messages.

mod arrays;
mod depth;
mod orientation;

use std::io::Cursor;
use std::path::Path;

pub(super) use depth::StoredDepth;
use image::{ColorType, DynamicImage, ImageDecoder, ImageError, ImageReader, Limits};
pub(super) use orientation::over_depth;

use crate::error::{Hint, Problem};
use crate::frame::{ColorImage, Image, MAX_SIDE, Mask};
use crate::{Error, Result, files};

/// The largest image file.
const MAX_IMAGE_BYTES: u64 = 512 << 20;

pub(super) const EXTENSIONS: [&str; 9] =
    ["png", "jpg", "jpeg", "ppm", "pgm", "pnm", "tif", "tiff", "bmp"];

pub(super) fn color(path: &Path, bytes: &[u8]) -> Result<ColorImage> {
    let mut image = decode(path, bytes)?;
    // Eight bits that were saved in 16 without being scaled would come out black.
    let levels: &mut [u16] = match &mut image {
        DynamicImage::ImageRgb16(image) => image,
        DynamicImage::ImageLuma16(image) => image,
        _ => &mut [],
    };
    if levels.iter().all(|&level| level < 256) {
        levels.iter_mut().for_each(|level| *level *= 257);
    }
    rgb(path, image)
}

fn rgb(path: &Path, image: DynamicImage) -> Result<ColorImage> {
    let image = image.into_rgb8();
    let (width, height) = (image.width() as usize, image.height() as usize);
    let mut bytes = image.into_raw();
    bytes.shrink_to_fit();
    sized(path, (width, height), bytemuck::cast_vec(bytes))
}

/// What an image file's pixels are, by its header.
pub(super) fn color_type(bytes: &[u8]) -> Option<ColorType> {
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().ok()?;
    Some(reader.into_decoder().ok()?.color_type())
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

fn over_the_limit() -> Problem {
    format!("over the limit of {MAX_SIDE} pixels a side").hint("scale it down")
}

fn decode(path: &Path, bytes: &[u8]) -> Result<DynamicImage> {
    let damaged = |cause: &dyn std::fmt::Display| {
        let remedy = "copy or save it again";
        Error::input(path, format!("the image is cut short or damaged ({cause})").hint(remedy))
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
        ImageError::Limits(_) => Error::input(path, over_the_limit()),
        ImageError::Unsupported(_) if !bytes.is_empty() => {
            Error::input(path, "not a kind of image that Fathom reads".hint("save it as PNG"))
        }
        error => damaged(&error),
    })
}
