//! Depth that is stored as numbers, not as a picture: NumPy arrays, and TIFFs of wide values.

use std::io::Cursor;

use npyz::{DType, NpyFile, Order, TypeChar};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;

use super::{MAX_IMAGE_BYTES, StoredDepth, over_the_limit};
use crate::error::{Hint, Problem};
use crate::frame::{Image, MAX_SIDE};

/// `None` where `bytes` are neither.
pub(super) fn read(bytes: &[u8]) -> Option<Result<StoredDepth, Problem>> {
    if bytes.starts_with(b"\x93NUMPY") {
        return Some(npy(bytes));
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
    Image::new(width, height, values.into_iter().collect()).map_err(Problem::from)
}

fn tiff(mut decoder: Decoder<Cursor<&[u8]>>) -> Result<StoredDepth, Problem> {
    use StoredDepth::{Reals, Units};
    let damaged =
        |cause| format!("the image is cut short or damaged ({cause})").hint("save it again");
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
        _ => Err("not a kind of TIFF that Fathom reads".hint("save it as 32-bit floats")),
    }
}

/// NumPy's own limit. The parser takes time and stack for each bracket.
const MAX_HEADER_BYTES: u32 = 10_000;
const MAX_BRACKETS: usize = 8;

fn npy(bytes: &[u8]) -> Result<StoredDepth, Problem> {
    use StoredDepth::{Levels, Reals, Units};
    let (length, rest) = match bytes.get(6..).unwrap_or_default() {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err(damaged_array(())),
    };
    let header = rest.get(..length as usize).filter(|_| length <= MAX_HEADER_BYTES);
    let brackets = |text: &[u8]| text.iter().filter(|byte| b"([{".contains(byte)).count();
    header.filter(|text| brackets(text) <= MAX_BRACKETS).ok_or_else(|| damaged_array(()))?;
    let file = NpyFile::new(bytes).map_err(damaged_array)?;
    let (&[height, width] | &[height, width, 1] | &[1, height, width] | &[1, 1, height, width]) =
        file.shape()
    else {
        return Err(
            format!("an array of the shape {:?} is not one depth image", file.shape()).into()
        );
    };
    if width.max(height) > MAX_SIDE as u64 {
        return Err(over_the_limit());
    }
    let (dtype, array) = (file.dtype(), Array { file, size: [width as usize, height as usize] });
    let kind = if let DType::Plain(kind) = &dtype {
        Some((kind.type_char(), kind.size_field()))
    } else {
        None
    };
    match kind {
        Some((TypeChar::Float, 2)) => array.image(half::f16::to_f32).map(Reals),
        Some((TypeChar::Float, 4)) => array.image(|z: f32| z).map(Reals),
        Some((TypeChar::Float, 8)) => array.image(|z: f64| z as f32).map(Reals),
        Some((TypeChar::Uint, 1)) => array.image(|level: u8| level.into()).map(Levels),
        Some((TypeChar::Uint, 2)) => array.image(|z: u16| z).map(Units),
        Some((TypeChar::Uint, 4)) => array.image(|z: u32| whole(z)).map(Units),
        Some((TypeChar::Uint, 8)) => array.image(|z: u64| whole(z)).map(Units),
        Some((TypeChar::Int, 2)) => array.image(|z: i16| whole(z)).map(Units),
        Some((TypeChar::Int, 4)) => array.image(|z: i32| whole(z)).map(Units),
        Some((TypeChar::Int, 8)) => array.image(|z: i64| whole(z)).map(Units),
        _ => Err(format!("an array of {} is not depth", dtype.descr()).hint("save it as float32")),
    }
}

fn damaged_array<T>(_: T) -> Problem {
    "the array is cut short or damaged".hint("save it again with numpy.save")
}

struct Array<'a> {
    file: NpyFile<&'a [u8]>,
    size: [usize; 2],
}

impl Array<'_> {
    fn image<T: npyz::Deserialize + Copy, P: Copy>(
        self,
        convert: impl Fn(T) -> P,
    ) -> Result<Image<P>, Problem> {
        let ([width, height], by_columns) = (self.size, self.file.order() == Order::Fortran);
        let values: Vec<T> = self.file.into_vec().map_err(damaged_array)?;
        if values.is_empty() {
            return Err(damaged_array(()));
        }
        let place = |x, y| if by_columns { x * height + y } else { y * width + x };
        Ok(Image::from_fn(width, height, |x, y| convert(values[place(x, y)])))
    }
}
