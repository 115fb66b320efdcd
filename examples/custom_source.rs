//! Brings a camera of your own to Fathom. This one is made up: a block that slides over a table.
//!
//! `cargo run --release --example custom_source`

use fathom::frame::{Calibration, ColorImage, DepthImage, DepthScale, Intrinsics, Rgb};
use fathom::source::Source;
use fathom::{Frame, Objects, Pipeline};

const WIDTH: usize = 640;
const HEIGHT: usize = 480;

struct MyCamera {
    taken: usize,
}

impl MyCamera {
    /// Stands for your driver: RGB bytes, and millimetres that are aligned to them. It looks
    /// straight down at a table 80 cm away, with a block of 10 cm on it.
    fn read(&mut self) -> (Vec<u8>, Vec<u16>) {
        let left = 200 + 4 * self.taken;
        let on_block = |i: usize| {
            (left..left + 80).contains(&(i % WIDTH)) && (200..280).contains(&(i / WIDTH))
        };
        let pixel = |i| if on_block(i) { ([200, 40, 30], 700) } else { ([180, 160, 120], 800) };
        let (color, depth): (Vec<_>, _) = (0..WIDTH * HEIGHT).map(pixel).unzip();
        self.taken += 1;
        (color.into_flattened(), depth)
    }
}

impl Source for MyCamera {
    fn next_frame(&mut self) -> fathom::Result<Option<Frame>> {
        if self.taken == 10 {
            return Ok(None);
        }
        let stamp_ns = self.taken as u64 * 33_333_333;
        let (bytes, millimetres) = self.read();
        let pixels = bytes.as_chunks().0.iter().copied().map(Rgb::from).collect();
        let calibration = Calibration {
            intrinsics: Some(Intrinsics::new(560.0, 560.0, 319.5, 239.5)?),
            depth_scale: Some(DepthScale::MILLIMETRES),
        };
        let color = ColorImage::new(WIDTH, HEIGHT, pixels)?;
        let mut frame =
            Frame::new(color, DepthImage::new(WIDTH, HEIGHT, millimetres)?, calibration)?;
        // Tracking goes by the stamps. Frames that have none are taken to come at 30 Hz.
        frame.stamp_ns = stamp_ns;
        Ok(Some(frame))
    }
}

fn main() -> fathom::Result<()> {
    for result in Pipeline::new(None, Objects::Find)?.run(Box::new(MyCamera { taken: 0 })) {
        println!("{}", fathom::output::readable(&result?));
    }
    Ok(())
}
