//! A photograph's EXIF orientation, which its depth image may or may not have been turned by.

use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};

use super::rgb;
use crate::error::Hint;
use crate::frame::{ColorImage, DepthImage, Rgb};
use crate::{Error, Result};

/// One way round must show this many times the contrast at depth's edges that the other does.
const CLEAR_LEAD: f32 = 1.15;
/// Depth has an edge where it changes by this share, across a few pixels.
const EDGE_SHARE: f32 = 0.04;

/// `stored`, as the file `bytes` holds it, turned upright by its tag if that lays it over `depth`.
pub(crate) fn over_depth(
    path: &Path,
    bytes: &[u8],
    stored: ColorImage,
    depth: &DepthImage,
) -> Result<ColorImage> {
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().ok();
    let tag = reader.and_then(|reader| reader.into_decoder().ok()?.orientation().ok());
    let Some(tag) = tag.filter(|&tag| tag != Orientation::NoTransforms) else { return Ok(stored) };
    let (width, height) = (stored.width() as u32, stored.height() as u32);
    let pixels = RgbImage::from_raw(width, height, bytemuck::cast_slice(stored.pixels()).to_vec());
    let mut upright = DynamicImage::from(pixels.unwrap_or_default());
    upright.apply_orientation(tag);
    let upright = rgb(path, upright)?;
    let fits = |color: &ColorImage| color.bounds().has_shape_of(depth.bounds());
    if !(fits(&stored) && fits(&upright)) {
        return Ok(if fits(&stored) { stored } else { upright });
    }
    match [&stored, &upright].map(|color| contrast_at_edges(color, depth)) {
        [as_stored, turned] if as_stored > CLEAR_LEAD * turned => Ok(stored),
        [as_stored, turned] if turned > CLEAR_LEAD * as_stored => Ok(upright),
        _ => Err(Error::input(
            path,
            "its EXIF tag turns it, and it is unclear whether its depth is turned too"
                .hint("save it with no tag, the same way round as its depth"),
        )),
    }
}

/// How much colour changes across the edges in depth.
fn contrast_at_edges(color: &ColorImage, depth: &DepthImage) -> f32 {
    let (width, height) = (depth.width(), depth.height());
    let reach = (width.max(height) / 80).max(1);
    let levels = |(x, y): (usize, usize)| {
        let Rgb { r, g, b } = color[(x * color.width() / width, y * color.height() / height)];
        [r, g, b]
    };
    let across = |a: (usize, usize), b: (usize, usize)| {
        let (near, far) = (depth[a].min(depth[b]), depth[a].max(depth[b]));
        let is_edge = near != 0 && f32::from(far - near) > EDGE_SHARE * f32::from(near);
        let change = levels(a).into_iter().zip(levels(b)).map(|(a, b)| f32::from(a.abs_diff(b)));
        if is_edge { change.sum() } else { 0.0 }
    };
    let along = |side: usize| (0..side.saturating_sub(reach)).step_by(reach.div_ceil(2));
    let pixels = along(height).flat_map(|y| along(width).map(move |x| (x, y)));
    pixels.map(|(x, y)| across((x, y), (x + reach, y)) + across((x, y), (x, y + reach))).sum()
}
