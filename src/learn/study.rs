//! What each branch of a model is worth, alone and with others: the analysis of Zaki et al.

use faer::{Mat, MatRef};
use fathom_engine::Precision;
use serde::Serialize;

use super::Evaluation;
use super::features::Examples;
use crate::dataset::{Dataset, Trial};
use crate::heads::{Elm, Kernel, Row, softmax};
use crate::learn::bilinear::{TwoStreams, branch_name};
use crate::model::{AugmentSpec, Branch, HeadSpec, ModelFile, Pooling, Recipe};
use crate::{Error, Prediction, Result, Task};

/// Of a larger training or test set, a random part of this size is used.
const MAX_SAMPLES: usize = 5000;

/// How an extreme learning machine did on some of the branches.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Variant {
    /// Which branches.
    pub name: String,
    /// With each branch reduced to its principal components.
    pub with_pca: Evaluation,
    /// On the whole of each branch.
    pub without_pca: Evaluation,
}

/// A model's branches, measured with heads that are fitted afresh.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Study {
    /// How many samples the heads were fitted on.
    pub training_samples: usize,
    /// Each stream pooled alone and both together, each bilinear branch, and the last so many.
    pub variants: Vec<Variant>,
    /// The classes.
    pub labels: Vec<String>,
    /// Each branch's name, and the intra-class correlation of each class's test samples.
    pub correlations: Vec<(String, Vec<Option<f32>>)>,
}

/// Fits the classifier of the recipe `zaki2017` on the whole branches of `model`, and measures it.
pub fn study(model: ModelFile, trial: &Trial, task: Task) -> Result<Study> {
    let HeadSpec::Elm { components, hidden, lambda, form } = Recipe::load("zaki2017")?.head else {
        return Err(Error::recipe("zaki2017", "its head is not an ELM"));
    };
    let mut streams = TwoStreams::of(model)?;
    streams.add_baselines();
    let (branches, labels) = (&streams.metadata.branches, trial.train.labels());
    let network = streams.network(branch_name, Precision::F32)?;
    let (mut stores, mut rows, mut fitted) = (Vec::new(), Vec::<Row>::new(), 0);
    let test: Dataset = trial.test.filter(|sample| labels.binary_search(&sample.label).is_ok());
    for dataset in [&trial.train, &test] {
        let mut examples = Examples::new(dataset)?;
        examples.samples.truncate(MAX_SAMPLES);
        for (sample, row) in &mut examples.samples {
            row.class = labels.partition_point(|label| *label < sample.label);
        }
        let views = (&AugmentSpec::default(), &streams.metadata.input);
        fitted = rows.len();
        rows.extend(examples.branches(&network, views, &mut stores, task)?);
    }
    if fitted < 2 || fitted == rows.len() {
        return Err(Error::dataset(&test.path, "too few samples to compare branches on"));
    }

    let choices = choices(branches);
    task.begin("comparing branches", branches.len() + choices.len());
    let mut kernels = Vec::new();
    for mut store in stores {
        let kernel = Kernel::new(&mut store, rows.len(), fitted, task.threads)?;
        kernels.push((kernel.principal(components, task.threads)?, kernel));
        task.step();
    }
    let measure = |inputs: MatRef<f32>| -> Result<Evaluation> {
        let (train, test) = inputs.split_at_row(fitted);
        let (elm, held_out) =
            Elm::fit(train, &rows[..fitted], labels.len(), hidden, lambda, form, task.threads)?;
        let (outputs, gain) = (elm.apply_rows(test, task.threads), held_out.gain());
        let predictions = outputs.row_iter().map(|row| {
            Prediction::of(&labels, &softmax(&Vec::from_iter(row.iter().copied()), gain), 0.0)
        });
        let truths = rows[fitted..].iter().map(|row| labels[row.class].as_str());
        Ok(Evaluation::new(labels.clone(), truths, predictions.collect()))
    };
    let variant = |(name, chosen): (String, Vec<usize>)| {
        let columns: Vec<_> = chosen.iter().flat_map(|&i| kernels[i].0.col_iter()).collect();
        let reduced = Mat::from_fn(rows.len(), columns.len(), |i, j| columns[j][i]);
        let whole =
            Kernel::whole(&Vec::from_iter(chosen.iter().map(|&i| &kernels[i].1)), task.threads)?;
        let (with_pca, without_pca) = (measure(reduced.as_ref())?, measure(whole.as_ref())?);
        task.step();
        Ok(Variant { name, with_pca, without_pca })
    };
    let variants = choices.into_iter().map(variant).collect::<Result<_>>()?;

    let mut members = vec![Vec::new(); labels.len()];
    (fitted..rows.len()).for_each(|row| members[rows[row].class].push(row));
    let correlations = branches.iter().zip(&kernels).map(|(branch, (_, kernel))| {
        (name(&[branch]), members.iter().map(|members| kernel.correlation(members)).collect())
    });
    Ok(Study { training_samples: fitted, variants, correlations: correlations.collect(), labels })
}

/// The sets of branches to compare, with their names.
fn choices(branches: &[Branch]) -> Vec<(String, Vec<usize>)> {
    let all = 0..branches.len();
    let (bilinear, pooled): (Vec<_>, Vec<_>) =
        all.clone().partition(|&i| branches[i].pooling == Pooling::Bilinear);
    let mut sets: Vec<Vec<_>> = pooled.iter().map(|&i| vec![i]).collect();
    let last_tap = bilinear.last().map(|&last| &branches[last].tap);
    sets.push(pooled.iter().copied().filter(|&i| Some(&branches[i].tap) == last_tap).collect());
    sets.extend(bilinear.iter().map(|&i| vec![i]));
    sets.extend((0..bilinear.len().saturating_sub(1)).rev().map(|i| bilinear[i..].to_vec()));
    sets.retain(|set| !set.is_empty());
    let named = |set: Vec<usize>| (name(&Vec::from_iter(set.iter().map(|&i| &branches[i]))), set);
    let everything = (branches.len() > 1).then(|| ("all of them".into(), all.collect()));
    sets.into_iter().map(named).chain(everything).collect()
}

/// Such as `bilinear stage4 + stage5`, or `colour + depth stage5`.
fn name(branches: &[&Branch]) -> String {
    let kind = |branch: &&Branch| match branch.pooling {
        Pooling::Bilinear => "bilinear",
        Pooling::ColorPairs => "colour pairs",
        Pooling::Color => "colour",
        Pooling::Depth => "depth",
    };
    let mut kinds: Vec<_> = branches.iter().map(kind).collect();
    let mut taps: Vec<_> = branches.iter().map(|branch| branch.tap.as_str()).collect();
    kinds.dedup();
    taps.dedup();
    format!("{} {}", kinds.join(" + "), taps.join(" + "))
}
