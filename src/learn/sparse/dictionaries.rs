//! Learning each cue's two dictionaries and the projection between them, with no labels.

use faer::{Mat, MatRef};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::SliceRandom;

use crate::frame::Subject;
use crate::heads::{Linear, leading_eigenvectors, narrow, product, widen};
use crate::learn::features::Examples;
use crate::model::{AugmentSpec, LayerSpec, SparseSpec};
use crate::sparse::{
    Coder, Describer, Hierarchy, Observation, Sight, batch_size, learn_dictionary,
};
use crate::{Error, Result, Task, Threads};

/// Signals are drawn from at most this many samples.
const FRAMES: usize = 320;
/// A sample's first-layer signals come from about one in this many rows of its grid.
const ROW_STEP: usize = 6;

pub(super) fn learn_dictionaries(
    examples: &Examples,
    spec: &SparseSpec,
    task: Task,
) -> Result<Describer> {
    let patches = |_, sight: &Sight, random: &mut Random| {
        let rows = rand::seq::index::sample(random, Sight::ROWS, Sight::ROWS / ROW_STEP);
        rows.into_iter().map(|row| sight.row(row)).collect()
    };
    let first = |signals: Mat<f32>| {
        let Some(count) = spec.patch_components.filter(|&count| count < signals.ncols()) else {
            return Ok(coder(signals.as_ref(), spec.first.atoms, spec.first, task));
        };
        let axes = principal_axes(signals.as_ref(), count, task.threads)?;
        let within = coder(
            product(signals.as_ref(), axes.as_ref(), task.threads).as_ref(),
            spec.first.atoms,
            spec.first,
            task,
        );
        Ok(Coder::new(product(axes.as_ref(), within.atoms(), task.threads), spec.first.into()))
    };
    let drawn = draw(examples, spec, spec.first.samples, ("drawing patches", task), patches)?;
    let firsts = drawn
        .into_iter()
        .map(|signals| signals.map(first).transpose())
        .collect::<Result<Vec<_>>>()?;

    let groups = |cue: usize, sight: &Sight, _: &mut Random| {
        firsts[cue].iter().map(|first| sight.groups(first)).collect()
    };
    let drawn = draw(examples, spec, spec.second.samples, ("drawing groups", task), groups)?;
    let mut hierarchies = Vec::new();
    for ((first, groups), &cue) in firsts.into_iter().zip(drawn).zip(&spec.cues) {
        let hierarchy = |(first, groups)| {
            let (projection, signals) = project(groups, spec.components, task.threads)?;
            Ok(Hierarchy {
                first,
                projection,
                second: coder(signals.as_ref(), spec.second_atoms(cue), spec.second, task),
            })
        };
        hierarchies.push(first.zip(groups).map(hierarchy).transpose()?);
    }
    Ok(Describer { spec: spec.clone(), hierarchies })
}

fn coder(signals: MatRef<f32>, atoms: usize, layer: LayerSpec, task: Task) -> Coder {
    task.begin("learning a dictionary", signals.nrows().div_ceil(batch_size(atoms)));
    Coder::new(learn_dictionary(signals, atoms, layer.into(), task), layer.into())
}

/// For each cue that has signals, up to `count` rows of what `candidates` gives, in random order.
/// Blank ones, which are padding, are passed over.
fn draw(
    examples: &Examples,
    spec: &SparseSpec,
    count: usize,
    stage: (&str, Task),
    candidates: impl Fn(usize, &Sight, &mut Random) -> Vec<Mat<f32>> + Sync,
) -> Result<Vec<Option<Mat<f32>>>> {
    let each = count.div_ceil(examples.samples.len().min(FRAMES));
    let choose = |subject: &Subject| {
        let seed = subject.frame().depth().pixels().iter().map(|&z| u64::from(z)).sum();
        let random = &mut Random::seed_from_u64(seed);
        Ok(Observation::new(spec, subject)?.map(|seen| {
            let of_cue = |(index, &cue)| {
                let all = seen
                    .sight(cue)
                    .map(|sight| candidates(index, &sight, random))
                    .unwrap_or_default();
                let mut rows: Vec<_> = all.iter().flat_map(Mat::row_iter).collect();
                rows.shuffle(random);
                let filled =
                    rows.into_iter().filter(|row| row.iter().any(|value| value.abs() > 1e-4));
                filled.take(each).map(|row| row.iter().copied().collect()).collect()
            };
            spec.cues.iter().enumerate().map(of_cue).collect::<Vec<Vec<Vec<f32>>>>()
        }))
    };
    let mut drawn = vec![Vec::new(); spec.cues.len()];
    examples.each_view(
        FRAMES,
        (&AugmentSpec::default(), &spec.input()),
        stage,
        choose,
        |_, chosen| {
            drawn.iter_mut().zip(chosen).for_each(|(all, more)| all.extend(more));
            Ok(())
        },
    )?;
    let matrix = |(mut rows, cue): (Vec<Vec<f32>>, &crate::model::Cue)| {
        rows.shuffle(&mut Random::seed_from_u64(count as u64));
        match (cue.signal_length(), rows.first().map(Vec::len)) {
            (None, _) => Ok(None),
            (_, None) => {
                Err(Error::fit(format!("the samples show nothing to the cue {}", cue.name())))
            }
            (_, Some(length)) => Ok(Some(by_blocks(&rows, length))),
        }
    };
    drawn.into_iter().zip(&spec.cues).map(matrix).collect()
}

/// The matrix of `rows`, filled a few rows at a time so that they stay in the cache.
fn by_blocks(rows: &[Vec<f32>], length: usize) -> Mat<f32> {
    let mut matrix = Mat::zeros(rows.len(), length);
    for (block, rows) in rows.chunks(64).enumerate() {
        for column in 0..length {
            matrix.col_as_slice_mut(column)[64 * block..]
                .iter_mut()
                .zip(rows)
                .for_each(|(out, row)| *out = row[column]);
        }
    }
    matrix
}

/// The directions in which `signals` have the most energy, one a column.
fn principal_axes(signals: MatRef<f32>, count: usize, threads: Threads) -> Result<Mat<f32>> {
    let scatter = widen(product(signals.transpose(), signals, threads).as_ref());
    Ok(narrow(leading_eigenvectors(scatter.as_ref(), count, threads)?.1.as_ref()))
}

/// PCA, scaled to give a mean square of 1, and the groups through it.
fn project(
    mut groups: Mat<f32>,
    components: usize,
    threads: Threads,
) -> Result<(Linear, Mat<f32>)> {
    let count = groups.nrows() as f32;
    let mean: Vec<_> = groups.col_iter().map(|column| column.sum() / count).collect();
    groups
        .col_iter_mut()
        .zip(&mean)
        .for_each(|(column, mean)| column.iter_mut().for_each(|value| *value -= mean));
    let axes = principal_axes(groups.as_ref(), components, threads)?;
    let signals = product(groups.as_ref(), axes.as_ref(), threads);
    let gain = count.sqrt() / signals.norm_l2().max(1e-6);
    let mut projection = Linear::centred(axes.transpose(), &mean, 0.0);
    projection.scale(gain);
    Ok((projection, signals * faer::Scale(gain)))
}
