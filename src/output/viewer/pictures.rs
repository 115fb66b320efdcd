//! Frames and examples as small JPEG files.

use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;

use crate::frame::{ColorImage, DepthImage, Rgb};

const QUALITY: u8 = 75;
/// From near to far.
const RAMP: [[f32; 3]; 5] =
    [[252., 240., 160.], [250., 150., 60.], [200., 60., 110.], [90., 40., 150.], [25., 30., 80.]];

/// Depth from light to dark between its own nearest and farthest, and black where it is missing.
pub(super) fn depth(image: &DepthImage) -> Vec<u8> {
    let mut known: Vec<_> = image.pixels().iter().step_by(7).copied().filter(|&z| z != 0).collect();
    known.sort_unstable();
    let inverse = |z: u16| 1.0 / f32::from(z);
    let [near, far] =
        [1, 49].map(|part| inverse(known.get(known.len() * part / 50).map_or(1, |&z| z)));
    let shade = |z: u16| {
        let place = ((near - inverse(z)) / (near - far).max(1e-9)).clamp(0.0, 0.999) * 4.0;
        let (from, to, part) = (RAMP[place as usize], RAMP[place as usize + 1], place.fract());
        Rgb::from([0, 1, 2].map(|c| (from[c] + (to[c] - from[c]) * part) as u8))
    };
    let pixel = |x, y| if image[(x, y)] == 0 { Rgb::default() } else { shade(image[(x, y)]) };
    color(&ColorImage::from_fn(image.width(), image.height(), pixel))
}

pub(super) fn color(image: &ColorImage) -> Vec<u8> {
    let (mut jpeg, pixels) = (Vec::new(), bytemuck::cast_slice(image.pixels()));
    JpegEncoder::new_with_quality(&mut jpeg, QUALITY)
        .encode(pixels, image.width() as u32, image.height() as u32, ExtendedColorType::Rgb8)
        .expect("a whole image is written to memory");
    jpeg
}
