//! Decoding ONNX within bounds.

use prost::Message;
use tract_onnx::pb::ModelProto;

/// The most fields in a file, the values of its tensors aside. Two bytes of a file can be hundreds
/// in memory.
const MAX_FIELDS: usize = 500_000;
/// The decoder refuses anything deeper.
const MAX_NESTING: usize = 100;
/// The numbers of a tensor's `float_data` and `raw_data`.
const TENSOR_VALUES: [usize; 2] = [4, 9];

/// The model in `bytes`, or `None` where they are not ONNX. The error is for one that is too large.
pub(super) fn decode(bytes: &[u8]) -> Result<Option<ModelProto>, String> {
    let mut fields = 0;
    count(bytes, MAX_NESTING, &mut fields);
    if fields > MAX_FIELDS {
        return Err(format!("its graph is over the limit of {MAX_FIELDS} fields"));
    }
    Ok(ModelProto::decode(bytes).ok().filter(|onnx| onnx.graph.is_some()))
}

/// Counts fields, and those within them, for as long as `bytes` read as a message.
fn count(mut bytes: &[u8], nesting: usize, fields: &mut usize) -> Option<()> {
    while *fields <= MAX_FIELDS {
        let key = prost::decode_length_delimiter(&mut bytes).ok().filter(|&key| key >= 8)?;
        // Only a field with a length can be much larger in memory than in the file.
        match key & 7 {
            0 => drop(prost::decode_length_delimiter(&mut bytes).ok()?),
            1 => bytes = bytes.get(8..)?,
            5 => bytes = bytes.get(4..)?,
            2 => {
                let length = prost::decode_length_delimiter(&mut bytes).ok()?;
                let within = bytes.split_off(..length)?;
                *fields += 1;
                if nesting > 0 && !TENSOR_VALUES.contains(&(key >> 3)) {
                    count(within, nesting - 1, fields);
                }
            }
            _ => {}
        }
    }
    None
}
