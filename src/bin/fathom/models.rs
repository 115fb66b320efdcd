//! `fathom import` and `fathom export`.

use std::path::PathBuf;

use clap::Args;
use fathom::files::OutputKind;
use fathom::model::{EMBEDDING, ModelFile, ModelName, Recipe, SCORES};
use fathom::source::SourceName;
use fathom::{Frame, Model, ModelOptions, Precision, Threads, files, learn};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Failure;
use crate::config::Settings;
use crate::output_files::{output_files, recipe_paths};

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
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let recipe = Recipe::load(&self.recipe)?;
        output_files(settings)
            .protect([&self.network, &self.labels])
            .protect(recipe_paths(&recipe))
            .claim(&self.output, OutputKind::MODEL)?;
        let labels = files::read_text(&self.labels)?;
        let labels = labels.split(['\n', '\r']).map(str::trim).filter(|label| !label.is_empty());
        let model = learn::import(&self.network, labels.map(String::from).collect(), &recipe)?;
        model.save(&self.output)?;
        log::info!("wrote {}", self.output.display());
        Ok(())
    }
}

/// Write a built-in model as one self-contained file, for a robot with no network
#[derive(Args)]
#[command(after_help = "Example:\n  fathom export scene -o scene.onnx")]
pub struct Export {
    /// A built-in model, or a model file
    model: ModelName,
    /// The file to write
    #[arg(short, long, value_name = "FILE.onnx")]
    output: PathBuf,
    /// Also write one frame's inputs and f32 outputs, to check another runtime against
    #[arg(long, value_name = "FILE.safetensors")]
    example: Option<PathBuf>,
    /// Where that frame comes from
    #[arg(long, default_value = "sim", requires = "example")]
    source: SourceName,
}

impl Export {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let mut outputs = output_files(settings);
        outputs.protect(self.model.path()).protect(self.source.path());
        outputs.claim(&self.output, OutputKind::MODEL)?;
        let example_file = self.example.map(|path| outputs.claim(&path, EXAMPLE)).transpose()?;
        let (file, mut exact) = (ModelFile::named(&self.model)?, ModelOptions::default());
        exact.precision = Some(Precision::F32);
        let model = Model::new(&file, &exact)?;
        if let Some(example_file) = example_file {
            let frame = self.source.open(&settings.source_options())?.next_frame()?;
            example_file.write(&example(&model, &frame.ok_or("the source has no frame")?)?)?;
        }
        file.save(&self.output)?;
        log::info!("wrote {}", self.output.display());
        Ok(())
    }
}

/// What [`example`] gives: a graph's outputs and inputs by their names, and nothing else.
const EXAMPLE: OutputKind = OutputKind {
    name: "an example that `fathom export` wrote",
    extensions: &["safetensors"],
    recognise: |_, start| {
        let header = serde_json::Deserializer::from_slice(start.get(8..).unwrap_or_default());
        let tensors: Option<serde_json::Map<_, _>> = header.into_iter().next().and_then(Result::ok);
        let (outputs, inputs): (Vec<_>, Vec<_>) = (tensors.iter().flatten())
            .map(|(name, _)| name.as_str())
            .partition(|name| [SCORES, EMBEDDING].contains(name));
        !outputs.is_empty()
            && !inputs.is_empty()
            && inputs.iter().all(|name| ["color", "depth", "rgbd", "descriptor"].contains(name))
    },
};

/// The graph's inputs and outputs for `frame`, by name, as a safetensors file.
fn example(model: &Model, frame: &Frame) -> Result<Vec<u8>, Failure> {
    let answer =
        model.answer(&frame.into(), Threads::ONE)?.ok_or("that frame is blank or has no depth")?;
    let inputs = model.inputs(&frame.into())?.into_iter();
    let inputs = inputs.map(|input| {
        (input.name, input.values.shape().to_vec(), input.values.into_iter().collect())
    });
    let outputs =
        [(SCORES, answer.scores().to_vec()), (EMBEDDING, answer.embedding().to_vec())].into_iter();
    let outputs = outputs
        .filter(|(_, v)| !v.is_empty())
        .map(|(name, v)| (name.to_owned(), vec![1, v.len()], v));
    let tensors: Vec<(String, Vec<usize>, Vec<f32>)> = inputs.chain(outputs).collect();
    let mut views = Vec::new();
    for (name, shape, values) in &tensors {
        views.push((
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?,
        ));
    }
    Ok(safetensors::serialize(views, None)?)
}
