//! Prints the median milliseconds to align the first frame of a recording, for `alignment.py`.

use std::time::Instant;

use fathom::frame::Aligner;
use fathom::source::{Geometry, Replay};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(path) = std::env::args().skip(1).find(|argument| argument != "--bench") else {
        eprintln!("name a recording whose depth is not aligned");
        return Ok(());
    };
    let frame = Replay::open(path.as_ref(), &Default::default())?.next_raw()?.ok_or("no frame")?;
    let Geometry::Apart(rig) = frame.geometry else { return Err("it is aligned already".into()) };
    let (aligner, mut times) = (Aligner::new(rig)?, Vec::new());
    for _ in 0..300 {
        let start = Instant::now();
        std::hint::black_box(aligner.align(&frame.depth)?);
        times.push(start.elapsed());
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}
