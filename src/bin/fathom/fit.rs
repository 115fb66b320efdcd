//! `fathom fit`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::Split;
use fathom::files::OutputKind;
use fathom::learn;
use fathom::model::{BackboneSpec, ModelFile, ModelName, Recipe};

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};
use crate::output_files::{output_files, recipe_paths};

/// Fit a model on a CPU, with its backbones frozen
#[derive(Args)]
#[command(after_help = "Examples:
  fathom fit rooms/ -o rooms.onnx --recipe scene
  fathom fit parts/ -o parts.onnx --recipe object --depth-scale 1000")]
pub struct Fit {
    /// A folder with an index.csv, one sub-folder a label, or a known layout
    dataset: PathBuf,
    /// The model to write
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
    /// scene, object, scene-accurate, zaki2017, yu2012, or a TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "scene")]
    recipe: String,
    /// A hub model to take the place of the recipe's backbone
    #[arg(long, value_name = "NAME")]
    backbone: Option<String>,
    /// Keep this model's streams, branches and inputs, and fit only a new head
    #[arg(long, value_name = "MODEL", conflicts_with = "backbone")]
    from: Option<ModelName>,
    /// Leave the backbone out, as the built-in models are stored
    #[arg(long, hide = true)]
    head_only: bool,
}

impl Fit {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let mut recipe = Recipe::load(&self.recipe)?;
        if let Some(weights) = self.backbone {
            recipe.backbone = BackboneSpec::default();
            recipe.backbone.weights = weights;
        }
        let dataset = settings.dataset(&self.dataset)?;
        let file = output_files(settings)
            .protect(dataset.files())
            .protect(recipe_paths(&recipe))
            .protect(self.from.as_ref().and_then(ModelName::path))
            .claim(&self.output, OutputKind::MODEL)?;
        let (fitted, samples) =
            dataset.split(Split::Train)?.with_readable(settings.task(&Bar), |dataset| {
                let fitted = match &self.from {
                    Some(name) => learn::refit(
                        ModelFile::named(name)?,
                        dataset,
                        &recipe,
                        settings.task(&Bar),
                    )?,
                    None => learn::fit(dataset, &recipe, settings.task(&Bar))?,
                };
                Ok((fitted, dataset.samples.len()))
            })?;
        let bytes = if self.head_only { fitted.model.to_head()? } else { fitted.model.to_bytes() };
        file.write(&bytes)?;

        let labels = &fitted.model.metadata.labels;
        if settings.json {
            let held_out_accuracy = fitted.held_out_accuracy;
            return Ok(print(serde_json::json!({
                "model": self.output.to_string_lossy(), "labels": labels, "samples": samples,
                "held_out_accuracy": held_out_accuracy,
            }))?);
        }
        let held_out =
            fitted.held_out_accuracy.map(|a| format!(", {:.1}% right when held out", 100.0 * a));
        let (path, classes, held_out) =
            (self.output.display(), labels.len(), held_out.unwrap_or_default());
        Ok(print(format_args!("wrote {path}: {classes} classes from {samples} samples{held_out}"))?)
    }
}
