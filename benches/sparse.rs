//! Runs and times the sparse hierarchy's parts on real samples, on one thread, and saves their
//! inputs and outputs for `sparse.py` to give to the peers.

use std::collections::BTreeMap;
use std::time::Instant;

use faer::{Mat, MatRef};
use fathom::dataset::Dataset;
use fathom::model::ModelFile;
use fathom::sparse::{Coder, Describer, Observation, SpinGrid, fpfh, learn_dictionary, svm, vfh};
use fathom::{Task, Threads};
use safetensors::tensor::{Dtype, TensorView};

type Failure = Box<dyn std::error::Error>;

/// Dictionaries are learned from this many samples' signals.
const FRAMES: usize = 40;

#[derive(Default)]
struct Saved(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Saved {
    fn list(&mut self, name: &str, values: Vec<f32>) {
        self.0.insert(name.into(), (vec![values.len()], values));
    }

    fn matrix(&mut self, name: &str, matrix: MatRef<f32>) {
        let values = matrix.row_iter().flat_map(|row| row.iter().copied()).collect();
        self.0.insert(name.into(), (vec![matrix.nrows(), matrix.ncols()], values));
    }

    /// Saves the least of `runs` times as `name.ms`.
    fn time<T>(&mut self, name: &str, runs: usize, work: impl Fn() -> T) -> T {
        let timed = || (Instant::now(), work());
        let all = (0..runs).map(|_| timed()).map(|(start, result)| (start.elapsed(), result));
        let (time, result) = all.min_by_key(|(time, _)| *time).expect("there is a run");
        self.list(&format!("{name}.ms"), vec![time.as_secs_f32() * 1e3]);
        result
    }

    fn layer(&mut self, name: &str, coder: &Coder, signals: &Mat<f32>, samples: &Mat<f32>) {
        let (penalty, atoms) = (coder.penalty(), coder.atoms().ncols());
        let pieces = || {
            (0..signals.nrows())
                .step_by(1024)
                .map(|first| (first, signals.subrows(first, 1024.min(signals.nrows() - first))))
        };
        let coded = self.time(&format!("{name}.coding"), 7, || {
            pieces()
                .map(|(first, piece)| (first, coder.code(piece, Threads::ONE)))
                .collect::<Vec<_>>()
        });
        let mut codes = Mat::zeros(signals.nrows(), atoms);
        coded.iter().for_each(|(first, piece)| {
            piece.for_each(|signal, atom, value| codes[(first + signal, atom)] = value)
        });
        let learned = self.time(&format!("{name}.learning"), 1, || {
            learn_dictionary(samples.as_ref(), atoms, penalty, Task::on(Threads::ONE))
        });
        self.list(&format!("{name}.penalty"), vec![penalty.gamma, penalty.lambda]);
        for (part, matrix) in
            [("signals", signals), ("codes", &codes), ("samples", samples), ("learned", &learned)]
        {
            self.matrix(&format!("{name}.{part}"), matrix.as_ref());
        }
        self.matrix(&format!("{name}.atoms"), coder.atoms());
    }
}

/// The rows of `parts`, which are of one size, taken from each in turn and out of their order.
fn dealt(parts: &[Mat<f32>], step: usize) -> Mat<f32> {
    let (count, rows) = (parts.len(), parts[0].nrows());
    Mat::from_fn(count * rows, parts[0].ncols(), |i, j| {
        parts[i % count][(i / count * step % rows, j)]
    })
}

fn main() -> Result<(), Failure> {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [model, dataset, output] = arguments.as_slice() else {
        eprintln!(
            "name a sparse model with the cues shape and intensity, a data set, and a file to write"
        );
        return Ok(());
    };
    let (describer, dataset) =
        (Describer::of(&ModelFile::open(model)?)?, Dataset::open(dataset.as_ref(), Threads::ONE)?);
    let (cue, hierarchy) =
        describer.learned().find(|(cue, _)| cue.name() == "intensity").ok_or("no intensity cue")?;
    let mut seen = Vec::new();
    for sample in dataset.samples.iter().step_by((dataset.samples.len() / FRAMES).max(1)) {
        seen.extend(Observation::new(&describer.spec, &dataset.load(sample)?.subject()?)?);
    }
    let (mut saved, sights): (_, Vec<_>) =
        (Saved::default(), seen.iter().filter_map(|seen| seen.sight(cue)).collect());
    let (timed, others) = sights.split_first().ok_or("no sample")?;

    let rows: Vec<_> = (0..136).map(|row| timed.row(row)).collect();
    let patches = Mat::from_fn(136 * 136, rows[0].ncols(), |i, j| rows[i / 136][(i % 136, j)]);
    let drawn: Vec<_> = (0..36)
        .flat_map(|row| others.iter().map(move |sight| sight.row(14 + row * 39 % 108)))
        .collect();
    saved.layer("first", &hierarchy.first, &patches, &dealt(&drawn, 53));
    let groups: Vec<_> =
        others.iter().map(|sight| hierarchy.second_signals(sight, Threads::ONE)).collect();
    let samples = dealt(&groups, 389);
    saved.layer(
        "second",
        &hierarchy.second,
        &hierarchy.second_signals(timed, Threads::ONE),
        &samples,
    );

    let cloud = seen[0].cloud().ok_or("no shape cue")?;
    saved.list(
        "cloud",
        cloud
            .iter()
            .flat_map(|(point, normal)| [point.to_array(), normal.to_array()])
            .flatten()
            .collect(),
    );
    // PCL's grid for an image width of 8, inside a sphere of 5 cm.
    let grid = SpinGrid { reach_m: 0.05 / 2f32.sqrt(), rings: 9, levels: 17 };
    let images = saved.time("spin", 7, || grid.images(cloud));
    let histograms = saved.time("fpfh", 3, || fpfh(cloud, 0.025));
    [("spin", images), ("fpfh", histograms), ("vfh", vfh(cloud))]
        .into_iter()
        .for_each(|(name, values)| saved.list(name, values));

    // The SVM tells which sample each of some signals came from.
    let (some, truths) = (
        samples.subrows(0, 1500),
        Vec::from_iter((0..1500).map(|i| i % groups.len() * 4 / groups.len())),
    );
    let dual =
        svm(&(some * some.transpose()), &truths, &Vec::from_iter(0..1500), 4, 10.0, Threads::ONE);
    saved.matrix("svm.dual", dual.as_ref());
    saved.list("svm.truths", truths.iter().map(|&class| class as f32).collect());

    let mut views = Vec::new();
    for (name, (shape, values)) in &saved.0 {
        views.push((
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?,
        ));
    }
    Ok(safetensors::serialize_to_file(views, None, output.as_ref())?)
}
