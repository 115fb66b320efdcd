//! The machine that Fathom runs on: its profile, its temperature, and the models installed on it.

mod check;
mod slot;
mod thermal;

use std::path::Path;

pub use check::{CheckPassed, Figures, ModelCheck};
use fathom::{Error, Precision, Result, files};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
pub use slot::Slot;
pub use thermal::{Thermal, Thermometer};

use crate::errors;

/// The most threads that can be asked for.
pub const MAX_THREADS: u16 = fathom::Workers::MAX_THREADS;

macro_rules! profiles {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../boards/", $name, ".toml")))),*]
    };
}

/// The first that fits is taken. The last of each family names the chip, and so takes the modules
/// and carrier boards that have no profile of their own.
const PROFILES: [(&str, &str); 11] = profiles!(
    "nano" "tx2-nx" "tx2" "xavier-nx" "agx-xavier" "orin-nano" "orin-nx" "agx-orin" "thor" "pi5"
    "generic"
);

/// The defaults that suit one kind of board. Settings and flags take their place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Board {
    /// The built-in name, or the file.
    #[serde(skip_deserializing)]
    pub name: String,
    /// What its maker calls it.
    pub title: String,
    /// It is this board where the device tree's `compatible` holds one of these.
    pub compatible: Vec<String>,
    /// The cores that the largest module has in its fastest power mode.
    pub cores: Option<usize>,
    /// The threads to use, where as many cores are online.
    pub threads: Option<u16>,
    /// The cores to run on. Empty means all.
    pub affinity: Vec<usize>,
    /// The arithmetic for models that allow a narrow one.
    pub precision: Option<Precision>,
    /// The model that names the scene.
    pub scene: Option<String>,
    /// The mode to ask a camera for.
    pub camera: CameraMode,
    /// When to slow down.
    pub thermal: Thermal,
}

/// A camera's size and rate, each of which may be left out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "they are those of `CameraSettings`")]
pub struct CameraMode {
    pub width: Option<usize>,
    pub height: Option<usize>,
    pub fps: Option<usize>,
}

impl Board {
    /// The profile of this machine, by its device tree; `generic` where none fits.
    pub fn detect() -> Self {
        let compatible = std::fs::read("/proc/device-tree/compatible").unwrap_or_default();
        Self::fitting(&String::from_utf8_lossy(&compatible))
    }

    fn fitting(compatible: &str) -> Self {
        let mut all = PROFILES.iter().flat_map(|(name, text)| Self::parse(name, text));
        let fits = |board: &Self| {
            board.compatible.is_empty()
                || board.compatible.iter().any(|part| compatible.contains(part))
        };
        all.find(fits).unwrap_or_default()
    }

    /// Whether `name` is that of a built-in profile.
    pub fn is_built_in(name: &str) -> bool {
        PROFILES.iter().any(|(known, _)| *known == name)
    }

    /// A built-in profile by name, or else a file.
    pub fn open(name: &str) -> Result<Self> {
        if let Some((_, text)) = PROFILES.iter().find(|(known, _)| *known == name) {
            return Self::parse(name, text);
        }
        if !Path::new(name).exists() {
            let known = PROFILES.map(|(name, _)| name).join(", ");
            let problem = format!("{name} is no file, and the built-in profiles are {known}");
            return Err(errors::setting("board", problem));
        }
        let mut board = Self::parse(name, &files::read_text(name.as_ref())?)?;
        board.thermal.folder = files::folder_of(name.as_ref()).join(board.thermal.folder);
        Ok(board)
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let fail = |problem: String| errors::input(name.as_ref(), problem);
        let board: Self = toml::from_str(text).map_err(|error| fail(error.to_string()))?;
        if board.threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
            return Err(fail(format!("threads must be 1 to {MAX_THREADS}")));
        }
        let cores = board.cores.unwrap_or(usize::MAX).min(CpuSet::MAX_CPU);
        if let Some(core) = board.affinity.iter().find(|&&core| core >= cores) {
            return Err(fail(format!(
                "affinity names core {core}; they count from 0 to below {cores}"
            )));
        }
        board.thermal.check().map_err(fail)?;
        Ok(Self { name: name.into(), ..board })
    }

    /// Whether it is a fault that none of the thermal zones is here. It is not on an x86 machine
    /// with the generic profile, whose processor looks after its own heat.
    pub fn needs_heat_watched(&self) -> bool {
        !self.thermal.limits.is_empty() && (self.name != "generic" || !cfg!(target_arch = "x86_64"))
    }

    /// Keeps this thread, and all that it starts, on the profile's cores, and gives the threads to
    /// use. Cores that are offline or forbidden are passed over; if all are, nothing changes.
    pub fn claim_cores(&self) -> Result<usize> {
        let (allowed, mut wanted) = (sched_getaffinity(None).unwrap_or_default(), CpuSet::new());
        self.affinity
            .iter()
            .filter(|&&core| allowed.is_set(core))
            .for_each(|&core| wanted.set(core));
        if wanted.count() > 0 {
            sched_setaffinity(None, &wanted)
                .map_err(|errno| Error::system("set the board's affinity")(errno.into()))?;
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(self.threads.map_or(cores, |threads| cores.min(threads.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_tree_finds_its_profile() {
        let trees = [
            ("nvidia,p3449-0000-b00+p3448-0000-b00\0nvidia,jetson-nano\0nvidia,tegra210\0", "nano"),
            ("nvidia,quill\0nvidia,p2597-0000+p3310-1000\0nvidia,tegra186\0", "tx2"),
            ("nvidia,p3509-0000+p3668-0000\0nvidia,tegra194\0", "xavier-nx"),
            ("nvidia,jetson-xavier-nx\0nvidia,tegra194\0", "xavier-nx"),
            ("nvidia,galen\0nvidia,jetson-xavier\0nvidia,tegra194\0", "agx-xavier"),
            ("nvidia,p3768-0000+p3767-0005-super\0nvidia,tegra234\0", "orin-nano"),
            ("nvidia,p3768-0000+p3767-0001\0nvidia,tegra234\0", "orin-nx"),
            ("nvidia,p3737-0000+p3701-0005\0nvidia,tegra234\0", "agx-orin"),
            ("nvidia,p3509-0000+p3636-0001\0nvidia,tegra186\0", "tx2-nx"),
            ("nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0", "thor"),
            ("nvidia,p2371-2180\0nvidia,tegra210\0", "nano"),
            ("maker,carrier\0nvidia,tegra186\0", "tx2"),
            ("nvidia,galen-industrial\0nvidia,tegra194\0", "agx-xavier"),
            ("maker,carrier\0nvidia,tegra234\0", "agx-orin"),
            ("maker,carrier\0nvidia,tegra264\0", "thor"),
            ("raspberrypi,5-model-b\0brcm,bcm2712\0", "pi5"),
            ("raspberrypi,4-model-b\0brcm,bcm2711\0", "generic"),
            ("", "generic"),
        ];
        assert_eq!(trees.map(|(tree, _)| Board::fitting(tree).name), trees.map(|(_, name)| name));
    }

    #[test]
    fn every_profile_in_the_folder_is_built_in() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("boards");
        let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = files
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".toml")?.to_owned()))
            .collect();
        names.sort_by_key(|name| PROFILES.iter().position(|(known, _)| known == name));
        assert_eq!(names, PROFILES.map(|(name, _)| name));
    }
}
