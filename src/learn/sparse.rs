//! Fitting a sparse hierarchy's SVM, and measuring its cues over trials.

mod dictionaries;

use std::collections::{BTreeSet, HashMap};

use dictionaries::learn_dictionaries;
use faer::Mat;

use super::features::Examples;
use super::{Evaluation, Fitted, TrialResults};
use crate::dataset::{Dataset, Sample, Trial};
use crate::error::Hint;
use crate::heads::{
    FeatureStore, HeldOut, Kernel, Linear, add_product, dot, softmax, svm, svm_outputs,
};
use crate::model::{Cue, HeadSpec, ModelFile, Recipe, SparseSpec};
use crate::sparse::Describer;
use crate::{Error, Model, Prediction, Result, Task, Threads};

/// The SVM holds a number for every two samples: 1.6 GB at this many.
const MAX_SAMPLES: usize = 20_000;
const FOLDS: usize = 4;

/// The rows of the paper's Table I. Several cues in a row are fused at feature level.
const TABLE: [&[Cue]; 10] = {
    use Cue::{Depth, Intensity, Rgb, Rgbd, Shape, Vfh};
    [
        &[Intensity],
        &[Rgb],
        &[Depth],
        &[Shape],
        &[Vfh],
        &[Rgbd],
        &[Rgb, Depth],
        &[Shape, Depth],
        &[Intensity, Depth],
        &[Shape, Intensity, Depth],
    ]
};

/// A recipe's hierarchy, and its SVM's weight on errors.
fn settings(recipe: &Recipe) -> Result<(&SparseSpec, f32)> {
    recipe.check().map_err(|problem| Error::recipe(&recipe.name, problem))?;
    match (&recipe.sparse, &recipe.head) {
        (Some(spec), HeadSpec::Svm { c }) => Ok((spec, *c)),
        _ => Err(Error::recipe(&recipe.name, "this needs [sparse] and an svm head, as in yu2012")),
    }
}

/// Learns the dictionaries, unless `from` has them, and then the head.
pub(super) fn fit(
    dataset: &Dataset,
    recipe: &Recipe,
    from: Option<&ModelFile>,
    task: Task,
) -> Result<Fitted> {
    let ((spec, c), labels) = (settings(recipe)?, dataset.labels());
    check_size(dataset)?;
    let describer = from
        .map_or_else(|| learn_dictionaries(&Examples::new(dataset)?, spec, task), Describer::of)?;
    let mut store = FeatureStore::new(describer.lengths().sum());
    let alive =
        describe(&describer, dataset, task, |descriptors| store.push(&descriptors.concat()))?;
    let truths: Vec<_> =
        alive.iter().map(|&i| labels.partition_point(|l| *l < dataset.samples[i].label)).collect();
    if let Some(lost) = (0..labels.len()).find(|class| !truths.contains(class)) {
        return Err(Error::dataset(
            &dataset.path,
            format!("no sample of {:?} has enough to describe", labels[lost]),
        ));
    }

    task.begin("fitting the head", 0);
    let (count, groups) = (alive.len(), dataset.groups());
    let kernel = Kernel::new(&mut store, count, count, task.threads)?.products;
    let held_out = hold_out(
        &kernel,
        &truths,
        &alive.iter().map(|&i| groups[i]).collect::<Vec<_>>(),
        labels.len(),
        c,
        task.threads,
    );
    let dual = svm(&kernel, &truths, &Vec::from_iter(0..count), labels.len(), c, task.threads);
    let mut head = primal(&mut store, &dual, task.threads)?;
    let gain = held_out.gain();
    head.scale(gain);
    let mut model = describer.into_model(&recipe.name, &head, labels);
    model.metadata.rejection_threshold = held_out.rejection_threshold(gain);
    Model::seal(&mut model)?;
    Ok(Fitted { model, held_out_accuracy: held_out.accuracy() })
}

fn check_size(dataset: &Dataset) -> Result<()> {
    match dataset.samples.len() {
        0..=MAX_SAMPLES => Ok(()),
        count => Err(Error::dataset(
            &dataset.path,
            format!("{count} samples are over the SVM's limit of {MAX_SAMPLES}")
                .hint("use every fifth frame"),
        )),
    }
}

/// Hands `sink` each sample's descriptors in order, and lists the samples that had any.
fn describe(
    describer: &Describer,
    dataset: &Dataset,
    task: Task,
    mut sink: impl FnMut(Vec<Vec<f32>>) -> Result<()>,
) -> Result<Vec<usize>> {
    task.begin("computing descriptors", dataset.samples.len());
    let one = |sample: &Sample| {
        describer.describe(&dataset.load(sample)?.subject()?, Threads::ONE).inspect(|_| task.step())
    };
    let batches = dataset.samples.chunks(8 * task.threads.count());
    let mut alive = Vec::new();
    for (index, described) in batches.flat_map(|batch| task.threads.map(batch, one)).enumerate() {
        if let Some(descriptors) = described? {
            alive.push(index);
            sink(descriptors)?;
        }
    }
    if let dead @ 1.. = dataset.samples.len() - alive.len() {
        log::warn!("{dead} samples are blank or have too few points");
    }
    Ok(alive)
}

/// Answers each sample by an SVM fitted without its fold. Each class's groups take turns.
fn hold_out(
    kernel: &Mat<f32>,
    truths: &[usize],
    groups: &[usize],
    classes: usize,
    c: f32,
    threads: Threads,
) -> HeldOut {
    let (mut fold_of, mut turns) = (HashMap::new(), Vec::from_iter(0..classes));
    let fold = |(&class, &group): (&usize, &usize)| {
        *fold_of.entry(group).or_insert_with(|| {
            turns[class] += 1;
            turns[class] % FOLDS
        })
    };
    let (folds, mut answers): (Vec<_>, _) =
        (truths.iter().zip(groups).map(fold).collect(), Vec::new());
    for fold in 0..FOLDS {
        let (out, members): (Vec<_>, Vec<_>) = (0..truths.len()).partition(|&i| folds[i] == fold);
        let (dual, known) = (
            svm(kernel, truths, &members, classes, c, threads),
            BTreeSet::from_iter(members.iter().map(|&i| truths[i])),
        );
        let askable = out.into_iter().filter(|&i| known.contains(&truths[i]));
        answers.extend(askable.map(|i| (truths[i], svm_outputs(kernel, dual.as_ref(), i))));
    }
    HeldOut(answers)
}

/// The head that `dual` stands for, on descriptors that the kernel centred.
fn primal(store: &mut FeatureStore, dual: &Mat<f32>, threads: Threads) -> Result<Linear> {
    let ((count, classes), mut buffer) = (dual.shape(), Vec::new());
    let sums: Vec<f32> = dual.col_iter().map(|weights| weights.sum()).collect();
    // One more column gives the mean descriptor.
    let mixes = Mat::from_fn(count, classes + 1, |i, j| {
        sums.get(j).map_or(1.0 / count as f32, |sum| dual[(i, j)] - sum / count as f32)
    });
    let mut mixed = Mat::zeros(store.width(), classes + 1);
    for tile in store.tiles(0..count) {
        add_product(
            mixed.as_mut(),
            store.read(tile.clone(), &[], &mut buffer)?.transpose(),
            mixes.subrows(tile.start, tile.len()),
            threads,
        );
    }
    let bias = (0..classes)
        .map(|j| sums[j] - dot(mixed.col_as_slice(j), mixed.col_as_slice(classes)))
        .collect();
    Ok(Linear {
        weights: (0..classes).flat_map(|j| mixed.col_as_slice(j)).copied().collect(),
        bias,
    })
}

/// Every sample's descriptors, computed once, from which any cues can be measured on any trials.
pub struct CueStudy {
    cues: Vec<Cue>,
    kernels: Vec<Mat<f32>>,
    /// Each described sample's row, by its identity.
    rows: HashMap<String, usize>,
    c: f32,
}

impl CueStudy {
    /// With the cues and dictionaries of a sparse model, and the SVM of `recipe`.
    pub fn of_model(
        model: &ModelFile,
        dataset: &Dataset,
        recipe: &Recipe,
        task: Task,
    ) -> Result<Self> {
        check_size(dataset)?;
        Self::new(&Describer::of(model)?, dataset, settings(recipe)?.1, task)
    }

    /// With every cue of the paper's Table I. The dictionaries are learned from `unlabelled`.
    pub fn for_table(
        dataset: &Dataset,
        unlabelled: &Dataset,
        recipe: &Recipe,
        task: Task,
    ) -> Result<Self> {
        check_size(dataset)?;
        let (spec, c) = settings(recipe)?;
        let spec = SparseSpec {
            cues: Vec::from_iter(BTreeSet::from_iter(TABLE.concat())),
            ..spec.clone()
        };
        Self::new(&learn_dictionaries(&Examples::new(unlabelled)?, &spec, task)?, dataset, c, task)
    }

    fn new(describer: &Describer, dataset: &Dataset, c: f32, task: Task) -> Result<Self> {
        let mut stores: Vec<_> = describer.lengths().map(FeatureStore::new).collect();
        let alive = describe(describer, dataset, task, |descriptors| {
            stores
                .iter_mut()
                .zip(descriptors)
                .try_for_each(|(store, descriptor)| store.push(&descriptor))
        })?;
        let kernel = |mut store: FeatureStore| {
            Ok(Kernel::new(&mut store, alive.len(), alive.len(), task.threads)?.products)
        };
        let kernels = stores.into_iter().map(kernel).collect::<Result<_>>()?;
        let rows = alive.iter().map(|&i| dataset.samples[i].identity()).zip(0..).collect();
        Ok(Self { cues: describer.spec.cues.clone(), kernels, rows, c })
    }

    /// The cues of each row of Table I.
    pub fn table_rows() -> [&'static [Cue]; 10] {
        TABLE
    }

    /// The cues that it has.
    pub fn cues(&self) -> &[Cue] {
        &self.cues
    }

    /// Fits an SVM on those of `cues` that it has for each trial. An undescribed sample is wrong.
    pub fn measure(&self, cues: &[Cue], trials: &[Trial], threads: Threads) -> TrialResults {
        let size = self.kernels.first().map_or(0, Mat::nrows);
        let chosen = self.kernels.iter().zip(&self.cues).filter(|(_, cue)| cues.contains(cue));
        let kernel = chosen.fold(Mat::zeros(size, size), |sum, (kernel, _)| sum + kernel);
        let row = |sample: &Sample| self.rows.get(&sample.identity()).copied();
        let run = |Trial { train, test }: &Trial| {
            let labels =
                Vec::from_iter(BTreeSet::from_iter([train.labels(), test.labels()].concat()));
            let (mut truths, mut members) = (vec![usize::MAX; size], Vec::new());
            for (row, sample) in
                train.samples.iter().filter_map(|sample| Some((row(sample)?, sample)))
            {
                truths[row] = labels.partition_point(|label| *label < sample.label);
                members.push(row);
            }
            let dual = svm(&kernel, &truths, &members, labels.len(), self.c, threads);
            let answer = |row| {
                Prediction::of(
                    &labels,
                    &softmax(&svm_outputs(&kernel, dual.as_ref(), row), 1.0),
                    0.0,
                )
            };
            let answers = test
                .samples
                .iter()
                .map(|sample| row(sample).map(answer).unwrap_or_default())
                .collect();
            Evaluation::new(
                labels,
                test.samples.iter().map(|sample| sample.label.as_str()),
                answers,
            )
        };
        TrialResults(threads.map(trials, run))
    }
}
