//! Where frames come from.

mod ahead;
mod calibration_file;
pub mod camera;
mod camera_info;
mod decode;
mod dropped;
mod files;
mod images;
mod live;
mod paced;
mod pairing;
mod raw;
mod replay;
mod ros;
pub mod sim;
mod snapshot;
mod streams;
mod tum;

use std::path::Path;
use std::sync::Arc;

pub use files::FrameFiles;
pub use images::Images;
pub(crate) use live::lock;
pub use live::{State, Stop, Vitals};
pub use paced::Paced;
pub(crate) use pairing::{Folders, find_frames};
pub use raw::{Geometry, RawFrame};
pub use replay::Replay;
pub use streams::TopicSettings;
pub(crate) use streams::UNITS_TOPIC;

use crate::frame::{Calibration, Frame};
use crate::{Error, Result};
use ahead::Ahead;
use camera::{CameraSettings, RealSense};

/// A stream of frames. Implement it to bring your own camera.
pub trait Source: Send {
    /// The next frame, or `None` at the end.
    fn next_frame(&mut self) -> Result<Option<Frame>>;

    /// The state and counts of a live source: one that does not wait for its reader.
    fn vitals(&self) -> Option<Arc<Vitals>> {
        None
    }

    /// How many frames a source with no [`Vitals`] has passed over, as damaged or incomplete.
    fn dropped(&self) -> u64 {
        0
    }
}

/// How to open a source.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceOptions {
    /// Takes the place of what the source says.
    pub calibration: Calibration,
    /// Whether to play a recording, images or `sim` at the pace of a camera.
    pub realtime: bool,
    /// How to run a live camera.
    pub camera: CameraSettings,
    /// Which topics to read, from ROS or from a recording.
    pub topics: TopicSettings,
    /// Ends a live source that is waiting for a frame.
    pub stop: Stop,
}

/// Whether the source of this name runs at its own pace from the moment that it is opened.
pub fn is_live(name: &str) -> bool {
    matches!(name.split(':').next(), Some("realsense" | "ros"))
}

/// Opens `realsense[:SERIAL]`, `ros[:NAMESPACE]`, `sim[:SEED]`, a recording, a folder of colour and
/// depth images, or one colour image.
pub fn open(name: &str, options: &SourceOptions) -> Result<Box<dyn Source>> {
    let SourceOptions { calibration, realtime, camera, topics, stop } = options;
    let (path, (scheme, rest)) = (Path::new(name), name.split_once(':').unwrap_or((name, "")));
    let source: Box<dyn Source> = match scheme {
        "realsense" => {
            return Ok(Box::new(RealSense::open(rest, camera, *calibration, stop.clone())?));
        }
        _ if !camera.faults.is_empty() => {
            return Err(Error::setting(
                "fault",
                "faults need a camera; try the source realsense:sim",
            ));
        }
        "ros" => {
            return Ok(Box::new(ros::Subscriber::open(rest, topics, *calibration, stop.clone())?));
        }
        "sim" => {
            let bad = |_| Error::setting("source", format!("the seed in {name} is not a number"));
            let seed = if rest.is_empty() { 0 } else { rest.parse().map_err(bad)? };
            Box::new(Simulated { sim: sim::Sim::new(seed), next: 0 })
        }
        _ if Replay::is_recording(path) => {
            let replay = Replay::with_topics(path, *calibration, topics)?;
            if *realtime { Box::new(replay) } else { Ahead::over(replay)? }
        }
        _ => Box::new(Images::open(path, *calibration)?),
    };
    Ok(if *realtime { Box::new(Paced::new(source, stop.clone())?) } else { source })
}

/// An endless simulated view.
struct Simulated {
    sim: sim::Sim,
    next: u64,
}

impl Source for Simulated {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.next += 1;
        Ok(Some(self.sim.render(self.next - 1).0))
    }
}
