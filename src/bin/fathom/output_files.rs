//! Naming a command's inputs, so that no output replaces one.

use std::path::Path;

use fathom::files::OutputFiles;
use fathom::model::{ModelName, Recipe};

use crate::board::Board;
use crate::config::Settings;

/// The outputs of a command, kept clear of the files that the shared settings name.
pub fn output_files(settings: &Settings) -> OutputFiles {
    let mut outputs = OutputFiles::default();
    outputs
        .protect(&settings.file)
        .protect(&settings.token_file)
        .protect(&settings.camera.capture_program)
        .protect(settings.board.as_deref().filter(|name| !Board::is_built_in(name)))
        .protect(settings.embedding.as_ref().and_then(ModelName::path));
    outputs
}

/// A recipe's file, and its backbone's.
pub fn recipe_paths(recipe: &Recipe) -> impl Iterator<Item = &Path> {
    [&recipe.name, &recipe.backbone.weights].map(Path::new).into_iter().filter(|p| p.is_file())
}
