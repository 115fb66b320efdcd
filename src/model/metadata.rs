//! What a model file says about itself.

use std::collections::HashSet;

use fathom_engine::{Precision, Ranges};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tract_onnx::pb::StringStringEntryProto;

use super::input::InputSpec;

/// The newest model format that this release reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;
/// The most labels that a model has.
pub const MAX_CLASSES: usize = 10_000;
const MAX_METADATA_BYTES: usize = 16 << 20;
/// The longest label.
const MAX_LABEL_BYTES: usize = 1000;
/// Each field of [`Metadata`] is one ONNX metadata entry: this, then its name, holding JSON.
pub(super) const PREFIX: &str = "fathom.";

/// How a model turns pixels into features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MethodKind {
    /// Two streams that meet in bilinear branches.
    Bilinear,
    /// Two layers of sparse codes for each of some cues.
    Sparse,
    /// A classifier trained elsewhere.
    Imported,
}

/// What a branch pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Pooling {
    /// The outer product of the two streams.
    Bilinear,
    /// The outer product of the colour stream with itself.
    #[serde(rename = "color-pairs")]
    ColorPairs,
    /// The colour stream's mean.
    Color,
    /// The depth stream's mean.
    Depth,
}

/// One feature matrix of unit norm. The graph calls the `i`th one `branch{i}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Branch {
    /// The tap point in the backbone.
    pub tap: String,
    /// What is pooled there.
    pub pooling: Pooling,
    /// Its rows and columns.
    pub shape: [usize; 2],
    /// The rows and columns that it has in the embedding.
    pub short: [usize; 2],
}

/// What the model gave for the test frame when it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KnownAnswer {
    /// Evenly spaced values of the embedding or, without one, of the centred log scores.
    pub values: Vec<f32>,
    /// The first of the scores.
    pub scores: Vec<f32>,
}

/// Everything that is needed to use a model's graph, and where it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metadata {
    /// The version of the format.
    pub format: u32,
    /// How it turns pixels into features.
    pub method: MethodKind,
    /// The label of each score. An embedding has none.
    pub labels: Vec<String>,
    /// How a frame becomes the graph's inputs.
    pub input: InputSpec,
    /// The branches of a bilinear model.
    pub branches: Vec<Branch>,
    /// The settings of a sparse hierarchy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sparse: Option<super::SparseSpec>,
    /// An object whose confidence is below this is unknown.
    pub rejection_threshold: f32,
    /// Where the backbone's weights came from.
    pub origin: String,
    /// The licence of those weights.
    pub licence: String,
    /// The activation ranges that narrow arithmetic needs.
    #[doc(hidden)]
    pub ranges: Ranges,
    /// Whether int8 was run, and agreed with f32 closely enough for it or f16 to be the default.
    pub narrow_by_default: bool,
    /// The same for f16 alone, where the model was fitted on a CPU that has no int8.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub f16_by_default: bool,
    /// Checked each time that the model is loaded.
    pub known_answer: KnownAnswer,
}

impl Metadata {
    pub(crate) fn new(method: MethodKind, input: InputSpec) -> Self {
        Self {
            format: FORMAT_VERSION,
            method,
            labels: Vec::new(),
            input,
            branches: Vec::new(),
            sparse: None,
            rejection_threshold: 0.0,
            origin: String::new(),
            licence: String::new(),
            ranges: Ranges::default(),
            narrow_by_default: false,
            f16_by_default: false,
            known_answer: KnownAnswer::default(),
        }
    }

    /// Whether the model may run in `precision` unasked.
    pub fn allows(&self, precision: Precision) -> bool {
        match precision {
            Precision::F32 => true,
            Precision::F16 => self.narrow_by_default || self.f16_by_default,
            Precision::Int8 => self.narrow_by_default,
        }
    }

    /// Records the narrowest arithmetic that has been seen to agree with f32.
    pub(crate) fn allow_down_to(&mut self, precision: Precision) {
        self.narrow_by_default = precision == Precision::Int8;
        self.f16_by_default = precision == Precision::F16;
    }

    /// The length of the `embedding` output, or 0 where there is none.
    pub fn embedding_length(&self) -> usize {
        let lengths =
            self.branches.iter().map(|branch| branch.short[0].saturating_mul(branch.short[1]));
        lengths.fold(0, usize::saturating_add)
    }

    pub(super) fn to_entries(&self) -> Vec<StringStringEntryProto> {
        // Through text, so that an f32 keeps its short decimal form.
        let fields: Map<String, Value> = serde_json::to_string(self)
            .and_then(|text| serde_json::from_str(&text))
            .expect("metadata is a struct of plain data");
        let entry = |(name, value): (String, Value)| StringStringEntryProto {
            key: format!("{PREFIX}{name}"),
            value: value.to_string(),
        };
        fields.into_iter().map(entry).collect()
    }

    pub(super) fn from_entries(entries: &[StringStringEntryProto]) -> Result<Self, String> {
        if entries.iter().map(|entry| entry.value.len()).sum::<usize>() > MAX_METADATA_BYTES {
            return Err(format!("it is over the limit of {} MiB", MAX_METADATA_BYTES >> 20));
        }
        let mut fields = Map::new();
        for entry in entries {
            if let Some(name) = entry.key.strip_prefix(PREFIX) {
                let value = serde_json::from_str(&entry.value);
                fields.insert(name.into(), value.map_err(|e| format!("{}: {e}", entry.key))?);
            }
        }
        let metadata: Self = serde_json::from_value(fields.into()).map_err(|e| e.to_string())?;
        metadata.input.check()?;
        check_labels(&metadata.labels)?;
        Ok(metadata)
    }
}

/// Says why a list cannot be a model's labels, if it cannot.
pub fn check_labels(labels: &[String]) -> Result<(), String> {
    if labels.len() > MAX_CLASSES {
        return Err(format!("{} labels are over the limit of {MAX_CLASSES}", labels.len()));
    }
    if labels.iter().any(|label| label.len() > MAX_LABEL_BYTES) {
        return Err(format!("a label is over the limit of {MAX_LABEL_BYTES} bytes"));
    }
    let mut seen = HashSet::new();
    match labels.iter().find(|label| label.is_empty() || !seen.insert(*label)) {
        Some(label) => Err(format!("the label {label:?} is empty or repeated")),
        None => Ok(()),
    }
}
