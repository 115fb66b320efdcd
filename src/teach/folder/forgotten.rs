//! Forgetting a label, and bringing it back.
//!
//! Each forgetting moves the label's folder into one of its own in `.forgotten`, named by its time.
//! Only age removes one, so no number of later ones can push it out.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use walkdir::WalkDir;

use super::{
    Lesson, PARTS, TaughtFolder, label_at, lesson_target, names, now_ms, sync, unique_name,
};
use crate::dataset::names::tidy_label;
use crate::error::Hint;
use crate::files::folder_of;
use crate::frame::Target;
use crate::source::find_frames;
use crate::{Error, Result};

/// For how many days a forgotten label can be restored: long enough to outlast a holiday.
pub const RESTORABLE_DAYS: u64 = 30;
const KEPT: Duration = Duration::from_hours(24 * RESTORABLE_DAYS);
/// The start of 2026. An earlier time is from a board whose clock was not set, and gives no age.
const CLOCK_SET_MS: u64 = 1_767_225_600_000;
const FORGOTTEN: &str = ".forgotten";

/// A label that was forgotten, and can be restored.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Forgotten {
    /// Its label.
    pub label: String,
    /// Tells it from other times that the label was forgotten.
    pub id: String,
    /// When, in milliseconds on the system clock.
    pub forgotten_ms: u64,
    #[serde(skip)]
    folder: PathBuf,
}

impl Forgotten {
    /// How many views it has.
    pub fn views(&self) -> usize {
        count_views(&self.folder)
    }
}

impl TaughtFolder {
    /// Removes a label. [`Self::restore`] brings it back, for at least [`RESTORABLE_DAYS`].
    pub fn forget(&self, label: &str) -> Result<Lesson> {
        let label = tidy_label(label)?;
        let views = self.change(|_| {
            let (own, others): (Vec<_>, _) =
                self.classes()?.into_iter().partition(|class| names(class, &label));
            if own.is_empty() {
                let labels: Vec<_> = others.iter().take(20).map(|class| label_at(class)).collect();
                let problem = format!("it has no folder for {label:?}; it has {labels:?}");
                return Err(Error::dataset(&self.path, problem));
            }
            // It must sort after the others, even if the clock has gone back.
            let after = self.forgettings().first().map_or(0, |(time_ms, _)| time_ms + 1);
            let to = self.path.join(FORGOTTEN).join(unique_name(now_ms().max(after)));
            let views = own.iter().map(|class| count_views(class)).sum();
            for class in &own {
                let remove = || {
                    fs::create_dir_all(&to)?;
                    move_into(class, &to)?;
                    [&to, folder_of(&to), &self.path].into_iter().try_for_each(sync)
                };
                remove().map_err(Error::io("remove", class))?;
            }
            Ok(views)
        })?;
        Ok(Lesson { label, views })
    }

    /// What can be restored, the last that was forgotten first.
    pub fn forgotten(&self) -> Vec<Forgotten> {
        let classes = |(forgotten_ms, entry): (u64, PathBuf)| {
            let id = entry.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_class = |path: &PathBuf| path.is_dir() || path.is_symlink();
            listed(&entry).into_iter().filter(is_class).map(move |folder| Forgotten {
                label: label_at(&folder),
                id: id.clone(),
                forgotten_ms,
                folder,
            })
        };
        self.forgettings().into_iter().flat_map(classes).collect()
    }

    /// Brings back a label as it was when it was last forgotten, or at the time that has this `id`.
    /// Views that have been taught under the label since then stay.
    pub fn restore(&self, label: &str, id: Option<&str>) -> Result<Lesson> {
        let label = tidy_label(label)?;
        let views = self.change(|_| {
            let mut own = self.forgotten();
            own.retain(|one| one.label == label && id.is_none_or(|id| one.id == id));
            let Some(newest) = own.first() else {
                let with = id.map(|id| format!(" with the id {id}")).unwrap_or_default();
                let problem = format!("nothing that it has forgotten is called {label:?}{with}");
                return Err(Error::dataset(&self.path, problem));
            };
            let mut views = 0;
            for Forgotten { folder, id, .. } in own.iter().filter(|one| one.id == newest.id) {
                let target = listed(folder).iter().find_map(|lesson| target_at(lesson));
                self.check(&label, target.or(self.target()).unwrap_or(Target::Object))?;
                let taught_since = self.classes()?.into_iter().find(|class| names(class, &label));
                if folder.is_symlink() && taught_since.is_some() {
                    let problem = format!("{label:?} was a link")
                        .hint(format!("forget the new {label:?} first"));
                    return Err(Error::dataset(&self.path, problem));
                }
                let restore = || {
                    let counted = match taught_since {
                        Some(class) => merge(folder, &class, id)?,
                        None => count_views(&move_into(folder, &self.path)?),
                    };
                    let _ = fs::remove_dir(folder_of(folder));
                    sync(&self.path).map(|()| counted)
                };
                views += restore().map_err(Error::io("restore", folder))?;
            }
            Ok(views)
        })?;
        Ok(Lesson { label, views })
    }

    /// Deletes the lessons that were forgotten long ago. A folder with anything else in it stays.
    pub(super) fn delete_expired(&self) {
        let expired = CLOCK_SET_MS..now_ms().saturating_sub(KEPT.as_millis() as u64);
        for (time_ms, entry) in self.forgettings() {
            if expired.contains(&time_ms) && listed(&entry).iter().all(|c| is_all_lessons(c)) {
                let _ = fs::remove_dir_all(entry);
            }
        }
    }

    /// The time and the folder of each forgetting, newest first.
    fn forgettings(&self) -> Vec<(u64, PathBuf)> {
        let timed = |entry: PathBuf| {
            let (time_ms, _) = entry.file_name()?.to_str()?.split_once('-')?;
            Some((time_ms.parse().ok().filter(|_| time_ms.len() == 13)?, entry))
        };
        listed(&self.path.join(FORGOTTEN)).into_iter().rev().filter_map(timed).collect()
    }
}

/// Moves a forgotten folder's lessons into `class`, and counts its views. Whatever else it holds
/// goes in as one sub-folder, so that no file and no calibration takes the place of another.
fn merge(folder: &Path, class: &Path, id: &str) -> io::Result<usize> {
    let views = count_views(folder);
    for lesson in listed(folder).into_iter().filter(|entry| target_at(entry).is_some()) {
        if !class.join(lesson.file_name().unwrap_or_default()).exists() {
            move_into(&lesson, class)?;
        }
    }
    if fs::remove_dir(folder).is_err() {
        fs::rename(folder, class.join(format!("restored-{id}")))?;
    }
    sync(class).map(|()| views)
}

fn move_into(entry: &Path, folder: &Path) -> io::Result<PathBuf> {
    let to = folder.join(entry.file_name().unwrap_or_default());
    fs::rename(entry, &to).map(|()| to)
}

fn listed(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn target_at(lesson: &Path) -> Option<Target> {
    lesson_target(lesson.file_name()?.to_str()?)
}

/// A damaged class is the likeliest to be forgotten, so it counts as empty and stops nothing.
fn count_views(class: &Path) -> usize {
    find_frames(class, usize::MAX).map_or(0, |frames| frames.len())
}

/// Whether a label's folder holds nothing but files named as [`TaughtFolder::add`] names them.
fn is_all_lessons(class: &Path) -> bool {
    let is_part =
        |(number, part): (&str, &str)| number.parse::<u16>().is_ok() && PARTS.contains(&part);
    class.is_dir()
        && WalkDir::new(class).min_depth(1).into_iter().all(|entry| {
            entry.is_ok_and(|entry| match entry.depth() {
                1 => target_at(entry.path()).is_some(),
                _ => entry.file_name().to_string_lossy().split_once('-').is_some_and(is_part),
            })
        })
}
