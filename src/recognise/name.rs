//! What the name of a classifier stands for.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::model::{BuiltInModel, ModelName};

/// What a [`Classifier`](super::Classifier) is opened from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClassifierName {
    /// A built-in model. A file or folder of the same name is `./name`.
    BuiltIn(BuiltInModel),
    /// `sim`: the simulator's kinds of object, as examples.
    Simulated,
    /// A model file, or a folder of examples.
    Path(PathBuf),
}

impl ClassifierName {
    /// Its file or folder, if it has one.
    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }

    /// Its folder of examples, if it is one.
    pub fn folder(&self) -> Option<&Path> {
        self.path().filter(|path| path.is_dir())
    }

    /// The model that it names, unless it names examples.
    pub fn model(&self) -> Option<ModelName> {
        match self {
            Self::BuiltIn(model) => Some(ModelName::BuiltIn(*model)),
            Self::Path(path) if !path.is_dir() => Some(ModelName::File(path.clone())),
            _ => None,
        }
    }

    /// The same, with a relative path taken to start at `folder`.
    pub fn relative_to(self, folder: &Path) -> Self {
        self.path().map(|path| Self::Path(folder.join(path))).unwrap_or(self)
    }
}

impl From<&str> for ClassifierName {
    fn from(name: &str) -> Self {
        match name.into() {
            _ if name == "sim" => Self::Simulated,
            ModelName::BuiltIn(model) => Self::BuiltIn(model),
            ModelName::File(path) => Self::Path(path),
        }
    }
}

impl fmt::Display for ClassifierName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(model) => f.write_str(model.name()),
            Self::Simulated => f.write_str("sim"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}
