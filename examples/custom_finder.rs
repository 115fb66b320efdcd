//! Brings a finder and an output of your own to Fathom. The finder takes whatever is red for an
//! object, wherever it is, and the output stands for a robot's arm.
//!
//! `cargo run --release --example custom_finder`

use fathom::frame::{Calibration, Camera, DepthScale, Intrinsics};
use fathom::geometry::{ObjectFinder, Segment};
use fathom::ndarray::{Array2, Array3, s};
use fathom::output::{Output, Outputs};
use fathom::source::Source;
use fathom::{Frame, Objects, Pipeline, Recognition, Result, Threads};

struct RedThings;

impl ObjectFinder for RedThings {
    fn segment(&mut self, frame: &Frame, _: &Camera, _: Threads) -> Result<Vec<Segment>> {
        let is_red = frame.color().view().map(|pixel| pixel.r / 2 > pixel.g.max(pixel.b));
        Ok(Segment::from_array(is_red.view())?.into_iter().collect())
    }
}

struct Arm;

impl Output for Arm {
    // This runs on a thread of its own, so it may take as long as it needs.
    fn write(&mut self, result: &Recognition) -> Result<()> {
        for object in &result.objects {
            println!("reaching for #{} at {:.2?} m", object.id, object.found.position_m);
        }
        Ok(())
    }
}

/// A red card that drifts in the air, 60 cm away, before a wall.
struct Drifting(std::ops::Range<usize>);

impl Source for Drifting {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let Some(index) = self.0.next() else { return Ok(None) };
        let (rows, columns) = (200..280, 300 + 4 * index..360 + 4 * index);
        let mut color = Array3::from_elem((480, 640, 3), 200);
        color.slice_mut(s![rows.clone(), columns.clone(), 1..]).fill(30);
        let mut millimetres = Array2::from_elem((480, 640), 1500);
        millimetres.slice_mut(s![rows, columns]).fill(600);
        let calibration = Calibration {
            intrinsics: Some(Intrinsics::new(560.0, 560.0, 319.5, 239.5)?),
            depth_scale: Some(DepthScale::MILLIMETRES),
        };
        Frame::from_arrays(color.view(), millimetres.view(), calibration).map(Some)
    }
}

fn main() -> Result<()> {
    let pipeline = Pipeline::new(None, Objects::Find)?.with_object_finder(RedThings);
    let results = pipeline.run(Box::new(Drifting(0..5)));
    let mut outputs = Outputs::new(results.health(), Default::default());
    outputs.add(Arm)?;
    for result in results {
        outputs.write(&result?)?;
    }
    outputs.finish()
}
