//! `fathom demo`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::Dataset;
use fathom::files::{OutputFile, OutputKind};
use fathom::model::Target;
use fathom::output::{Outputs, ViewerAddress};
use fathom::recognise::ClassifierName;
use fathom::source::SourceOptions;
use fathom::source::sim::Kind;
use fathom::teach::TaughtFolder;
use fathom::{Classifier, Objects, Pipeline, source};

use crate::Failure;
use crate::config::Settings;
use crate::console::Bar;
use crate::output_files::output_files;
use crate::run::{print_results, show};
use crate::view::{ViewArgs, serve};
use crate::watch::stop_on_signals;

const FRAMES: usize = 10;

/// Teach a few simulated objects, then recognise others like them in a moving simulated view
#[derive(Args)]
#[command(after_help = "Examples:\n  fathom demo --save demo.png\n  fathom demo --view")]
pub struct Demo {
    /// Save the last frame with its results drawn on it
    #[arg(long, value_name = "FILE.png|jpg")]
    save: Option<PathBuf>,
    #[command(flatten)]
    view: ViewArgs,
}

impl Demo {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let claim = |path| {
            output_files(settings).protect(&self.view.token_file).claim(path, OutputKind::PICTURE)
        };
        let picture = self.save.as_deref().map(claim).transpose()?;
        if let Some(address) = self.view.bind(settings)? {
            return Self::in_viewer(address, picture.as_ref(), settings);
        }
        let pipeline = settings.simulated_pipeline()?;
        announce(&Kind::ALL);
        let mut options = SourceOptions::default();
        options.workers = settings.workers.clone();
        let results = pipeline.run(source::open("sim", &options)?);
        let mut outputs = Outputs::new(results.health(), Default::default());
        print_results(&mut outputs, settings)?;
        show(results.take(settings.frames.unwrap_or(FRAMES)), &mut outputs, picture.as_ref())
    }

    /// Runs at a camera's pace until it is stopped, with two kinds left for the user to teach.
    fn in_viewer(
        address: ViewerAddress,
        picture: Option<&OutputFile>,
        settings: &Settings,
    ) -> Result<(), Failure> {
        let (stop, folder, kinds) = (stop_on_signals()?, tempfile::tempdir()?, &Kind::ALL[2..]);
        for &kind in kinds {
            let examples = Dataset::simulated(&[kind], 8, 1000, settings.threads());
            let view = |sample| examples.load(sample).map(|view| (*view).clone());
            let views = examples.samples.iter().map(view).collect::<fathom::Result<Vec<_>>>()?;
            TaughtFolder::new(folder.path()).add_on(
                settings.threads(),
                kind.name(),
                Target::Object,
                &views,
            )?;
        }
        let open = |name: ClassifierName, target| {
            Classifier::open(&name, target, &settings.classifier_options(), settings.task(&Bar))
        };
        let objects =
            Objects::Name(open(ClassifierName::Path(folder.path().into()), Target::Object)?);
        let mut pipeline = Pipeline::new(Some(open("scene".into(), Target::Scene)?), objects)?
            .with_workers(settings.workers.clone());
        announce(kinds);
        let (teacher, mut options) = (pipeline.watch()?, settings.source_options());
        (options.realtime, options.stop) = (true, stop.clone());
        let results = pipeline.run(source::open("sim", &options)?);
        let mut outputs = Outputs::new(results.health(), stop);
        outputs.add(serve(address, results.health(), teacher)?)?;
        if settings.json {
            print_results(&mut outputs, settings)?;
        }
        show(results.take(settings.frame_limit()), &mut outputs, picture)
    }
}

fn announce(kinds: &[Kind]) {
    let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
    log::info!("taught {} from a few simulated views each", names.join(", "));
}
