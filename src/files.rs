//! Reading files within a limit, writing them whole or not at all, and what an output may replace.

mod outputs;
mod pending;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use outputs::contains;
pub use outputs::{OutputFile, OutputFiles, OutputKind};
pub use pending::PendingFile;
use sha2::{Digest, Sha256};

use crate::error::Hint;
use crate::{Error, Result};

/// The largest settings or calibration file.
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large = || Error::input(path, format!("larger than the limit of {} MiB", limit >> 20));
    let file = File::open(path).map_err(Error::io("read", path))?;
    let size = file.metadata().map_err(Error::io("read", path))?.len();
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize).map_err(|full| Error::io("read", path)(full.into()))?;
    file.take(limit + 1).read_to_end(&mut bytes).map_err(Error::io("read", path))?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// Reads a small text file: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    read_long_text(path, MAX_TEXT_BYTES)
}

/// As [`read_text`], for a file of at most `limit` bytes.
pub(crate) fn read_long_text(path: &Path, limit: u64) -> Result<String> {
    match encoding_rs::UTF_8.decode(&read(path, limit)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::input(path, "not UTF-8 text".hint("save it again as UTF-8"))),
    }
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether readers pass over this file or folder.
pub(crate) fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX")
}

/// What changes whenever the file at `path`, or where its link leads, does.
pub(crate) fn stamp(path: &Path) -> Option<[i64; 6]> {
    let stat = path.metadata().ok()?;
    let (inode, length) = (stat.ino() as i64, stat.len() as i64);
    Some([inode, length, stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()])
}

/// Writes a file whole or not at all, in place of whatever is there. [`OutputFile`] looks first.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    PendingFile::create(path)?.finish(bytes)
}

/// As [`write`], making the folders above the file first.
pub fn write_with_folders(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(folder_of(path)).map_err(Error::io("create", folder_of(path)))?;
    write(path, bytes)
}

/// Where downloaded weights and the heads of taught folders are kept. All of it can be remade.
pub fn cache_folder() -> Result<PathBuf> {
    let problem = "this user has no home folder".hint("set XDG_CACHE_HOME");
    Ok(dirs::cache_dir().ok_or_else(|| Error::setting("cache", problem))?.join("fathom"))
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
