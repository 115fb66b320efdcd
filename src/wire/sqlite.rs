//! rosbag2's SQLite files, which librealsense writes too from 2.58.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::{Container, MAX_MESSAGE_BYTES, MAX_TOPICS, Packet, Problem, Topic, name, problem};
use crate::error::Hint;

pub(super) struct Database {
    connection: Connection,
    topics: HashMap<i64, Arc<Topic>>,
    last_id: i64,
    cut: Option<Cut>,
}

/// SQLite reads the missing part of a cut page as zeros, and reports nothing.
struct Cut {
    zeros: usize,
    /// Only the last long messages can reach into that page.
    suspect_from: i64,
}

/// The size of a page, and of the whole file, by its header.
fn sizes(header: &[u8; 32]) -> (u64, u64) {
    let page = match u16::from_be_bytes([header[16], header[17]]) {
        0 | 1 => 65_536,
        bytes => u64::from(bytes),
    };
    (page, page * u64::from(u32::from_be_bytes([header[28], header[29], header[30], header[31]])))
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        Self::open_as(path, path)
    }

    /// Copies `contents` to a temporary file, since SQLite reads nothing else. Only the open
    /// connection keeps that file.
    pub fn unpack(mut contents: impl Read) -> Result<Self, Problem> {
        let (mut header, folder) = ([0; 32], std::env::temp_dir());
        contents.read_exact(&mut header).map_err(problem)?;
        let (size, free) = (sizes(&header).1, rustix::fs::statvfs(&folder).map_err(problem)?);
        if size > free.f_bavail.saturating_mul(free.f_frsize) {
            let (size, folder) = (size >> 20, folder.display());
            return Err(format!("unpacking it takes {size} MiB in {folder}")
                .hint("set TMPDIR to a roomier folder"));
        }
        let mut file = tempfile::NamedTempFile::new().map_err(problem)?;
        match std::io::copy(&mut header.chain(contents).take(size), &mut file) {
            // What came before a cut is read as any cut file is.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(problem(error)),
            _ => {}
        }
        let path = percent_encode(file.path().as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        Self::open_as(file.path(), format!("file:{path}?immutable=1").as_ref())
    }

    /// Opens the file at `path`, which SQLite is to call `name`.
    fn open_as(path: &Path, name: &Path) -> Result<Self, Problem> {
        let (file, mut header) = (File::open(path).map_err(problem)?, [0; 32]);
        file.read_exact_at(&mut header, 0).map_err(problem)?;
        let ((page, whole), size) = (sizes(&header), file.metadata().map_err(problem)?.len());
        let zeros = (size < whole).then(|| (size.next_multiple_of(page) - size) as usize);
        let uri = if name == path { OpenFlags::empty() } else { OpenFlags::SQLITE_OPEN_URI };
        let connection = Connection::open_with_flags(name, OpenFlags::SQLITE_OPEN_READ_ONLY | uri);
        connection.and_then(|connection| Self::over(connection, page, zeros)).map_err(problem)
    }

    fn over(connection: Connection, page: u64, zeros: Option<usize>) -> rusqlite::Result<Self> {
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_MESSAGE_BYTES as i32)?;
        // Without this, SQLite refuses any file that is shorter than its header says.
        connection.pragma_update(None, "writable_schema", true)?;
        // A view could run for ever.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        let topics = connection
            .prepare("SELECT id, name, type FROM topics")?
            .query_map([], |row| {
                let text = |column| row.get(column).map(|text: String| name(text.as_bytes()));
                Ok((row.get(0)?, Topic::new(&text(1)?, &text(2)?, false)))
            })?
            .take(MAX_TOPICS)
            .collect::<Result<_, _>>()?;
        let mut cut = None;
        if let Some(zeros) = zeros {
            let mut long =
                connection.prepare("SELECT id FROM messages WHERE length(data) > ? ORDER BY id")?;
            let ids = long.query_map([page as i64 / 2], |row| row.get(0))?.map_while(Result::ok);
            cut =
                Some(Cut { zeros, suspect_from: ids.fold([0; 2], |[_, last], id| [last, id])[0] });
        }
        Ok(Self { connection, topics, last_id: i64::MIN, cut })
    }
}

impl Container for Database {
    fn rewind(&mut self) -> bool {
        self.last_id = i64::MIN;
        true
    }

    fn next(&mut self, wanted: &dyn Fn(&Topic) -> bool) -> Result<Option<Packet>, Problem> {
        loop {
            let next =
                "SELECT id, topic_id, timestamp FROM messages WHERE id > ? ORDER BY id LIMIT 1";
            let row = self
                .connection
                .query_row(next, [self.last_id], |row| <(i64, i64, i64)>::try_from(row));
            let Some((id, topic, logged_ns)) = row.optional().map_err(problem)? else {
                return if self.cut.is_some() { Err("it ends early".into()) } else { Ok(None) };
            };
            self.last_id = id;
            let Some(topic) = self.topics.get(&topic).filter(|topic| wanted(topic)) else {
                continue;
            };
            let data =
                self.connection
                    .query_row("SELECT data FROM messages WHERE id = ?", [id], |row| row.get(0));
            let bytes: Vec<u8> = data.map_err(problem)?;
            if let Some(Cut { zeros: zeros @ 1.., suspect_from }) = self.cut
                && id >= suspect_from
                && bytes.len() > zeros
                && bytes.iter().rev().take(zeros).all(|&byte| byte == 0)
            {
                return Err("it ends early".into());
            }
            return Ok(Some(Packet {
                topic: topic.clone(),
                logged_ns: logged_ns.max(0) as u64,
                bytes,
            }));
        }
    }
}
