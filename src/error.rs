//! The library's error type.

mod problem;

use std::fmt::{self, Debug, Display};
use std::io;
use std::path::{Path, PathBuf};

pub use problem::spell_hints_with;
pub(crate) use problem::{Hint, Problem, problem};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused to read or write a file.
    Io,
    /// The operating system refused something other than a file.
    System,
    /// An image, a recording or a calibration file cannot be used.
    Input,
    /// Writing an output would destroy another file, which is left as it was.
    Output,
    /// A frame's parts do not fit together.
    Frame,
    /// Work that needs metres was given a frame with no calibration.
    Uncalibrated,
    /// A frame's calibration cannot be right.
    Miscalibrated,
    /// A setting is outside its range.
    Setting,
    /// A data set cannot be read, or cannot be learned from.
    Dataset,
    /// A recipe cannot be read, or asks for something that does not exist.
    Recipe,
    /// A model or weights file is damaged, too new, or of the wrong kind.
    Model,
    /// A backbone's weights are not in the cache, or are damaged there, and cannot be fetched.
    Download,
    /// A model's graph cannot be compiled or run.
    Engine,
    /// A live camera cannot be used, and waiting will not help.
    Camera,
    /// ROS 2 cannot be joined, or a message from it cannot be used.
    Ros,
    /// The viewer's address is taken, or is not this machine's.
    Listen,
    /// There is nothing to teach or forget, or it is unclear what.
    Teach,
    /// A taught folder was changed as asked, but something else in it cannot be loaded.
    NotInUse,
    /// A head cannot be fitted to the samples given.
    Fit,
    /// Fine-tuning cannot start or go on.
    Train,
    /// The library was built without the feature that this needs.
    Unsupported,
    /// None of these, as from a source, a finder or an output of your own.
    Other,
}

/// A failure: its [kind](Self::kind), a [message](Self::message) that names the file or setting
/// concerned, perhaps a [hint](Self::hint) at the remedy, and perhaps a lower-level
/// [source](std::error::Error::source). It prints as the message and then the hint.
///
/// ```
/// use fathom::{Classifier, ErrorKind};
///
/// let error = Classifier::scenes("no-such.onnx").err().unwrap();
/// assert_eq!(error.kind(), ErrorKind::Model);
/// assert_eq!(error.message(), "model no-such.onnx: no such file or folder");
/// assert!(error.hint().unwrap().starts_with("the built-in ones are scene"));
/// ```
#[derive(Clone)]
pub struct Error(Box<Parts>);

#[derive(Clone)]
struct Parts {
    kind: ErrorKind,
    problem: Problem,
    path: Option<PathBuf>,
}

impl Error {
    /// An error with this message.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::of(kind, message.to_string())
    }

    /// Wraps another library's error, which gives the message and becomes the source.
    pub fn other(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::of(ErrorKind::Other, problem(source))
    }

    /// For `map_err`: an I/O failure while doing `action`, such as `"read"`, to `path`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let context = format_args!("cannot {action} {}: ", path.display());
            Self::of(ErrorKind::Io, problem(cause).after(context)).with_path(path)
        }
    }

    /// For `map_err`: the operating system's refusal of `action`.
    pub fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            Self::of(ErrorKind::System, problem(cause).after(format_args!("cannot {action}: ")))
        }
    }

    /// The same, with a remedy.
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.0.problem = self.0.problem.hint(hint.to_string());
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the hint.
    pub fn message(&self) -> &str {
        &self.0.problem.text
    }

    /// What to do about it. A setting is named in backticks, as `` `depth_scale` `` or
    /// `` `depth_scale = 1000` ``, unless [`spell_hints_with`] has changed that.
    pub fn hint(&self) -> Option<&str> {
        self.0.problem.hint.as_deref()
    }

    /// The file or folder at fault, where there is one.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    pub(crate) fn of(kind: ErrorKind, problem: impl Into<Problem>) -> Self {
        Self(Box::new(Parts { kind, problem: problem.into(), path: None }))
    }

    pub(crate) fn with_path(mut self, path: &Path) -> Self {
        self.0.path = Some(path.into());
        self
    }

    fn about(kind: ErrorKind, subject: impl Display, problem: impl Into<Problem>) -> Self {
        Self::of(kind, problem.into().after(format_args!("{subject}: ")))
    }

    pub(crate) fn input(path: &Path, problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Input, path.display(), problem).with_path(path)
    }

    pub(crate) fn output(path: &Path, problem: impl Into<Problem>) -> Self {
        let subject = format_args!("will not write {}", path.display());
        Self::about(ErrorKind::Output, subject, problem).with_path(path)
    }

    pub(crate) fn dataset(path: &Path, problem: impl Into<Problem>) -> Self {
        let subject = format_args!("data set {}", path.display());
        Self::about(ErrorKind::Dataset, subject, problem).with_path(path)
    }

    pub(crate) fn setting(name: &'static str, problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Setting, name, problem)
    }

    pub(crate) fn recipe(name: &str, problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Recipe, format_args!("recipe {name}"), problem)
    }

    pub(crate) fn model(name: &str, problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Model, format_args!("model {name}"), problem)
    }

    pub(crate) fn frame(problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Frame, "bad frame", problem)
    }

    pub(crate) fn camera(problem: impl Into<Problem>) -> Self {
        Self::of(ErrorKind::Camera, problem)
    }

    pub(crate) fn ros(problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Ros, "ROS 2", problem)
    }

    pub(crate) fn teach(problem: impl Into<Problem>) -> Self {
        Self::of(ErrorKind::Teach, problem)
    }

    pub(crate) fn fit(problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Fit, "cannot fit a head", problem)
    }

    #[cfg(feature = "train")]
    pub(crate) fn train(problem: impl Into<Problem>) -> Self {
        Self::about(ErrorKind::Train, "cannot train", problem)
    }

    /// For `subject`, which this build cannot read.
    #[cfg(not(feature = "command"))]
    pub(crate) fn lacks_feature(subject: impl Display, feature: &str) -> Self {
        let hint = format!("turn on the feature `{feature}` of fathom-rgbd");
        Self::about(ErrorKind::Unsupported, subject, "this build cannot read it".hint(hint))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        error.0.problem
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0.problem, f)
    }
}

/// One readable line, since that is what a `main` prints when it returns an error.
impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.problem.source.as_deref().map(|source| source as _)
    }
}
