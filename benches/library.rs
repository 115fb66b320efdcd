//! Times the library's main calls on frames of the usual size, and on ones of ten times the pixels.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use fathom::dataset::Dataset;
use fathom::frame::Subject;
use fathom::geometry::Finder;
use fathom::source::sim::{Kind, Sim};
use fathom::teach::{Pick, Sitting};
use fathom::{Classifier, Model, Objects, Pipeline, Threads, output};

const FRAMES: usize = 40;

/// The median milliseconds of `call`, which is given each frame's index.
fn time<T>(mut call: impl FnMut(usize) -> fathom::Result<T>) -> fathom::Result<f64> {
    let mut times = Vec::new();
    for index in 0..FRAMES {
        let start = Instant::now();
        black_box(call(index)?);
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[FRAMES / 2].as_secs_f64() * 1e3)
}

fn main() -> fathom::Result<()> {
    let scene = Classifier::scenes("scene")?;
    let examples = Dataset::simulated(&Kind::ALL, 8, 4400, Threads::CURRENT_POOL);
    let objects = Classifier::teach(
        Model::load("object", &Default::default())?,
        &examples,
        Default::default(),
    )?;
    let pipeline = || Pipeline::new(Some(scene.clone()), Objects::Name(objects.clone()));
    for (width, height) in [(640, 480), (2048, 1536)] {
        let sim = Sim::new(4321).with_resolution(width, height)?;
        let frames: Vec<_> =
            (0..FRAMES as u64).map(|index| Arc::new(sim.render(index).0)).collect();
        let (mut tracked, mut alone) = (pipeline()?, pipeline()?.with_tracking(false));
        let (mut finder, mut results) = (Finder::new(Default::default())?, Vec::new());
        let recognise = time(|i| tracked.recognise(frames[i].clone()).map(|r| results.push(r)))?;
        let [mut by_id, mut in_front] =
            [Pick::Id(0), Pick::Front].map(|pick| Sitting::new(pick, 24));
        let name = |i: usize| {
            let found = &results[i].objects[0].found;
            objects.classify(
                &Subject::new(&frames[i], found.rect, Some(&found.mask))?,
                Threads::CURRENT_POOL,
            )
        };
        let times = [
            ("Pipeline::recognise", recognise),
            ("the same, untracked", time(|i| alone.recognise(frames[i].clone()))?),
            ("Finder::find", time(|i| Ok(finder.find(frames[i].depth(), &sim.camera())))?),
            (
                "classify a scene",
                time(|i| scene.classify(&(&*frames[i]).into(), Threads::CURRENT_POOL))?,
            ),
            ("classify an object", time(name)?),
            ("Sitting::add, by id", time(|i| by_id.add(&results[i]))?),
            ("Sitting::add, in front", time(|i| Ok(in_front.add(&results[i])))?),
            ("json_line", time(|i| Ok(output::json_line(&results[i])))?),
            ("annotated_png", time(|i| Ok(output::annotated_png(&results[i])))?),
        ];
        times.iter().for_each(|(call, ms)| println!("{width}x{height}  {call:24}{ms:8.2} ms"));
    }
    Ok(())
}
