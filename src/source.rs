//! Where frames come from.

mod decode;
mod files;
mod images;
mod pairing;
pub mod sim;

use std::path::Path;

pub use files::FrameFiles;
pub use images::Images;
pub(crate) use pairing::find_frames;

use crate::frame::{Calibration, Frame};
use crate::{Error, Result};

/// A stream of frames. Implement it to bring your own camera.
pub trait Source: Send {
    /// The next frame, or `None` at the end.
    fn next_frame(&mut self) -> Result<Option<Frame>>;
}

/// Opens `sim`, `sim:SEED`, a folder of colour and depth images, or one colour image. What
/// `calibration` gives takes the place of what the source says.
pub fn open(name: &str, calibration: Calibration) -> Result<Box<dyn Source>> {
    match name.split_once(':').unwrap_or((name, "0")) {
        ("sim", seed) => {
            let bad = |_| Error::setting("source", format!("the seed in {name} is not a number"));
            Ok(Box::new(Simulated { sim: sim::Sim::new(seed.parse().map_err(bad)?), next: 0 }))
        }
        _ => Ok(Box::new(Images::open(Path::new(name), calibration)?)),
    }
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
