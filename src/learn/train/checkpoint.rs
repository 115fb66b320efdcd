//! Everything that a run needs to carry on after it is stopped, as one safetensors file.

use std::collections::HashMap;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::Epoch;
use super::optimizer::Stored;
use crate::error::{Hint, problem};
use crate::files::{self, OutputFile, OutputKind};
use crate::model::MAX_MODEL_BYTES;
use crate::{Error, Result};

const TENSORS: [&str; 7] = [
    "streams",
    "streams.velocity",
    "streams.squares",
    "heads",
    "heads.velocity",
    "heads.squares",
    "best",
];
const POSITION: &str = "fathom.position";

impl OutputKind {
    /// The checkpoint of training.
    pub const CHECKPOINT: Self = Self {
        name: "a checkpoint of `fathom train`",
        extensions: &["safetensors"],
        recognise: |_, start| files::contains(start, format!("{{\"{POSITION}\":")),
    };
}

/// How far a run has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// A digest of the data, the network and the settings that must not change within a run.
    pub identity: String,
    /// The epochs that are over. The first is epoch 0, in which the streams are frozen.
    pub epochs: Vec<Epoch>,
    /// The samples that the next epoch has used.
    pub drawn: usize,
    /// The sum of their losses, and how many that is of.
    pub loss: (f32, usize),
    /// The steps that the streams have taken.
    pub steps: usize,
}

impl Position {
    /// The first epoch with the least validation loss.
    pub fn best(&self) -> usize {
        let by_loss = |a: &&Epoch, b: &&Epoch| a.validation_loss.total_cmp(&b.validation_loss);
        self.epochs.iter().min_by(by_loss).map_or(0, |best| best.epoch)
    }
}

pub(super) struct Checkpoint {
    pub position: Position,
    pub streams: Stored,
    pub heads: Stored,
    /// The streams' weights after the best epoch.
    pub best: Vec<f32>,
}

impl Checkpoint {
    fn vectors(&self) -> impl Iterator<Item = &Vec<f32>> {
        self.streams.iter().chain(&self.heads).chain([&self.best])
    }

    pub fn is_finite(&self) -> bool {
        self.vectors().flatten().all(|value| value.is_finite())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let encode = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let views = self.vectors().map(|values| {
                TensorView::new(Dtype::F32, vec![values.len()], bytemuck::cast_slice(values))
            });
            let views = views.collect::<Result<Vec<_>, _>>()?;
            let notes = HashMap::from([(POSITION.into(), serde_json::to_string(&self.position)?)]);
            Ok(safetensors::serialize(TENSORS.into_iter().zip(views), Some(notes))?)
        };
        let bytes = encode().map_err(|error| Error::input(path, problem(error)))?;
        OutputFile::new(path, OutputKind::CHECKPOINT).write(&bytes)
    }

    /// Reads the checkpoint of the run `identity`, whose streams and heads have the given sizes.
    pub fn read(path: &Path, identity: &str, [streams, heads]: [usize; 2]) -> Result<Self> {
        let bytes = files::read(path, 8 * MAX_MODEL_BYTES)?;
        let decode = || {
            let (_, header) = SafeTensors::read_metadata(&bytes).ok()?;
            let position = serde_json::from_str(header.metadata().as_ref()?.get(POSITION)?).ok()?;
            let tensors = SafeTensors::deserialize(&bytes).ok()?;
            let vector = |name| {
                let found = tensors.tensor(name);
                found.map_or(Vec::new(), |tensor| bytemuck::pod_collect_to_vec(tensor.data()))
            };
            let [a, b, c, d, e, f, best] = TENSORS.map(vector);
            Some(Self { position, streams: [a, b, c], heads: [d, e, f], best })
        };
        let sizes = [streams, streams, streams, heads, heads, heads, streams];
        let problem = match decode() {
            Some(found) if found.position.identity != identity => {
                "it is from a run with other data, another network or other settings"
            }
            Some(found)
                if found.vectors().map(Vec::len).eq(sizes) && !found.position.epochs.is_empty() =>
            {
                return Ok(found);
            }
            _ => "the checkpoint is damaged",
        };
        Err(Error::input(path, problem.hint("pass `restart` to begin again")))
    }
}
