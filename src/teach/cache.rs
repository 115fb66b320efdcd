//! Embeddings on disk, so that only new examples go through the network. All of it can be remade.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use half::f16;

use crate::dataset::{Dataset, Pixels, Sample};
use crate::model::MAX_MODEL_BYTES;
use crate::{Model, files};

/// A link to the data set that the entries beside it are of.
const SOURCE: &str = "source";

/// The entries of one data set, for one model and arithmetic.
pub(super) struct Cache {
    folder: PathBuf,
    source: PathBuf,
}

impl Cache {
    pub fn of(model: &Model, dataset: &Dataset) -> Option<Self> {
        let (source, checksum) = (dataset.path.canonicalize().ok()?, model.checksum());
        let version = env!("CARGO_PKG_VERSION");
        let key = format!("{source:?} {checksum} {} {version}", model.precision());
        let folder = files::cache_folder().ok()?.join("taught").join(files::sha256(key.as_bytes()));
        (!checksum.is_empty()).then_some(Self { folder, source })
    }

    pub fn holds(&self, entry: &str) -> bool {
        self.folder.join(entry).exists()
    }

    /// An entry is its values, then their SHA-256. A damaged one is as good as none.
    pub fn read(&self, entry: &str, length: usize) -> Option<Vec<f16>> {
        let bytes = files::read(&self.folder.join(entry), MAX_MODEL_BYTES).ok()?;
        let (values, checksum) = bytes.split_at_checked(length * size_of::<f16>())?;
        (checksum == files::sha256(values).as_bytes()).then(|| bytemuck::pod_collect_to_vec(values))
    }

    /// The checksum stands in for waiting on the disk, which is slow on a board's card.
    pub fn write(&self, entry: &str, values: &[f16]) {
        let (values, path) = (bytemuck::cast_slice::<_, u8>(values), self.folder.join(entry));
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| fs::write(&path, [values, files::sha256(values).as_bytes()].concat()));
        if let Err(error) = written {
            let _ = fs::remove_file(&path);
            let path = path.display();
            log::warn!("cannot write {path}: {error}; these examples will be learned again");
        }
    }

    /// Deletes every other entry and, the first time, the entries of data sets that are gone.
    pub fn keep_only(&self, entries: HashSet<&str>) {
        for path in listed(&self.folder) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name != SOURCE && !entries.contains(&*name) {
                let _ = fs::remove_file(&path);
            }
        }
        if std::os::unix::fs::symlink(&self.source, self.folder.join(SOURCE)).is_ok() {
            for other in listed(files::folder_of(&self.folder)) {
                if other.join(SOURCE).is_symlink() && !other.join(SOURCE).exists() {
                    let _ = fs::remove_dir_all(other);
                }
            }
        }
    }
}

fn listed(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The name of an entry. It changes whenever one of the samples' files, or the calibration, does.
pub(super) fn fingerprint(dataset: &Dataset, samples: &[&Sample]) -> Option<String> {
    let mut text = format!("{:?} {:?}", dataset.calibration, dataset.fallback);
    for sample in samples {
        let Pixels::Files(files) = &sample.pixels else { return None };
        for path in files.paths() {
            write!(text, " {} {:?}", path.file_name()?.display(), files::stamp(path)?).ok()?;
        }
    }
    Some(files::sha256(text.as_bytes()))
}
