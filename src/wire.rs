//! ROS message types, recording containers and DDS, for reading and writing alike.

mod bag;
pub(crate) mod dds;
mod definitions;
mod mcap;
pub(crate) mod messages;
pub(crate) mod ros1;
mod sqlite;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub(crate) use self::mcap::McapWriter;
use crate::{Error, Result};

/// The largest message, and the largest chunk of them.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const TOO_LARGE: &str = "a record is over the limit of 256 MiB";
/// The most topics in a recording.
const MAX_TOPICS: usize = 65_536;
const MAX_NAME_BYTES: usize = 512;

/// Why bytes cannot be read, in words for the user.
pub(crate) type Problem = String;

/// A named stream of messages of one type.
#[derive(Debug)]
pub(crate) struct Topic {
    pub name: String,
    /// The type's own name, without its package: `Image`.
    pub kind: String,
    /// Whether its messages are serialised as in ROS 1, not as CDR.
    pub ros1: bool,
}

impl Topic {
    pub fn new(name: &str, full_type: &str, ros1: bool) -> Arc<Self> {
        let kind = full_type.rsplit('/').next().unwrap_or_default().into();
        Arc::new(Self { name: name.into(), kind, ros1 })
    }
}

/// One message, still serialised.
pub(crate) struct Packet {
    pub topic: Arc<Topic>,
    /// When the recorder got it.
    pub logged_ns: u64,
    pub bytes: Vec<u8>,
}

/// A recording's messages, in the order of writing. No index is needed, so a cut file reads up to
/// the cut, and then gives an error.
pub(crate) trait Container: Send {
    /// The next message whose topic is `wanted`, or `None` at a proper end.
    fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Result<Option<Packet>, Problem>;
}

/// Whether a file is named as a recording.
pub(crate) fn is_recording(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| ["bag", "db3", "mcap"].iter().any(|e| own.eq_ignore_ascii_case(e)))
}

/// Opens a ROS 1 bag, an MCAP file or a rosbag2 SQLite file.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Container>> {
    let open = || File::open(path).map_err(Error::io("read", path));
    let mut start = Vec::new();
    open()?.take(16).read_to_end(&mut start).map_err(Error::io("read", path))?;
    if start.starts_with(bag::MAGIC) {
        Ok(Box::new(bag::Bag::new(open()?)))
    } else if start.starts_with(::mcap::MAGIC) {
        Ok(Box::new(mcap::McapReader::new(open()?)))
    } else if start.starts_with(b"SQLite format 3") {
        let unreadable =
            |problem| Error::input(path, format!("not a whole ROS 2 recording: {problem}"));
        Ok(Box::new(sqlite::Database::open(path).map_err(unreadable)?))
    } else {
        Err(Error::input(path, "not a ROS 1 bag, an MCAP file or a ROS 2 .db3 file"))
    }
}

/// A name, cut to a length at which all that a recording may hold stay small.
fn name(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).into()
}

fn problem(error: impl std::fmt::Display) -> Problem {
    error.to_string()
}
