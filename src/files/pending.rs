//! Writing a file whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::folder_of;
use crate::error::Hint;
use crate::{Error, Result};

/// Starts the name of a file that is not complete.
const PREFIX: &str = ".tmp-fathom-";
/// A file with no name is given one through its link here.
const DESCRIPTORS: &str = "/proc/self/fd";

/// A file that takes its name only when it is complete.
///
/// Until then it has no name, so a killed process leaves nothing. On a file system that cannot do
/// that, such as FAT or NFS, it has a hidden one, which the next writer in the folder removes.
pub struct PendingFile {
    file: File,
    hidden: Option<TempPath>,
    path: PathBuf,
}

impl PendingFile {
    /// Starts a file in the folder of `path`.
    pub fn create(path: &Path) -> Result<Self> {
        if path.exists() && !path.is_file() {
            return Err(Error::input(path, "not a regular file".hint("name a file to write")));
        }
        let folder = folder_of(path);
        let started = unnamed(folder).map_or_else(|| hidden(folder), |file| Ok((file, None)));
        let (file, hidden) = started.map_err(Error::io("write", path))?;
        // The lock tells a file that is being written from one that was abandoned.
        let _ = file.try_lock();
        Ok(Self { file, hidden, path: path.into() })
    }

    /// For a file that is too large to hold, and is written in parts.
    pub(crate) fn writer(&mut self) -> impl Write {
        &mut self.file
    }

    /// Writes `bytes`, waits for the disk, and replaces whatever had the name.
    pub fn finish(self, bytes: &[u8]) -> Result<()> {
        let Self { mut file, hidden, path } = self;
        let commit = || {
            file.write_all(bytes)?;
            file.sync_all()?;
            match hidden {
                Some(hidden) => hidden.persist(&path)?,
                None => give_name(&file, &path)?,
            }
            File::open(folder_of(&path))?.sync_all()
        };
        commit().map_err(Error::io("write", &path))
    }
}

fn unnamed(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?;
    Path::new(DESCRIPTORS).is_dir().then(|| file.into())
}

fn hidden(folder: &Path) -> io::Result<(File, Option<TempPath>)> {
    remove_abandoned(folder);
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).permissions(Permissions::from_mode(0o666));
    let (file, name) = builder.tempfile_in(folder)?.into_parts();
    Ok((file, Some(name)))
}

fn give_name(file: &File, path: &Path) -> io::Result<()> {
    let own = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
    let link = |to: &Path| -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, &own, CWD, to, AtFlags::SYMLINK_FOLLOW)?)
    };
    match link(path) {
        // Only a rename can take the place of a file.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let hidden = tempfile::Builder::new().prefix(PREFIX).make_in(folder_of(path), link)?;
            Ok(hidden.persist(path)?)
        }
        linked => linked,
    }
}

/// Removes the incomplete files that killed processes left in `folder`.
pub(super) fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::options().write(true).open(entry.path()).is_ok_and(|f| f.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_file_is_removed_and_one_in_use_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let start = || {
            let (file, name) = hidden(folder.path()).unwrap();
            file.lock().unwrap();
            (file, name.unwrap().keep().unwrap())
        };
        let ((_held, in_use), (killed, abandoned)) = (start(), start());
        killed.unlock().unwrap();
        let _next = start();
        assert!(in_use.exists() && !abandoned.exists());
    }
}
