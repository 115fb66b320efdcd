//! Making a model of a classifier that was trained elsewhere.

use std::collections::BTreeSet;
use std::path::Path;

use crate::model::{
    MAX_CLASSES, Metadata, MethodKind, ModelFile, Recipe, check_labels, imported_graph,
};
use crate::{Error, Model, Result};

/// Wraps the ONNX classifier at `network`, whose outputs are in the order of `labels`. The
/// recipe's `[input]` says how it was fed. A label that is repeated gets the sum of its outputs.
pub fn import(network: &Path, labels: Vec<String>, recipe: &Recipe) -> Result<ModelFile> {
    recipe.check().map_err(|problem| Error::recipe(&recipe.name, problem))?;
    let distinct = Vec::from_iter(BTreeSet::from_iter(&labels).into_iter().cloned());
    check_labels(if labels.len() > MAX_CLASSES { &labels } else { &distinct })
        .map_err(|problem| Error::setting("labels", problem))?;
    if distinct.len() < 2 {
        return Err(Error::setting("labels", "a classifier needs two or more, one a line"));
    }
    let (onnx, labels) = imported_graph(network, &recipe.input, &labels)?;
    let mut metadata = Metadata::new(MethodKind::Imported, recipe.input.clone());
    metadata.origin = network.file_name().unwrap_or_default().to_string_lossy().into();
    metadata.licence = recipe.backbone.licence.as_deref().unwrap_or("not stated").into();
    metadata.labels = labels;
    let mut model = ModelFile::new(&network.display().to_string(), onnx, metadata);
    Model::seal(&mut model)?;
    Ok(model)
}
