//! Which files and folders are recordings, by their names.

use std::path::{Path, PathBuf};

use image::ImageFormat;

use crate::files::{is_hidden, read_long_text};

const MAX_METADATA_BYTES: u64 = 64 << 20;

/// Whether `path` is named as a recording, or is the folder of a ROS 2 bag.
pub(crate) fn holds_recording(path: &Path) -> bool {
    if path.is_dir() { !splits(path).is_empty() } else { is_recording(path) }
}

/// Whether a file is named as a recording.
pub(crate) fn is_recording(path: &Path) -> bool {
    has_extension(&without_zstd(path), &["bag", "db3", "mcap"])
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|own| known.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// The name that a file had before rosbag2 packed it whole.
fn without_zstd(path: &Path) -> PathBuf {
    if has_extension(path, &["zstd", "zst"]) { path.with_extension("") } else { path.into() }
}

/// The files of the ROS 2 bag in `folder`, in order. A recorder that is killed never writes
/// `metadata.yaml`; its folder holds only `NAME_0.mcap`, `NAME_1.mcap` and so on.
pub(super) fn splits(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let (mut files, others): (Vec<_>, Vec<_>) =
        entries.filter(|path| !is_hidden(path)).partition(|path| is_recording(path));
    // `ros2 bag play` leaves the unpacked file beside the packed one.
    files.retain(|path| *path == without_zstd(path) || !without_zstd(path).exists());
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    let bag_name = |path: &PathBuf| {
        let stem =
            without_zstd(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        stem.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned()
    };
    if let Ok(metadata) = read_long_text(&folder.join("metadata.yaml"), MAX_METADATA_BYTES) {
        // Another recording may have been put beside the bag's own.
        let is_listed = |path: &&PathBuf| {
            let name =
                without_zstd(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
            metadata
                .split([' ', '/', '\n', '\r', '"', '\''])
                .any(|word| word.trim_end_matches(".zstd") == name)
        };
        if let Some(name) = files.iter().find(is_listed).map(bag_name) {
            files.retain(|path| bag_name(path) == name || is_listed(&path));
        }
        return files;
    }
    // It takes two images to make it a folder of frames instead.
    let images = others.iter().filter(|path| path.is_dir() || ImageFormat::from_path(path).is_ok());
    let is_one_bag =
        |[a, b]: &[PathBuf; 2]| bag_name(a) == bag_name(b) && bag_name(a).ends_with('_');
    if images.count() < 2 && files.array_windows().all(is_one_bag) { files } else { Vec::new() }
}
