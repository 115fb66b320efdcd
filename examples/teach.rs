//! Teaches a pipeline while it runs, and waits until it names the object.
//!
//! `cargo run --release --example teach -- FOLDER`

use fathom::runtime::Pick;
use fathom::source::{self, SourceOptions};
use fathom::{Classifier, Objects, Pipeline};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("name a folder to teach into")?;
    std::fs::create_dir_all(&folder)?;
    let mut pipeline = Pipeline::new(None, Objects::Name(Classifier::objects(&folder)?))?;
    let teacher = pipeline.watch()?;

    let mut options = SourceOptions::default();
    options.realtime = true;
    let mut results = pipeline.run(source::open("sim", &options)?);

    // A lesson waits for frames, so it runs beside the loop that takes them.
    let lesson = std::thread::spawn(move || teacher.teach("part", Pick::Id(0)));
    while !lesson.is_finished() {
        results.next().transpose()?;
    }
    println!("{:?}", lesson.join().expect("a lesson does not panic")?);
    let result = results.nth(10).ok_or("the source has ended")??;
    println!("{}", fathom::output::readable(&result));
    Ok(())
}
