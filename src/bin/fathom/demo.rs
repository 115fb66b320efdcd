//! `fathom demo`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::Dataset;
use fathom::source::sim::Kind;
use fathom::{Classifier, Model, Objects, Pipeline, source};

use crate::Failure;
use crate::config::Settings;
use crate::console::Bar;
use crate::run::show;

const VIEWS: u64 = 8;
const FRAMES: usize = 10;
/// Far from the seed of the scene, so the taught objects are not the ones in it.
const TEACHING_SEED: u64 = 1000;

/// Teach a few simulated objects, then recognise others like them in a moving simulated view
#[derive(Args)]
#[command(after_help = "Example:\n  fathom demo --save demo.png")]
pub struct Demo {
    /// Save the last frame with its results drawn on it
    #[arg(long, value_name = "FILE.png")]
    save: Option<PathBuf>,
}

impl Demo {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let options = settings.classifier_options();
        let scene = Classifier::new(Model::load("scene", &options.model)?)?;
        let embedding =
            Model::load(options.embedding.as_deref().unwrap_or("object"), &options.model)?;
        let examples = Dataset::simulated(&Kind::ALL, VIEWS, TEACHING_SEED);
        let objects = Classifier::teach(embedding, &examples, &Bar)?;
        log::info!("taught {} from {VIEWS} simulated views each", objects.labels().join(", "));
        let pipeline = Pipeline::new(Some(scene), Objects::Name(objects))?;
        let results = pipeline.run(source::open("sim", Default::default())?);
        show(results.take(settings.frames.unwrap_or(FRAMES)), settings, self.save.as_deref())
    }
}
