//! `fathom update` and `fathom rollback`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::Split;
use fathom::source::SourceName;
use serde_json::json;

use crate::Failure;
use crate::board::{Figures, ModelCheck, Slot};
use crate::config::Settings;
use crate::console::{Bar, print};

const FRAMES: usize = 10;
/// At most this many frames of a source are held in memory.
const MAX_FRAMES: usize = 100;

/// Check a model, try it on this machine, and switch to it in one step
#[derive(Args)]
#[command(after_help = "Example:
  fathom update rooms.onnx --into /var/lib/fathom/scene.onnx --dataset check/ --limit-ms 200")]
pub struct Update {
    /// The new model
    #[arg(value_name = "FILE.onnx")]
    model: PathBuf,
    /// The model that it replaces; a run that reads this one follows
    #[arg(long, value_name = "FILE.onnx")]
    into: PathBuf,
    /// Refuse it unless the file has this checksum, as sha256sum prints it
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    /// Try it on the first frames of this source [default: simulated ones]
    #[arg(long)]
    source: Option<SourceName>,
    /// Refuse it if it is over a point less accurate on this than the one in use
    #[arg(long, value_name = "DATASET")]
    dataset: Option<PathBuf>,
    /// Refuse it if a frame takes longer
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    limit_ms: Option<u32>,
}

impl Update {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let (slot, mut check) = (Slot::open(&self.into)?, check(settings));
        if let Some(name) = &self.source {
            let mut source = name.open(&settings.source_options())?;
            let frames = std::iter::from_fn(|| source.next_frame().transpose());
            let count = settings.frames.unwrap_or(FRAMES).min(MAX_FRAMES);
            check.frames = frames.take(count).collect::<Result<_, _>>()?;
        }
        let dataset = self.dataset.map(|path| settings.dataset(&path)?.split(Split::Test));
        (check.dataset, check.limit_ms) = (dataset.transpose()?, self.limit_ms.map(f64::from));
        let tried =
            slot.update(&self.model, self.sha256.as_deref(), &check, settings.task(&Bar))?;
        if let Some(tried) = tried.as_ref().filter(|tried| !tried.lost_labels.is_empty()) {
            log::warn!("the new model lacks the labels {}", tried.lost_labels.join(", "));
        }
        let (model, into) = (self.model.display(), self.into.display());
        Ok(match tried {
            _ if settings.json => print(json!({"switched": tried.is_some(), "trial": tried})),
            None => print(format_args!("{into} is already that model")),
            Some(tried) => {
                let before = tried.old.map(|old| format!("; before, {}", describe(old)));
                let (now, before) = (describe(tried.new), before.unwrap_or_default());
                print(format_args!("{into} is now {model}: {now}{before}"))
            }
        }?)
    }
}

/// Go back to the model from before the last update
#[derive(Args)]
#[command(after_help = "Example:\n  fathom rollback /var/lib/fathom/scene.onnx")]
pub struct Rollback {
    /// What `fathom update --into` named
    #[arg(value_name = "FILE.onnx")]
    model: PathBuf,
}

impl Rollback {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let version = Slot::open(&self.model)?.roll_back(&check(settings), settings.task(&Bar))?;
        Ok(match settings.json {
            true => print(json!({"version": version.to_string_lossy()})),
            false => print(format_args!("{} is now {}", self.model.display(), version.display())),
        }?)
    }
}

fn check(settings: &Settings) -> ModelCheck {
    ModelCheck { options: settings.model_options(), ..Default::default() }
}

fn describe(Figures { frame_ms, accuracy, .. }: Figures) -> String {
    let accuracy = accuracy.map(|share| format!(", {:.1}% right", 100.0 * share));
    format!("{frame_ms:.1} ms a frame{}", accuracy.unwrap_or_default())
}
