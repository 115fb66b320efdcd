//! Fitting a bilinear model with its backbones frozen.

use faer::Mat;
use fathom_engine::{Precision, measure_ranges};

use super::features::Examples;
use super::shorten::shortening;
use crate::dataset::Dataset;
use crate::frame::Subject;
use crate::heads::{Elm, FeatureStore, HeldOut, Linear, Row, dot, pca, ridge};
use crate::learn::bilinear::{TwoStreams, branch_name, short_name};
use crate::model::{AugmentSpec, HeadSpec, ModelFile, Recipe, Target, engine_error};
use crate::{Error, Model, Result, Task, Threads};

/// The embedding is learned from about this many feature values, and at most this many samples.
const SURVEY_VALUES: usize = 1 << 26;
const SURVEY_SAMPLES: usize = 128;
/// Activation ranges are measured on two views each of this many samples.
const RANGE_SAMPLES: usize = 16;
/// Narrow arithmetic is the default where its branches have at least this cosine with f32's.
const NARROW_LIKENESS: f32 = 0.98;
/// Principal axes are found from at most this many rows.
const PCA_ROWS: usize = 2048;

/// A fitted model.
#[non_exhaustive]
pub struct Fitted {
    /// The model, ready to save.
    pub model: ModelFile,
    /// The accuracy on training samples, each answered by a head fitted without its group.
    pub held_out_accuracy: Option<f32>,
}

/// Makes the model that `recipe` describes from every sample of `dataset`.
pub fn fit(dataset: &Dataset, recipe: &Recipe, task: Task) -> Result<Fitted> {
    let examples = examples(dataset, recipe)?;
    if recipe.sparse.is_some() {
        return super::sparse::fit(dataset, recipe, None, task);
    }
    fit_streams(TwoStreams::new(recipe)?, &examples, recipe, task)
}

/// As [`fit`], on the streams, branches and inputs of an existing model, such as a trained one,
/// or on the dictionaries of a sparse one. Only the recipe's head and augmentation are used.
pub fn refit(model: ModelFile, dataset: &Dataset, recipe: &Recipe, task: Task) -> Result<Fitted> {
    recipe.check().map_err(|problem| Error::recipe(&recipe.name, problem))?;
    let examples = examples(dataset, recipe)?;
    if recipe.sparse.is_some() {
        return super::sparse::fit(dataset, recipe, Some(&model), task);
    }
    fit_streams(TwoStreams::of(model)?, &examples, recipe, task)
}

fn examples<'a>(dataset: &'a Dataset, recipe: &Recipe) -> Result<Examples<'a>> {
    let examples = Examples::new(dataset)?;
    if examples.labels.len() < 2 && recipe.head != (HeadSpec::None {}) {
        return Err(Error::dataset(&dataset.path, "a classifier needs two labels or more"));
    }
    Ok(examples)
}

fn fit_streams(
    streams: TwoStreams,
    examples: &Examples,
    recipe: &Recipe,
    task: Task,
) -> Result<Fitted> {
    let mut job = Job { streams, examples, augment: examples.affordable(&recipe.augment), task };
    job.survey()?;
    let held_out = match recipe.head {
        HeadSpec::Ridge { ridge: penalty, ref catch_all, catch_all_margin } => {
            let (mut features, rows) = job.features(branch_name)?;
            let (mut head, mut held_out) =
                ridge(&mut features, &rows, examples.labels.len(), penalty, task)?;
            if let Some(class) = examples.labels.iter().position(|l| Some(l) == catch_all.as_ref())
            {
                head.bias[class] -= catch_all_margin;
                held_out.0.iter_mut().for_each(|(_, outputs)| outputs[class] -= catch_all_margin);
            }
            job.calibrate(&mut head, &held_out);
            job.streams.add_linear_head(&head.weights, &head.bias);
            held_out
        }
        HeadSpec::Elm { components, hidden, lambda, form } => {
            let (mut features, rows) = job.features(short_name)?;
            let (axes, reduced) = job.reduce(&mut features, rows.len(), components)?;
            let classes = examples.labels.len();
            let (mut elm, held_out) =
                Elm::fit(reduced.as_ref(), &rows, classes, hidden, lambda, form, task.threads)?;
            job.calibrate(&mut elm.output, &held_out);
            let axes: Vec<_> = axes.iter().map(Linear::parts).collect();
            job.streams.add_elm_head(&axes, elm.hidden.parts(), elm.output.parts());
            held_out
        }
        HeadSpec::Svm { .. } | HeadSpec::None {} => HeldOut::default(),
    };
    let mut model = job.streams.finish();
    Model::seal(&mut model)?;
    Ok(Fitted { model, held_out_accuracy: held_out.accuracy() })
}

struct Job<'a> {
    streams: TwoStreams,
    examples: &'a Examples<'a>,
    augment: AugmentSpec,
    task: Task<'a>,
}

impl Job<'_> {
    /// Describes two views each of the first `count` samples.
    fn describe_some<T: Send>(
        &self,
        count: usize,
        stage: &str,
        describe: impl Fn(&Subject) -> Result<Option<T>> + Sync,
    ) -> Result<Vec<T>> {
        let two = AugmentSpec { views: 2, ..self.augment.clone() };
        let (views, mut described) = ((&two, &self.streams.metadata.input), Vec::new());
        self.examples.each_view(count, views, (stage, self.task), describe, |_, value| {
            described.push(value);
            Ok(())
        })?;
        match described.is_empty() {
            true => Err(Error::fit("the samples are blank or have no depth")),
            false => Ok(described),
        }
    }

    /// Learns the activation ranges and the embedding from a few samples.
    fn survey(&mut self) -> Result<()> {
        let exact = self.streams.network(branch_name, Precision::F32)?;
        let copy = |inputs: &[&[f32]]| Ok(inputs.iter().map(|input| input.to_vec()).collect());
        let inputs = self.describe_some(RANGE_SAMPLES, "measuring ranges", |subject| {
            exact.with_inputs(subject, Threads::ONE, copy)
        })?;
        let ranges = measure_ranges(&self.streams.onnx(branch_name), &inputs, self.task.threads);
        self.streams.metadata.ranges =
            ranges.map_err(engine_error(&self.streams.metadata.origin))?;
        drop(inputs);

        let width: usize =
            self.streams.metadata.branches.iter().map(|b| b.shape[0] * b.shape[1]).sum();
        let count = (SURVEY_VALUES / (2 * width)).min(SURVEY_SAMPLES);
        // Only what this CPU can run is tried, and only what is tried is allowed.
        let tried = Precision::narrow();
        let narrow = tried.map(|tried| self.streams.network(branch_name, tried)).transpose()?;
        let seen = self.describe_some(count, "learning the embedding", |subject| {
            exact.with_inputs(subject, Threads::ONE, |inputs| {
                let outputs = exact.run_inputs(inputs, Threads::ONE)?;
                let Some(narrow) = &narrow else { return Ok((outputs, 0.0)) };
                let rough = narrow.run_inputs(inputs, Threads::ONE)?;
                let likeness = outputs.iter().zip(&rough).map(|(a, b)| dot(a, b)).sum::<f32>()
                    / outputs.len() as f32;
                Ok((outputs, likeness))
            })
        })?;
        let likeness = seen.iter().map(|(_, likeness)| likeness).sum::<f32>() / seen.len() as f32;
        tried.inspect(|tried| {
            log::debug!("{tried} features have a cosine of {likeness:.4} with f32's")
        });
        let agreed = tried.filter(|_| likeness >= NARROW_LIKENESS);
        self.streams.metadata.allow_down_to(agreed.unwrap_or(Precision::F32));
        let shorten = |(index, branch): (usize, _)| {
            let samples: Vec<&[f32]> =
                seen.iter().map(|(outputs, _)| &outputs[index][..]).collect();
            shortening(branch, &samples, self.task.threads)
        };
        let shortenings: Result<Vec<_>> =
            self.streams.metadata.branches.iter().enumerate().map(shorten).collect();
        self.streams.add_embedding(&shortenings?);
        Ok(())
    }

    /// The concatenated `output`s of every view.
    fn features(&self, output: fn(usize) -> String) -> Result<(FeatureStore, Vec<Row>)> {
        let narrow = Precision::narrow().filter(|&narrow| self.streams.metadata.allows(narrow));
        let network = self.streams.network(output, narrow.unwrap_or_default())?;
        let width = network
            .engine
            .output_shapes()
            .iter()
            .map(|shape| shape.iter().product::<usize>())
            .sum();
        let (mut features, mut rows) = (FeatureStore::new(width), Vec::new());
        self.examples.each_view(
            usize::MAX,
            (&self.augment, &self.streams.metadata.input),
            ("computing features", self.task),
            |subject| {
                network.with_inputs(subject, Threads::ONE, |inputs| {
                    Ok(network.run_inputs(inputs, Threads::ONE)?.concat())
                })
            },
            |row, values: Vec<f32>| {
                rows.push(row);
                features.push(&values)
            },
        )?;
        self.examples.check_rows(&rows)?;
        Ok((features, rows))
    }

    /// Each shortened branch's principal axes, and every row's place along all of them.
    fn reduce(
        &self,
        features: &mut FeatureStore,
        rows: usize,
        components: usize,
    ) -> Result<(Vec<Linear>, Mat<f32>)> {
        let branches = &self.streams.metadata.branches;
        self.task.begin("fitting the head", branches.len() + 1);
        let (mut buffer, mut axes, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        let some = features.read(0..rows.min(PCA_ROWS.max(2 * components)), &[], &mut buffer)?;
        for branch in branches {
            let start = spans.last().map_or(0, |(start, width)| start + width);
            spans.push((start, branch.short[0] * branch.short[1]));
            axes.push(pca(
                some.subcols(start, branch.short[0] * branch.short[1]),
                components,
                self.task.threads,
            )?);
            self.task.step();
        }
        let mut reduced = Mat::zeros(rows, axes.iter().map(|axes: &Linear| axes.bias.len()).sum());
        for tile in features.tiles(0..rows) {
            let (x, mut column) = (features.read(tile.clone(), &[], &mut buffer)?, 0);
            for (axes, &(start, width)) in axes.iter().zip(&spans) {
                let part = axes.apply_rows(x.subcols(start, width), self.task.threads);
                reduced
                    .submatrix_mut(tile.start, column, tile.len(), part.ncols())
                    .copy_from(&part);
                column += part.ncols();
            }
        }
        Ok((axes, reduced))
    }

    /// Scales a head's outputs into logits, and records its labels and threshold.
    fn calibrate(&mut self, head: &mut Linear, held_out: &HeldOut) {
        let (gain, metadata) = (held_out.gain(), &mut self.streams.metadata);
        head.scale(gain);
        metadata.labels.clone_from(&self.examples.labels);
        if metadata.input.target == Target::Object {
            metadata.rejection_threshold = held_out.rejection_threshold(gain);
        }
    }
}
