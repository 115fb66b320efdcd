//! What the name of a model stands for.

use std::fmt;
use std::path::{Path, PathBuf};

use super::builtin::BUILT_IN_MODELS;

/// A built-in model or a model file. A file that has a built-in model's name is `./name`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(from = "String")]
#[non_exhaustive]
pub enum ModelName {
    /// `scene`, `scene-accurate` or `object`.
    BuiltIn(BuiltInModel),
    /// Any other name.
    File(PathBuf),
}

/// One of the models that come with Fathom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuiltInModel(usize);

impl BuiltInModel {
    /// What it is called.
    pub fn name(self) -> &'static str {
        BUILT_IN_MODELS[self.0].0
    }

    pub(super) fn head(self) -> &'static [u8] {
        BUILT_IN_MODELS[self.0].1
    }
}

impl ModelName {
    /// Its file, unless it is built in.
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// The same, with a relative path taken to start at `folder`.
    pub fn relative_to(self, folder: &Path) -> Self {
        self.path().map(|path| Self::File(folder.join(path))).unwrap_or(self)
    }
}

impl From<&str> for ModelName {
    fn from(name: &str) -> Self {
        match BUILT_IN_MODELS.iter().position(|(known, _)| *known == name) {
            Some(index) => Self::BuiltIn(BuiltInModel(index)),
            None => Self::File(name.into()),
        }
    }
}

impl From<String> for ModelName {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(model) => f.write_str(model.name()),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
