//! Depth that is stored as numbers, not as a picture: NumPy arrays, and TIFFs of wide values.

use std::io::Cursor;

use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;

use super::{MAX_IMAGE_BYTES, StoredDepth, over_the_limit};
use crate::frame::{Image, MAX_SIDE};
use crate::wire::Problem;

/// `None` where `bytes` are neither.
pub(super) fn read(bytes: &[u8]) -> Option<Result<StoredDepth, Problem>> {
    if let Some(rest) = bytes.strip_prefix(b"\x93NUMPY") {
        return Some(npy(rest));
    }
    let mut limits = Limits::default();
    limits.decoding_buffer_size = MAX_IMAGE_BYTES as usize;
    let mut decoder = Decoder::new(Cursor::new(bytes)).ok()?.with_limits(limits);
    let format = decoder.find_tag_unsigned::<u16>(Tag::SampleFormat).ok()?;
    let is_picture = |bits| bits <= 16 && format.is_none_or(|unsigned| unsigned == 1);
    matches!(decoder.colortype().ok()?, ColorType::Gray(bits) if !is_picture(bits))
        .then(|| tiff(decoder))
}

/// Values that 16 bits do not hold are missing.
fn whole(value: impl TryInto<u16>) -> u16 {
    value.try_into().unwrap_or(0)
}

fn image<P: Copy>(
    [width, height]: [usize; 2],
    values: impl IntoIterator<Item = P>,
) -> Result<Image<P>, Problem> {
    Image::new(width, height, values.into_iter().collect()).map_err(|error| error.to_string())
}

fn tiff(mut decoder: Decoder<Cursor<&[u8]>>) -> Result<StoredDepth, Problem> {
    use StoredDepth::{Reals, Units};
    let damaged = |cause| format!("the image is cut short or damaged ({cause}); save it again");
    let size = <[u32; 2]>::from(decoder.dimensions().map_err(damaged)?).map(|side| side as usize);
    if size.iter().any(|&side| side > MAX_SIDE) {
        return Err(over_the_limit());
    }
    match decoder.read_image().map_err(damaged)? {
        DecodingResult::F16(values) => image(size, values.into_iter().map(f32::from)).map(Reals),
        DecodingResult::F32(values) => image(size, values).map(Reals),
        DecodingResult::F64(values) => image(size, values.into_iter().map(|z| z as f32)).map(Reals),
        DecodingResult::I16(values) => image(size, values.into_iter().map(whole)).map(Units),
        DecodingResult::I32(values) => image(size, values.into_iter().map(whole)).map(Units),
        DecodingResult::U32(values) => image(size, values.into_iter().map(whole)).map(Units),
        _ => Err("not a kind of TIFF that Fathom reads; save it as 32-bit floats".into()),
    }
}

/// What a `.npy` file's header says, in the one way that NumPy writes it.
struct Header<'a> {
    /// The byte order, the kind and the size: `<f4`.
    kind: &'a str,
    by_columns: bool,
    shape: Vec<usize>,
}

impl<'a> Header<'a> {
    /// The header at the start of `bytes`, and the values after it.
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (length, rest) = match bytes {
            [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
            _ => return None,
        };
        let (text, values) = rest.split_at_checked(length as usize)?;
        let text = str::from_utf8(text).ok().filter(|text| text.len() < 1 << 16)?;
        let field = |key| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
        let sides = field("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        let sides = sides.filter(|side| !side.is_empty());
        let header = Self {
            kind: field("descr")?.split(['\'', '"']).nth(1)?,
            by_columns: field("fortran_order")?.starts_with("True"),
            shape: sides
                .map(|side| side.trim_end_matches('L').parse().ok())
                .collect::<Option<_>>()?,
        };
        Some((header, values))
    }
}

fn npy(bytes: &[u8]) -> Result<StoredDepth, Problem> {
    use StoredDepth::{Levels, Reals, Units};
    let (header, values) = Header::split(bytes).ok_or(DAMAGED)?;
    let (&[height, width] | &[height, width, 1] | &[1, height, width] | &[1, 1, height, width]) =
        &header.shape[..]
    else {
        return Err(format!("an array of the shape {:?} is not one depth image", header.shape));
    };
    if width.max(height) > MAX_SIDE {
        return Err(over_the_limit());
    }
    let (order, kind) = header.kind.split_at_checked(1).unwrap_or_default();
    let array = Array { width, height, big: order == ">", by_columns: header.by_columns, values };
    match kind {
        "f2" => array.image(|bytes| half::f16::from_le_bytes(bytes).into()).map(Reals),
        "f4" => array.image(f32::from_le_bytes).map(Reals),
        "f8" => array.image(|bytes| f64::from_le_bytes(bytes) as f32).map(Reals),
        "u1" => array.image(|[level]| level.into()).map(Levels),
        "u2" => array.image(u16::from_le_bytes).map(Units),
        "i2" => array.image(|bytes| whole(i16::from_le_bytes(bytes))).map(Units),
        "u4" | "i4" => array.image(|bytes| whole(u32::from_le_bytes(bytes))).map(Units),
        "u8" | "i8" => array.image(|bytes| whole(u64::from_le_bytes(bytes))).map(Units),
        _ => Err(format!("an array of {:?} is not depth; save it as float32", header.kind)),
    }
}

const DAMAGED: &str = "the array is cut short or damaged; save it again with numpy.save";

struct Array<'a> {
    width: usize,
    height: usize,
    big: bool,
    by_columns: bool,
    values: &'a [u8],
}

impl Array<'_> {
    fn image<P: Copy, const N: usize>(
        &self,
        from_little_endian: impl Fn([u8; N]) -> P,
    ) -> Result<Image<P>, Problem> {
        let Self { width, height, big, by_columns, values } = *self;
        let values = values.as_chunks().0.get(..width * height).filter(|all| !all.is_empty());
        let values = values.ok_or(DAMAGED)?;
        Ok(Image::from_fn(width, height, |x, y| {
            let mut bytes = values[if by_columns { x * height + y } else { y * width + x }];
            if big {
                bytes.reverse();
            }
            from_little_endian(bytes)
        }))
    }
}
