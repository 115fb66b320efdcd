//! Images as PNG files.

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use super::{ColorImage, DepthImage, Mask, Rect};

impl ColorImage {
    /// The image as an 8-bit RGB PNG file.
    pub fn to_png(&self) -> Vec<u8> {
        png(bytemuck::cast_slice(self.pixels()), self.bounds(), ExtendedColorType::Rgb8)
    }
}

impl DepthImage {
    /// The image as a 16-bit grey PNG file.
    pub fn to_png(&self) -> Vec<u8> {
        png(bytemuck::cast_slice(self.pixels()), self.bounds(), ExtendedColorType::L16)
    }
}

impl Mask {
    /// The mask as a PNG file, white on black.
    pub fn to_png(&self) -> Vec<u8> {
        let levels: Vec<_> = self.pixels().iter().map(|&inside| 255 * u8::from(inside)).collect();
        png(&levels, self.bounds(), ExtendedColorType::L8)
    }
}

fn png(bytes: &[u8], bounds: Rect, kind: ExtendedColorType) -> Vec<u8> {
    let mut png = Vec::new();
    PngEncoder::new(&mut png)
        .write_image(bytes, bounds.width() as u32, bounds.height() as u32, kind)
        .expect("a whole image is written to memory");
    png
}
