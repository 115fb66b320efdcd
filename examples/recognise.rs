//! Prints the room and the objects in each frame of a source.
//!
//! `cargo run --release --example recognise -- SOURCE [FOLDER_OF_EXAMPLES]`

use fathom::{Classifier, Objects, Pipeline, source};

fn main() -> fathom::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let frames = source::open(&arguments.next().unwrap_or("sim".into()), &Default::default())?;
    let objects = match arguments.next() {
        Some(folder) => Objects::Name(Classifier::objects(&folder)?),
        None => Objects::Find,
    };
    let pipeline = Pipeline::new(Some(Classifier::scenes("scene")?), objects)?;

    for result in pipeline.run(frames).take(10) {
        let result = result?;
        println!(
            "frame {}: {:?}",
            result.index,
            result.scene.and_then(|scene| scene.prediction.label)
        );
        for object in &result.objects {
            println!("  {:?} at {:?} m", object.prediction.label, object.found.position_m);
        }
    }
    Ok(())
}
