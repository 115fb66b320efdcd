//! A model's place on a robot: a link that points at one of its versions.
//!
//! The link is the only state, and one rename switches it. Versions are numbered, so the one before
//! the link's is where a rollback goes, and any after it is left over and can be removed. If a
//! file takes the link's place, it counts as newer than every version.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fathom::files::OutputKind;
use fathom::model::{MAX_MODEL_BYTES, ModelFile};
use fathom::{Error, ErrorKind, Result, Task, files};

use super::{CheckPassed, ModelCheck};
use crate::errors;

/// So many earlier updates are kept, besides the first model.
const KEPT: usize = 2;

/// Ends the name of a version that a rollback has left. The next update removes it.
const ROLLED_BACK: &str = "rolled-back";

/// The path that a running Fathom reads a model from, held against other updates.
pub struct Slot {
    path: PathBuf,
    /// The folder of versions, as seen from beside the link.
    versions: PathBuf,
    _lock: File,
}

impl Slot {
    /// `path` is a model file or a link to one. Its versions go in `PATH.versions`.
    pub fn open(path: &Path) -> Result<Self> {
        let Some(name) = path.file_name().filter(|_| path.is_file() || path.is_symlink()) else {
            let problem = "no model is there; name the file that the configuration reads";
            return Err(errors::input(path, problem));
        };
        let lock = File::open(files::folder_of(path)).map_err(Error::io("lock", path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => unchanged(path, "another update is running"),
            TryLockError::Error(cause) => Error::io("lock", path)(cause),
        })?;
        let versions = Path::new(name).with_added_extension("versions");
        Ok(Self { path: path.into(), versions, _lock: lock })
    }

    /// Checks the model in `file`, tries it beside the one in use, and switches to it. `sha256` is
    /// that of the whole file. A model that is already in use gives `None`.
    pub fn update(
        &self,
        file: &Path,
        sha256: Option<&str>,
        check: &ModelCheck,
        task: Task,
    ) -> Result<Option<CheckPassed>> {
        if self.numbers().is_empty() {
            OutputKind::ANY_MODEL.check_replaces(&self.path)?;
        }
        // What is written is what was tried, whatever happens to the file meanwhile.
        let bytes = files::read(file, MAX_MODEL_BYTES)?;
        if let Some(wanted) = sha256
            && let found = files::sha256(&bytes)
            && !wanted.eq_ignore_ascii_case(&found)
        {
            return Err(self.refuse(format!("the SHA-256 of {} is {found}", file.display())));
        }
        let new = ModelFile::from_bytes(&file.to_string_lossy(), &bytes);
        let new = new.map_err(|error| self.refuse(error))?;
        let old = read(&self.path).inspect_err(|error| log::warn!("{error}")).ok();
        if old.as_ref().is_some_and(|old| old.checksum() == new.checksum()) {
            return Ok(None);
        }
        fs::create_dir_all(self.folder()).map_err(Error::io("create", &self.folder()))?;
        let tried = check.compare(&new, old.as_ref(), task).map_err(|why| self.refuse(why))?;

        let current = self.current().map_or_else(|| self.adopt(), Ok);
        let current = current.map_err(Error::io("keep", &self.path))?;
        self.tidy(current).map_err(Error::io("tidy", &self.folder()))?;
        files::write(&self.version(current + 1), &bytes)?;
        self.switch(current + 1)?;
        Ok(Some(tried))
    }

    /// Switches to the newest earlier version that passes `check`, and gives its file.
    pub fn roll_back(&self, check: &ModelCheck, task: Task) -> Result<PathBuf> {
        let current = self.current();
        let stranger = read(&self.path).ok().filter(|_| current.is_none());
        let earlier = self.numbers().into_iter().filter(|&n| current.is_none_or(|now| n < now));
        for number in earlier.rev() {
            let file = read(&self.version(number)).map_err(|error| error.to_string());
            if file.as_ref().is_ok_and(|f| stranger.iter().any(|s| s.checksum() == f.checksum())) {
                continue;
            }
            match file.and_then(|file| check.compare(&file, None, task)) {
                Ok(_) => return self.go_back_to(number).map(|()| self.version(number)),
                Err(problem) => log::warn!("version {number} is passed over: {problem}"),
            }
        }
        Err(self.refuse("there is no earlier version to go back to"))
    }

    /// Later versions are set aside, so that none comes back if the link is ever replaced.
    fn go_back_to(&self, number: u64) -> Result<()> {
        if self.current().is_none() {
            self.adopt().map_err(Error::io("keep", &self.path))?;
        }
        self.switch(number)?;
        for later in self.numbers().into_iter().filter(|&n| n > number).map(|n| self.version(n)) {
            let aside = later.with_added_extension(ROLLED_BACK);
            fs::rename(&later, aside).map_err(Error::io("set aside", &later))?;
        }
        Ok(())
    }

    fn refuse(&self, problem: impl ToString) -> Error {
        unchanged(&self.path, &problem.to_string())
    }

    fn folder(&self) -> PathBuf {
        self.path.with_file_name(&self.versions)
    }

    fn version(&self, number: u64) -> PathBuf {
        self.folder().join(format!("{number}.onnx"))
    }

    /// The versions on disk, oldest first.
    fn numbers(&self) -> Vec<u64> {
        let entries = self.folder().read_dir().into_iter().flatten().flatten();
        let mut numbers: Vec<_> = entries.filter_map(|entry| number(&entry.path())).collect();
        numbers.sort_unstable();
        numbers
    }

    fn current(&self) -> Option<u64> {
        number(&self.path.read_link().ok().filter(|to| to.parent() == Some(&self.versions))?)
    }

    /// Makes a model that no update put there the newest version. A link stays a link, so that a
    /// package's own model follows the package.
    fn adopt(&self) -> io::Result<u64> {
        let number = self.numbers().last().map_or(0, |last| last + 1);
        match self.path.read_link() {
            Ok(to) => symlink(Path::new("..").join(to), self.version(number))?,
            Err(_) => fs::hard_link(&self.path, self.version(number))?,
        }
        Ok(number)
    }

    /// Removes old versions, and whatever a rollback or a power cut left behind.
    fn tidy(&self, current: u64) -> io::Result<()> {
        let earlier: Vec<_> = self.numbers().into_iter().filter(|&n| n <= current).collect();
        let kept: Vec<_> = earlier.iter().rev().take(KEPT).chain(earlier.first()).collect();
        for entry in self.folder().read_dir()? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_ours = name.starts_with(".tmp") || name.ends_with(ROLLED_BACK);
            if number(&path).map_or(is_ours, |number| !kept.contains(&&number)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn switch(&self, number: u64) -> Result<()> {
        let to = self.versions.join(format!("{number}.onnx"));
        let switch = || {
            let link = tempfile::Builder::new().make_in(self.folder(), |at| symlink(&to, at))?;
            link.persist(&self.path)?;
            File::open(files::folder_of(&self.path))?.sync_all()
        };
        switch().map_err(Error::io("switch", &self.path))
    }
}

fn unchanged(slot: &Path, problem: &str) -> Error {
    Error::new(ErrorKind::Other, format_args!("{} is unchanged: {problem}", slot.display()))
}

fn number(version: &Path) -> Option<u64> {
    version.file_name()?.to_str()?.strip_suffix(".onnx")?.parse::<u32>().ok().map(u64::from)
}

fn read(path: &Path) -> Result<ModelFile> {
    ModelFile::from_bytes(&path.to_string_lossy(), &files::read(path, MAX_MODEL_BYTES)?)
}
