//! The rule for what an output may replace: only an earlier output of its own kind, and never an
//! input, a file inside a source, or another output of the same command.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::pending::remove_abandoned;
use super::{PendingFile, folder_of};
use crate::error::{Hint, Problem};
use crate::{Error, Result};

/// How much of a file's start is read to tell its kind.
const START_BYTES: u64 = 64 << 10;
/// Linux follows no longer a chain of links.
const MAX_LINKS: usize = 40;
/// Extensions from which other programs infer a format. An output takes one only if it is true.
const FORMATS: &str = "avif bag bmp csv db3 gif h5 heic htm html jpeg jpg json mat mcap md mp4 npy \
                       npz onnx parquet pdf pgm pkl png pnm ppm pt pth safetensors svg tflite tif \
                       tiff toml tsv webp xlsx xml yaml yml";

/// A kind of output, and how to recognise an earlier one. Each is defined beside its writer.
#[derive(Clone, Copy, Debug)]
pub struct OutputKind {
    /// What may be replaced, to end the sentence "it is not …".
    pub name: &'static str,
    /// The extensions that are true of it.
    pub extensions: &'static [&'static str],
    /// Whether a file is one, given its path and its first 64 KiB.
    pub recognise: fn(&Path, &[u8]) -> bool,
}

impl OutputKind {
    /// A recording. It cannot be made again, so not even a recording replaces one.
    pub const RECORDING: Self =
        Self { name: "empty", extensions: &["mcap"], recognise: |_, _| false };

    /// Refuses a `path` that holds anything but an output of this kind, or an empty file.
    pub fn check_replaces(&self, path: &Path) -> Result<()> {
        let Ok(found) = path.metadata() else { return Ok(()) };
        if !found.is_file() {
            return Err(Error::input(path, "not a regular file".hint("name a file to write")));
        }
        let mut start = Vec::new();
        let read = File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
        if read.map_err(Error::io("check", path))? == 0 || (self.recognise)(path, &start) {
            return Ok(());
        }
        let problem = format!("it exists already, and is not {}", self.name);
        Err(Error::output(path, problem.hint("name a new file, or remove this one")))
    }

    fn check_extension(&self, path: &Path) -> Result<()> {
        let given = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if self.extensions.contains(&&*given) || !FORMATS.split(' ').any(|known| known == given) {
            return Ok(());
        }
        let (path, own) = (path.display(), self.extensions.join(" or ."));
        Err(Error::setting("output", format!("{path} must end in .{own}, which is its format")))
    }
}

/// A file to write, which replaces only an earlier one of its kind.
#[derive(Clone, Debug)]
pub struct OutputFile {
    path: PathBuf,
    kind: OutputKind,
}

impl OutputFile {
    /// The output at `path`. [`OutputFiles::claim`] also keeps one clear of a command's other files.
    pub fn new(path: &Path, kind: OutputKind) -> Self {
        Self { path: path.into(), kind }
    }

    /// Where it goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes it whole or not at all.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.finish(self.begin()?, bytes)
    }

    pub(crate) fn begin(&self) -> Result<PendingFile> {
        PendingFile::create(&self.path)
    }

    /// Another program may have taken the name during long work, so the kind is checked last.
    pub(crate) fn finish(&self, file: PendingFile, bytes: &[u8]) -> Result<()> {
        self.kind.check_replaces(&self.path)?;
        file.finish(bytes)
    }
}

/// What one command reads and writes. Name its inputs, and then claim each output, before any work.
///
/// ```
/// use fathom::files::{OutputKind, OutputFiles};
///
/// let folder = tempfile::tempdir().unwrap();
/// let [old, new] = ["old.onnx", "new.onnx"].map(|name| folder.path().join(name));
/// let mut outputs = OutputFiles::default();
/// outputs.protect([&old]);
/// assert!(outputs.claim(&old, OutputKind::MODEL).is_err());
/// assert!(outputs.claim(&new, OutputKind::MODEL).is_ok());
/// ```
#[derive(Clone, Debug, Default)]
pub struct OutputFiles {
    inputs: Vec<PathBuf>,
    claimed: Vec<PathBuf>,
}

impl OutputFiles {
    /// Names inputs. A folder stands for every file that can be reached inside it.
    pub fn protect(&mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        self.inputs.extend(inputs.into_iter().map(|input| input.as_ref().into()));
        self
    }

    /// Checks that `path` may be written, and that it can be.
    pub fn claim(&mut self, path: &Path, kind: OutputKind) -> Result<OutputFile> {
        let file = self.claim_untried(path, kind)?;
        file.begin()?;
        Ok(file)
    }

    /// As [`Self::claim`], without trying the disk.
    pub fn claim_untried(&mut self, path: &Path, kind: OutputKind) -> Result<OutputFile> {
        if let Some(conflict) = self.conflict(path) {
            return Err(Error::output(path, conflict));
        }
        kind.check_replaces(path)?;
        kind.check_extension(path)?;
        remove_abandoned(folder_of(path));
        self.claimed.push(path.into());
        Ok(OutputFile::new(path, kind))
    }

    fn conflict(&self, path: &Path) -> Option<Problem> {
        let own = Identity::of(path)?;
        let is_same = |other: &Path| Identity::of(other).as_ref() == Some(&own);
        // A shell may have sent either stream to the file.
        let streams = ["/dev/stdout", "/dev/stderr"].map(PathBuf::from);
        if let Some(output) = self.claimed.iter().chain(&streams).find(|other| is_same(other)) {
            return Some(
                format!("it is also written as {}", output.display())
                    .hint("give each output its own file"),
            );
        }
        if let Some(input) = self.inputs.iter().find(|input| is_same(input)) {
            return Some(format!("it is the input {}", input.display()).hint("name another file"));
        }
        let holds = |folder: &&PathBuf| {
            let mut inside = WalkDir::new(folder).follow_links(true).into_iter().flatten();
            inside.any(|entry| is_same(entry.path()))
        };
        let mut folders = self.inputs.iter().filter(|input| own.name.is_none() && input.is_dir());
        let folder = folders.find(holds)?.display();
        Some(
            format!("it is a file inside {folder}, which is being read")
                .hint("name a file outside it"),
        )
    }
}

/// What is the same for every spelling of a file, and for every link to it.
#[derive(PartialEq)]
struct Identity {
    /// The device and inode of the file or, if it does not exist yet, of its folder.
    inode: (u64, u64),
    /// The name of a file that does not exist yet.
    name: Option<OsString>,
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        if let Some(inode) = inode(path) {
            return Some(Self { inode, name: None });
        }
        let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
        let end = std::iter::successors(Some(path.into()), follow).take(MAX_LINKS).last()?;
        Some(Self { inode: inode(folder_of(&end))?, name: Some(end.file_name()?.into()) })
    }
}

/// Whether `bytes` hold `part` anywhere.
pub(crate) fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(bytes, part.as_ref()).is_some()
}
