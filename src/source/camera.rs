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

use serde::{Deserialize, Serialize};

use super::Source;
use super::live::{Live, Stop, Vitals};
use super::raw::{Developer, RawFrame};
use crate::frame::{Calibration, Frame};
use crate::{Error, Result};
pub use fault::{Fault, FaultKind};
pub use process::probe;
use protocol::Device;
pub use protocol::DeviceInfo;

/// A depth preset of the D400 cameras.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "these are the camera's own names and numbers")]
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
pub struct RealSense {
    live: Live<RawFrame>,
    developer: Developer,
}

impl RealSense {
    /// `device` is a serial number, nothing for the first camera found, a recording for
    /// librealsense to play, or `sim` for a simulated camera behind the same boundary.
    pub fn open(
        device: &str,
        settings: &CameraSettings,
        calibration: Calibration,
        stop: Stop,
    ) -> Result<Self> {
        let sized = [settings.width, settings.height].iter().all(|side| (16..=4096).contains(side));
        if !sized || !(1..=300).contains(&settings.fps) {
            return Err(Error::setting(
                "camera",
                "width and height must be 16 to 4096, and fps 1 to 300",
            ));
        }
        let device = match device {
            "" => Device::Any,
            "sim" => Device::Simulated,
            name if crate::wire::is_recording(name.as_ref()) => {
                // librealsense gives one error for a missing file, a cut file and no camera.
                crate::wire::open(name.as_ref())?;
                Device::Playback(name.into())
            }
            serial => Device::Serial(serial.into()),
        };
        let settings = settings.clone();
        let live =
            Live::start(stop, move |mailbox| supervisor::supervise(device, settings, mailbox))?;
        Ok(Self { live, developer: Developer::new(calibration) })
    }
}

impl Source for RealSense {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        // Only the frames that are taken get aligned.
        while let Some((raw, received)) = self.live.take()? {
            match self.developer.develop(raw) {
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
