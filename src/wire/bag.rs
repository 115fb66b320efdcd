//! ROS 1 bags (format 2.0), which librealsense writes too up to 2.57.

use std::collections::HashMap;
use std::io::{BufReader, Cursor, Read};
use std::sync::Arc;

use super::ros1::Fields;
use super::{Container, MAX_MESSAGE_BYTES, MAX_TOPICS, Packet, Problem, TOO_LARGE, Topic, problem};
use crate::error::Hint;

pub(super) const MAGIC: &[u8] = b"#ROSBAG V2.0\n";

const MESSAGE: u8 = 2;
const CHUNK: u8 = 5;
const CHUNK_INFO: u8 = 6;
const CONNECTION: u8 = 7;

pub(super) struct Bag {
    file: BufReader<Box<dyn Read + Send>>,
    started: bool,
    /// The records of the chunk being read, as many of them as could be recovered.
    chunk: Cursor<Vec<u8>>,
    topics: HashMap<u32, Arc<Topic>>,
    /// Whether the index, which closes a whole bag, has been reached.
    indexed: bool,
}

impl Bag {
    pub fn new(file: Box<dyn Read + Send>) -> Self {
        let (file, chunk) = (BufReader::new(file), Cursor::default());
        Self { file, started: false, chunk, topics: HashMap::new(), indexed: false }
    }

    /// Reads a chunk's data, whose length is next in the file.
    fn load_chunk(&mut self, header: &[u8]) -> Result<(), Problem> {
        // A recorder that was killed never came back to write its last chunk's length.
        let length = Some(length(&mut self.file)?).filter(|&length| length > 0);
        let mut stored = (&mut self.file).take(length.unwrap_or(MAX_MESSAGE_BYTES) as u64);
        let (mut records, most) = (std::mem::take(self.chunk.get_mut()), MAX_MESSAGE_BYTES as u64);
        records.clear();
        // What came before an error is kept; the error shows again where the records run out.
        let read = match field(header, "compression")? {
            b"none" => stored.read_to_end(&mut records),
            b"lz4" => lz4::Decoder::new(&mut stored)
                .and_then(|lz4| lz4.take(most).read_to_end(&mut records)),
            b"bz2" => bzip2::read::BzDecoder::new(&mut stored).take(most).read_to_end(&mut records),
            other => {
                let name = other.escape_ascii();
                return Err(
                    format!("{name} compression is not supported").hint("use `rosbag decompress`")
                );
            }
        };
        std::io::copy(&mut stored, &mut std::io::sink()).map_err(problem)?;
        if read.is_err() && stored.limit() == 0 {
            return Err("a chunk is damaged".into());
        }
        self.chunk = Cursor::new(records);
        Ok(())
    }
}

impl Container for Bag {
    fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Result<Option<Packet>, Problem> {
        if !std::mem::replace(&mut self.started, true) {
            self.file.read_exact(&mut [0; MAGIC.len()]).map_err(problem)?;
        }
        while !self.indexed {
            let in_chunk = self.chunk.position() < self.chunk.get_ref().len() as u64;
            let reader: &mut dyn Read = if in_chunk { &mut self.chunk } else { &mut self.file };
            let header = block(reader)?;
            let number = |name| Fields(field(&header, name)?).u32();
            match field(&header, "op")? {
                [CHUNK] if !in_chunk => self.load_chunk(&header)?,
                [CHUNK_INFO] => self.indexed = true,
                [CONNECTION] if self.topics.len() < MAX_TOPICS => {
                    let text = |header, key| field(header, key).map(super::name);
                    let details = block(reader)?;
                    let topic =
                        Topic::new(&text(&header, "topic")?, &text(&details, "type")?, true);
                    self.topics.insert(number("conn")?, topic);
                }
                [MESSAGE] => {
                    let (bytes, logged_ns) =
                        (block(reader)?, Fields(field(&header, "time")?).time()?.nanoseconds());
                    if let Some(topic) =
                        self.topics.get(&number("conn")?).filter(|topic| wanted(topic))
                    {
                        return Ok(Some(Packet { topic: topic.clone(), logged_ns, bytes }));
                    }
                }
                [_] => drop(block(reader)?),
                _ => return Err("a record has no kind".into()),
            }
        }
        Ok(None)
    }
}

fn length(reader: &mut dyn Read) -> Result<usize, Problem> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes).map_err(|_| "it ends early")?;
    let length = u32::from_le_bytes(bytes) as usize;
    if length <= MAX_MESSAGE_BYTES { Ok(length) } else { Err(TOO_LARGE.into()) }
}

/// Bytes that follow their length.
fn block(reader: &mut dyn Read) -> Result<Vec<u8>, Problem> {
    // A damaged length must not claim memory for bytes that are not there.
    let length = length(reader)?;
    let mut bytes = Vec::with_capacity(length.min(8 << 20));
    reader.take(length as u64).read_to_end(&mut bytes).map_err(problem)?;
    if bytes.len() == length { Ok(bytes) } else { Err("it ends early".into()) }
}

/// The value of `name=value` in a header.
fn field<'a>(header: &'a [u8], name: &str) -> Result<&'a [u8], Problem> {
    let mut fields = Fields(header);
    std::iter::from_fn(|| fields.bytes().ok())
        .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        .ok_or_else(|| format!("a record has no {name}").into())
}
