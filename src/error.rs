//! The library's error type.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message names the file or setting concerned and, where there is one,
/// the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message says what each field is")]
pub enum Error {
    /// The operating system refused to read or write a file.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: std::io::Error },

    /// An image, its partner or its calibration file cannot be used.
    #[error("{}: {problem}", path.display())]
    Input { path: PathBuf, problem: String },

    /// Writing an output would destroy another file, which is left as it was.
    #[error("will not write {}: {conflict}", path.display())]
    Output { path: PathBuf, conflict: crate::files::Conflict },

    /// A frame's parts do not fit together.
    #[error("bad frame: {problem}")]
    Frame { problem: String },

    /// Work that needs metres was given a frame with no calibration.
    #[error(
        "{frame}: {work} needs the camera's calibration; pass {flags}, or put an intrinsic.json \
         beside the images"
    )]
    Uncalibrated { frame: String, work: &'static str, flags: &'static str },

    /// A frame's calibration cannot be right.
    #[error("{frame}: {problem}. If the calibration is right, pass --trust-calibration")]
    Miscalibrated { frame: String, problem: String },

    /// A setting is outside its range.
    #[error("{name}: {problem}")]
    Setting { name: &'static str, problem: String },

    /// A data set cannot be read, or cannot be learned from.
    #[error("data set {}: {problem}", path.display())]
    Dataset { path: PathBuf, problem: String },

    /// A recipe cannot be read, or asks for something that does not exist.
    #[error("recipe {name}: {problem}")]
    Recipe { name: String, problem: String },

    /// A model or weights file is damaged, too new, or of the wrong kind.
    #[error("model {name}: {problem}")]
    Model { name: String, problem: String },

    /// Backbone weights could not be fetched.
    #[error(
        "cannot download {url}: {problem}. Check the network, or copy that file to {}, or run \
         `fathom export` on a connected machine and name the file that it writes",
        cache.display()
    )]
    Download { url: String, problem: String, cache: PathBuf },

    /// The cached copy of a backbone's weights is damaged, and no other could be fetched.
    #[error(
        "the cached weights {} are damaged: they do not have the SHA-256 {sha256}. Copy {url} \
         there, or connect to a network and run this again ({problem})",
        cache.display()
    )]
    DamagedWeights { cache: PathBuf, sha256: String, url: String, problem: String },

    /// A model's graph cannot be compiled or run.
    #[error("model {name}: {cause}")]
    Engine { name: String, cause: crate::engine::EngineError },

    /// A live camera cannot be used, and waiting will not help.
    #[error("{problem}")]
    Camera { problem: String },

    /// ROS 2 cannot be joined, or a message from it cannot be used.
    #[error("ROS 2: {problem}")]
    Ros { problem: String },

    /// The viewer's address is taken, or is not this machine's.
    #[error("cannot listen at {address}: {cause}; give --view another port or address")]
    Listen { address: std::net::SocketAddr, cause: std::io::Error },

    /// A taught folder was changed as asked, but something else in it cannot be loaded.
    #[error("the change is stored, but is not in use: {problem}")]
    NotInUse { problem: String },

    /// There is nothing to teach or forget, or it is unclear what.
    #[error("{problem}")]
    Teach { problem: String },

    /// The operating system refused something other than a file.
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: std::io::Error },

    /// A model update is refused, or there is none to take back. The model in use is unchanged.
    #[error("{} is unchanged: {problem}", slot.display())]
    Update { slot: PathBuf, problem: String },

    /// A test's target cannot be reached, or its scenario cannot be played there.
    #[error("{target}: {problem}")]
    Target { target: String, problem: String },

    /// A head cannot be fitted to the samples given.
    #[error("cannot fit a head: {problem}")]
    Fit { problem: String },

    /// Fine-tuning cannot start or go on.
    #[error("cannot train: {problem}")]
    Train { problem: String },
}

impl Error {
    /// For `map_err`: an I/O failure while doing `action` to `path`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn system(action: &'static str) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }

    pub(crate) fn input(path: &Path, problem: impl Display) -> Self {
        Self::Input { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn setting(name: &'static str, problem: impl Display) -> Self {
        Self::Setting { name, problem: problem.to_string() }
    }

    pub(crate) fn dataset(path: &Path, problem: impl Display) -> Self {
        Self::Dataset { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn recipe(name: &str, problem: impl Display) -> Self {
        Self::Recipe { name: name.into(), problem: problem.to_string() }
    }

    pub(crate) fn model(name: &str, problem: impl Display) -> Self {
        Self::Model { name: name.into(), problem: problem.to_string() }
    }

    /// For `map_err`: a failure of the model `name` in the engine.
    pub(crate) fn engine(name: &str) -> impl FnOnce(crate::engine::EngineError) -> Self {
        move |cause| Self::Engine { name: name.into(), cause }
    }

    #[cfg(feature = "train")]
    pub(crate) fn train(problem: impl Display) -> Self {
        Self::Train { problem: problem.to_string() }
    }

    pub(crate) fn teach(problem: impl Display) -> Self {
        Self::Teach { problem: problem.to_string() }
    }

    pub(crate) fn fit(problem: impl Display) -> Self {
        Self::Fit { problem: problem.to_string() }
    }
}

/// What a caught panic said.
pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> Option<&str> {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied())
}
