//! What passes between Fathom and its capture program. Both sides are of one release.
//!
//! The child gets a [`Request`] as its argument and shared memory as its standard input. It writes
//! pixels into the memory, and one [`Report`] a line to its standard output.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CameraName, CameraSettings};
use crate::frame::{ColorImage, DepthImage, Image, Lens, Rig};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const SLOTS: u64 = 3;
/// Room for the largest images. Only the pages that are written take memory.
const SLOT_BYTES: u64 = 1 << 29;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub version: String,
    pub parent: u32,
    /// What to stream from. With none, the child lists the cameras and exits.
    pub device: Option<CameraName>,
    pub settings: CameraSettings,
    /// Whether to reset the camera first.
    pub reset: bool,
    /// [`monotonic`] when the source was opened, from which faults are timed.
    pub epoch: Duration,
}

/// A camera that librealsense sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Its model.
    pub name: String,
    /// Its serial number.
    pub serial: String,
    /// Its firmware's version.
    pub firmware: String,
    /// The USB version of its link, such as `3.2`. It is empty on GMSL or Ethernet.
    pub usb: String,
    /// Its USB product number, in hexadecimal.
    #[serde(default)]
    pub product_id: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly every report is a frame")]
pub enum Report {
    Devices(Vec<DeviceInfo>),
    /// There is no camera to open yet; the child keeps looking, and keeps saying so.
    Waiting(String),
    Opened {
        device: DeviceInfo,
        /// The rates of colour and of depth.
        fps: [usize; 2],
        mode: String,
    },
    Warning(String),
    Frame(Shot),
    /// A recording has played to its end.
    Ended,
    /// This attempt failed, and another may work.
    Failed(String),
    /// No attempt will work.
    Fatal(String),
}

/// Which of a stream's images one is, as the camera counts and times them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exposure {
    pub number: u64,
    pub device_ns: u64,
}

/// A colour image and a depth image in shared memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shot {
    /// Counts up from 1, and chooses the slot.
    pub sequence: u64,
    pub color: Exposure,
    pub depth: Exposure,
    /// Whether the two are timed by the same clock.
    pub one_clock: bool,
    /// On the system clock.
    pub arrived_ns: u64,
    pub rig: Rig,
}

/// The time on a clock that every process shares and that never jumps.
pub fn monotonic() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A ring of slots, each a sequence number and then the pixels of colour and of depth. The number
/// is written first and read last, so a slot that was reused meanwhile is noticed.
pub struct SharedFrames(pub File);

impl SharedFrames {
    pub fn write(&self, sequence: u64, color: &ColorImage, depth: &DepthImage) -> io::Result<()> {
        let mut at = sequence % SLOTS * SLOT_BYTES;
        for part in [
            &sequence.to_le_bytes(),
            bytemuck::cast_slice(color.pixels()),
            bytemuck::cast_slice(depth.pixels()),
        ] {
            self.0.write_all_at(part, at)?;
            at += part.len() as u64;
        }
        Ok(())
    }

    /// `None` where the slot has been reused.
    pub(super) fn read(&self, shot: &Shot) -> io::Result<Option<(ColorImage, DepthImage)>> {
        let (start, mut stored) = (shot.sequence % SLOTS * SLOT_BYTES, [0; 8]);
        let mut at = start + stored.len() as u64;
        let images = (self.image(&shot.rig.color, &mut at)?, self.image(&shot.rig.depth, &mut at)?);
        self.0.read_exact_at(&mut stored, start)?;
        Ok((u64::from_le_bytes(stored) == shot.sequence).then_some(images))
    }

    fn image<P: bytemuck::Pod>(&self, lens: &Lens, at: &mut u64) -> io::Result<Image<P>> {
        lens.check().map_err(io::Error::other)?;
        let mut pixels = bytemuck::zeroed_vec(lens.width * lens.height);
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut pixels), *at)?;
        *at += size_of_val(pixels.as_slice()) as u64;
        Image::new(lens.width, lens.height, pixels).map_err(io::Error::other)
    }
}
