//! MCAP files of ROS messages.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::Arc;

use mcap::records::{MessageHeader, op};
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use mcap::{Compression, McapError, WriteOptions, Writer};

use super::messages::Message;
use super::ros1::Fields;
use super::{
    Container, MAX_MESSAGE_BYTES, Packet, Problem, TOO_LARGE, Topic, definitions, problem,
};

pub(super) struct McapReader {
    file: BufReader<Box<dyn Read + Send>>,
    reader: LinearReader,
    types: HashMap<u16, String>,
    topics: HashMap<u16, Arc<Topic>>,
}

impl McapReader {
    pub fn new(file: Box<dyn Read + Send>) -> Self {
        let options = LinearReaderOptions::default()
            .with_prevalidate_chunk_crcs(true)
            .with_record_length_limit(MAX_MESSAGE_BYTES);
        let (file, reader) = (BufReader::new(file), LinearReader::new_with_options(options));
        Self { file, reader, types: HashMap::new(), topics: HashMap::new() }
    }
}

impl Container for McapReader {
    fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Result<Option<Packet>, Problem> {
        while let Some(event) = self.reader.next_event() {
            let (opcode, mut fields) = match event.map_err(cause)? {
                LinearReadEvent::Record { opcode, data } => (opcode, Fields(data)),
                LinearReadEvent::ReadRequest(wanted) => {
                    let read = self.file.read(self.reader.insert(wanted.min(1 << 20)));
                    self.reader.notify_read(read.map_err(problem)?);
                    continue;
                }
            };
            // The crate's own parser claims as much memory as a damaged length says, up to 4 GiB.
            match opcode {
                op::SCHEMA => drop(self.types.insert(fields.u16()?, fields.name()?)),
                op::CHANNEL => {
                    let (id, schema, name) = (fields.u16()?, fields.u16()?, fields.name()?);
                    let kind = self.types.get(&schema).map_or("", String::as_str);
                    self.topics.insert(id, Topic::new(&name, kind, fields.bytes()? == b"ros1"));
                }
                op::MESSAGE => {
                    let (channel, _sequence) = (fields.u16()?, fields.u32()?);
                    let (logged_ns, _published_ns) = (fields.u64()?, fields.u64()?);
                    if let Some(topic) = self.topics.get(&channel).filter(|topic| wanted(topic)) {
                        return Ok(Some(Packet {
                            topic: topic.clone(),
                            logged_ns,
                            bytes: fields.0.into(),
                        }));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// When a message was recorded, by which readers sort, and when it was made.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub logged_ns: u64,
    pub stamp_ns: u64,
}

/// Writes by appending alone, so whatever has been flushed survives a kill or a full disk.
pub(crate) struct McapWriter {
    writer: Writer<File>,
    file: File,
    channels: HashMap<&'static str, u16>,
}

impl McapWriter {
    pub fn new(file: File) -> Result<Self, Problem> {
        let options = WriteOptions::new()
            .profile("ros2")
            .library(concat!("fathom ", env!("CARGO_PKG_VERSION")))
            .compression(Some(Compression::Lz4))
            .chunk_size(Some(4 << 20))
            .disable_seeking(true);
        let writer = options.create(file.try_clone().map_err(problem)?).map_err(cause)?;
        Ok(Self { writer, file, channels: HashMap::new() })
    }

    pub fn write<M: Message>(
        &mut self,
        topic: &'static str,
        Times { logged_ns, stamp_ns }: Times,
        message: &M,
    ) -> Result<(), Problem> {
        let Self { writer, channels, .. } = self;
        let mut write = || {
            if !channels.contains_key(topic) {
                let (name, fields) = (M::TYPE.replace('/', "/msg/"), definitions::schema(M::TYPE));
                let schema = writer.add_schema(&name, "ros2msg", fields.as_bytes())?;
                let qos = BTreeMap::from([("offered_qos_profiles".into(), String::new())]);
                channels.insert(topic, writer.add_channel(schema, topic, "cdr", &qos)?);
            }
            let header = MessageHeader {
                channel_id: channels[topic],
                sequence: 0,
                log_time: logged_ns,
                publish_time: stamp_ns,
            };
            writer.write_to_known_channel(&header, &message.to_cdr())
        };
        write().map_err(cause)
    }

    /// Puts everything written so far on the disk.
    pub fn flush(&mut self) -> Result<(), Problem> {
        self.writer.flush().map_err(cause)?;
        self.file.sync_data().map_err(problem)
    }

    /// Writes the index.
    pub fn finish(mut self) -> Result<(), Problem> {
        self.writer.finish().map_err(cause)?;
        self.file.sync_data().map_err(problem)
    }
}

fn cause(error: McapError) -> Problem {
    match error {
        McapError::RecordTooLarge { .. } | McapError::ChunkTooLarge(_) => TOO_LARGE.into(),
        McapError::Io(cause) => problem(cause),
        McapError::Parse(cause) => problem(cause),
        _ => problem(error),
    }
}
