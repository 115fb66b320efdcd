//! Naming a command's inputs, as they are typed, so that no output replaces one.

use std::path::Path;

use fathom::board::Board;
use fathom::files::Outputs;
use fathom::model::{Recipe, is_built_in};

use crate::config::{Settings, is_path};

/// The outputs of a command, kept clear of the files that the shared settings name.
pub fn outputs(settings: &Settings) -> Outputs {
    let mut outputs = Outputs::default();
    outputs
        .protect(&settings.file)
        .protect(&settings.token_file)
        .protect(&settings.camera.capture_program)
        .protect(settings.board.as_deref().filter(|name| !Board::is_built_in(name)))
        .protect(settings.embedding.as_deref().and_then(model_path));
    outputs
}

/// The file or taught folder that the name of a model stands for.
pub fn model_path(name: &str) -> Option<&Path> {
    (!is_built_in(name) && !["none", "sim"].contains(&name)).then(|| Path::new(name))
}

/// The file or folder that the name of a source stands for.
pub fn source_path(name: &str) -> Option<&Path> {
    let name = name.strip_prefix("realsense:").unwrap_or(name);
    is_path(name).then(|| Path::new(name))
}

/// A recipe's file, and its backbone's.
pub fn recipe_paths(recipe: &Recipe) -> impl Iterator<Item = &Path> {
    [&recipe.name, &recipe.backbone.weights].map(Path::new).into_iter().filter(|p| p.is_file())
}
