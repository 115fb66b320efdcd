//! Live RealSense cameras, read by a child program that can be killed when its driver hangs.

mod clock;
mod fault;
mod process;
#[doc(hidden)]
pub mod protocol;
mod supervisor;
mod sync;

use std::path::PathBuf;
use std::sync::Arc;

pub use fault::{Fault, FaultKind};
#[doc(hidden)]
pub use process::probe;
#[doc(hidden)]
pub use protocol::DeviceInfo;
use serde::{Deserialize, Serialize};

use super::live::{Live, Vitals};
use super::raw::{FrameMaker, RawFrame};
use super::{Source, SourceOptions};
use crate::frame::Frame;
use crate::{Error, Result};

/// Which camera to stream from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CameraName {
    /// The first that is found.
    Any,
    /// The one with this serial number.
    Serial(String),
    /// A recording, for librealsense to play.
    Playback(PathBuf),
    /// A simulated camera behind the same boundary.
    Simulated,
}

/// A depth preset of the D400 cameras.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "these are the camera's own names and numbers")]
#[non_exhaustive]
pub enum Preset {
    Default = 1,
    Hand = 2,
    HighAccuracy = 3,
    HighDensity = 4,
    MediumDensity = 5,
}

/// How to run a camera. What is not given is left as the camera has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CameraSettings {
    /// The wanted columns. The nearest mode that the link carries is taken.
    pub width: usize,
    /// The wanted rows.
    pub height: usize,
    /// The wanted frames a second.
    pub fps: usize,
    /// The depth imager's exposure, which turns its automatic exposure off.
    pub depth_exposure_us: Option<f32>,
    /// The same for colour.
    pub color_exposure_us: Option<f32>,
    /// The projector's power; 0 is off.
    pub laser_power_mw: Option<f32>,
    /// The depth preset.
    pub preset: Option<Preset>,
    /// The capture program. By default it is `fathom-capture`, beside this program or on the path.
    pub capture_program: Option<PathBuf>,
    /// Faults to inject, for testing.
    pub faults: Vec<Fault>,
}

impl Default for CameraSettings {
    fn default() -> Self {
        Self {
            width: 640,
            height: 480,
            fps: 30,
            depth_exposure_us: None,
            color_exposure_us: None,
            laser_power_mw: None,
            preset: None,
            capture_program: None,
            faults: Vec::new(),
        }
    }
}

/// A live camera. It waits for one that is absent, and recovers from one that fails.
pub(super) struct RealSense {
    live: Live<RawFrame>,
    maker: FrameMaker,
}

impl RealSense {
    pub fn open(name: &CameraName, options: &SourceOptions) -> Result<Self> {
        let (name, settings) = (name.clone(), options.camera.clone());
        let sized = [settings.width, settings.height].iter().all(|side| (16..=4096).contains(side));
        if !sized || !(1..=300).contains(&settings.fps) {
            return Err(Error::setting(
                "camera",
                "width and height must be 16 to 4096, and fps 1 to 300",
            ));
        }
        // librealsense gives one error for a missing file, a cut file and no camera.
        if let CameraName::Playback(file) = &name {
            #[cfg(feature = "recordings")]
            crate::wire::open(file)?;
            #[cfg(not(feature = "recordings"))]
            return Err(Error::lacks_feature(file.display(), "recordings"));
        }
        let live = Live::start(options.stop.clone(), move |mailbox| {
            supervisor::supervise(name, settings, mailbox)
        })?;
        Ok(Self { live, maker: FrameMaker::new(options.calibration) })
    }
}

impl Source for RealSense {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        // Only the frames that are taken get aligned.
        while let Some((raw, received)) = self.live.take()? {
            match self.maker.make(raw) {
                Ok(mut frame) => {
                    frame.received = Some(received);
                    return Ok(Some(frame));
                }
                Err(error) => log::debug!("a frame is passed over: {error}"),
            }
            self.live.vitals().dropped.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
        Ok(None)
    }

    fn vitals(&self) -> Option<Arc<Vitals>> {
        Some(self.live.vitals())
    }
}
