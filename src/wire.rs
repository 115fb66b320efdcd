//! ROS message types, recording containers and DDS, for reading and writing alike.

#[cfg(feature = "recordings")]
mod bag;
#[cfg(feature = "ros")]
pub(crate) mod dds;
#[cfg(feature = "recordings")]
mod definitions;
mod file_names;
#[cfg(feature = "recordings")]
mod mcap;
pub(crate) mod messages;
#[cfg(feature = "recordings")]
mod recording;
#[cfg(any(feature = "recordings", feature = "ros"))]
pub(crate) mod ros1;
#[cfg(feature = "recordings")]
mod sqlite;

use std::sync::Arc;

pub(crate) use file_names::{holds_recording, is_recording};
#[cfg(feature = "recordings")]
pub(crate) use recording::{Recording, open};

#[cfg(feature = "recordings")]
pub(crate) use self::mcap::{McapWriter, Times};
use crate::error::{Problem, problem};

/// The largest message, and the largest chunk of them.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const TOO_LARGE: &str = "a record is over the limit of 256 MiB";
/// The most topics in a recording.
const MAX_TOPICS: usize = 65_536;
const MAX_NAME_BYTES: usize = 512;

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

#[cfg(any(feature = "recordings", feature = "ros"))]
impl Packet {
    /// The stamp of a message that starts with a header.
    pub fn stamp_ns(&self) -> Result<u64, Problem> {
        let header: messages::Header = match self.topic.ros1 {
            true => ros1::Fields(&self.bytes).header()?,
            false => messages::from_cdr(&self.bytes)?,
        };
        Ok(header.stamp.nanoseconds())
    }
}

/// A recording's messages, in the order of writing. No index is needed, so a cut file reads up to
/// the cut, and then gives an error.
pub(crate) trait Container: Send {
    /// The next message whose topic is `wanted`, or `None` at a proper end.
    fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Result<Option<Packet>, Problem>;

    /// Goes back to the first message if that is cheaper than opening the file again, and says
    /// whether it did.
    fn rewind(&mut self) -> bool {
        false
    }
}

/// A name, cut to a length at which all that a recording may hold stay small.
fn name(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).into()
}
