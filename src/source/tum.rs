//! The TUM layout: `rgb.txt` and `depth.txt` list each image with its own stamp.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::files::above;
use super::pairing::lower_name;
use crate::files::{folder_of, read_long_text};
use crate::{Error, Result};

const LISTS: [&str; 2] = ["rgb.txt", "depth.txt"];
const MAX_LIST_BYTES: u64 = 64 << 20;
/// Images pair within this many seconds, as in the data set's own tool.
const TOLERANCE_S: f64 = 0.02;

/// The folder with the lists, where `image` is in this layout.
pub(super) fn root(image: &Path) -> Option<PathBuf> {
    let folder = above(folder_of(image));
    LISTS.iter().all(|list| folder.join(list).is_file()).then_some(folder)
}

pub(super) struct Lists {
    /// Each colour image's stamp in seconds, by the names of its folder and file.
    color: HashMap<[String; 2], f64>,
    /// The depth images that exist, in the order of their stamps.
    depth: Vec<(f64, PathBuf)>,
}

impl Lists {
    pub fn read(root: &Path) -> Result<Self> {
        let [color, depth] = LISTS.map(|list| entries(&root.join(list)));
        let color = color?.into_iter().map(|(stamp_s, path)| (key(&path), stamp_s)).collect();
        let mut depth: Vec<_> = depth?.into_iter().filter(|(_, path)| path.is_file()).collect();
        depth.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Self { color, depth })
    }

    /// When `color` was taken, if it is listed.
    pub fn stamp_s(&self, color: &Path) -> Option<f64> {
        self.color.get(&key(color)).copied()
    }

    /// The depth image nearest in time, if any is near enough.
    pub fn depth_at(&self, stamp_s: f64) -> Option<&PathBuf> {
        let after = self.depth.partition_point(|(other, _)| *other < stamp_s);
        let around = self.depth.iter().skip(after.saturating_sub(1)).take(2);
        let gaps = around.map(|(other, path)| ((other - stamp_s).abs(), path));
        let nearest = gaps.min_by(|a, b| a.0.total_cmp(&b.0));
        nearest.filter(|(gap, _)| *gap <= TOLERANCE_S).map(|(_, path)| path)
    }
}

fn key(image: &Path) -> [String; 2] {
    [folder_of(image), image].map(lower_name)
}

fn entries(list: &Path) -> Result<Vec<(f64, PathBuf)>> {
    let text = read_long_text(list, MAX_LIST_BYTES)?;
    let lines = text.lines().zip(1..).flat_map(|(line, n)| line.split('\r').map(move |l| (l, n)));
    let lines = lines.map(|(line, number)| (line.trim(), number));
    let entry = |(line, number): (&str, usize)| {
        let read = || {
            let (stamp, name) = line.split_once(char::is_whitespace)?;
            let stamp_s = stamp.parse().ok().filter(|stamp: &f64| stamp.is_finite())?;
            Some((stamp_s, folder_of(list).join(name.trim().replace('\\', "/"))))
        };
        let problem = || format!("line {number} is not a stamp in seconds, a space and a file");
        read().ok_or_else(|| Error::input(list, problem()))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}
