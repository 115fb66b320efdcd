//! Fine-tuning both streams end to end, by running the model's own ONNX graph on burn's tensors.

mod array;
mod checkpoint;
mod device;
mod loader;
mod movement;
mod network;
mod node;
mod operators;
mod optimizer;
mod program;
mod session;
mod weights;

use std::fmt;
use std::path::PathBuf;

use burn_tensor::{Device, Tensor};
use checkpoint::{Checkpoint, Position};
pub use device::TrainDevice;
use device::{download, guarded, require_memory};
use fathom_engine::Precision;
use loader::{Loader, in_order};
use network::{Supervised, untrainable};
use optimizer::at_rest;
use serde::{Deserialize, Serialize};
use session::{Plan, Session};

use super::features::Examples;
use super::refit;
use crate::dataset::{Dataset, Pixels, Split};
use crate::error::Hint;
use crate::heads::ridge;
use crate::learn::bilinear::{TwoStreams, branch_name};
use crate::model::{AugmentSpec, HeadSpec, ModelFile, Recipe, TrainSpec};
use crate::recognise::Network;
use crate::{Error, ErrorKind, Result, Task, Threads, files, workers};

/// The closed form's penalty, where the recipe's own head is not a ridge.
const RIDGE: f32 = 0.5;
/// The farthest that a branch, whose norm is 1, may be from tract's.
const AGREEMENT: f32 = 0.02;

/// Where a run starts and what it writes on the way. The recipe says how it learns.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TrainOptions {
    /// Where to train.
    pub device: TrainDevice,
    /// A model whose streams, branches and inputs take the place of the recipe's.
    pub from: Option<ModelFile>,
    /// Written after each epoch and every five minutes. A run that finds it carries on from it.
    pub checkpoint: Option<PathBuf>,
    /// An SVG picture of the losses, drawn again after each epoch.
    pub curves: Option<PathBuf>,
}

/// How the last bilinear branch did in one pass over the data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// 0 is the first step, in which the streams are frozen.
    pub epoch: usize,
    /// The mean cross-entropy of the augmented training samples.
    pub training_loss: Option<f32>,
    /// That of the validation samples, afterwards.
    pub validation_loss: f32,
    /// The share of those that were named rightly.
    pub validation_accuracy: f32,
    /// Colour and depth pairs, with their loading.
    pub images_per_second: f32,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "epoch {}: ", self.epoch)?;
        if let Some(loss) = self.training_loss {
            write!(f, "loss {loss:.3} at {:.1} images/s, ", self.images_per_second)?;
        }
        let percent = 100.0 * self.validation_accuracy;
        write!(f, "validation loss {:.3}, {percent:.1}% right", self.validation_loss)
    }
}

/// A fine-tuned model.
#[non_exhaustive]
pub struct Trained {
    /// The best epoch's streams, under the recipe's head. It is ready to save.
    pub model: ModelFile,
    /// The name of the device.
    pub device: String,
    /// Every epoch.
    pub epochs: Vec<Epoch>,
    /// The one with the least validation loss. With 0, the streams are as they were.
    pub best_epoch: usize,
}

/// Fine-tunes on the samples of `dataset` that are not for testing.
pub fn train(
    dataset: &Dataset,
    recipe: &Recipe,
    options: &TrainOptions,
    task: Task,
) -> Result<Trained> {
    // The tensor library spreads its work over the pool that it is called in, so even one thread
    // must be a pool.
    let count = task.threads.count();
    let alone = (count == 1).then(|| workers::start(workers::pool("trainer", 1)?)).transpose()?;
    let loaders = workers::start(workers::pool("loader", count)?)?;
    let threads = alone.as_ref().map_or(task.threads, Threads::from);
    threads.run(|| fine_tune(dataset, recipe, options, (&loaders).into(), task))
}

fn fine_tune(
    dataset: &Dataset,
    recipe: &Recipe,
    options: &TrainOptions,
    loaders: Threads,
    task: Task,
) -> Result<Trained> {
    recipe.check().map_err(|problem| Error::recipe(&recipe.name, problem))?;
    let (device, device_name) = guarded(|| options.device.open())?;
    log::info!("training on {device_name}");
    let (learnable, spec) = (dataset.split(Split::Train)?, &recipe.train);
    let (training, validation) = match dataset.filter(|s| s.split == Some(Split::Validation)) {
        given if !given.samples.is_empty() => (learnable.clone(), given),
        _ => learnable.hold_out(spec.validation, spec.seed)?,
    };
    let labels = training.labels();
    if labels.len() < 2 {
        return Err(Error::dataset(&dataset.path, "training needs two labels or more"));
    }
    let (learning, checking) = (training.samples.len(), validation.samples.len());
    log::info!("{learning} samples to learn from, and {checking} to validate on");

    let streams = options.from.clone().map_or_else(|| TwoStreams::new(recipe), TwoStreams::of)?;
    let metadata = &streams.metadata;
    let frozen = ModelFile::new(&metadata.origin, streams.onnx(branch_name), metadata.clone());
    let mut untied = frozen.clone();
    let (packing, weights) = weights::untie(untied.onnx.graph.get_or_insert_default());
    if weights.is_empty() {
        return Err(untrainable(&frozen.name)("it has no weights before its taps".into()));
    }
    let batch = spec.batch.min(learning);
    let loader = Loader {
        labels: &labels,
        input: &metadata.input,
        augment: &recipe.augment,
        batch,
        threads: loaders,
    };
    let network = guarded(|| Supervised::new(&untied, packing, labels.len(), &device))?;
    let plan = Plan { network, loader, training, validation, spec, options, task };

    let learn = || {
        let reference = streams.network(branch_name, Precision::F32)?;
        try_out(&plan, &reference, &weights, &device)?;
        let start = starting_point(&plan, &reference, weights, &recipe.head)?;
        let mut session = Session::new(&plan, start, &device);
        session.run().map(|()| (session.position, session.best))
    };
    let kept = || options.checkpoint.as_ref().filter(|path| path.exists());
    let (position, best) = guarded(learn).map_err(|error| {
        match kept().filter(|_| error.kind() == ErrorKind::Train) {
            Some(path) => {
                let advice = error.hint().map(|hint| format!("{hint}. ")).unwrap_or_default();
                let path = path.display();
                error.with_hint(format!(
                    "{advice}The checkpoint {path} is kept, and the next run carries on from it"
                ))
            }
            None => error,
        }
    })?;
    plan.network.streams.write(&best, untied.onnx.graph.get_or_insert_default());
    drop(plan);

    let best_epoch = position.best();
    let model = refit(if best_epoch == 0 { frozen } else { untied }, &learnable, recipe, task)?;
    Ok(Trained { model: model.model, device: device_name, epochs: position.epochs, best_epoch })
}

/// Checks on one batch that the device computes what tract does, and that a step fits in memory.
fn try_out(plan: &Plan, reference: &Network, weights: &[f32], device: &Device) -> Result<()> {
    let Plan { network, loader, training, task, .. } = plan;
    task.begin("preparing the device", 0);
    let on_cpu = *device == Device::flex();
    if !on_cpu {
        log::info!("the GPU's kernels are tuned at first use, so epochs 0 and 1 take minutes");
    }
    // A GPU compiles kernels for each shape, so it is given the batch that it will keep seeing.
    let trial =
        Loader { batch: if on_cpu { loader.batch.min(2) } else { loader.batch }, ..*loader };
    let (streams, heads) = (Tensor::from_data(weights, device), [network.heads.size()]);
    trial.each(training, &in_order(training)[..trial.batch], |batch| {
        let size = batch.inputs[0].len() / trial.batch;
        let last = batch.inputs.each_ref().map(|input| &input[input.len() - size..]);
        let expected = reference.run_inputs(&last, task.threads)?;
        let answers = network.answer(batch.inputs, [&streams, &Tensor::zeros(heads, device)])?;
        for (branch, expected) in answers.branches.into_iter().zip(expected) {
            let found = download(branch.tensor)?;
            let pairs = found.iter().rev().zip(expected.iter().rev());
            let distance = pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
            log::debug!("a branch on the device is {distance:.1e} from tract's");
            if distance.is_nan() || distance > AGREEMENT {
                return Err(Error::train(
                    format!(
                        "the network gives other features for a batch than for one sample \
                 ({distance:.3} apart)"
                    )
                    .hint("export it with a dynamic batch size, or try `device = cpu`"),
                ));
            }
        }
        let numbers = answers.activations / trial.batch * loader.batch + 10 * weights.len();
        if on_cpu { require_memory(numbers * size_of::<f32>()) } else { Ok(()) }
    })
}

/// The checkpoint, or else the untouched streams with each branch's head in closed form.
fn starting_point(
    plan: &Plan,
    frozen: &Network,
    weights: Vec<f32>,
    head: &HeadSpec,
) -> Result<Checkpoint> {
    let Plan { network, loader, training, options, task, .. } = plan;
    let identity = identity(plan, &weights);
    if let Some(path) = options.checkpoint.as_ref().filter(|path| path.exists()) {
        let found = Checkpoint::read(path, &identity, [weights.len(), network.heads.size()])?;
        log::info!("resuming at epoch {} from {}", found.position.epochs.len(), path.display());
        return Ok(found);
    }
    let (examples, two) =
        (Examples::new(training)?, AugmentSpec { views: 2, ..loader.augment.clone() });
    let mut features = Vec::new();
    let rows = examples.branches(frozen, (&two, loader.input), &mut features, *task)?;
    examples.check_rows(&rows)?;
    let penalty = if let HeadSpec::Ridge { ridge, .. } = head { *ridge } else { RIDGE };
    let mut heads = Vec::new();
    for mut features in features {
        let (mut head, held_out) =
            ridge(&mut features, &rows, loader.labels.len(), penalty, task.reporting_to(&()))?;
        head.scale(held_out.gain());
        heads.extend(head.parts().concat());
    }
    let position = Position { identity, ..Default::default() };
    Ok(Checkpoint { position, best: Vec::new(), streams: at_rest(weights), heads: at_rest(heads) })
}

/// A digest of what must not change within a run. The rates, the batch and the length may.
fn identity(plan: &Plan, weights: &[f32]) -> String {
    let Plan { network, loader: Loader { input, augment, .. }, training, validation, .. } = plan;
    let TrainSpec { optimizer, gradients, seed, .. } = plan.spec;
    let samples = [training, validation].map(|part| {
        let named = part.samples.iter().map(|sample| match &sample.pixels {
            Pixels::Files(files) => (&sample.label, files.color.file_name()),
            _ => (&sample.label, None),
        });
        named.collect::<Vec<_>>()
    });
    let weights = files::sha256(bytemuck::cast_slice(weights));
    let all = (samples, weights, &network.heads.0, input, augment, optimizer, gradients, seed);
    files::sha256(format!("{all:?}").as_bytes())
}

#[cfg(test)]
mod tests;
