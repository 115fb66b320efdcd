//! The two untied streams with a softmax layer on each branch: its losses and their gradients.

use burn_tensor::activation::log_softmax;
use burn_tensor::{Device, Tensor};

use super::array::Array;
use super::loader::Batch;
use super::program::{Pass, Program, leaf};
use super::weights::Packing;
use crate::error::Hint;
use crate::learn::bilinear::branch_name;
use crate::model::graph::Graph;
use crate::model::{GradientRule, ModelFile, Pooling};
use crate::{Error, Result};

pub(super) struct Supervised {
    name: String,
    program: Program,
    pub streams: Packing,
    pub heads: Packing,
    /// Channels, rows and columns of each input.
    image: [usize; 3],
    classes: usize,
    /// The branch whose loss is the one watched: the last bilinear one.
    judge: usize,
}

/// The gradients of the sum of the branches' losses, each a mean over a batch.
pub(super) struct Slopes {
    /// The last branch's loss, summed over the batch.
    pub loss: Tensor<1>,
    /// `None` where the streams are frozen.
    pub streams: Option<Tensor<1>>,
    pub heads: Tensor<1>,
}

/// What a batch gives, with no gradients.
pub(super) struct Answers {
    pub branches: Vec<Array>,
    /// The last branch's log probabilities.
    pub judged: Tensor<4>,
    /// How many numbers were made on the way.
    pub activations: usize,
}

impl Supervised {
    /// `model` ends at its branches, and `streams` lists its untied weights.
    pub fn new(model: &ModelFile, streams: Packing, classes: usize, on: &Device) -> Result<Self> {
        let (name, branches) = (model.name.clone(), &model.metadata.branches);
        let mut outputs: Vec<_> = (0..branches.len()).map(branch_name).collect();
        let (mut graph, mut heads) = (Graph::up_to(model.onnx.clone(), &outputs), Vec::new());
        for (index, branch) in branches.iter().enumerate() {
            let (layer, width) = (format!("softmax{index}"), branch.shape[0] * branch.shape[1]);
            let flat = graph.op("Flatten", &[&branch_name(index)]);
            outputs.push(graph.linear(&layer, &flat, &[], &[]));
            heads.push((format!("{layer}.weight"), vec![classes, width]));
            heads.push((format!("{layer}.bias"), vec![classes]));
        }
        let given = streams.0.iter().chain(&heads).map(|(name, _)| name.as_str()).collect();
        let program = Program::new(graph, &given, outputs, on).map_err(untrainable(&name))?;
        let last = branches.iter().rposition(|branch| branch.pooling == Pooling::Bilinear);
        let (input, judge) = (&model.metadata.input, last.unwrap_or(branches.len() - 1));
        let (image, heads) = ([3, input.height, input.width], Packing(heads));
        Ok(Self { name, program, streams, heads, image, classes, judge })
    }

    /// A pass whose outputs are the branches, and each one's log probabilities.
    fn run(
        &self,
        inputs: [Vec<f32>; 2],
        weights: &[Vec<(&str, Array)>; 2],
        rule: GradientRule,
    ) -> Result<(Pass, Vec<Tensor<4>>)> {
        let count = inputs[0].len() / self.image.iter().product::<usize>();
        let shape = [&[count][..], &self.image].concat();
        let inputs = inputs.map(|values| Array::upload(values, &shape, &self.program.device));
        let pass = self.program.run(inputs, weights.iter().flatten().cloned(), rule);
        let mut pass = pass.map_err(untrainable(&self.name))?;
        let logits = pass.outputs.split_off(pass.outputs.len() / 2);
        Ok((pass, logits.into_iter().map(|logits| log_softmax(logits.tensor, 3)).collect()))
    }

    pub fn answer(
        &self,
        inputs: [Vec<f32>; 2],
        [streams, heads]: [&Tensor<1>; 2],
    ) -> Result<Answers> {
        let weights = [self.streams.unpack(streams), self.heads.unpack(heads)];
        let (pass, mut answers) = self.run(inputs, &weights, GradientRule::Sum)?;
        let judged = answers.swap_remove(self.judge);
        Ok(Answers { branches: pass.outputs, judged, activations: pass.activations })
    }

    /// With no `rule`, the streams are frozen.
    pub fn slopes(
        &self,
        Batch { inputs, classes }: Batch,
        [streams, heads]: [&Tensor<1>; 2],
        rule: Option<GradientRule>,
    ) -> Result<Slopes> {
        let mut weights = [self.streams.unpack(streams), self.heads.unpack(heads)];
        let learning = usize::from(rule.is_none())..;
        for (_, array) in weights[learning.clone()].iter_mut().flatten() {
            *array = array.clone().map(leaf);
        }
        let (pass, answers) = self.run(inputs, &weights, rule.unwrap_or_default())?;
        let row = |&class| (0..self.classes).map(move |own| -f32::from(Some(own) == class));
        let (picks, shape) =
            (classes.iter().flat_map(row).collect(), [classes.len(), self.classes]);
        let picks = Array::upload(picks, &shape, &self.program.device).tensor;
        // Sums, so that the product rule multiplies each sample's own gradients whatever the batch.
        let losses: Vec<_> = answers.into_iter().map(|own| (own * picks.clone()).sum()).collect();
        let loss = losses[self.judge].clone().inner();
        let leaves: Vec<_> = weights[learning].iter().flatten().map(|(_, w)| &w.tensor).collect();
        let mut gradients = pass.backward(Tensor::cat(losses, 0).sum(), &leaves);
        let mean = |parts: Vec<Tensor<4>>| {
            let flat = parts.into_iter().map(|part| part.flatten::<1>(0, 3));
            Tensor::cat(flat.collect(), 0) / classes.len() as f32
        };
        let heads = mean(gradients.split_off(leaves.len() - self.heads.0.len()));
        Ok(Slopes { loss, streams: rule.map(|_| mean(gradients)), heads })
    }
}

pub(super) fn untrainable(name: &str) -> impl FnOnce(String) -> Error {
    move |problem| {
        Error::model(
            name,
            format!("it cannot be trained: {problem}").hint("`fathom fit` uses it frozen"),
        )
    }
}
