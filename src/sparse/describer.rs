//! Every cue of a recipe together: describing with them, and keeping them in a model file.

use std::time::{Duration, Instant};

use faer::MatRef;
use rayon::prelude::*;

use super::dictionary::normalise;
use super::hierarchy::{CELLS, GROUP};
use super::histograms::{FPFH_LENGTH, VFH_LENGTH};
use super::signals::PATCH;
use super::{Coder, Hierarchy, Observation, Penalty, SpinGrid, vfh};
use crate::classify::Linear;
use crate::engine::{Engine, EngineOptions, Spread};
use crate::frame::Subject;
use crate::method::{Answer, Method, Tensor};
use crate::model::graph::{Attribute, Graph, float_tensor, floats, port};
use crate::model::{Cue, LayerSpec, Metadata, MethodKind, ModelFile, SCORES, SparseSpec};
use crate::{Error, Result};

/// The graph's input: every cue's descriptor, one after another.
const DESCRIPTOR: &str = "descriptor";

impl From<LayerSpec> for Penalty {
    fn from(layer: LayerSpec) -> Self {
        Self { gamma: layer.gamma, lambda: layer.lambda }
    }
}

impl Cue {
    /// The length of a first-layer signal. VFH has no layers.
    pub(crate) fn signal_length(self) -> Option<usize> {
        match self {
            Self::Intensity | Self::Depth => Some(PATCH * PATCH),
            Self::Rgb => Some(3 * PATCH * PATCH),
            Self::Rgbd => Some(4 * PATCH * PATCH),
            Self::Shape => Some(SpinGrid::PAPER.rings * SpinGrid::PAPER.levels),
            Self::Fpfh => Some(FPFH_LENGTH),
            Self::Vfh => None,
        }
    }
}

/// A recipe's cues, with what has been learned for each.
pub struct Describer {
    /// The recipe.
    pub spec: SparseSpec,
    /// One for each of its cues, but for VFH.
    pub hierarchies: Vec<Option<Hierarchy>>,
}

impl Describer {
    /// Reads the dictionaries of a model.
    pub fn of(model: &ModelFile) -> Result<Self> {
        let fail = |problem: &str| Error::model(&model.name, problem);
        let spec =
            model.metadata.sparse.clone().ok_or_else(|| fail("it is not a sparse hierarchy"))?;
        spec.check().map_err(|problem| fail(&problem))?;
        let read = |cue: Cue, part: &str, length: usize| {
            let (name, mut tensors) =
                (tensor_name(cue, part), model.onnx.graph.iter().flat_map(|g| &g.initializer));
            let values = tensors.find(|tensor| tensor.name == name).and_then(floats);
            let values = values
                .filter(|values| values.len() == length && values.iter().all(|v| v.is_finite()));
            values.ok_or_else(|| fail(&format!("its {name} is missing or damaged; remake it")))
        };
        let coder = |cue, part, length: usize, atoms: usize, layer: LayerSpec| -> Result<Coder> {
            let values = read(cue, part, length * atoms)?;
            Ok(Coder::new(
                MatRef::from_column_major_slice(&values, length, atoms).to_owned(),
                layer.into(),
            ))
        };
        let hierarchy = |cue: Cue, length: usize| {
            let weights = read(cue, "projection", spec.components * GROUP * spec.first.atoms)?;
            Ok(Hierarchy {
                first: coder(cue, "first", length, spec.first.atoms, spec.first)?,
                projection: Linear { weights, bias: read(cue, "offset", spec.components)? },
                second: coder(cue, "second", spec.components, spec.second_atoms(cue), spec.second)?,
            })
        };
        let hierarchies = spec
            .cues
            .iter()
            .map(|&cue| cue.signal_length().map(|length| hierarchy(cue, length)).transpose());
        Ok(Self { hierarchies: hierarchies.collect::<Result<_>>()?, spec })
    }

    /// A model of these cues and a linear head on their concatenation.
    pub(crate) fn into_model(self, name: &str, head: &Linear, labels: Vec<String>) -> ModelFile {
        let mut graph = Graph::default();
        let logits = graph.linear("head", DESCRIPTOR, &head.weights, &head.bias);
        let scores = graph.op_with("Softmax", &[&logits], &[("axis", Attribute::Int(1))]);
        graph.rename(&scores, SCORES);
        let inputs = vec![port(DESCRIPTOR, &[1, self.lengths().sum()])];
        let mut onnx = graph.into_onnx(inputs, vec![port(SCORES, &[1, labels.len()])]);
        for (cue, Hierarchy { first, projection, second }) in self.learned() {
            let atoms = |coder: &Coder| {
                coder.atoms().col_iter().flat_map(|atom| atom.iter().copied()).collect::<Vec<_>>()
            };
            for (part, rows, values) in [
                ("first", first.atoms().ncols(), &atoms(first)),
                ("projection", projection.bias.len(), &projection.weights),
                ("offset", 1, &projection.bias),
                ("second", second.atoms().ncols(), &atoms(second)),
            ] {
                let tensor = float_tensor(
                    &tensor_name(cue, part),
                    vec![rows as i64, (values.len() / rows) as i64],
                    values,
                );
                onnx.graph.get_or_insert_default().initializer.push(tensor);
            }
        }
        let mut metadata = Metadata::new(MethodKind::Sparse, self.spec.input());
        (metadata.origin, metadata.licence) =
            ("learned from its data set alone".into(), "that of its data set".into());
        ModelFile::new(name, onnx, Metadata { labels, sparse: Some(self.spec), ..metadata })
    }

    /// The cues that have a hierarchy.
    pub fn learned(&self) -> impl Iterator<Item = (Cue, &Hierarchy)> {
        self.spec
            .cues
            .iter()
            .zip(&self.hierarchies)
            .filter_map(|(&cue, hierarchy)| Some((cue, hierarchy.as_ref()?)))
    }

    /// The length of each cue's descriptor.
    pub(crate) fn lengths(&self) -> impl Iterator<Item = usize> {
        self.hierarchies.iter().map(|hierarchy| {
            hierarchy.as_ref().map_or(VFH_LENGTH, |h| CELLS * h.second.atoms().ncols())
        })
    }

    /// Each cue's descriptor, of unit length, or `None` where the input is dead or too sparse.
    pub(crate) fn describe(
        &self,
        subject: &Subject,
        spread: Spread,
    ) -> Result<Option<Vec<Vec<f32>>>> {
        let Some(seen) = Observation::new(&self.spec, subject)? else { return Ok(None) };
        let (cues, describe) = (0..self.spec.cues.len(), |cue| self.describe_cue(&seen, cue));
        Ok(match spread {
            Spread::Pool => cues.into_par_iter().map(describe).collect(),
            Spread::Serial => cues.map(describe).collect(),
        })
    }

    fn describe_cue(&self, seen: &Observation, index: usize) -> Option<Vec<f32>> {
        match &self.hierarchies[index] {
            Some(hierarchy) => Some(hierarchy.describe(&seen.sight(self.spec.cues[index])?)),
            None => {
                let mut histogram = vfh(seen.cloud()?);
                normalise(&mut histogram).then_some(histogram)
            }
        }
    }
}

fn tensor_name(cue: Cue, part: &str) -> String {
    format!("sparse.{}.{part}", cue.name())
}

/// A sparse model, ready to run.
pub(crate) struct SparseMethod {
    name: String,
    describer: Describer,
    head: Engine,
}

impl SparseMethod {
    pub fn new(model: &ModelFile) -> Result<Self> {
        let head = Engine::compile(&model.onnx, &EngineOptions::default())
            .map_err(Error::engine(&model.name))?;
        Ok(Self { name: model.name.clone(), describer: Describer::of(model)?, head })
    }
}

impl Method for SparseMethod {
    fn answer(&self, subject: &Subject, spread: Spread) -> Result<Option<Answer>> {
        let Some(descriptors) = self.describer.describe(subject, spread)? else { return Ok(None) };
        let (start, mut outputs) = (Instant::now(), Vec::new());
        self.head
            .run(&[&descriptors.concat()], &mut outputs, Spread::Serial)
            .map_err(Error::engine(&self.name))?;
        Ok(Some(Answer {
            scores: outputs.concat(),
            embedding: Vec::new(),
            network_time: start.elapsed(),
        }))
    }

    fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>> {
        let tensor = |descriptors: Vec<Vec<f32>>| {
            let values = ndarray::Array::from(descriptors.concat()).insert_axis(ndarray::Axis(0));
            Tensor { name: DESCRIPTOR.into(), values: values.into_dyn() }
        };
        Ok(self.describer.describe(subject, Spread::Serial)?.map(tensor).into_iter().collect())
    }

    fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>> {
        let mut last = Instant::now();
        let mut lap = |step: String| (step, std::mem::replace(&mut last, Instant::now()).elapsed());
        let Some(seen) = Observation::new(&self.describer.spec, subject)? else {
            return Ok(Vec::new());
        };
        let mut steps = vec![lap("preprocessing".into())];
        for (index, cue) in self.describer.spec.cues.iter().enumerate() {
            std::hint::black_box(self.describer.describe_cue(&seen, index));
            steps.push(lap(cue.name()));
        }
        Ok(steps)
    }
}
