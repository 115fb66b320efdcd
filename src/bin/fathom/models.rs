//! `fathom import` and `fathom export`.

use std::path::PathBuf;

use clap::Args;
use fathom::model::{ModelFile, Recipe};
use fathom::{Model, ModelOptions, files, learn};

use crate::Failure;

/// Make a Fathom model of an ONNX classifier that was trained elsewhere
#[derive(Args)]
#[command(
    after_help = "Example:\n  fathom import net.onnx --labels labels.txt --recipe net.toml -o model.onnx"
)]
pub struct Import {
    /// The classifier
    #[arg(value_name = "NET.onnx")]
    network: PathBuf,
    /// Its labels, one a line, in the order of its outputs
    #[arg(long, value_name = "FILE")]
    labels: PathBuf,
    /// A recipe whose [input] says how it was fed
    #[arg(long, value_name = "FILE")]
    recipe: String,
    /// The model to write
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
}

impl Import {
    pub fn execute(self) -> Result<(), Failure> {
        let labels = files::read_text(&self.labels)?;
        let labels = labels.split(['\n', '\r']).map(str::trim).filter(|label| !label.is_empty());
        let model = learn::import(
            &self.network,
            labels.map(String::from).collect(),
            &Recipe::load(&self.recipe)?,
        )?;
        model.save(&self.output)?;
        log::info!("wrote {}", self.output.display());
        Ok(())
    }
}

/// Write a built-in model as one self-contained file, for a robot with no network
#[derive(Args)]
#[command(after_help = "Example:\n  fathom export scene -o scene.onnx")]
pub struct Export {
    /// A built-in model
    model: String,
    /// The file to write
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
}

impl Export {
    pub fn execute(self) -> Result<(), Failure> {
        let model = ModelFile::open(&self.model)?;
        Model::new(&model, &ModelOptions::default())?;
        model.save(&self.output)?;
        log::info!("wrote {}", self.output.display());
        Ok(())
    }
}
