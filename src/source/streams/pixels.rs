//! ROS image messages as colour and depth.

use std::path::Path;

use crate::frame::{ColorImage, DepthImage, Image as Picture, MAX_SIDE, Rgb};
use crate::source::decode::{self, StoredDepth};
use crate::wire::messages::{CompressedImage, Image, from_cdr};
use crate::wire::ros1::Fields;
use crate::wire::{Packet, Problem};

/// What `compressedDepth` puts before its PNG.
const DEPTH_HEADER_BYTES: usize = 12;

enum Message {
    Plain(Image),
    Compressed(CompressedImage),
}

fn read(packet: &Packet) -> Result<Message, Problem> {
    Ok(match (packet.topic.kind == "Image", packet.topic.ros1) {
        (true, true) => Message::Plain(Fields(&packet.bytes).image()?),
        (true, false) => Message::Plain(from_cdr(&packet.bytes)?),
        (false, true) => Message::Compressed(Fields(&packet.bytes).compressed_image()?),
        (false, false) => Message::Compressed(from_cdr(&packet.bytes)?),
    })
}

pub(super) fn color(packet: &Packet) -> Result<ColorImage, Problem> {
    let image = match read(packet)? {
        Message::Plain(image) => image,
        Message::Compressed(image) => {
            return decode::color(Path::new(&packet.topic.name), &image.data)
                .map_err(|e| e.to_string());
        }
    };
    let rgb = |r, g, b| Rgb { r, g, b };
    match image.encoding.to_lowercase().as_str() {
        "rgb8" => unpack(&image, |[r, g, b]| [rgb(r, g, b)]),
        "bgr8" => unpack(&image, |[b, g, r]| [rgb(r, g, b)]),
        "rgba8" => unpack(&image, |[r, g, b, _]| [rgb(r, g, b)]),
        "bgra8" => unpack(&image, |[b, g, r, _]| [rgb(r, g, b)]),
        "mono8" | "8uc1" => unpack(&image, |[y]| [rgb(y, y, y)]),
        "yuyv" | "yuv422_yuy2" => unpack(&image, |[a, u, b, v]| [a, b].map(|y| from_yuv(y, u, v))),
        "uyvy" | "yuv422" => unpack(&image, |[u, a, v, b]| [a, b].map(|y| from_yuv(y, u, v))),
        other => Err(format!("colour encoded as {other:?} is not supported; record it as rgb8")),
    }
}

/// A depth image, and whether its encoding fixes its unit. Metres become `units_per_metre`.
pub(super) fn depth(packet: &Packet, units_per_metre: f32) -> Result<(DepthImage, bool), Problem> {
    let (mut depth, metric) = match read(packet)? {
        Message::Compressed(CompressedImage { format, data, .. }) => {
            if format.contains("rvl") || format.contains("32FC1") {
                return Err(format!(
                    "depth compressed as {format:?} is not supported; use 16UC1 as png"
                ));
            }
            let png =
                data.get(if format.contains("compressedDepth") { DEPTH_HEADER_BYTES } else { 0 }..);
            let decoded = StoredDepth::read(Path::new(&packet.topic.name), png.unwrap_or_default());
            (decoded.map_err(|e| e.to_string())?.in_units(None).0, true)
        }
        Message::Plain(image) => {
            let big = image.is_bigendian != 0;
            let whole =
                |bytes| [if big { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) }];
            let metres =
                |bytes| if big { f32::from_be_bytes(bytes) } else { f32::from_le_bytes(bytes) };
            match image.encoding.to_lowercase().as_str() {
                "16uc1" => (unpack(&image, whole)?, true),
                "mono16" | "z16" => (unpack(&image, whole)?, false),
                "32fc1" => (
                    unpack(&image, |bytes| [(metres(bytes) * units_per_metre).round() as u16])?,
                    true,
                ),
                other => {
                    return Err(format!("depth encoded as {other:?} is not supported; use 16UC1"));
                }
            }
        }
    };
    depth.clear_saturated();
    Ok((depth, metric))
}

/// Converts each group of `IN` bytes into `OUT` pixels.
fn unpack<P: Copy, const IN: usize, const OUT: usize>(
    image: &Image,
    convert: impl Fn([u8; IN]) -> [P; OUT],
) -> Result<Picture<P>, Problem> {
    let (width, height, step) = (image.width as usize, image.height as usize, image.step as usize);
    let used = width / OUT * IN;
    if width.max(height) > MAX_SIDE || used == 0 || step < used || image.data.len() < step * height
    {
        return Err(format!("an image of {width}x{height} is too large, or does not fit its data"));
    }
    let mut pixels = Vec::with_capacity(width / OUT * height);
    for row in image.data.chunks(step).take(height) {
        pixels.extend(row[..used].as_chunks().0.iter().map(|&bytes| convert(bytes)));
    }
    Picture::new(width, height, pixels.into_flattened()).map_err(|e| e.to_string())
}

/// BT.601 with studio swing, as these cameras send it.
fn from_yuv(y: u8, u: u8, v: u8) -> Rgb {
    let (y, u, v) = (298 * (i32::from(y) - 16) + 128, i32::from(u) - 128, i32::from(v) - 128);
    [y + 409 * v, y - 100 * u - 208 * v, y + 516 * u]
        .map(|level| (level >> 8).clamp(0, 255) as u8)
        .into()
}
