//! Making a model of a classifier that was trained elsewhere.

use std::path::Path;

use crate::model::graph::port;
use crate::model::{Metadata, MethodKind, ModelFile, Recipe, SCORES, check_labels, imported_graph};
use crate::{Error, Model, Result};

/// Wraps the ONNX classifier at `network`, whose outputs are in the order of `labels`. The
/// recipe's `[input]` says how it was fed.
pub fn import(network: &Path, labels: Vec<String>, recipe: &Recipe) -> Result<ModelFile> {
    recipe.check().map_err(|problem| Error::recipe(&recipe.name, problem))?;
    check_labels(&labels).map_err(|problem| Error::setting("labels", problem))?;
    if labels.len() < 2 {
        return Err(Error::setting("labels", "a classifier needs two or more, one a line"));
    }
    let onnx = imported_graph(network, &recipe.input)?;
    let mut metadata = Metadata::new(MethodKind::Imported, recipe.input.clone());
    metadata.origin = network.file_name().unwrap_or_default().to_string_lossy().into();
    metadata.licence = recipe.backbone.licence.as_deref().unwrap_or("not stated").into();
    metadata.labels = labels;
    // The known answer shows that there is one score a label, so the shape is declared after it.
    let mut model = ModelFile::new(&network.display().to_string(), onnx, metadata);
    Model::seal(&mut model)?;
    let output = port(SCORES, &[1, model.metadata.labels.len()]);
    model.onnx.graph.get_or_insert_default().output = vec![output];
    Ok(model)
}
