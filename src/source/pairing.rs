//! Finding each colour image's depth image, mask and calibration by name.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;
use walkdir::WalkDir;

use super::decode::EXTENSIONS;
use super::files::{FrameFiles, above, sun_folder};
use super::{calibration_file, tum};
use crate::error::{Hint, problem};
use crate::files::{folder_of, is_hidden};
use crate::{Error, Result};

const COLOR_WORDS: [&str; 3] = ["color", "colour", "rgb"];
/// The extensions of depth files, those likeliest to hold true values first.
const DEPTH_FORMS: [&[&str]; 4] =
    [&["npy", "raw"], &["tif", "tiff"], &["png", "pgm", "pnm"], &["ppm", "bmp", "jpg", "jpeg"]];

/// The frames at `path`, which is a colour image or a folder searched `levels` deep, in natural
/// order. An image that lacks its partner is an error.
pub(crate) fn find_frames(path: &Path, levels: usize) -> Result<Vec<FrameFiles>> {
    let mut folders = Folders::default();
    if !path.metadata().map_err(Error::io("read", path))?.is_dir() {
        let frame = folders.frame(path, folder_of(path))?;
        return Ok(vec![frame.ok_or_else(|| no_partner(path))?]);
    }
    let mut images = Vec::new();
    let walk = WalkDir::new(path).follow_links(true).max_depth(levels).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
        let entry = match entry {
            // A link that leads nowhere matters only where it stands for an image.
            Err(error)
                if error
                    .path()
                    .is_some_and(|p| p.is_symlink() && (is_hidden(p) || !is_image(p))) =>
            {
                continue;
            }
            entry => entry.map_err(|error| Error::input(path, problem(error)))?,
        };
        if entry.file_type().is_file() && is_image(entry.path()) {
            images.push(entry.into_path());
        }
    }
    images.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));

    let (mut frames, mut single) = (Vec::new(), Vec::new());
    for image in images {
        match folders.frame(&image, path)? {
            Some(frame) => frames.push(frame),
            None => single.push(image),
        }
    }
    for run in frames.chunk_by_mut(|a, b| a.color.parent() == b.color.parent()) {
        if let Some(lists) = folders.lists(&run[0].color)? {
            let stamp_s = |frame: &FrameFiles| lists.stamp_s(&frame.color).unwrap_or(f64::MAX);
            run.sort_by(|a, b| stamp_s(a).total_cmp(&stamp_s(b)));
        }
    }
    let named = |image: &Path| folder_of(image).join(stem(image));
    let partners: HashSet<_> =
        frames.iter().flat_map(|f| f.mask.iter().chain([&f.depth])).map(|p| named(p)).collect();
    let mut unpaired = 0;
    let depth_folders: HashSet<_> = frames.iter().map(|frame| folder_of(&frame.depth)).collect();
    for image in single.iter().filter(|image| !partners.contains(&named(image))) {
        if let Some(lists) = folders.lists(image)? {
            unpaired += usize::from(lists.stamp_s(image).is_some());
            continue;
        }
        let (stem, folder) = (stem(image), lower_name(folder_of(image)));
        let names_color = |name: &str| COLOR_WORDS.iter().any(|word| name.contains(word));
        let lost = if stem.contains("depth") || folder == "depth" {
            !names_color(&stem) && depth_folders.contains(folder_of(image))
        } else {
            names_color(&stem) || COLOR_WORDS.contains(&folder.as_str()) || stem.ends_with("_crop")
        };
        if lost {
            return Err(no_partner(image));
        }
        log::debug!("{} has no partner, and is passed over", image.display());
    }
    if unpaired > 0 {
        log::warn!(
            "{} has {unpaired} colour images with no depth image near their time",
            path.display()
        );
    }
    Ok(frames)
}

fn no_partner(image: &Path) -> Error {
    let (stem, extension) = (stem(image), "png");
    let problem = match partner_stems(&stem, "depth").first() {
        _ if stem.contains("depth") || lower_name(folder_of(image)) == "depth" => {
            "this depth image has no colour partner, or was named in its place"
                .hint("name the colour image, add it, or move this one away")
        }
        _ if !is_image(image) => {
            "not an image".hint(format!("Fathom reads {}", EXTENSIONS.join(", ")))
        }
        expected => "its depth partner is missing".hint(format!(
            "add {}.{extension} beside it, or a file of its own name in a sibling folder \
                 called depth",
            expected.map_or("", String::as_str)
        )),
    };
    Error::input(image, problem)
}

/// Folders' entries by lower-case stem, each folder read once.
#[derive(Default)]
pub(crate) struct Folders {
    entries: HashMap<PathBuf, HashMap<String, Vec<PathBuf>>>,
    lists: HashMap<PathBuf, Option<tum::Lists>>,
}

impl Folders {
    /// The frame whose colour image is `color`, if it is one. Calibration is sought up to `root`.
    fn frame(&mut self, color: &Path, root: &Path) -> Result<Option<FrameFiles>> {
        let listed = self
            .lists(color)?
            .and_then(|lists| Some(lists.depth_at(lists.stamp_s(color)?).cloned()));
        let Some(depth) = listed.map_or_else(|| self.partner(color, "depth"), Ok)? else {
            return Ok(None);
        };
        let (intrinsic, mask) =
            (self.intrinsic(color, &depth, root)?, self.partner(color, "mask")?);
        Ok(Some(FrameFiles { color: color.into(), depth, mask, intrinsic }))
    }

    /// A frame's own calibration file, or else the nearest shared one up to `root`.
    pub fn intrinsic(
        &mut self,
        color: &Path,
        depth: &Path,
        root: &Path,
    ) -> Result<Option<PathBuf>> {
        let (folder, own) = (folder_of(color), partner_stems(&stem(color), "intrinsic"));
        let mut intrinsic = self.one(folder, &own, |path| has_extension(path, &["json"]))?;
        let shared = folder.ancestors().take_while(|above| above.starts_with(root));
        let over_siblings = (folder_of(depth) != folder).then(|| above(folder));
        for folder in
            [folder].into_iter().chain(shared).chain(over_siblings.as_deref()).chain([root])
        {
            for (name, extensions) in calibration_file::SHARED_NAMES {
                if intrinsic.is_none() {
                    intrinsic =
                        self.one(folder, &[name.into()], |path| has_extension(path, extensions))?;
                }
            }
        }
        Ok(intrinsic)
    }

    /// The image that has `word` where `color` has its word for colour.
    fn partner(&mut self, color: &Path, word: &str) -> Result<Option<PathBuf>> {
        let (folder, stem) = (folder_of(color), stem(color));
        let mut stems = partner_stems(&stem, word);
        if let Some(partner) = self.image(folder, &stems, word)? {
            return Ok(Some(partner));
        }
        let siblings = match lower_name(folder).as_str() {
            "image" | "images" => vec![word.into()],
            name => replacements(name, word),
        };
        let Some(sibling) = self.one(&above(folder), &siblings, Path::is_dir)? else {
            return Ok(None);
        };
        stems.push(stem.clone());
        if let Some(partner) = self.image(&sibling, &stems, word)? {
            return Ok(Some(partner));
        }
        if sun_folder(color).is_some() {
            let mut images = self.read(&sibling)?.values().flatten().filter(|path| is_image(path));
            return Ok(images.next().filter(|_| images.next().is_none()).cloned());
        }
        Ok(None)
    }

    /// The image with one of `stems`. Depth is often saved twice, as values and as a preview.
    fn image(&mut self, folder: &Path, stems: &[String], word: &str) -> Result<Option<PathBuf>> {
        let forms = if word == "depth" { &DEPTH_FORMS[..] } else { &[&EXTENSIONS[..]][..] };
        for stem in stems.chunks(1) {
            for extensions in forms {
                if let Some(image) =
                    self.one(folder, stem, |path| has_extension(path, extensions))?
                {
                    return Ok(Some(image));
                }
            }
        }
        Ok(None)
    }

    /// The entry with the first of `stems` that any has. Two that share it are ambiguous.
    fn one(
        &mut self,
        folder: &Path,
        stems: &[String],
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<Option<PathBuf>> {
        for stem in stems {
            let entries = self.read(folder)?.get(stem).into_iter().flatten();
            match entries.filter(|path| wanted(path)).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(Some(only.clone())),
                [first, second, ..] => {
                    let problem =
                        format!("{} has the same name", second.display()).hint("keep one");
                    return Err(Error::input(first, problem));
                }
            }
        }
        Ok(None)
    }

    /// The TUM lists that `image` lies under, if any.
    fn lists(&mut self, image: &Path) -> Result<Option<&tum::Lists>> {
        let folder = folder_of(image);
        if !self.lists.contains_key(folder) {
            let lists = tum::root(image).map(|root| tum::Lists::read(&root)).transpose()?;
            self.lists.insert(folder.into(), lists);
        }
        Ok(self.lists[folder].as_ref())
    }

    /// The file at `path` below `root`, named as on a system that minds neither letter case nor the
    /// form of accents.
    pub fn locate(&mut self, root: &Path, path: &Path) -> Option<PathBuf> {
        let exact = Some(root.join(path)).filter(|path| path.is_file());
        let step = |folder: PathBuf, part: &OsStr| {
            let (path, name) = (folder.join(part), lower_name(part.as_ref()));
            if path.exists() {
                return Some(path);
            }
            let is_it = |other: &Path| lower_name(other) == name;
            self.one(&folder, &[name.clone(), stem(&path)], is_it).ok()?
        };
        exact.or_else(|| path.iter().try_fold(root.to_owned(), step).filter(|path| path.is_file()))
    }

    fn read(&mut self, folder: &Path) -> Result<&HashMap<String, Vec<PathBuf>>> {
        if !self.entries.contains_key(folder) {
            let mut entries = HashMap::<_, Vec<_>>::new();
            for entry in folder.read_dir().map_err(Error::io("list", folder))? {
                let entry = entry.map_err(Error::io("list", folder))?;
                if is_hidden(&entry.path()) {
                    continue;
                }
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let key = if is_folder { lower_name(&entry.path()) } else { stem(&entry.path()) };
                entries.entry(key).or_default().push(entry.path());
            }
            self.entries.insert(folder.into(), entries);
        }
        Ok(&self.entries[folder])
    }
}

/// The stems that a colour image's partner may have, the likeliest first.
fn partner_stems(stem: &str, word: &str) -> Vec<String> {
    let mut stems = replacements(stem, word);
    stems.extend(stem.strip_suffix("_crop").map(|name| format!("{name}_{word}crop")));
    stems.extend(["_", "-"].map(|joint| format!("{stem}{joint}{word}")));
    stems
}

/// `name` with `word` in place of each of its words for colour in turn, from the last.
fn replacements(name: &str, word: &str) -> Vec<String> {
    let places = COLOR_WORDS.iter().flat_map(|color| name.rmatch_indices(color));
    places
        .map(|(at, color)| format!("{}{word}{}", &name[..at], &name[at + color.len()..]))
        .collect()
}

fn stem(path: &Path) -> String {
    folded(path.file_stem())
}

/// A name in lower case, with its accents in one form.
fn folded(name: Option<&OsStr>) -> String {
    let name = name.unwrap_or_default().to_string_lossy().to_lowercase();
    if name.is_ascii() { name } else { name.nfc().collect() }
}

pub(super) fn lower_name(path: &Path) -> String {
    let whole = path.file_name().is_none().then(|| path.canonicalize().ok()).flatten();
    folded(whole.as_deref().unwrap_or(path).file_name())
}

fn is_image(path: &Path) -> bool {
    has_extension(path, &EXTENSIONS)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}
