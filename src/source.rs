//! Where frames come from.

#[cfg(feature = "recordings")]
mod ahead;
mod calibration_file;
pub mod camera;
mod camera_info;
mod decode;
#[cfg(feature = "recordings")]
mod dropped;
mod files;
mod images;
mod live;
mod name;
mod paced;
mod pairing;
mod raw;
#[cfg(feature = "recordings")]
mod replay;
#[cfg(feature = "ros")]
mod ros;
pub mod sim;
mod snapshot;
#[cfg(any(feature = "recordings", feature = "ros"))]
mod streams;
mod topic_settings;
mod tum;

use std::sync::Arc;

use camera::CameraSettings;
pub use files::FrameFiles;
pub use live::{State, Stop, Vitals};
pub use name::SourceName;
pub use paced::Paced;
pub(crate) use pairing::{Folders, find_frames};
#[doc(hidden)]
pub use raw::{Geometry, RawFrame};
#[cfg(feature = "recordings")]
#[doc(hidden)]
pub use replay::Replay;
#[cfg(feature = "recordings")]
pub(crate) use streams::UNITS_TOPIC;
pub use topic_settings::TopicSettings;

use crate::frame::{Calibration, Frame};
use crate::{Result, Workers};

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
    /// Their frame workers decode images. Give the same to the pipeline.
    pub workers: Workers,
}

/// Opens `realsense[:SERIAL]`, `ros[:NAMESPACE]`, `sim[:SEED]`, a recording, a folder of colour and
/// depth images, or one colour image.
pub fn open(name: &str, options: &SourceOptions) -> Result<Box<dyn Source>> {
    name.parse::<SourceName>()?.open(options)
}
