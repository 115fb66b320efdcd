//! The folder that a scenario is played in: its files, and links to those that it names.

use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use fathom::source::SourceName;
use fathom::source::camera::CameraName;
use fathom::{Error, ErrorKind, Result};
use tempfile::TempDir;
use toml::{Table, Value};

use super::Scenario;
use super::machine::finish;
use crate::board::Board;
use crate::config::Choice;

/// The keys of a configuration that can name a file or a folder for the target to read.
const PATHS: [&str; 4] = ["scene", "objects", "embedding", "board"];

impl Scenario {
    /// The files and folders beside it that it names.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let names = PATHS.iter().filter_map(|&key| self.config.get(key)?.as_str());
        let source = self.source.parse::<SourceName>().ok();
        let names = names.map(Path::new).chain(source.as_ref().and_then(SourceName::path));
        names.filter_map(|name| Some(self.folder.as_ref()?.join(name))).collect()
    }
}

pub(super) struct Stage {
    pub folder: TempDir,
    /// The scenario's source and configuration, with their paths leading into the folder.
    pub source: String,
    pub config: Table,
}

impl Stage {
    pub fn new(scenario: &Scenario, workstation: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("fathom-hil-").tempdir();
        let folder = folder.map_err(Error::system("make a temporary folder"))?;
        for line in &scenario.prepare {
            prepare(line, scenario, workstation, folder.path())?;
        }
        let bring = |key: &str, name: &str| bring(key, name, scenario, folder.path());
        let (source, mut config) = (bring("source", &scenario.source)?, scenario.config.clone());
        for key in PATHS {
            if let Some(Value::String(name)) = config.get_mut(key) {
                *name = bring(key, name)?;
            }
        }
        Ok(Self { folder, source, config })
    }

    /// The configuration, less what belongs to the target alone.
    pub fn config_for_the_workstation(&self) -> Table {
        let mut config = self.config.clone();
        config.retain(|key, _| !["board", "device", "threads"].contains(&key));
        config
    }
}

/// Runs one command of the workstation's `fathom` in the folder. A word that starts with `./` or
/// `../` is a path beside the scenario.
fn prepare(line: &str, scenario: &Scenario, workstation: &Path, folder: &Path) -> Result<()> {
    let fail = |problem: String| {
        Error::new(ErrorKind::Other, format!("preparing with `{line}`: {problem}"))
    };
    let words = shlex::split(line).ok_or_else(|| fail("a quote is not closed".into()))?;
    let resolve = |word: &String| match (&scenario.folder, Path::new(word).components().next()) {
        (Some(beside), Some(Component::CurDir | Component::ParentDir)) => beside.join(word),
        _ => word.into(),
    };
    let mut command = Command::new(workstation);
    finish(command.args(words.iter().map(resolve)).current_dir(folder)).map(drop).map_err(fail)
}

/// Links what `name` names beside the scenario into the folder, and gives its name there. A
/// built-in name, a prepared file and an absolute path, which is the target's own, stay as they are.
fn bring(key: &str, name: &str, scenario: &Scenario, folder: &Path) -> Result<String> {
    let is_reserved = match (key, name.parse()) {
        ("source", Ok(SourceName::RealSense(CameraName::Playback(file)))) => {
            let file = bring("played", &file.to_string_lossy(), scenario, folder)?;
            return Ok(SourceName::RealSense(CameraName::Playback(file.into())).to_string());
        }
        ("source", source) => source.is_ok_and(|source| source.path().is_none()),
        ("board", _) => Board::is_built_in(name),
        _ => Choice::from(name).path().is_none(),
    };
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    let stays =
        is_reserved || Path::new(name).is_absolute() || (is_plain && folder.join(name).exists());
    let found = scenario.folder.as_ref().and_then(|beside| beside.join(name).canonicalize().ok());
    let Some(path) = found.filter(|_| !stays) else { return Ok(name.into()) };
    let (own, link) =
        (path.file_name().unwrap_or_default().to_string_lossy(), format!("the-{key}"));
    // An image needs its partner and its calibration, which lie beside it.
    let is_image =
        key == "source" && path.is_file() && SourceName::Path(path.clone()).recording().is_none();
    let (brought, link, name) = match is_image {
        true => (fathom::files::folder_of(&path), link.clone(), format!("{link}/{own}")),
        false => (path.as_path(), format!("{link}-{own}"), format!("{link}-{own}")),
    };
    symlink(brought, folder.join(link)).map_err(Error::io("link", &path))?;
    Ok(name)
}
