//! Times the object finder for `benches/geometry.py`.
//!
//! Takes `fx,fy,cx,cy`, depth units a metre, a number of runs and depth images. Prints one line of
//! JSON an image: the median time and the boxes. With no arguments it times simulated frames.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use fathom::frame::{Camera, DepthImage};
use fathom::geometry::{Finder, FinderSettings};
use fathom::source::sim::Sim;

fn timed<T>(times_ms: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = black_box(work());
    times_ms.push(start.elapsed().as_secs_f64() * 1e3);
    result
}

fn median(mut times_ms: Vec<f64>) -> f64 {
    times_ms.sort_by(f64::total_cmp);
    times_ms[times_ms.len() / 2]
}

fn simulated() -> Result<(), Box<dyn Error>> {
    let mut finder = Finder::new(FinderSettings::default())?;
    for (width, height) in [(640, 480), (1280, 720)] {
        let sim = Sim::new(0).with_resolution(width, height)?;
        let (mut render_ms, mut find_ms) = (Vec::new(), Vec::new());
        for index in 0..60 {
            let (frame, _) = timed(&mut render_ms, || sim.render(7 * index));
            timed(&mut find_ms, || finder.find(frame.depth(), &sim.camera()));
        }
        println!(
            "{width}x{height}: find {:.2} ms, render {:.1} ms",
            median(find_ms),
            median(render_ms)
        );
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [intrinsics, depth_scale, runs, paths @ ..] = &args[..] else {
        return simulated();
    };
    let camera = Camera { intrinsics: intrinsics.parse()?, depth_scale: depth_scale.parse()? };
    let mut frames = Vec::new();
    for path in paths {
        let image = image::open(path).map_err(|cause| format!("{path}: {cause}"))?.into_luma16();
        let (width, height) = (image.width() as usize, image.height() as usize);
        frames.push((DepthImage::new(width, height, image.into_raw())?, Vec::new()));
    }
    let mut finder = Finder::new(FinderSettings::default())?;
    // The frames take turns, so that the branch predictor cannot learn one of them.
    for _ in 0..runs.parse::<usize>()?.max(1) {
        for (depth, times_ms) in &mut frames {
            timed(times_ms, || finder.find(black_box(depth), &camera));
        }
    }
    for (depth, times_ms) in frames {
        let boxes: Vec<_> = finder.find(&depth, &camera).iter().map(|found| found.rect).collect();
        println!("{}", serde_json::json!({ "ms": median(times_ms), "boxes": boxes }));
    }
    Ok(())
}
