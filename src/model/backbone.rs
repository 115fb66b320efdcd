//! Backbones as ONNX graphs, built from weights or read from a user's own file.

mod dinov2;
mod layers;
mod mobile;
mod plain;
mod siglip;
mod transformer;

use std::collections::HashSet;
use std::path::Path;

use layers::Layers;
use serde::{Deserialize, Serialize};
use tract_onnx::pb::NodeProto;

use super::foreign::{Foreign, feed};
use super::graph::Graph;
use super::{BackboneSpec, InputSpec, MAX_MODEL_BYTES, Taps, hub};
use crate::error::{Hint, Problem};
use crate::{Error, Result, files};

/// Starts the name of each of a backbone's initialisers.
pub(crate) const PREFIX: &str = "backbone.";

/// The networks that Fathom builds from `.safetensors` weights, named as timm names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Architecture {
    /// EfficientNet-B0 to B7.
    Efficientnet,
    /// The same, with TensorFlow's padding and batch norm.
    TfEfficientnet,
    /// MobileNetV3-Large.
    Mobilenetv3Large,
    /// MobileNetV4-Conv-Small.
    Mobilenetv4Small,
    /// ResNet-18 to 152.
    Resnet,
    /// VGG-M's five convolutions.
    VggM,
    /// DINOv2 without registers, as Hugging Face's `transformers` stores it.
    Dinov2,
    /// The image tower of SigLIP or SigLIP 2 at a fixed resolution, as `transformers` stores it.
    Siglip,
}

/// A place in a backbone where features are taken: a tensor of batch, channels, then positions.
#[derive(Clone)]
pub(crate) struct Tap {
    pub name: String,
    pub tensor: String,
    /// Whether it counts among "the last so many stages".
    pub stage: bool,
}

/// One stream's network.
pub(crate) struct Backbone {
    pub graph: Graph,
    pub input: String,
    pub taps: Vec<Tap>,
    pub origin: String,
    pub licence: String,
}

impl Backbone {
    /// Builds the backbone that `spec` names, for images of `input`'s size.
    pub fn load(spec: &BackboneSpec, input: &InputSpec) -> Result<Self> {
        let (name, path) = (spec.weights.as_str(), Path::new(&spec.weights));
        let known = hub::KNOWN.iter().find(|known| known.name == name);
        let local = known.is_none() && (path.exists() || !hub::is_hub_name(name));
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let (mut graph, input, taps) = if name.is_empty() {
            return Err(Error::setting("backbone.weights", "the recipe must name a backbone"));
        } else if extension == "onnx" {
            from_onnx(path, input)?
        } else {
            let needs = |what| Error::model(name, format!("the recipe must give backbone.{what}"));
            let sha256 = spec.sha256.as_deref().or(known.map(|known| known.sha256));
            let bytes = if local || extension == "safetensors" {
                read_weights(path, sha256)?
            } else {
                let needs = || needs("sha256 for a hub model, or the path of a file");
                hub::fetch(name, sha256.ok_or_else(needs)?)?
            };
            let architecture = spec.architecture.or(known.map(|known| known.architecture));
            from_weights(architecture.ok_or_else(|| needs("architecture"))?, &bytes, input)
                .map_err(|problem| Error::model(name, problem))?
        };
        share_weights(&mut graph);
        // A model file travels, so it names a local file but not the folders above it.
        let origin =
            path.file_name().filter(|_| local).map_or(name.into(), |n| n.to_string_lossy());
        let licence = spec.licence.as_deref().or(known.map(|known| known.licence));
        let licence = licence.unwrap_or("not stated").into();
        Ok(Self { graph, input, taps, origin: origin.into(), licence })
    }

    /// The taps that a recipe asks for.
    pub fn select(&self, taps: &Taps) -> Result<Vec<Tap>, Problem> {
        let stages: Vec<_> = self.taps.iter().filter(|tap| tap.stage).cloned().collect();
        let missing = |what: String| {
            let last = &self.taps[self.taps.len().saturating_sub(16)..];
            let names: Vec<_> = last.iter().map(|tap| tap.name.as_str()).collect();
            format!("{} has no {what}", self.origin)
                .hint(format!("its last taps are {}", names.join(", ")))
        };
        let find = |name: &String| {
            let tap = self.taps.iter().find(|tap| tap.name == *name);
            tap.cloned().ok_or_else(|| missing(format!("tap {name:?}")))
        };
        match taps {
            Taps::Named(names) => names.iter().map(find).collect(),
            Taps::Last(count) => match stages.len().checked_sub(*count) {
                Some(first) => Ok(stages[first..].to_vec()),
                None => Err(missing(format!("{count} stages to count, so name the taps"))),
            },
        }
    }
}

type Built = (Graph, String, Vec<Tap>);

fn read_weights(path: &Path, sha256: Option<&str>) -> Result<Vec<u8>> {
    let file = if path.is_dir() { path.join("model.safetensors") } else { path.into() };
    let bytes = files::read(&file, MAX_MODEL_BYTES)?;
    match sha256.filter(|sha256| !files::sha256(&bytes).eq_ignore_ascii_case(sha256)) {
        Some(sha256) => Err(Error::input(&file, format!("its SHA-256 is not {sha256}"))),
        None => Ok(bytes),
    }
}

fn from_weights(kind: Architecture, bytes: &[u8], input: &InputSpec) -> Result<Built, Problem> {
    let (mut layers, image) = Layers::new(bytes, [input.height, input.width])?;
    let name = image.tensor.clone();
    match kind {
        Architecture::Efficientnet => mobile::efficientnet(&mut layers, image),
        Architecture::TfEfficientnet => mobile::efficientnet(layers.as_tensorflow(), image),
        Architecture::Mobilenetv3Large => mobile::mobilenet_v3(&mut layers, image),
        Architecture::Mobilenetv4Small => mobile::mobilenet_v4(&mut layers, image),
        Architecture::Resnet => plain::resnet(&mut layers, image),
        Architecture::VggM => plain::vgg_m(&mut layers, image),
        Architecture::Siglip => siglip::image_tower(&mut layers, image),
        Architecture::Dinov2 => dinov2::dinov2(&mut layers, image),
    }?;
    Ok((layers.graph, name, layers.taps))
}

fn from_onnx(path: &Path, input: &InputSpec) -> Result<Built> {
    let fail = |problem: Problem| Error::model(&path.display().to_string(), problem);
    let Foreign { mut graph, inputs, outputs } = Foreign::read(path)?;
    let [image] = inputs.as_slice() else {
        return Err(fail(format!("a backbone has one input, not {}", inputs.len()).into()));
    };
    feed(&mut graph, image, [1, 3, input.height, input.width]).map_err(fail)?;
    let tap = |name: &String| Tap {
        name: name.clone(),
        tensor: name.clone(),
        stage: outputs.contains(name),
    };
    let taps = graph.nodes.iter().flat_map(|node| &node.output).map(tap).collect();
    Ok((graph, image.name.clone(), taps))
}

/// Marks every initialiser as the backbone's, so that [`copy_stream`] leaves its name alone.
pub(super) fn share_weights(graph: &mut Graph) {
    let names: HashSet<_> = graph.initializers.iter().map(|tensor| tensor.name.clone()).collect();
    let uses = graph.nodes.iter_mut().flat_map(|node| &mut node.input);
    let declared = graph.initializers.iter_mut().map(|tensor| &mut tensor.name);
    for name in uses.filter(|name| names.contains(*name)).chain(declared) {
        name.insert_str(0, PREFIX);
    }
}

/// A copy of `nodes` whose tensors are called `stream/…`, and whose `inputs` take new names.
pub(crate) fn copy_stream(
    nodes: &[NodeProto],
    stream: &str,
    inputs: &[(&str, &str)],
) -> Vec<NodeProto> {
    let computed: HashSet<_> = nodes.iter().flat_map(|node| &node.output).collect();
    let rename = |name: &String| match inputs.iter().find(|(old, _)| old == name) {
        Some((_, new)) => new.to_string(),
        None if !name.is_empty() && computed.contains(name) => format!("{stream}/{name}"),
        None => name.clone(),
    };
    let copy = |node: &NodeProto| {
        let output: Vec<_> = node.output.iter().map(rename).collect();
        NodeProto {
            name: output.first().cloned().unwrap_or_default(),
            input: node.input.iter().map(rename).collect(),
            output,
            // Exporters put the source file and line here.
            doc_string: String::new(),
            ..node.clone()
        }
    };
    nodes.iter().map(copy).collect()
}
