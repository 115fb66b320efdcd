//! Every cue of a recipe together: describing with them, and keeping them in a model file.

use faer::MatRef;

use super::dictionary::normalise;
use super::hierarchy::{CELLS, GROUP};
use super::histograms::{FPFH_LENGTH, VFH_LENGTH};
use super::signals::PATCH;
use super::{Coder, Hierarchy, Observation, Penalty, SpinGrid, vfh};
use crate::error::{Hint, Problem};
use crate::frame::Subject;
use crate::heads::Linear;
use crate::model::graph::{Attribute, Graph, float_tensor, floats, port};
use crate::model::{Cue, LayerSpec, Metadata, MethodKind, ModelFile, SCORES, SparseSpec};
use crate::{Error, Result, Threads};

/// The graph's input: every cue's descriptor, one after another.
pub(crate) const DESCRIPTOR: &str = "descriptor";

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
        let fail = |problem: Problem| Error::model(&model.name, problem);
        let spec = model
            .metadata
            .sparse
            .clone()
            .ok_or_else(|| fail("it is not a sparse hierarchy".into()))?;
        spec.check().map_err(|problem| fail(problem.into()))?;
        let read = |cue: Cue, part: &str, length: usize| {
            let (name, mut tensors) =
                (tensor_name(cue, part), model.onnx.graph.iter().flat_map(|g| &g.initializer));
            let values = tensors.find(|tensor| tensor.name == name).and_then(floats);
            let values = values
                .filter(|values| values.len() == length && values.iter().all(|v| v.is_finite()));
            values
                .ok_or_else(|| fail(format!("its {name} is missing or damaged").hint("remake it")))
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
        threads: Threads,
    ) -> Result<Option<Vec<Vec<f32>>>> {
        let Some(seen) = Observation::new(&self.spec, subject)? else { return Ok(None) };
        let describe = |cue| self.describe_cue(&seen, cue, threads);
        Ok(threads.map(0..self.spec.cues.len(), describe).into_iter().collect())
    }

    pub(crate) fn describe_cue(
        &self,
        seen: &Observation,
        index: usize,
        threads: Threads,
    ) -> Option<Vec<f32>> {
        match &self.hierarchies[index] {
            Some(hierarchy) => {
                Some(hierarchy.describe(&seen.sight(self.spec.cues[index])?, threads))
            }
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
