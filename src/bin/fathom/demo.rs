//! `fathom demo`.

use std::path::PathBuf;

use clap::Args;
use fathom::source;
use fathom::source::sim::Kind;

use crate::Failure;
use crate::config::Settings;
use crate::run::show;

const FRAMES: usize = 10;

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
        let pipeline = settings.simulated_pipeline()?;
        log::info!(
            "taught {} from a few simulated views each",
            Kind::ALL.map(Kind::name).join(", ")
        );
        let results = pipeline.run(source::open("sim", &Default::default())?);
        show(results.take(settings.frames.unwrap_or(FRAMES)), settings, self.save.as_deref())
    }
}
