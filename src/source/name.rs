//! What the name of a source stands for, and opening it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::camera::{CameraName, RealSense};
use super::images::Images;
use super::sim::Sim;
use super::{Paced, Source, SourceOptions};
use crate::error::Hint;
use crate::{Error, Frame, Result, Workers, wire};

/// Where frames come from. A file or folder that has one of the reserved names is `./name`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum SourceName {
    /// `realsense[:SERIAL]`.
    RealSense(CameraName),
    /// `ros[:NAMESPACE]`: the one camera in or below that namespace.
    Ros(String),
    /// `sim[:SEED]`: an endless simulated view.
    Simulated(u64),
    /// A recording, a folder of colour and depth images, or one colour image.
    Path(PathBuf),
}

impl FromStr for SourceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let bad_seed = |_| Error::setting("source", format!("the seed in {name} is not a number"));
        Ok(match name.split_once(':').unwrap_or((name, "")) {
            ("realsense", "") => Self::RealSense(CameraName::Any),
            ("realsense", "sim") => Self::RealSense(CameraName::Simulated),
            ("realsense", file) if wire::is_recording(file.as_ref()) => {
                Self::RealSense(CameraName::Playback(file.into()))
            }
            ("realsense", serial) => Self::RealSense(CameraName::Serial(serial.into())),
            ("ros", namespace) => Self::Ros(namespace.into()),
            ("sim", "") => Self::Simulated(0),
            ("sim", seed) => Self::Simulated(seed.parse().map_err(bad_seed)?),
            _ => Self::Path(name.into()),
        })
    }
}

impl TryFrom<String> for SourceName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl fmt::Display for SourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RealSense(CameraName::Any) => write!(f, "realsense"),
            Self::RealSense(CameraName::Simulated) => write!(f, "realsense:sim"),
            Self::RealSense(CameraName::Serial(serial)) => write!(f, "realsense:{serial}"),
            Self::RealSense(CameraName::Playback(file)) => {
                write!(f, "realsense:{}", file.display())
            }
            Self::Ros(namespace) => write!(f, "ros:{namespace}"),
            Self::Simulated(seed) => write!(f, "sim:{seed}"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

impl SourceName {
    /// Whether it runs at its own pace from the moment that it is opened.
    pub fn is_live(&self) -> bool {
        matches!(self, Self::RealSense(_) | Self::Ros(_))
    }

    /// The file or folder that it reads, if any.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) | Self::RealSense(CameraName::Playback(path)) => Some(path),
            _ => None,
        }
    }

    /// Its path, if that is a recording or the folder of a ROS 2 bag, and not image files.
    pub fn recording(&self) -> Option<&Path> {
        if let Self::Path(path) = self
            && wire::holds_recording(path)
        {
            Some(path)
        } else {
            None
        }
    }

    /// The same, with a relative [`Self::Path`] taken to start at `folder`.
    pub fn relative_to(self, folder: &Path) -> Self {
        if let Self::Path(path) = self { Self::Path(folder.join(path)) } else { self }
    }

    /// Opens it.
    pub fn open(&self, options: &SourceOptions) -> Result<Box<dyn Source>> {
        if !options.camera.faults.is_empty() && !matches!(self, Self::RealSense(_)) {
            let problem = "faults need a camera".hint("try the source realsense:sim");
            return Err(Error::setting("fault", problem));
        }
        if options.realtime && !self.is_live() {
            // It is read on a thread of its own, which must not take the frame's.
            let (workers, realtime) = (Workers::caller_alone(), false);
            let source = self.open(&SourceOptions { workers, realtime, ..options.clone() })?;
            return Ok(Box::new(Paced::new(source, options.stop.clone())?));
        }
        Ok(match self {
            Self::RealSense(camera) => Box::new(RealSense::open(camera, options)?),
            #[cfg(feature = "ros")]
            Self::Ros(namespace) => Box::new(super::ros::Subscriber::open(namespace, options)?),
            #[cfg(not(feature = "ros"))]
            Self::Ros(_) => return Err(Error::lacks_feature("the source ros", "ros")),
            &Self::Simulated(seed) => Box::new(Simulated {
                sim: Sim::new(seed),
                next: 0,
                workers: options.workers.clone(),
            }),
            Self::Path(path) if self.recording().is_none() => {
                Box::new(Images::open(path, options)?)
            }
            #[cfg(feature = "recordings")]
            Self::Path(path) => super::ahead::replay(path, options)?,
            #[cfg(not(feature = "recordings"))]
            Self::Path(path) => return Err(Error::lacks_feature(path.display(), "recordings")),
        })
    }
}

struct Simulated {
    sim: Sim,
    next: u64,
    workers: Workers,
}

impl Source for Simulated {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.next += 1;
        Ok(Some(self.sim.render_on(self.workers.frame(), self.next - 1).0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_reserved_words_are_not_paths() {
        let cases = [
            ("realsense", SourceName::RealSense(CameraName::Any)),
            ("realsense:0123", SourceName::RealSense(CameraName::Serial("0123".into()))),
            ("realsense:a:b.BAG", SourceName::RealSense(CameraName::Playback("a:b.BAG".into()))),
            ("ros:/left", SourceName::Ros("/left".into())),
            ("sim:7", SourceName::Simulated(7)),
            ("sim/", SourceName::Path("sim/".into())),
            ("rosbag2_10:30", SourceName::Path("rosbag2_10:30".into())),
        ];
        for (text, name) in cases {
            assert_eq!(name.to_string(), text);
            assert_eq!(text.parse::<SourceName>().unwrap(), name);
        }
        assert!("sim:seven".parse::<SourceName>().is_err());
    }
}
