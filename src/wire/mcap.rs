//! MCAP files of ROS messages.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::Arc;

use mcap::records::{MessageHeader, Record};
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use mcap::{Compression, WriteOptions, Writer};

use super::messages::Message;
use super::{Container, MAX_MESSAGE_BYTES, Packet, Problem, Topic, definitions, problem};

pub(super) struct McapReader {
    file: BufReader<File>,
    reader: LinearReader,
    types: HashMap<u16, String>,
    topics: HashMap<u16, Arc<Topic>>,
}

impl McapReader {
    pub fn new(file: File) -> Self {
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
            let record = match event.map_err(problem)? {
                LinearReadEvent::Record { opcode, data } => mcap::parse_record(opcode, data),
                LinearReadEvent::ReadRequest(wanted) => {
                    let read = self.file.read(self.reader.insert(wanted.min(1 << 20)));
                    self.reader.notify_read(read.map_err(problem)?);
                    continue;
                }
            };
            match record.map_err(problem)? {
                Record::Schema { header, .. } => drop(self.types.insert(header.id, header.name)),
                Record::Channel(channel) => {
                    let kind = self.types.get(&channel.schema_id).map_or("", String::as_str);
                    let ros1 = channel.message_encoding == "ros1";
                    self.topics.insert(channel.id, Topic::new(&channel.topic, kind, ros1));
                }
                Record::Message { header, data } => {
                    if let Some(topic) =
                        self.topics.get(&header.channel_id).filter(|topic| wanted(topic))
                    {
                        return Ok(Some(Packet {
                            topic: topic.clone(),
                            logged_ns: header.log_time,
                            bytes: data.into(),
                        }));
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }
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
        time_ns: u64,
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
                log_time: time_ns,
                publish_time: time_ns,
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

fn cause(error: mcap::McapError) -> Problem {
    std::error::Error::source(&error).map_or_else(|| problem(&error), problem)
}
