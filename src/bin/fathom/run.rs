//! `fathom run`.

use std::path::{Path, PathBuf};

use clap::Args;
use fathom::files::{OutputFile, OutputKind};
use fathom::geometry::FinderSettings;
use fathom::model::{ModelFile, Target, is_built_in};
use fathom::output::{Recorder, Ros, RosSettings};
use fathom::runtime::Health;
use fathom::source::Stop;
use fathom::{Classifier, Objects, Pipeline, Recognition, output};

use crate::Failure;
use crate::config::{DeviceArg, Settings};
use crate::console::Bar;
use crate::outlet::Outlet;
use crate::outputs::{model_path, outputs, source_path};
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
    scene: Option<String>,
    /// What names objects [default: find them, and leave them unnamed]
    #[arg(long, value_name = "MODEL|DIR|none")]
    objects: Option<String>,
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
        FinderSettings { range_m, up: self.up.map(Into::into).or(file.up), ..file }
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
        let (health, mut recorder, mut last) = (results.health(), None, None);
        let viewer =
            address.map(|at| view::serve(at, health.clone(), teacher.clone())).transpose()?;
        let ros = node.map(|name| {
            let mut node = RosSettings::default();
            (node.name, node.optical_frame) =
                (name.clone(), self.ros_frame.clone().or(settings.ros_frame.clone()));
            Ros::start(&node, health.clone(), Some(teacher.clone()))
        });
        let ros = ros.transpose()?;
        let record = |result: fathom::Result<Recognition>| {
            if let (Ok(result), Some(ros)) = (&result, &ros) {
                ros.publish(result);
            }
            if let (Ok(result), Some(path)) = (&result, &self.record) {
                // Made at the first result, so a source that fails at once leaves no empty file.
                let open = recorder.take().map_or_else(|| Recorder::create(path), Ok)?;
                recorder.insert(open).add_result(result);
            }
            if let (Ok(result), Some(viewer)) = (&result, &viewer) {
                viewer.publish(result);
                last = Some(result.frame.clone());
            }
            result
        };
        let wanted = results
            .by_ref()
            .take(settings.frame_limit())
            .take_while(|_| !stop.is_requested())
            .map(record);
        let shown = watching(&health, health_output.as_ref(), settings, || {
            show(wanted, &health, &stop, settings, true, picture.as_ref())
        });
        recorder.map(Recorder::finish).transpose()?;
        shown??;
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
        let mut outputs = outputs(settings);
        outputs
            .protect(source_path(self.source.name(settings)?))
            .protect(models.into_iter().flatten().filter_map(|name| model_path(name)))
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
        let scene = self.scene.as_deref().or(settings.scene.as_deref()).unwrap_or("scene");
        let objects = self.objects.as_deref().or(settings.objects.as_deref());
        // Beside a folder of places, the embedding is only for the kind that it was made for.
        let options = settings.classifier_options();
        let is_shared = Path::new(scene).is_dir() && objects.is_some_and(|name| name != "none");
        let embedding = options.embedding.as_deref().filter(|_| is_shared).map(ModelFile::open);
        let only_for = embedding.transpose()?.map(|file| file.metadata.input.target);
        let open = |name: &str, target| {
            let mut options = options.clone();
            options.embedding.take_if(|_| only_for.is_some_and(|own| own != target));
            // Teaching can start from nothing. A mistyped `scene` must not become a folder.
            let is_folder = name.ends_with('/')
                || (target == Target::Object && !name.to_lowercase().ends_with(".onnx"));
            let is_new = !(is_built_in(name) || name == "sim" || Path::new(name).exists());
            if teachable && is_folder && is_new && std::fs::create_dir_all(name).is_ok() {
                log::info!("made the folder {name} to teach into");
            }
            let classifier = Classifier::open(name, target, &options, &Bar)?;
            let made_for = classifier.model().metadata().input.target;
            if made_for != target {
                log::warn!(
                    "{name} was made for the {made_for:?} target, and is used for {target:?}"
                );
            }
            fathom::Result::Ok(classifier)
        };
        let (scene, objects) = rayon::join(
            || match scene {
                "none" => Ok(None),
                name => open(name, Target::Scene).map(Some),
            },
            || match objects {
                None => Ok(Objects::Find),
                Some("none") => Ok(Objects::Ignore),
                Some(name) => open(name, Target::Object).map(Objects::Name),
            },
        );
        Ok(Pipeline::new(scene?, objects?)?
            .with_finder(self.finder.over(settings))?
            .with_calibration_check(!settings.trust_calibration)
            .with_tracking(settings.track != Some(false)))
    }
}

/// Prints each result, if they are `printed` or asked for as JSON, and saves a picture of the last.
/// A replay waits for a slow reader. A live run does not.
pub fn show(
    results: impl Iterator<Item = fathom::Result<Recognition>>,
    health: &Health,
    stop: &Stop,
    settings: &Settings,
    printed: bool,
    picture: Option<&OutputFile>,
) -> Result<(), Failure> {
    let (outlet, mut last) = (Outlet::start(std::io::stdout(), stop.clone())?, None);
    let shown = results.into_iter().try_for_each(|result| {
        let result = last.insert(result?);
        let line = match settings.json {
            true => format!("{}\n", output::json_line(result)),
            false if printed => format!("{}\n", output::readable(result)),
            false => return Ok(()),
        };
        if !health.is_live() {
            outlet.send(line.into())?;
        } else if outlet.offer(line.into())? {
            health.count_lost_line();
        }
        Ok::<_, Failure>(())
    });
    let flushed = outlet.flush();
    shown?;
    flushed?;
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
