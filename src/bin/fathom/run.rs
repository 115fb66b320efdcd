//! `fathom run`.

use std::path::{Path, PathBuf};

use clap::Args;
use fathom::files::{OutputFile, OutputKind};
use fathom::geometry::FinderSettings;
use fathom::model::{ModelFile, Target};
use fathom::output::{Lines, Outputs, Recorder, Ros, RosSettings};
use fathom::recognise::ClassifierName;
use fathom::{Classifier, Objects, Pipeline, Recognition, output};

use crate::Failure;
use crate::config::{Choice, DeviceArg, Settings};
use crate::console::Bar;
use crate::errors::is_closed_pipe;
use crate::output_files::output_files;
use crate::view::{self, ViewArgs};
use crate::watch::{HealthOutput, SourceArgs, stop_on_signals, watching};

/// Recognise the scene and the objects in each frame of a source
#[derive(Args)]
#[command(after_help = "Examples:
  fathom run realsense --objects my-objects/ --json
  fathom run realsense --objects my-objects/ --view
  fathom run ros --objects my-objects/ --ros
  fathom run walk.bag --record results.mcap
  fathom run 01-color.png --objects none")]
pub struct Run {
    #[command(flatten)]
    source: SourceArgs,
    /// What names the scene [default: scene]
    #[arg(long, value_name = "MODEL|DIR|none")]
    scene: Option<Choice>,
    /// What names objects [default: find them, and leave them unnamed]
    #[arg(long, value_name = "MODEL|DIR|none")]
    objects: Option<Choice>,
    #[command(flatten)]
    finder: FinderArgs,
    /// Save the last frame with its results drawn on it
    #[arg(long, value_name = "FILE.png|jpg")]
    save: Option<PathBuf>,
    /// Record the frames and their results
    #[arg(long, value_name = "FILE.mcap")]
    record: Option<PathBuf>,
    /// Keep this file up to date with the run's health; - prints it on standard error
    #[arg(long, value_name = "FILE.json")]
    health: Option<PathBuf>,
    #[command(flatten)]
    view: ViewArgs,
    /// Publish results in ROS 2, and offer teaching there, as the node NAME [default: /fathom]
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = "/fathom")]
    ros: Option<String>,
    /// The frame_id of what is published [default: the source's, or camera_color_optical_frame]
    #[arg(long, value_name = "ID")]
    ros_frame: Option<String>,
    #[command(flatten)]
    pub device: DeviceArg,
}

#[derive(Args)]
pub struct FinderArgs {
    /// The working range, in metres
    #[arg(long, value_name = "NEAR,FAR", value_parser = numbers::<2>)]
    range: Option<[f32; 2]>,
    /// Which way is up for the camera (x right, y down, z forward) [default: estimated]
    #[arg(long, value_name = "X,Y,Z", value_parser = numbers::<3>, allow_hyphen_values = true)]
    up: Option<[f32; 3]>,
}

impl FinderArgs {
    /// The configuration file's settings, with these flags laid over them.
    pub fn over(&self, settings: &Settings) -> FinderSettings {
        let file = settings.finder;
        let range_m = self.range.map_or(file.range_m, Into::into);
        file.with_range(range_m).with_up(self.up.map(Into::into).or(file.up))
    }
}

impl Run {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let stop = stop_on_signals()?;
        let (picture, health_output) = self.claim_outputs(settings)?;
        // Files are opened first, to fail early; a live source last, to lose no frame to loading.
        let early = (!self.source.is_live(settings))
            .then(|| self.source.open(settings, &stop))
            .transpose()?;
        let address = self.view.bind(settings)?;
        let node = self.ros.as_ref().or(settings.ros.as_ref());
        let teachable = address.is_some() || node.is_some();
        let mut pipeline = crate::service::starting(|| self.pipeline(settings, teachable))?;
        let teacher = pipeline.watch()?;
        let mut results =
            pipeline.run(early.map_or_else(|| self.source.open(settings, &stop), Ok)?);
        let (health, mut last) = (results.health(), None);
        let mut outputs = Outputs::new(health.clone(), stop.clone());
        let viewer =
            address.map(|at| view::serve(at, health.clone(), teacher.clone())).transpose()?;
        if let Some(name) = node {
            let mut node = RosSettings::default();
            (node.name, node.optical_frame) =
                (name.clone(), self.ros_frame.clone().or(settings.ros_frame.clone()));
            outputs.add(Ros::start(&node, health.clone(), Some(teacher))?)?;
        }
        if let Some(path) = &self.record {
            outputs.add(Recorder::create_at_first_frame(path)?)?;
        }
        if let Some(viewer) = &viewer {
            outputs.add(viewer.clone())?;
        }
        print_results(&mut outputs, settings)?;
        let wanted = results
            .by_ref()
            .take(settings.frame_limit())
            .take_while(|_| !stop.is_requested())
            .inspect(|result| last = result.as_ref().ok().map(|result| result.frame.clone()));
        watching(&health, health_output.as_ref(), settings, || {
            show(wanted, &mut outputs, picture.as_ref())
        })??;
        if let (Some(viewer), Some(last), None) = (viewer, last, settings.frames) {
            view::hold(&viewer, results.pipeline(), &last, &stop)?;
        }
        // The run ends before the node does, so that its last diagnostics say so.
        drop(results);
        Ok(())
    }

    fn claim_outputs(
        &self,
        settings: &Settings,
    ) -> fathom::Result<(Option<OutputFile>, Option<HealthOutput>)> {
        let models = [&self.scene, &self.objects, &settings.scene, &settings.objects];
        let mut outputs = output_files(settings);
        outputs
            .protect(self.source.name(settings)?.path())
            .protect(models.into_iter().flatten().filter_map(Choice::path))
            .protect(&self.view.token_file);
        if let Some(path) = &self.record {
            outputs.claim(path, OutputKind::RECORDING)?;
        }
        let picture = self.save.as_ref().map(|path| outputs.claim(path, OutputKind::PICTURE));
        let health = self.health.as_ref().or(settings.health.as_ref());
        let health = health.map(|path| HealthOutput::claim(&mut outputs, path));
        Ok((picture.transpose()?, health.transpose()?))
    }

    fn pipeline(&self, settings: &Settings, teachable: bool) -> fathom::Result<Pipeline> {
        let built_in = Choice::from("scene");
        let Choice(scene) = self.scene.as_ref().or(settings.scene.as_ref()).unwrap_or(&built_in);
        let objects = self.objects.as_ref().or(settings.objects.as_ref());
        // Beside a folder of places, the embedding is only for the kind that it was made for.
        let options = settings.classifier_options();
        let is_shared = scene.as_ref().and_then(ClassifierName::folder).is_some()
            && objects.is_some_and(|Choice(name)| name.is_some());
        let embedding = options.embedding.as_ref().filter(|_| is_shared).map(ModelFile::named);
        let only_for = embedding.transpose()?.map(|file| file.metadata.input.target);
        let open = |name: &ClassifierName, target| {
            let mut options = options.clone();
            options.embedding.take_if(|_| only_for.is_some_and(|own| own != target));
            if let Some(path) = name.path().filter(|path| teachable && is_new_folder(path, target))
                && std::fs::create_dir_all(path).is_ok()
            {
                log::info!("made the folder {name} to teach into");
            }
            let classifier = Classifier::open(name, target, &options, settings.task(&Bar))?;
            let made_for = classifier.model().metadata().input.target;
            if made_for != target {
                log::warn!(
                    "{name} was made for the {made_for:?} target, and is used for {target:?}"
                );
            }
            fathom::Result::Ok(classifier)
        };
        let (scene, objects) = settings.threads().join(
            || scene.as_ref().map(|name| open(name, Target::Scene)).transpose(),
            || match objects {
                None => Ok(Objects::Find),
                Some(Choice(None)) => Ok(Objects::Ignore),
                Some(Choice(Some(name))) => open(name, Target::Object).map(Objects::Name),
            },
        );
        Ok(Pipeline::new(scene?, objects?)?
            .with_workers(settings.workers.clone())
            .with_finder(self.finder.over(settings))?
            .with_calibration_check(!settings.trust_calibration)
            .with_tracking(settings.track != Some(false)))
    }
}

/// Teaching can start from nothing. A mistyped `scene` must not become a folder.
fn is_new_folder(path: &Path, target: Target) -> bool {
    let is_model = path.extension().is_some_and(|own| own.eq_ignore_ascii_case("onnx"));
    let has_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    (has_slash || (target == Target::Object && !is_model)) && !path.exists()
}

/// Adds standard output to `outputs`.
pub fn print_results(outputs: &mut Outputs, settings: &Settings) -> fathom::Result<()> {
    let format = if settings.json { output::json_line } else { output::readable };
    outputs.add(Lines::new(std::io::stdout(), format, outputs)?)
}

/// Hands each result to `outputs`, finishes them, and saves a picture of the last.
pub fn show(
    mut results: impl Iterator<Item = fathom::Result<Recognition>>,
    outputs: &mut Outputs,
    picture: Option<&OutputFile>,
) -> Result<(), Failure> {
    let mut last = None;
    let shown = results.try_for_each(|result| outputs.write(last.insert(result?)));
    let failures = [outputs.finish(), shown].into_iter().filter_map(Result::err);
    // A closed pipe is a clean end, which must not hide another failure.
    if let Some(failure) = failures.map(Failure::from).min_by_key(is_closed_pipe) {
        return Err(failure);
    }
    if let Some((picture, result)) = picture.zip(last) {
        output::save_picture(&output::annotated(&result), picture)?;
    }
    Ok(())
}

/// Reads `N` numbers with commas between them.
pub fn numbers<const N: usize>(text: &str) -> Result<[f32; N], String> {
    let numbers: Option<Vec<f32>> = text.split(',').map(|n| n.trim().parse().ok()).collect();
    numbers.and_then(|n| n.try_into().ok()).ok_or(format!("give {N} numbers with commas between"))
}
