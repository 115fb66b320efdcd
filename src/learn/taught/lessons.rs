//! The embeddings of each class's examples, cached so that only a changed class is computed again.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::size_m;
use crate::dataset::{Dataset, Pixels, Sample};
use crate::engine::Spread;
use crate::learn::augment::augment;
use crate::model::{AugmentSpec, MAX_MODEL_BYTES};
use crate::{Error, Model, Progress, Result, files};

/// One class's usable examples; there is at least one.
pub(super) struct Lesson {
    /// The length of an embedding.
    pub width: usize,
    pub views: Vec<Example>,
}

pub(super) struct Example {
    /// As it is, and mirrored.
    pub embeddings: [Vec<f32>; 2],
    pub size_m: Option<[f32; 2]>,
    /// Examples that share this are held out together.
    pub group: usize,
}

/// Hands `sink` each class of `dataset`, in the order of its labels.
pub(super) fn each_lesson(
    model: &Model,
    dataset: &Dataset,
    progress: &dyn Progress,
    mut sink: impl FnMut(Lesson) -> Result<()>,
) -> Result<()> {
    let width: usize = model.metadata().embedding_length();
    if width == 0 {
        let problem = "it has no embedding to fit a folder on; name another with --embedding";
        return Err(Error::model(model.name(), problem));
    }
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    dataset
        .samples
        .iter()
        .for_each(|sample| classes.entry(&sample.label).or_default().push(sample));
    let folder = cache_folder(model, dataset);
    let entry =
        |samples: &Vec<&Sample>| Some(folder.as_ref()?.join(fingerprint(dataset, samples)?));
    let entries: Vec<_> = classes.values().map(entry).collect();
    let missing = classes
        .values()
        .zip(&entries)
        .filter(|(_, entry)| !entry.as_deref().is_some_and(Path::exists));
    if let count @ 1.. = missing.map(|(samples, _)| samples.len()).sum() {
        progress.begin("learning the examples", count);
    }

    for ((label, samples), entry) in classes.iter().zip(&entries) {
        let length = samples.len() * record_length(width);
        let records = match entry.as_deref().and_then(|entry| read(entry, length)) {
            Some(records) => records,
            None => {
                let record = |sample: &&Sample| {
                    record(model, dataset, sample, width).inspect(|_| progress.step())
                };
                let records = samples.par_iter().map(record).collect::<Result<Vec<_>>>()?.concat();
                entry.iter().for_each(|entry| write(entry, &records));
                records
            }
        };
        let lesson = lesson(samples, &records, width);
        if lesson.views.is_empty() {
            let problem = format!("every example of {label:?} is blank or has no depth");
            return Err(Error::dataset(&dataset.path, problem));
        }
        sink(lesson)?;
    }

    let current: HashSet<_> = entries.iter().flatten().collect();
    let stored = folder.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    for stale in
        stored.filter(|file| !current.contains(&file.path()) && file.file_name().len() == 64)
    {
        let _ = std::fs::remove_file(stale.path());
    }
    Ok(())
}

/// A record is two sizes in metres (0 for none), then the two embeddings; all 0 for dead input.
fn record_length(width: usize) -> usize {
    2 + 2 * width
}

fn record(model: &Model, dataset: &Dataset, sample: &Sample, width: usize) -> Result<Vec<f16>> {
    let view = dataset.load(sample)?;
    let mirrored = augment(&view, &AugmentSpec::default(), &model.metadata().input, 1, 0)?;
    let mut values = size_m(model, &view.subject()?).unwrap_or_default().to_vec();
    for view in [&view, &mirrored] {
        values
            .extend(model.answer(&view.subject()?, Spread::Serial)?.unwrap_or_default().embedding);
    }
    if values.len() != record_length(width) {
        let name = view.frame.name.as_deref().unwrap_or("an example");
        log::warn!("{name} is left out: its colour is blank or it has no depth");
        values = vec![0.0; record_length(width)];
    }
    Ok(values.into_iter().map(f16::from_f32).collect())
}

fn lesson(samples: &[&Sample], records: &[f16], width: usize) -> Lesson {
    let grouped = samples.iter().any(|sample| sample.group != samples[0].group);
    let example = |(index, record): (usize, &[f16])| {
        let own = samples[index].group.as_ref().filter(|_| grouped);
        let first = own.and_then(|own| samples.iter().position(|s| s.group.as_ref() == Some(own)));
        let embeddings =
            [&record[2..2 + width], &record[2 + width..]].map(|half| half.to_f32_vec());
        let size_m = Some([record[0], record[1]].map(f16::to_f32)).filter(|size| size[1] > 0.0);
        let alive = embeddings[0].iter().any(|&value| value != 0.0);
        alive.then_some(Example { embeddings, size_m, group: first.unwrap_or(index) })
    };
    Lesson {
        width,
        views: records.chunks(record_length(width)).enumerate().filter_map(example).collect(),
    }
}

/// One folder for each data set, model and arithmetic.
fn cache_folder(model: &Model, dataset: &Dataset) -> Option<PathBuf> {
    let (path, checksum) = (dataset.path.canonicalize().ok()?, model.checksum());
    let key = format!("{path:?} {checksum} {} {}", model.precision(), env!("CARGO_PKG_VERSION"));
    let folder = files::cache_folder().ok()?.join("taught").join(files::sha256(key.as_bytes()));
    (!checksum.is_empty()).then_some(folder)
}

/// Changes whenever one of the samples' files, or the calibration, does.
fn fingerprint(dataset: &Dataset, samples: &[&Sample]) -> Option<String> {
    let mut text = format!("{:?} {:?}", dataset.calibration, dataset.fallback);
    for sample in samples {
        let Pixels::Files(files) = &sample.pixels else { return None };
        for path in files.paths() {
            let stat = path.metadata().ok()?;
            let stamps = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
            write!(text, " {:?} {} {} {stamps:?}", path.file_name(), stat.ino(), stat.len())
                .ok()?;
        }
    }
    Some(files::sha256(text.as_bytes()))
}

/// An entry is its records, then their SHA-256. A damaged one is as good as none.
fn read(entry: &Path, length: usize) -> Option<Vec<f16>> {
    let bytes = files::read(entry, MAX_MODEL_BYTES).ok()?;
    let (records, checksum) = bytes.split_at_checked(length * size_of::<f16>())?;
    (checksum == files::sha256(records).as_bytes()).then(|| bytemuck::pod_collect_to_vec(records))
}

fn write(entry: &Path, records: &[f16]) {
    let records: &[u8] = bytemuck::cast_slice(records);
    if let Err(error) =
        files::write_with_folders(entry, &[records, files::sha256(records).as_bytes()].concat())
    {
        log::warn!("{error}; the examples will be learned again next time");
    }
}
