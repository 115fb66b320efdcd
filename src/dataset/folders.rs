//! Data sets that are labelled by where their files lie.

use std::path::Path;

use walkdir::WalkDir;

use super::names::{label_of, lesson_target};
use super::{Pixels, Sample, Split, warn_left_out};
use crate::error::Hint;
use crate::files::{folder_of, is_hidden, read_text};
use crate::source::{Folders, FrameFiles, find_frames};
use crate::{Error, Result};

pub(crate) fn read(root: &Path) -> Result<Vec<Sample>> {
    samples(root, &find_frames(root, usize::MAX)?)
}

/// As [`read`], but an image with no partner costs only its own view.
pub(super) fn read_paired(root: &Path) -> Result<Vec<Sample>> {
    let error = match find_frames(root, usize::MAX) {
        Ok(frames) => return samples(root, &frames),
        Err(error) => error,
    };
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    let images = files.filter(|entry| image::ImageFormat::from_path(entry.path()).is_ok());
    let mut frames: Vec<_> =
        images.filter_map(|entry| find_frames(entry.path(), 0).ok()).flatten().collect();
    if frames.is_empty() {
        return Err(error);
    }
    warn_left_out(&error);
    let mut folders = Folders::default();
    for files in &mut frames {
        files.intrinsic = folders.intrinsic(&files.color, &files.depth, root)?;
    }
    samples(root, &frames)
}

fn samples(root: &Path, frames: &[FrameFiles]) -> Result<Vec<Sample>> {
    let first = |files| match &folders_between(root, files)[..] {
        // Someone has taught the label `test`.
        [_, lesson, ..] if lesson_target(lesson).is_some() => None,
        folders => Split::from_name(folders.first()?),
    };
    // One folder called `train` among others is a label.
    let by_split = frames.iter().all(|files| first(files).is_some());
    frames.iter().map(|files| sample(root, files, first(files).filter(|_| by_split))).collect()
}

fn sample(root: &Path, files: &FrameFiles, split: Option<Split>) -> Result<Sample> {
    let (label, group) = if let Some(folder) = files.sun_folder() {
        let path = folder.join("scene.txt");
        match read_text(&path)?.trim() {
            "" => return Err(Error::input(&path, "it is empty, and should name the scene")),
            scene => (scene.into(), None),
        }
    } else if let Some((category, instance)) = files.washington_name().and_then(washington_instance)
    {
        (category.into(), Some(instance.into()))
    } else {
        let folders = folders_between(root, files);
        let [label, within @ ..] = &folders[usize::from(split.is_some())..] else {
            let image = files.color.display();
            let problem =
                format!("{image} has no label").hint("move it into a folder named for one");
            return Err(Error::dataset(root, problem));
        };
        (label_of(label), within.first().map(|instance| format!("{label}/{instance}")))
    };
    Ok(Sample { pixels: Pixels::Files(files.clone()), label, split, group })
}

/// The folders below `root` that hold both the colour and the depth image.
fn folders_between(root: &Path, files: &FrameFiles) -> Vec<String> {
    let below = |image| folder_of(image).strip_prefix(root).unwrap_or(Path::new("")).iter();
    let shared = below(&files.color).zip(below(&files.depth)).take_while(|(a, b)| a == b);
    shared.map(|(name, _)| name.to_string_lossy().into()).collect()
}

/// The category and instance of `category_instance_video_frame`.
fn washington_instance(name: &str) -> Option<(&str, &str)> {
    fn before_number(name: &str) -> Option<&str> {
        name.rsplit_once('_').filter(|(_, n)| n.parse::<u32>().is_ok()).map(|(before, _)| before)
    }
    let instance = before_number(before_number(name)?)?;
    Some((before_number(instance)?, instance))
}
