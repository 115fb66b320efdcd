//! `fathom train`.

use std::path::PathBuf;

use clap::Args;
use fathom::model::ModelName;

use crate::Failure;
use crate::config::Settings;

/// Fine-tune both streams end to end, on a GPU where there is one
#[derive(Args)]
#[command(after_help = "Examples:
  fathom train rooms/ -o rooms.onnx --recipe scene
  fathom train parts/ -o parts.onnx --recipe object --device gpu --epochs 40

A run that was stopped carries on from FILE.checkpoint when it is started again.
The losses are drawn in FILE.curves.svg.")]
pub struct Train {
    /// A folder with an index.csv, one sub-folder a label, or a known layout
    dataset: PathBuf,
    /// The model to write
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
    /// scene, object, scene-accurate, zaki2017, or a TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "scene")]
    recipe: String,
    /// Start from this model's streams, branches and inputs
    #[arg(long, value_name = "MODEL")]
    from: Option<ModelName>,
    /// auto, gpu, gpu:N, cpu or software-vulkan
    #[arg(long, value_name = "NAME", default_value = "auto")]
    device: String,
    /// The most epochs of fine-tuning [default: the recipe's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16))]
    epochs: Option<u16>,
    /// Samples a step [default: the recipe's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    batch: Option<u16>,
    /// The streams' learning rate [default: the recipe's]
    #[arg(long, value_name = "RATE")]
    rate: Option<f32>,
    /// Decides the validation groups, the order and the augmentation [default: the recipe's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Begin again, and discard the checkpoint of an earlier run
    #[arg(long)]
    restart: bool,
}

impl Train {
    #[cfg(not(feature = "train"))]
    pub fn execute(self, _: &Settings) -> Result<(), Failure> {
        Err("this build has no trainer; on a workstation, run `cargo install --path . --features \
             train` (Rust 1.95 or newer). `fathom fit` makes a model without it"
            .into())
    }

    #[cfg(feature = "train")]
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        use fathom::files::OutputKind;
        use fathom::learn::{self, TrainOptions, Trained};
        use fathom::model::{ModelFile, Recipe};

        use crate::console::{Bar, print};
        use crate::output_files::{output_files, recipe_paths};

        let mut options = TrainOptions::default();
        options.device = self.device.parse()?;
        if self.rate.is_some_and(|rate| !(rate.is_normal() && rate > 0.0)) {
            return Err(crate::errors::setting("--rate", "it must be above 0").into());
        }
        let mut recipe = Recipe::load(&self.recipe)?;
        let spec = &mut recipe.train;
        spec.epochs = self.epochs.map_or(spec.epochs, usize::from);
        spec.batch = self.batch.map_or(spec.batch, usize::from);
        spec.rate = self.rate.unwrap_or(spec.rate);
        spec.seed = self.seed.unwrap_or(spec.seed);
        let dataset = settings.dataset(&self.dataset)?;
        let [checkpoint, curves] =
            ["checkpoint", "curves.svg"].map(|ending| self.output.with_extension(ending));
        let mut outputs = output_files(settings);
        outputs
            .protect(dataset.files())
            .protect(recipe_paths(&recipe))
            .protect(self.from.as_ref().and_then(ModelName::path));
        outputs.claim(&self.output, OutputKind::MODEL)?;
        outputs.claim(&checkpoint, OutputKind::CHECKPOINT)?;
        outputs.claim(&curves, OutputKind::CURVES)?;
        options.from = self.from.as_ref().map(ModelFile::named).transpose()?;
        let dataset = dataset.readable(settings.task(&Bar))?;
        let discard = || match checkpoint.exists() {
            true => std::fs::remove_file(&checkpoint)
                .map_err(|cause| format!("cannot remove {}: {cause}", checkpoint.display())),
            false => Ok(()),
        };
        if self.restart {
            discard()?;
        }
        options.checkpoint = Some(checkpoint.clone());
        options.curves = Some(curves);

        let Trained { model, device, epochs, best_epoch, .. } =
            learn::train(&dataset, &recipe, &options, settings.task(&Bar))?;
        model.save(&self.output)?;
        discard()?;
        if settings.json {
            return Ok(print(serde_json::json!({
                "model": self.output.to_string_lossy(), "labels": model.metadata.labels,
                "device": device, "best_epoch": best_epoch, "epochs": epochs,
            }))?);
        }
        let streams = match best_epoch {
            0 => "unchanged streams, which no epoch improved on; a lower --rate may help".into(),
            best => format!("the streams of epoch {best}"),
        };
        Ok(print(format_args!("wrote {} with {streams}", self.output.display()))?)
    }
}
