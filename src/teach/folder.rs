//! Adding views to a folder of examples, whole or not at all.

mod forgotten;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use forgotten::{Forgotten, RESTORABLE_DAYS};
use serde_json::json;
use walkdir::WalkDir;

use crate::dataset::names::{folder_name, label_of, lesson_target, tidy_label};
use crate::dataset::{Sample, Split, View, folders, index};
use crate::error::Hint;
use crate::files::{folder_of, is_hidden};
use crate::frame::Target;
use crate::source::find_frames;
use crate::{Error, Result, Threads};

/// The most classes in a taught folder.
const MAX_TAUGHT_CLASSES: usize = 1000;
/// The files of a view, after its number.
const PARTS: [&str; 4] = ["color.png", "depth.png", "mask.png", "intrinsic.json"];
/// Where a change is made ready. It is hidden, so no reader looks inside.
const PENDING: &str = ".fathom-pending";
/// The kinds of file that people and file managers leave about.
const NOTES: [&str; 5] = ["md", "txt", "json", "db", "ini"];

/// A data set of one sub-folder a label, which teaching adds to.
///
/// Each lesson is a folder inside its label's. It takes its name only when all of it is on the
/// disk, so a crash or a full disk leaves the folder as it was.
#[derive(Clone, Debug)]
pub struct TaughtFolder {
    path: PathBuf,
}

/// Views that have been stored, removed or restored.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Lesson {
    /// Their label, as it is stored.
    pub label: String,
    /// How many there are.
    pub views: usize,
}

impl TaughtFolder {
    /// The folder at `path`. The first lesson makes it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Whether `path` is a folder with no files but hidden ones and notes.
    pub(crate) fn is_empty(path: &Path) -> bool {
        let is_note = |path: &Path| {
            path.extension().is_none_or(|kind| NOTES.iter().any(|note| kind == *note))
        };
        let walk = WalkDir::new(path).follow_links(true).into_iter();
        let mut seen = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
        seen.all(|entry| {
            entry.is_ok_and(|entry| entry.file_type().is_dir() || is_note(entry.path()))
        })
    }

    /// Whether its lessons are of objects or of places, if it has any.
    pub fn target(&self) -> Option<Target> {
        let lessons = self.entries().ok()?.filter_map(|class| class.read_dir().ok()).flatten();
        lessons.flatten().find_map(|entry| lesson_target(entry.file_name().to_str()?))
    }

    /// Refuses what [`Self::add`] would, before any views have been taken.
    pub fn check(&self, label: &str, target: Target) -> Result<()> {
        let label = tidy_label(label)?;
        if !self.path.try_exists().map_err(Error::io("open", &self.path))? {
            return Ok(());
        }
        let classes = self.classes()?;
        let problem = if self.target().is_some_and(|own| own != target) {
            "objects and places cannot share a folder".hint("teach this into another")
        } else if classes.len() >= MAX_TAUGHT_CLASSES && !classes.iter().any(|c| names(c, &label)) {
            format!("it is at the limit of {MAX_TAUGHT_CLASSES} classes").hint("forget one first")
        } else if self.is_split(&classes)? {
            "it is split for training and testing".hint("name its `train` folder")
        } else if self.has_loose_images()? {
            "it holds images with no label".hint("name a new folder, or one with a folder a label")
        } else {
            return Ok(());
        };
        Err(Error::dataset(&self.path, problem))
    }

    /// Stores `views` under `label`. Once it has returned they survive a loss of power.
    pub fn add(&self, label: &str, target: Target, views: &[View]) -> Result<Lesson> {
        self.add_on(Threads::CURRENT_POOL, label, target, views)
    }

    /// As [`Self::add`], encoding the pictures on `threads`.
    pub fn add_on(
        &self,
        threads: Threads,
        label: &str,
        target: Target,
        views: &[View],
    ) -> Result<Lesson> {
        let label = tidy_label(label)?;
        if views.is_empty() {
            return Err(Error::teach(format!("there are no views of {label:?} to store")));
        }
        let files =
            Vec::from_iter(threads.map(views.iter().enumerate(), files_of).into_iter().flatten());
        fs::create_dir_all(&self.path).map_err(Error::io("create", &self.path))?;
        self.change(|pending| {
            self.check(&label, target)?;
            let known = self.classes()?.into_iter().find(|class| names(class, &label));
            let class = known.clone().unwrap_or_else(|| self.path.join(folder_name(&label)));
            let store = || {
                let (name, lesson) = (lesson_name(target), pending.join("lesson"));
                fs::create_dir(&lesson)?;
                files.iter().try_for_each(|(name, bytes)| fs::write(lesson.join(name), bytes))?;
                files.iter().try_for_each(|(name, _)| sync(&lesson.join(name)))?;
                sync(&lesson)?;
                if known.is_none() {
                    // This fails where the file system takes `Mug` and `mug` for one name.
                    fs::create_dir(&class)?;
                }
                fs::rename(lesson, class.join(name))?;
                [&class, &self.path, folder_of(&self.path)].into_iter().try_for_each(sync)
            };
            store().map_err(Error::io("store the views in", &class))
        })?;
        Ok(Lesson { label, views: views.len() })
    }

    /// Runs `work` with the folder locked against other teachers, and with an empty place in it.
    fn change<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let lock = File::open(&self.path).map_err(Error::io("open", &self.path))?;
        lock.lock().map_err(Error::io("lock", &self.path))?;
        let pending = self.path.join(PENDING);
        // With the lock held, whatever is there was left by a teacher that died.
        let _ = fs::remove_dir_all(&pending);
        fs::create_dir(&pending).map_err(Error::io("write in", &self.path))?;
        let outcome = work(&pending);
        let _ = fs::remove_dir_all(&pending);
        self.delete_expired();
        outcome
    }

    fn entries(&self) -> Result<impl Iterator<Item = PathBuf>> {
        let entries = self.path.read_dir().map_err(Error::io("open the folder", &self.path))?;
        Ok(entries.flatten().map(|entry| entry.path()).filter(|path| !is_hidden(path)))
    }

    /// The folder of each label.
    fn classes(&self) -> Result<Vec<PathBuf>> {
        let mut classes: Vec<_> = self.entries()?.filter(|path| path.is_dir()).collect();
        if index::find(&self.path)?.is_some() {
            let problem =
                "its index.csv gives its labels".hint("edit that, or name another folder");
            return Err(Error::dataset(&self.path, problem));
        }
        classes.sort();
        Ok(classes)
    }

    fn is_split(&self, classes: &[PathBuf]) -> Result<bool> {
        let may_be = classes.iter().any(|class| Split::from_name(&label_at(class)).is_some());
        Ok(may_be && folders::read(&self.path)?.iter().any(|sample| sample.split.is_some()))
    }

    fn has_loose_images(&self) -> Result<bool> {
        let frames = find_frames(&self.path, 1)?;
        Ok(frames.iter().any(|files| files.washington_name().is_none()))
    }
}

/// The names and contents of one view's files.
fn files_of((index, view): (usize, &View)) -> Vec<(String, Vec<u8>)> {
    let (frame, calibration) = (&view.frame, view.frame.calibration);
    let mut stated = json!({"width": frame.bounds().width(), "height": frame.bounds().height()});
    if let Some(pinhole) = calibration.intrinsics {
        stated["intrinsic_matrix"] =
            json!([pinhole.fx, 0, 0, 0, pinhole.fy, 0, pinhole.cx, pinhole.cy, 1]);
        if !pinhole.distortion.is_none() {
            let (model, coefficients) = pinhole.distortion.parts();
            stated["distortion_model"] = model.into();
            stated["distortion_coefficients"] = coefficients.into();
        }
    }
    if let Some(scale) = calibration.depth_scale {
        stated["depth_scale"] = scale.units_per_metre().into();
    }
    let known = calibration != Default::default();
    let contents = [
        Some(frame.color().to_png()),
        Some(frame.depth().to_png()),
        view.mask.as_ref().map(|mask| mask.to_png()),
        known.then(|| format!("{stated}\n").into_bytes()),
    ];
    let file = |(part, bytes): (_, Option<_>)| Some((format!("{:02}-{part}", index + 1), bytes?));
    PARTS.into_iter().zip(contents).filter_map(file).collect()
}

fn lesson_name(target: Target) -> String {
    format!(
        "{}-{}",
        if target == Target::Scene { "place" } else { "object" },
        unique_name(now_ms())
    )
}

fn unique_name(time_ms: u64) -> String {
    format!("{time_ms:013}-{:08x}", rand::random::<u32>())
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Whether a sample shows an object or a place, if teaching stored it.
pub(super) fn lesson_of(sample: &Sample) -> Option<Target> {
    lesson_target(sample.group.as_ref()?.rsplit('/').next()?)
}

fn label_at(class: &Path) -> String {
    label_of(&class.file_name().unwrap_or_default().to_string_lossy())
}

fn names(class: &Path, label: &str) -> bool {
    label_at(class) == label
}

fn sync(path: &Path) -> std::io::Result<()> {
    File::open(path)?.sync_all()
}
