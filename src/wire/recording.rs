//! A recording's files, read as one run of messages.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::file_names::splits;
use super::{
    Container, MAX_MESSAGE_BYTES, Packet, Problem, TOO_LARGE, Topic, bag, mcap, problem, sqlite,
};
use crate::{Error, Result};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// One file, or the files of a ROS 2 bag's folder. A damaged file is read up to the damage.
pub(crate) struct Recording {
    files: Vec<PathBuf>,
    /// The file being read, by its place.
    open: Option<(usize, Box<dyn Container>)>,
    /// How many files have been opened.
    opened: usize,
    damage: Option<Problem>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let files = if path.is_dir() { splits(path) } else { vec![path.into()] };
        let mut recording = Self { files, open: None, opened: 0, damage: None };
        recording.rewind()?;
        Ok(recording)
    }

    /// Goes back to the first message. It fails if there is one file, and that cannot be opened.
    pub fn rewind(&mut self) -> Result<()> {
        self.open.take_if(|(place, container)| *place > 0 || !container.rewind());
        if let (None, [only]) = (&self.open, &self.files[..]) {
            self.open = Some((0, open(only)?));
        }
        (self.opened, self.damage) = (usize::from(self.open.is_some()), None);
        Ok(())
    }

    /// The first reason that a part could not be read.
    pub fn damage(&self) -> Option<&Problem> {
        self.damage.as_ref()
    }

    /// The next message whose topic is `wanted`.
    pub fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Option<Packet> {
        loop {
            let damage = match &mut self.open {
                Some((place, container)) if *place + 1 == self.opened => {
                    match container.next(wanted) {
                        Ok(Some(packet)) => match unpacked(packet) {
                            Ok(packet) => return Some(packet),
                            Err(why) => {
                                self.damage.get_or_insert(why);
                                continue;
                            }
                        },
                        Ok(None) => None,
                        Err(why) if self.files.len() == 1 => Some(why),
                        Err(why) => {
                            Some(why.after(format_args!("{}: ", self.files[*place].display())))
                        }
                    }
                }
                _ => None,
            };
            self.damage = self.damage.take().or(damage);
            self.opened += 1;
            match open(self.files.get(self.opened - 1)?) {
                Ok(container) => self.open = Some((self.opened - 1, container)),
                Err(error) => drop(self.damage.get_or_insert(error.into())),
            }
        }
    }
}

/// Opens a ROS 1 bag, an MCAP file or a rosbag2 SQLite file, plain or packed whole by zstd.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Container>> {
    let read = |unpack: bool| -> std::io::Result<Box<dyn Read + Send>> {
        let file = File::open(path)?;
        Ok(if unpack { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) })
    };
    let start_of = |unpack| {
        let mut start = Vec::new();
        read(unpack)?.take(16).read_to_end(&mut start).map(|_| start)
    };
    let packed = start_of(false).map_err(Error::io("read", path))?.starts_with(&ZSTD_MAGIC);
    let start = start_of(packed).map_err(Error::io("read", path))?;
    let contents = read(packed).map_err(Error::io("read", path))?;
    if start.starts_with(bag::MAGIC) {
        Ok(Box::new(bag::Bag::new(contents)))
    } else if start.starts_with(::mcap::MAGIC) {
        Ok(Box::new(mcap::McapReader::new(contents)))
    } else if start.starts_with(b"SQLite format 3") {
        let database =
            if packed { sqlite::Database::unpack(contents) } else { sqlite::Database::open(path) };
        let unreadable =
            |why: Problem| Error::input(path, why.after("not a whole ROS 2 recording: "));
        Ok(Box::new(database.map_err(unreadable)?))
    } else if start.is_empty() {
        Err(Error::input(path, "it is empty"))
    } else {
        Err(Error::input(path, "not a ROS 1 bag, an MCAP file or a ROS 2 .db3 file"))
    }
}

/// Undoes rosbag2's compression of single messages. No CDR message starts as zstd does.
fn unpacked(packet: Packet) -> Result<Packet, Problem> {
    if packet.topic.ros1 || !packet.bytes.starts_with(&ZSTD_MAGIC) {
        return Ok(packet);
    }
    let (mut bytes, decoder) = (Vec::new(), zstd::Decoder::with_buffer(&packet.bytes[..]));
    let most = MAX_MESSAGE_BYTES as u64 + 1;
    decoder
        .and_then(|zstd| zstd.single_frame().take(most).read_to_end(&mut bytes))
        .map_err(problem)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        Err(TOO_LARGE.into())
    } else {
        Ok(Packet { bytes, ..packet })
    }
}
