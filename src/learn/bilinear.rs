//! The bilinear model's ONNX graph: two streams, their branches, the embedding and a head.

use fathom_engine::{EngineOptions, Precision};
use tract_onnx::pb::ModelProto;

use crate::error::{Hint, Problem};
use crate::model::backbone::{Backbone, copy_stream};
use crate::model::graph::{Attribute, Graph, input_ports, port};
use crate::model::{
    Branch, EMBEDDING, Layout, Metadata, MethodKind, ModelFile, Pooling, Recipe, SCORES,
};
use crate::recognise::Network;
use crate::{Error, Result};

/// The longest feature vector, over all branches.
const MAX_FEATURES: usize = 1 << 23;

/// The tensor that holds a branch's matrix.
pub(crate) fn branch_name(index: usize) -> String {
    format!("branch{index}")
}

/// The tensor that holds a branch's shortened vector.
pub(crate) fn short_name(index: usize) -> String {
    format!("short{index}")
}

/// How one branch enters the embedding.
pub(crate) struct Shortening {
    /// Multiply the matrix on the left (short rows by rows) and right (columns by short columns).
    pub sides: Option<[Vec<f32>; 2]>,
    /// The mean of the shortened vector.
    pub mean: Vec<f32>,
    /// Gives the centred vector a mean square of 1, so that branches count alike.
    pub gain: f32,
}

/// A bilinear model under construction.
pub(crate) struct TwoStreams {
    name: String,
    graph: Graph,
    pub metadata: Metadata,
}

impl TwoStreams {
    /// The two streams and their branches. The streams share their weights.
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let fail = |problem: Problem| Error::recipe(&recipe.name, problem);
        recipe.check().map_err(|why| fail(why.into()))?;
        if recipe.sparse.is_some() {
            return Err(fail(
                "a sparse hierarchy has no network".hint("make it with `fathom fit`"),
            ));
        }
        if recipe.input.layout != Layout::Both || recipe.input.depth.mean.len() != 3 {
            return Err(fail("a bilinear model has two inputs of three channels each".into()));
        }
        let backbone = Backbone::load(&recipe.backbone, &recipe.input)?;
        let mut taps = Vec::new();
        for (pooling, wanted) in [
            (Pooling::Bilinear, &recipe.branches.bilinear),
            (Pooling::ColorPairs, &recipe.branches.color_pairs),
            (Pooling::Color, &recipe.branches.color),
            (Pooling::Depth, &recipe.branches.depth),
        ] {
            taps.extend(backbone.select(wanted).map_err(fail)?.into_iter().map(|t| (pooling, t)));
        }
        if taps.is_empty() {
            return Err(fail("it has no branch".into()));
        }
        let Backbone { mut graph, input, origin, licence, .. } = backbone;
        let copy = |stream| copy_stream(&graph.nodes, stream, &[(&input, stream)]);
        graph.nodes = ["color", "depth"].into_iter().flat_map(copy).collect();
        let metadata = Metadata::new(MethodKind::Bilinear, recipe.input.clone());
        let mut metadata = Metadata { origin, licence, ..metadata };
        for (index, (pooling, tap)) in taps.into_iter().enumerate() {
            add_branch(&mut graph, index, pooling, &tap.tensor);
            metadata.branches.push(Branch { tap: tap.name, pooling, shape: [0; 2], short: [0; 2] });
        }
        let mut streams = Self { name: recipe.backbone.weights.clone(), graph, metadata };
        streams.find_shapes(recipe.branches.short)?;
        Ok(streams)
    }

    /// The streams and branches of a finished model, to give another embedding and head.
    pub fn of(model: ModelFile) -> Result<Self> {
        let ModelFile { name, metadata, onnx, .. } = model;
        if metadata.method != MethodKind::Bilinear {
            return Err(Error::model(&name, "it has no bilinear branches to build on"));
        }
        let branches = (0..metadata.branches.len()).map(branch_name).collect::<Vec<_>>();
        let graph = Graph::up_to(onnx, &branches);
        let Metadata { input, branches, origin, licence, .. } = metadata;
        let blank = Metadata::new(MethodKind::Bilinear, input);
        Ok(Self { name, graph, metadata: Metadata { branches, origin, licence, ..blank } })
    }

    /// Adds each stream's mean at the last bilinear tap, where there is no such branch yet.
    pub fn add_baselines(&mut self) {
        let branches = &mut self.metadata.branches;
        let Some(last) = branches.iter().rposition(|b| b.pooling == Pooling::Bilinear) else {
            return;
        };
        let (Branch { tap, shape, .. }, mut tensor) = (branches[last].clone(), branch_name(last));
        for node in self.graph.nodes.iter().rev() {
            if node.output.contains(&tensor) && !tensor.starts_with("color/") {
                tensor = node.input.first().cloned().unwrap_or_default();
            }
        }
        let Some(tensor) = tensor.strip_prefix("color/") else { return };
        for (pooling, channels) in [Pooling::Color, Pooling::Depth].into_iter().zip(shape) {
            if !branches.iter().any(|branch| branch.pooling == pooling && branch.tap == tap) {
                add_branch(&mut self.graph, branches.len(), pooling, tensor);
                let (tap, shape) = (tap.clone(), [channels, 1]);
                branches.push(Branch { tap, pooling, shape, short: shape });
            }
        }
    }

    fn find_shapes(&mut self, short: [usize; 2]) -> Result<()> {
        let shapes = self.network(branch_name, Precision::F32)?.engine.output_shapes();
        for (branch, shape) in self.metadata.branches.iter_mut().zip(shapes) {
            let [1, rows, columns] = shape[..] else {
                return Err(Error::model(&self.name, format!("{} is no feature map", branch.tap)));
            };
            branch.shape = [rows, columns];
            branch.short =
                if columns == 1 { [rows, 1] } else { [rows.min(short[0]), columns.min(short[1])] };
        }
        let features: usize = self.metadata.branches.iter().map(|b| b.shape[0] * b.shape[1]).sum();
        if features > MAX_FEATURES {
            let problem = format!("{features} features are over the limit of {MAX_FEATURES}")
                .hint("tap narrower layers");
            return Err(Error::model(&self.name, problem));
        }
        Ok(())
    }

    /// The graph so far, with one output for each branch: [`branch_name`] or [`short_name`].
    pub fn onnx(&self, output: fn(usize) -> String) -> ModelProto {
        let outputs = (0..self.metadata.branches.len()).map(|index| port(&output(index), &[]));
        self.graph.clone().into_onnx(input_ports(&self.metadata.input), outputs.collect())
    }

    /// [`Self::onnx`], compiled.
    pub fn network(&self, output: fn(usize) -> String, precision: Precision) -> Result<Network> {
        let outputs = (0..self.metadata.branches.len()).map(output).collect();
        let ranges = self.metadata.ranges.clone();
        let options = EngineOptions { outputs, precision, ranges, ..Default::default() };
        Network::new(&self.name, &self.onnx(output), &self.metadata.input, &options)
    }

    /// Adds the shortened branches, and the embedding: all of them, centred and normalised.
    pub fn add_embedding(&mut self, shortenings: &[Shortening]) {
        let (graph, mut parts, mut gains) = (&mut self.graph, Vec::new(), Vec::new());
        for (index, (branch, how)) in self.metadata.branches.iter().zip(shortenings).enumerate() {
            let mut matrix = branch_name(index);
            if let Some([left, right]) = &how.sides {
                let Branch { shape, short, .. } = branch;
                let left =
                    graph.weights(&format!("embedding.left{index}"), &[short[0], shape[0]], left);
                let right =
                    graph.weights(&format!("embedding.right{index}"), &[shape[1], short[1]], right);
                matrix = graph.op("MatMul", &[&matrix, &right]);
                matrix = graph.op("MatMul", &[&left, &matrix]);
            }
            let flat = graph.op("Flatten", &[&matrix]);
            parts.push(graph.rename(&flat, &short_name(index)));
            gains.extend(how.mean.iter().map(|_| how.gain));
        }
        let means: Vec<f32> = shortenings.iter().flat_map(|how| how.mean.clone()).collect();
        let whole = concatenate(graph, &parts);
        let means = graph.weights("embedding.mean", &[1, gains.len()], &means);
        let gains = graph.weights("embedding.gain", &[1, gains.len()], &gains);
        let centred = graph.op("Sub", &[&whole, &means]);
        let scaled = graph.op("Mul", &[&centred, &gains]);
        let embedding = graph.normalise(&scaled, &[1]);
        graph.rename(&embedding, EMBEDDING);
    }

    /// Adds a linear head on the whole branches. `weights` has a row for each of `bias`.
    pub fn add_linear_head(&mut self, weights: &[f32], bias: &[f32]) {
        let (width, mut start) = (weights.len() / bias.len(), 0);
        let mut logits: Option<String> = None;
        for (index, branch) in self.metadata.branches.iter().enumerate() {
            let columns = start..start + branch.shape[0] * branch.shape[1];
            start = columns.end;
            let own: Vec<_> =
                weights.chunks(width).flat_map(|row| &row[columns.clone()]).copied().collect();
            let bias: Vec<_> = bias.iter().map(|&b| if index == 0 { b } else { 0.0 }).collect();
            let flat = self.graph.op("Flatten", &[&branch_name(index)]);
            let part = self.graph.linear(&format!("head.branch{index}"), &flat, &own, &bias);
            logits = Some(logits.map_or(part.clone(), |sum| self.graph.op("Add", &[&sum, &part])));
        }
        self.add_scores(&logits.unwrap_or_default());
    }

    /// Adds PCA of each shortened branch and an extreme learning machine on their concatenation.
    /// Each layer is its weights, a row an output, and its bias.
    pub fn add_elm_head(&mut self, pca: &[[&[f32]; 2]], hidden: [&[f32]; 2], output: [&[f32]; 2]) {
        let graph = &mut self.graph;
        let reduce = |(index, [weights, bias]): (usize, &[&[f32]; 2])| {
            graph.linear(&format!("head.pca{index}"), &short_name(index), weights, bias)
        };
        let parts: Vec<_> = pca.iter().enumerate().map(reduce).collect();
        let reduced = concatenate(graph, &parts);
        let units = graph.linear("head.hidden", &reduced, hidden[0], hidden[1]);
        let units = graph.op("Sigmoid", &[&units]);
        let logits = graph.linear("head.output", &units, output[0], output[1]);
        self.add_scores(&logits);
    }

    fn add_scores(&mut self, logits: &str) {
        let scores = self.graph.op_with("Softmax", &[logits], &[("axis", Attribute::Int(1))]);
        self.graph.rename(&scores, SCORES);
    }

    /// The model, with `scores` where it has labels. Its known answer is still to be recorded.
    pub fn finish(self) -> ModelFile {
        let Self { name, graph, metadata } = self;
        let length = metadata.embedding_length();
        let scores =
            (!metadata.labels.is_empty()).then(|| port(SCORES, &[1, metadata.labels.len()]));
        let outputs = scores.into_iter().chain([port(EMBEDDING, &[1, length])]).collect();
        ModelFile::new(&name, graph.into_onnx(input_ports(&metadata.input), outputs), metadata)
    }
}

/// Equation 2 of the paper, or one stream's mean; then the signed square root and the norm.
fn add_branch(graph: &mut Graph, index: usize, pooling: Pooling, tap: &str) {
    let [color, depth] = ["color", "depth"].map(|stream| format!("{stream}/{tap}"));
    let pooled = match pooling {
        Pooling::Bilinear | Pooling::ColorPairs => {
            let other = if pooling == Pooling::Bilinear { &depth } else { &color };
            let [color, other] = [&color, other].map(|map| graph.reshape(map, &[0, 0, -1]));
            let other = graph.transpose(&other, &[0, 2, 1]);
            graph.op("MatMul", &[&color, &other])
        }
        Pooling::Color | Pooling::Depth => {
            let map = if pooling == Pooling::Color { color } else { depth };
            let mean = graph.op("GlobalAveragePool", &[&map]);
            graph.reshape(&mean, &[0, 0, -1])
        }
    };
    let (sign, size) = (graph.op("Sign", &[&pooled]), graph.op("Abs", &[&pooled]));
    let root = graph.op("Sqrt", &[&size]);
    let signed = graph.op("Mul", &[&sign, &root]);
    let unit = graph.normalise(&signed, &[1, 2]);
    graph.rename(&unit, &branch_name(index));
}

fn concatenate(graph: &mut Graph, parts: &[String]) -> String {
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    graph.op_with("Concat", &parts, &[("axis", Attribute::Int(1))])
}
