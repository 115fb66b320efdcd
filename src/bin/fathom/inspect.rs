//! `fathom inspect`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use fathom::Model;
use fathom::model::ModelFile;
use fathom::output::plain;
use fathom::recognise::ClassifierName;
use fathom::source::{Geometry, Replay, Source, SourceName};
use fathom::sparse::Describer;
use serde_json::{Value, json};

use crate::Failure;
use crate::config::Settings;
use crate::console::print;
use crate::output_files::output_files;

/// Describe a model, a recording or a data set
#[derive(Args)]
#[command(after_help = "Examples:\n  fathom inspect scene\n  fathom inspect rooms/ --json")]
pub struct Inspect {
    /// A built-in model, a model file, a recording, or a data set's folder
    name: ClassifierName,
    /// Draw a sparse model's dictionaries, and its shape words' responses, into this folder
    #[arg(long, value_name = "DIR")]
    pictures: Option<PathBuf>,
    /// The object that the responses are of: the one in the middle of this source's first frame
    #[arg(long, default_value = "sim", requires = "pictures")]
    source: SourceName,
}

/// Named facts, in the order in which a person reads them.
type Facts = Vec<(&'static str, Value)>;

impl Inspect {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        if let Some(folder) = &self.pictures {
            self.draw(folder, settings)?;
        }
        let is_listing = |path: &Path| {
            path.extension()
                .is_some_and(|own| ["csv", "mat"].iter().any(|e| own.eq_ignore_ascii_case(e)))
        };
        let facts = match &self.name {
            ClassifierName::Simulated => dataset("sim".as_ref(), settings)?,
            ClassifierName::Path(path) if SourceName::Path(path.clone()).recording().is_some() => {
                recording(path, settings)?
            }
            ClassifierName::Path(path) if path.is_dir() || is_listing(path) => {
                dataset(path, settings)?
            }
            name => model(&name.to_string(), settings)?,
        };
        if settings.json {
            return Ok(print(facts.into_iter().collect::<Value>())?);
        }
        for (name, value) in facts {
            print(format_args!("{:20} {}", name.replace('_', " "), plain(&readable(&value))))?;
        }
        Ok(())
    }

    fn draw(&self, folder: &Path, settings: &Settings) -> Result<(), Failure> {
        let describer = Describer::of(&ModelFile::open(&self.name.to_string())?)?;
        let frame = self.source.open(&settings.source_options())?.next_frame()?;
        let responses =
            describer.response_pictures(&(&frame.ok_or("the source has no frame")?).into())?;
        std::fs::create_dir_all(folder).map_err(fathom::Error::io("create", folder))?;
        let (mut outputs, mut drawn) = (output_files(settings), Vec::new());
        outputs.protect(self.name.path()).protect(self.source.path());
        for (kind, pictures) in
            [("dictionary", describer.dictionary_pictures()), ("responses", responses)]
        {
            for (cue, picture) in pictures {
                let path = folder.join(format!("{}-{kind}.png", cue.name()));
                drawn.push((picture, outputs.claim(&path, fathom::files::OutputKind::PICTURE)?));
            }
        }
        for (picture, file) in drawn {
            fathom::output::save_picture(&picture, &file)?;
            log::info!("wrote {}", file.path().display());
        }
        Ok(())
    }
}

fn model(name: &str, settings: &Settings) -> Result<Facts, Failure> {
    let file = ModelFile::open(name)?;
    let precision = Model::new(&file, &settings.model_options())?.precision();
    let mut metadata = exactly(&file.metadata)?;
    let stored = [
        "format",
        "method",
        "labels",
        "input",
        "branches",
        "sparse",
        "rejection_threshold",
        "origin",
        "licence",
    ];
    let mut facts = vec![("model", json!(name))];
    facts.extend(stored.map(|field| (field, metadata[field].take())));
    facts.extend([
        ("parameters", json!(file.parameters())),
        ("checksum", json!(file.checksum())),
        ("precision", json!(precision)),
        ("known_answer", json!("passed")),
    ]);
    Ok(facts)
}

fn recording(path: &Path, settings: &Settings) -> Result<Facts, Failure> {
    let mut options = settings.source_options();
    options.calibration = Default::default();
    let mut replay = Replay::open(path, &options)?;
    let first = replay.next_raw()?.ok_or("it has no frame")?;
    let (mut frames, mut last_ns) = (1u64, first.stamp_ns);
    while let Some(frame) = replay.next_raw()? {
        (frames, last_ns) = (frames + 1, frame.stamp_ns);
    }
    let (calibration, rig) = match first.geometry {
        Geometry::Aligned(calibration) => (calibration, None),
        Geometry::Apart(rig) => (rig.calibration(), Some(rig)),
    };
    Ok(vec![
        ("frames", json!(frames)),
        ("dropped", json!(replay.dropped())),
        ("topics", json!(replay.topics())),
        ("seconds", json!((last_ns.saturating_sub(first.stamp_ns) / 1_000_000) as f64 / 1e3)),
        ("color_size", json!([first.color.width(), first.color.height()])),
        ("depth_size", json!([first.depth.width(), first.depth.height()])),
        ("intrinsics", exactly(&calibration.intrinsics)?),
        ("depth_scale", exactly(&calibration.depth_scale)?),
        ("aligned", json!(rig.is_none())),
        ("baseline_m", exactly(&rig.map(|rig| rig.depth_to_color.translation.length()))?),
        ("damage", json!(replay.damage())),
    ])
}

/// JSON by way of text, so that an f32 keeps its short decimal form.
fn exactly(value: &impl serde::Serialize) -> serde_json::Result<Value> {
    serde_json::from_str(&serde_json::to_string(value)?)
}

fn dataset(path: &Path, settings: &Settings) -> Result<Facts, Failure> {
    let samples = settings.dataset(path)?.samples;
    let (mut labels, mut splits) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for sample in &samples {
        *labels.entry(&sample.label).or_default() += 1;
        sample
            .split
            .iter()
            .for_each(|split| *splits.entry(format!("{split:?}").to_lowercase()).or_default() += 1);
    }
    let groups: std::collections::HashSet<_> =
        samples.iter().filter_map(|s| s.group.as_ref()).collect();
    Ok(vec![
        ("samples", json!(samples.len())),
        ("labels", json!(labels)),
        ("splits", json!(splits)),
        ("groups", json!(groups.len())),
    ])
}

fn readable(value: &Value) -> String {
    let inner = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => format!("({})", readable(value)),
        _ => readable(value),
    };
    let parts: Vec<_> = match value {
        Value::String(text) => return text.clone(),
        Value::Array(items) => items.iter().map(inner).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, v)| format!("{name} {}", inner(v))).collect()
        }
        Value::Null => Vec::new(),
        _ => return value.to_string(),
    };
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}
