//! Labelled frames and their splits.

mod augment;
pub(crate) mod folders;
mod groups;
pub(crate) mod index;
#[cfg(feature = "workstation")]
mod mat;
pub(crate) mod names;
#[cfg(feature = "workstation")]
mod nyu;
#[cfg(feature = "workstation")]
mod protocols;
mod simulated;
mod unreadable;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use augment::augment;
#[cfg(feature = "workstation")]
pub use protocols::{Protocol, Trial, TrialOptions};
use unicode_normalization::UnicodeNormalization;
pub(crate) use unreadable::warn_left_out;

use crate::error::Hint;
use crate::frame::{Calibration, Frame, Mask, Subject};
use crate::source::FrameFiles;
use crate::{Error, Result, Threads};

/// What a sample is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Learning.
    Train,
    /// Choosing among what was learned.
    Validation,
    /// Measuring.
    Test,
}

impl Split {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

/// A sample's pixels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct View {
    /// The images.
    pub frame: Frame,
    /// The object's pixels, where they are known.
    pub mask: Option<Mask>,
}

impl View {
    /// A frame, and the object's pixels in it where they are known.
    pub fn new(frame: Frame, mask: Option<Mask>) -> Self {
        Self { frame, mask }
    }

    /// A copy of an object with a margin around it, its calibration moved to match.
    pub fn around(subject: &Subject) -> Result<Self> {
        let (rect, whole) = (subject.rect(), subject.frame());
        let crop = rect.grown(rect.width().max(rect.height()) / 5, whole.bounds());
        let (inside, dx, dy) = (subject.foreground()?, rect.x0 - crop.x0, rect.y0 - crop.y0);
        let mask = Mask::from_fn(crop.width(), crop.height(), |x, y| {
            let (x, y) = (x.wrapping_sub(dx), y.wrapping_sub(dy));
            x < rect.width() && y < rect.height() && inside[(x, y)]
        });
        Ok(Self { frame: whole.crop(crop)?, mask: Some(mask) })
    }

    /// The view as something to recognise.
    pub fn subject(&self) -> Result<Subject<'_>> {
        Subject::new(&self.frame, self.frame.bounds(), self.mask.as_ref())
    }
}

/// Where a sample's pixels are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pixels {
    /// In image files.
    Files(FrameFiles),
    /// In memory.
    Memory(Arc<View>),
}

/// One labelled view.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Where its pixels are.
    pub pixels: Pixels,
    /// Its class.
    pub label: String,
    /// What it is for, where the data set says.
    pub split: Option<Split>,
    /// The room or object instance. Samples of one group are held out together.
    pub group: Option<String>,
}

impl Sample {
    /// A sample of no split and no group.
    pub fn new(pixels: Pixels, label: impl Into<String>) -> Self {
        Self { pixels, label: label.into(), split: None, group: None }
    }

    /// The same for every copy of a sample, and for no other.
    pub(crate) fn identity(&self) -> String {
        match &self.pixels {
            Pixels::Files(files) => format!("{files:?}"),
            Pixels::Memory(view) => format!("{:p}", Arc::as_ptr(view)),
        }
    }
}

/// Labelled views, read when they are needed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dataset {
    /// The folder, for messages.
    pub path: PathBuf,
    /// The samples, in a stable order.
    pub samples: Vec<Sample>,
    /// Takes the place of what the files say.
    pub calibration: Calibration,
    /// Stands in where the files say nothing.
    pub fallback: Calibration,
}

impl Dataset {
    /// A data set of the given samples.
    pub fn new(path: impl Into<PathBuf>, samples: Vec<Sample>) -> Self {
        let none = Calibration::default();
        Self { path: path.into(), samples, calibration: none, fallback: none }
    }

    /// Opens a folder with an `index.csv`, one sub-folder a label, or the Washington, SUN RGB-D or
    /// NYU V2 layout. `path` may also be the CSV or `.mat` file itself, or `sim` for simulated objects.
    pub fn open(path: &Path, threads: Threads) -> Result<Self> {
        if path.as_os_str() == "sim" {
            return Ok(Self::simulated_splits(threads));
        }
        Self::open_with(path, folders::read, threads)
    }

    /// Opens a folder, leaving out with a warning the images that lack their partners.
    pub(crate) fn open_paired(path: &Path, threads: Threads) -> Result<Self> {
        Self::open_with(path, folders::read_paired, threads)
    }

    #[cfg_attr(not(feature = "workstation"), allow(unused_variables))]
    fn open_with(
        path: &Path,
        read_folders: fn(&Path) -> Result<Vec<Sample>>,
        threads: Threads,
    ) -> Result<Self> {
        if let Some(file) = nyu_file(path) {
            #[cfg(feature = "workstation")]
            return nyu::read(&file, threads);
            #[cfg(not(feature = "workstation"))]
            return Err(Error::lacks_feature(file.display(), "workstation"));
        }
        let samples = match index::find(path)? {
            Some(index) => index::read(&index)?,
            None => read_folders(path)?,
        };
        if samples.is_empty() {
            let problem = "no samples".hint(
                "it needs an index.csv with the columns color, depth and label, or a \
                 sub-folder of colour and depth images for each label",
            );
            return Err(Error::dataset(path, problem));
        }
        let (dataset, mut seen) = (Self::new(path, samples), HashMap::new());
        for label in dataset.labels() {
            let plain: String = label.trim_end_matches('.').to_lowercase().nfkc().collect();
            if let Some(other) = seen.insert(plain, label.clone()) {
                log::warn!("the labels {other:?} and {label:?} are two classes; is one misspelt?");
            }
        }
        Ok(dataset)
    }

    /// The samples of one split, or all of them where the data set has no splits.
    pub fn split(&self, split: Split) -> Result<Self> {
        let part = self.filter(|sample| sample.split.is_none_or(|own| own == split));
        if part.samples.is_empty() {
            let name = format!("{split:?}").to_lowercase();
            return Err(Error::dataset(&self.path, format!("no sample has the split `{name}`")));
        }
        Ok(part)
    }

    /// The samples that `keep` accepts.
    pub fn filter(&self, mut keep: impl FnMut(&Sample) -> bool) -> Self {
        let samples = self.samples.iter().filter(|sample| keep(sample)).cloned().collect();
        Self { samples, path: self.path.clone(), ..*self }
    }

    /// Washington crops with each instance as a class, and each of its videos as a group.
    pub fn by_instance(&self) -> Option<Self> {
        let mut relabelled = self.clone();
        for sample in &mut relabelled.samples {
            let Pixels::Files(files) = &sample.pixels else { return None };
            let video = files.washington_name()?.rsplit_once('_')?.0.into();
            sample.label = sample.group.replace(video)?;
        }
        Some(relabelled)
    }

    /// The labels, sorted.
    pub fn labels(&self) -> Vec<String> {
        let labels: BTreeSet<_> = self.samples.iter().map(|sample| &sample.label).collect();
        labels.into_iter().cloned().collect()
    }

    /// The files that it is read from: its index, and its samples' images and calibration.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let index = nyu_file(&self.path).or_else(|| index::find(&self.path).ok()?);
        let files = self.samples.iter().filter_map(|sample| match &sample.pixels {
            Pixels::Files(files) => Some(files.paths().cloned()),
            Pixels::Memory(_) => None,
        });
        index.into_iter().chain(files.flatten())
    }

    /// Reads a sample's pixels, on this thread.
    pub fn load(&self, sample: &Sample) -> Result<Arc<View>> {
        match &sample.pixels {
            Pixels::Memory(view) => Ok(view.clone()),
            Pixels::Files(files) => {
                let mut frame = files.read(self.calibration, Threads::ONE)?;
                frame.calibration = frame.calibration.or(self.fallback);
                frame.name = Some(files.color.display().to_string());
                Ok(Arc::new(View { mask: files.read_mask(&frame)?, frame }))
            }
        }
    }
}

const NYU_FILE: &str = "nyu_depth_v2_labeled.mat";

/// NYU Depth V2's labelled file at or in `path`, if there is one.
fn nyu_file(path: &Path) -> Option<PathBuf> {
    let is_mat = |path: &PathBuf| {
        path.extension().is_some_and(|e| e.eq_ignore_ascii_case("mat")) && path.is_file()
    };
    let unindexed = !path.join("index.csv").exists();
    [path.into(), path.join(NYU_FILE)].into_iter().find(is_mat).filter(|_| unindexed)
}
