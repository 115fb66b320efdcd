//! Times the object finder for `benches/geometry.py`.
//!
//! Takes `fx,fy,cx,cy`, depth units a metre, a number of runs and depth images. Prints one line of
//! JSON an image: the median time and the boxes.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use fathom::frame::{Camera, DepthImage};
use fathom::geometry::{Finder, FinderSettings};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [intrinsics, depth_scale, runs, paths @ ..] = &args[..] else {
        eprintln!("skipped: benches/geometry.py runs this, with a folder of frames");
        return Ok(());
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
            let start = Instant::now();
            black_box(finder.find(black_box(depth), &camera));
            times_ms.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    for (depth, mut times_ms) in frames {
        times_ms.sort_by(f64::total_cmp);
        let boxes: Vec<_> = finder.find(&depth, &camera).iter().map(|found| found.rect).collect();
        println!("{}", serde_json::json!({ "ms": times_ms[times_ms.len() / 2], "boxes": boxes }));
    }
    Ok(())
}
