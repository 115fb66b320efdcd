//! Pictures as files, marked so that a later one may replace them.

use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder, ImageFormat, ImageResult};

use crate::Result;
use crate::files::{self, OutputFile, OutputKind};
use crate::frame::ColorImage;

/// EXIF with one entry, Software: a little-endian TIFF header, the entry, and its text.
const MARK: &[u8] = b"II*\0\x08\0\0\0\x01\0\x31\x01\x02\0\x07\0\0\0\x1a\0\0\0\0\0\0\0Fathom\0";
/// High enough to keep small text sharp.
const JPEG_QUALITY: u8 = 92;
/// A picture with no mark is looked into only up to this size.
const MAX_UNMARKED_BYTES: u64 = 32 << 20;

impl OutputKind {
    /// What [`save_picture`] writes.
    pub const PICTURE: Self = Self {
        name: "a picture that Fathom drew",
        extensions: &["png", "jpg", "jpeg"],
        recognise: |path, start| {
            image::guess_format(start).is_ok()
                && (files::contains(start, MARK) || is_unmarked_result(path).unwrap_or(false))
        },
    };
}

/// Writes a picture as JPEG if the file is named so, and otherwise as PNG.
pub fn save_picture(picture: &ColorImage, file: &OutputFile) -> Result<()> {
    file.write(&encode(picture, ImageFormat::from_path(file.path()).unwrap_or(ImageFormat::Png)))
}

pub(super) fn encode(picture: &ColorImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    let written = match format {
        ImageFormat::Jpeg => {
            write(picture, JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))
        }
        _ => write(picture, PngEncoder::new(&mut bytes)),
    };
    written.expect("a whole image is written to memory");
    bytes
}

fn write(picture: &ColorImage, mut encoder: impl ImageEncoder) -> ImageResult<()> {
    encoder.set_exif_metadata(MARK.into()).map_err(image::ImageError::Unsupported)?;
    let (width, height) = (picture.width() as u32, picture.height() as u32);
    let pixels = bytemuck::cast_slice(picture.pixels());
    encoder.write_image(pixels, width, height, ExtendedColorType::Rgb8)
}

/// Version 0.1 marked nothing. Its pictures have Fathom's captions, and the very bytes that
/// Fathom's encoder gives, which a picture that someone has edited does not.
fn is_unmarked_result(path: &Path) -> Option<bool> {
    let bytes = files::read(path, MAX_UNMARKED_BYTES).ok()?;
    let image = image::load_from_memory_with_format(&bytes, ImageFormat::Png).ok()?;
    let image = image.as_rgb8()?;
    let (width, height) = (image.width() as usize, image.height() as usize);
    let picture = ColorImage::new(width, height, bytemuck::cast_slice(image).into()).ok()?;
    Some(picture.to_png() == bytes && super::is_annotated(&picture))
}
