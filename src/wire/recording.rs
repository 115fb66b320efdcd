//! A recording's files, read as one run of messages.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use image::ImageFormat;

use super::{
    Container, MAX_MESSAGE_BYTES, Packet, Problem, TOO_LARGE, Topic, bag, mcap, problem, sqlite,
};
use crate::files::{is_hidden, read_long_text};
use crate::{Error, Result};

const MAX_METADATA_BYTES: u64 = 64 << 20;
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
    /// Whether `path` is named as a recording, or is the folder of a ROS 2 bag.
    pub fn is_at(path: &Path) -> bool {
        if path.is_dir() { !splits(path).is_empty() } else { is_recording(path) }
    }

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
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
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
                        Err(why) => Some(format!("{}: {why}", self.files[*place].display())),
                    }
                }
                _ => None,
            };
            self.damage = self.damage.take().or(damage);
            self.opened += 1;
            match open(self.files.get(self.opened - 1)?) {
                Ok(container) => self.open = Some((self.opened - 1, container)),
                Err(error) => drop(self.damage.get_or_insert(problem(error))),
            }
        }
    }
}

/// Whether a file is named as a recording.
pub(crate) fn is_recording(path: &Path) -> bool {
    has_extension(&without_zstd(path), &["bag", "db3", "mcap"])
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|own| known.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// The name that a file had before `--compression-mode file` packed it.
fn without_zstd(path: &Path) -> PathBuf {
    if has_extension(path, &["zstd", "zst"]) { path.with_extension("") } else { path.into() }
}

/// The files of the ROS 2 bag in `folder`, in order. A recorder that is killed never writes
/// `metadata.yaml`; its folder holds only `NAME_0.mcap`, `NAME_1.mcap` and so on.
fn splits(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let (mut files, others): (Vec<_>, Vec<_>) =
        entries.filter(|path| !is_hidden(path)).partition(|path| is_recording(path));
    // `ros2 bag play` leaves the unpacked file beside the packed one.
    files.retain(|path| *path == without_zstd(path) || !without_zstd(path).exists());
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    let bag_name = |path: &PathBuf| {
        let stem =
            without_zstd(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        stem.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned()
    };
    if let Ok(metadata) = read_long_text(&folder.join("metadata.yaml"), MAX_METADATA_BYTES) {
        // Another recording may have been put beside the bag's own.
        let is_listed = |path: &&PathBuf| {
            let name =
                without_zstd(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
            metadata
                .split([' ', '/', '\n', '\r', '"', '\''])
                .any(|word| word.trim_end_matches(".zstd") == name)
        };
        if let Some(name) = files.iter().find(is_listed).map(bag_name) {
            files.retain(|path| bag_name(path) == name || is_listed(&path));
        }
        return files;
    }
    // It takes two images to make it a folder of frames instead.
    let images = others.iter().filter(|path| path.is_dir() || ImageFormat::from_path(path).is_ok());
    let is_one_bag =
        |[a, b]: &[PathBuf; 2]| bag_name(a) == bag_name(b) && bag_name(a).ends_with('_');
    if images.count() < 2 && files.array_windows().all(is_one_bag) { files } else { Vec::new() }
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
        let unreadable = |why| Error::input(path, format!("not a whole ROS 2 recording: {why}"));
        Ok(Box::new(database.map_err(unreadable)?))
    } else if start.is_empty() {
        Err(Error::input(path, "it is empty"))
    } else {
        Err(Error::input(path, "not a ROS 1 bag, an MCAP file or a ROS 2 .db3 file"))
    }
}

/// Undoes `--compression-mode message`. No CDR message starts as zstd does.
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
