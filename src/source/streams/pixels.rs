//! ROS image messages as colour and depth.

use std::fmt;
use std::path::Path;

use image::ColorType;
use re_rvl::{RosRvlMetadata, decode_rvl_with_quantization};

use crate::error::{Hint, Problem, problem};
use crate::frame::{ColorImage, DepthImage, DepthScale, Image as Pixels, MAX_SIDE, Rgb};
use crate::source::decode::{self, StoredDepth};
use crate::wire::messages::{CompressedImage, Header, Image};

/// Floats are metres unless nearly all are beyond this, where no depth camera reaches.
const FARTHEST_M: f32 = 100.0;

/// An image that is not yet decoded: a live source drops many unread.
pub(super) enum Picture {
    Plain(Image),
    Compressed(CompressedImage),
}

/// What a topic's images hold, by their encoding.
#[derive(Clone, PartialEq)]
pub(super) enum Content {
    Color,
    Grey,
    Depth,
    /// Sixteen bits of grey, which some drivers use for depth.
    WideGrey,
    /// What it holds instead.
    Unusable(String),
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Color => "colour",
            Self::Grey => "8-bit grey",
            Self::Depth => "depth",
            Self::WideGrey => "16-bit grey",
            Self::Unusable(what) => what,
        })
    }
}

fn content_of(encoding: &str) -> Content {
    match encoding.trim().to_lowercase().as_str() {
        "rgb8" | "bgr8" | "rgba8" | "bgra8" | "8uc3" | "8uc4" | "yuyv" | "uyvy" | "yuv422"
        | "yuv422_yuy2" => Content::Color,
        "mono8" | "8uc1" => Content::Grey,
        "16uc1" | "z16" | "32fc1" | "64fc1" => Content::Depth,
        "mono16" => Content::WideGrey,
        _ => Content::Unusable(format!("the encoding {encoding:?}, which Fathom does not read")),
    }
}

/// A depth image, and its unit if the encoding or a statement gives that.
pub(super) type Depth = (DepthImage, Option<DepthScale>);

impl Picture {
    pub fn header(&self) -> &Header {
        let (Self::Plain(Image { header, .. }) | Self::Compressed(CompressedImage { header, .. })) =
            self;
        header
    }

    pub fn header_mut(&mut self) -> &mut Header {
        let (Self::Plain(Image { header, .. }) | Self::Compressed(CompressedImage { header, .. })) =
            self;
        header
    }

    pub fn data(&self) -> &[u8] {
        let (Self::Plain(Image { data, .. }) | Self::Compressed(CompressedImage { data, .. })) =
            self;
        data
    }

    pub fn content(&self) -> Content {
        let (format, data) = match self {
            _ if self.data().is_empty() => return Content::Unusable("empty images".into()),
            Self::Plain(image) => return content_of(&image.encoding),
            Self::Compressed(CompressedImage { format, data, .. }) => (format, data),
        };
        // image_transport writes `ENCODING; CODEC`, with the encoding that the image had.
        let before = content_of(format.split(';').next().unwrap_or_default());
        match (before, decode::color_type(data)) {
            (Content::Depth, _) if format.contains("compressedDepth") => Content::Depth,
            (_, None) if format.contains("compressedDepth") => Content::WideGrey,
            (Content::Depth, None | Some(ColorType::L16)) => Content::Depth,
            (Content::Depth | Content::WideGrey, Some(ColorType::L8 | ColorType::Rgb8)) => {
                let what = "an 8-bit picture of depth, not its values; record the plain topic or compressedDepth";
                Content::Unusable(what.into())
            }
            (_, Some(ColorType::L16)) => Content::WideGrey,
            (_, Some(ColorType::L8)) => Content::Grey,
            (_, Some(_)) => Content::Color,
            (_, None) => {
                Content::Unusable(format!("the format {format:?}, which Fathom does not read"))
            }
        }
    }

    /// `topic` names it in messages.
    pub fn color(&self, topic: &str) -> Result<ColorImage, Problem> {
        let image = match self {
            Self::Plain(image) => image,
            Self::Compressed(image) => {
                return decode::color(Path::new(topic), &image.data).map_err(problem);
            }
        };
        let rgb = |r, g, b| Rgb { r, g, b };
        // cv_bridge labels OpenCV's images by their type alone, and OpenCV has blue first.
        match image.encoding.trim().to_lowercase().as_str() {
            "rgb8" => unpack(image, |[r, g, b]| [rgb(r, g, b)]),
            "bgr8" | "8uc3" => unpack(image, |[b, g, r]| [rgb(r, g, b)]),
            "rgba8" => unpack(image, |[r, g, b, _]| [rgb(r, g, b)]),
            "bgra8" | "8uc4" => unpack(image, |[b, g, r, _]| [rgb(r, g, b)]),
            "mono8" | "8uc1" => unpack(image, |[y]| [rgb(y, y, y)]),
            "yuyv" | "yuv422_yuy2" => {
                unpack(image, |[a, u, b, v]| [a, b].map(|y| from_yuv(y, u, v)))
            }
            "uyvy" | "yuv422" => unpack(image, |[u, a, v, b]| [a, b].map(|y| from_yuv(y, u, v))),
            other => {
                Err(format!("colour encoded as {other:?} is not supported")
                    .hint("record it as rgb8"))
            }
        }
    }

    /// The unit that the user has `given` takes the place of the one that is `recorded`. Neither
    /// applies to metres, which are rounded to the recorded unit or to millimetres.
    pub fn depth(
        &self,
        topic: &str,
        given: Option<DepthScale>,
        recorded: Option<DepthScale>,
    ) -> Result<Depth, Problem> {
        let (stored, by_convention) = match self {
            Self::Plain(image) => plain_depth(image)?,
            Self::Compressed(image) => (compressed_depth(image, topic)?, true),
        };
        let stated = given.or(recorded).or(by_convention.then_some(DepthScale::MILLIMETRES));
        match stored {
            StoredDepth::Levels(_) => {
                Err(format!("{topic} has 8 bits, too few to be depth").into())
            }
            StoredDepth::Reals(reals) if are_metres(reals.pixels()) => {
                let scale = recorded.unwrap_or(DepthScale::MILLIMETRES);
                let units =
                    reals.pixels().iter().map(|z| (z * scale.units_per_metre() + 0.5) as u16);
                let depth = DepthImage::new(reals.width(), reals.height(), units.collect());
                Ok(StoredDepth::Units(depth.map_err(problem)?).in_units(Some(scale)))
            }
            stored => Ok(stored.in_units(stated)),
        }
    }
}

/// REP 118 says that floats are metres, but some drivers send millimetres.
fn are_metres(reals: &[f32]) -> bool {
    let measured = || reals.iter().step_by(7).filter(|z| z.is_finite() && **z > 0.0);
    100 * measured().filter(|&&z| z <= FARTHEST_M).count() >= measured().count()
}

/// The values, and whether ROS's convention gives their unit.
fn plain_depth(image: &Image) -> Result<(StoredDepth, bool), Problem> {
    fn little<const N: usize>(mut bytes: [u8; N], image: &Image) -> [u8; N] {
        if image.is_bigendian != 0 {
            bytes.reverse();
        }
        bytes
    }
    let encoding = image.encoding.trim().to_lowercase();
    let stored = match encoding.as_str() {
        "16uc1" | "mono16" | "z16" => {
            StoredDepth::Units(unpack(image, |z| [u16::from_le_bytes(little(z, image))])?)
        }
        "32fc1" => StoredDepth::Reals(unpack(image, |z| [f32::from_le_bytes(little(z, image))])?),
        "64fc1" => {
            StoredDepth::Reals(unpack(image, |z| [f64::from_le_bytes(little(z, image)) as f32])?)
        }
        other => {
            return Err(format!("depth encoded as {other:?} is not supported").hint("use 16UC1"));
        }
    };
    Ok((stored, encoding.ends_with("c1")))
}

/// `compressedDepth` is a header and then PNG or RVL. It stores metres `z` as `a / z + b`.
fn compressed_depth(image: &CompressedImage, topic: &str) -> Result<StoredDepth, Problem> {
    let read = |bytes| StoredDepth::read(Path::new(topic), bytes).map_err(problem);
    let CompressedImage { format, data, .. } = image;
    let split = data.split_first_chunk::<12>().filter(|_| format.contains("compressedDepth"));
    let Some((header, png)) = split else { return read(data) };
    let whole = if format.contains("rvl") { StoredDepth::Units(rvl(data)?) } else { read(png)? };
    match whole {
        StoredDepth::Units(inverse) if format.contains("32FC1") => {
            let [_, a, b] = bytemuck::cast::<_, [[u8; 4]; 3]>(*header).map(f32::from_le_bytes);
            let metres = |&z: &u16| if z == 0 { 0.0 } else { a / (f32::from(z) - b) };
            let reals = inverse.pixels().iter().map(metres).collect();
            Pixels::new(inverse.width(), inverse.height(), reals)
                .map(StoredDepth::Reals)
                .map_err(problem)
        }
        whole => Ok(whole),
    }
}

fn rvl(data: &[u8]) -> Result<DepthImage, Problem> {
    let mut stated = RosRvlMetadata::parse(data).map_err(problem)?;
    let (width, height) = (stated.width as usize, stated.height as usize);
    if width.max(height) > MAX_SIDE {
        return Err(format!("an image of {width}x{height} is too large").into());
    }
    // The plugin leaves these unset for 16UC1, so the format says whether they apply.
    stated.depth_quant_a = 0.0;
    let values = decode_rvl_with_quantization(data, &stated).map_err(problem)?;
    DepthImage::new(width, height, values.into_iter().map(|z| z as u16).collect()).map_err(problem)
}

/// Converts each group of `IN` bytes into `OUT` pixels.
fn unpack<P: Copy, const IN: usize, const OUT: usize>(
    image: &Image,
    convert: impl Fn([u8; IN]) -> [P; OUT],
) -> Result<Pixels<P>, Problem> {
    let (width, height, step) = (image.width as usize, image.height as usize, image.step as usize);
    let used = width / OUT * IN;
    if width.max(height) > MAX_SIDE || used == 0 || step < used || image.data.len() < step * height
    {
        return Err(
            format!("an image of {width}x{height} is too large, or does not fit its data").into()
        );
    }
    let mut pixels = Vec::with_capacity(width / OUT * height);
    for row in image.data.chunks(step).take(height) {
        pixels.extend(row[..used].as_chunks().0.iter().map(|&bytes| convert(bytes)));
    }
    Pixels::new(width, height, pixels.into_flattened()).map_err(problem)
}

/// BT.601 with studio swing, as these cameras send it.
fn from_yuv(y: u8, u: u8, v: u8) -> Rgb {
    let (y, u, v) = (298 * (i32::from(y) - 16) + 128, i32::from(u) - 128, i32::from(v) - 128);
    [y + 409 * v, y - 100 * u - 208 * v, y + 516 * u]
        .map(|level| (level >> 8).clamp(0, 255) as u8)
        .into()
}
