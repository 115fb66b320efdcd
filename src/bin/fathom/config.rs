//! The flags that every command takes, and the configuration file behind them.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fathom::dataset::Dataset;
use fathom::frame::{Calibration, DepthScale, Intrinsics};
use fathom::geometry::FinderSettings;
use fathom::model::ModelName;
use fathom::recognise::{ClassifierName, ClassifierOptions};
use fathom::source::camera::CameraSettings;
use fathom::source::{SourceName, SourceOptions, TopicSettings};
use fathom::{Device, ModelOptions, Precision, Progress, Task, Threads, Workers};
use serde::Deserialize;

use crate::board::{Board, MAX_THREADS};
use crate::{Failure, errors};

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// Print JSON, one line a result
    #[arg(long, global = true)]
    json: bool,
    /// Threads to use [default: the board's, or one a core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u16>,
    /// Stop after so many frames
    #[arg(long, global = true, value_name = "N")]
    frames: Option<usize>,
    /// Answer each frame alone, in full
    #[arg(long, global = true)]
    no_track: bool,
    /// The colour camera, in pixels
    #[arg(long, global = true, value_name = "FX,FY,CX,CY")]
    intrinsics: Option<Intrinsics>,
    /// Depth units in a metre: 1000 for millimetres
    #[arg(long, global = true, value_name = "UNITS_PER_METRE")]
    depth_scale: Option<DepthScale>,
    /// Use calibration that looks plainly wrong
    #[arg(long, global = true)]
    trust_calibration: bool,
    /// The ROS topic of colour images, or of RGB-D messages [default: chosen]
    #[arg(long, global = true, value_name = "TOPIC")]
    color_topic: Option<String>,
    /// The ROS topic of depth images [default: chosen]
    #[arg(long, global = true, value_name = "TOPIC")]
    depth_topic: Option<String>,
    /// The colour camera's camera_info topic [default: chosen]
    #[arg(long, global = true, value_name = "TOPIC")]
    info_topic: Option<String>,
    /// The network's arithmetic: f32, f16 or int8 [default: the fastest that holds its accuracy]
    #[arg(long, global = true, value_name = "NAME")]
    precision: Option<Precision>,
    /// The model that a folder's classes are fitted on [default: object; scene for places]
    #[arg(long, global = true, value_name = "MODEL")]
    embedding: Option<ModelName>,
    /// The profile whose defaults apply [default: this machine's, which `doctor` shows]
    #[arg(long, global = true, value_name = "NAME|FILE.toml")]
    board: Option<String>,
    /// Read settings from a file; flags take its place
    #[arg(long, global = true, value_name = "FILE.toml")]
    config: Option<PathBuf>,
}

/// The flag of the commands that can run their networks on a GPU. `train` has its own.
#[derive(Args)]
pub struct DeviceArg {
    /// What runs the networks: the processor, or an NVIDIA GPU in f32 [default: cpu]
    #[arg(long, value_parser = PossibleValuesParser::new(["cpu", "cuda"]).try_map(|name| name.parse::<Device>()))]
    pub device: Option<Device>,
}

/// A classifier, or `none`.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct Choice(pub Option<ClassifierName>);

impl Choice {
    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref()?.path()
    }
}

impl From<&str> for Choice {
    fn from(name: &str) -> Self {
        Self((name != "none").then(|| name.into()))
    }
}

impl From<String> for Choice {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

/// The board's profile, the configuration file laid over that, and the flags over both.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub json: bool,
    #[serde(skip)]
    pub frames: Option<usize>,
    #[serde(skip)]
    pub calibration: Calibration,
    #[serde(skip)]
    pub profile: Board,
    #[serde(skip)]
    pub workers: Workers,
    /// The configuration file.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub board: Option<String>,
    pub source: Option<SourceName>,
    device: Option<Device>,
    threads: Option<u16>,
    pub track: Option<bool>,
    pub scene: Option<Choice>,
    pub objects: Option<Choice>,
    pub finder: FinderSettings,
    pub camera: CameraSettings,
    pub topics: TopicSettings,
    pub trust_calibration: bool,
    pub health: Option<PathBuf>,
    pub ros: Option<String>,
    pub ros_frame: Option<String>,
    pub view: Option<std::net::SocketAddr>,
    pub token_file: Option<PathBuf>,
    precision: Option<Precision>,
    pub embedding: Option<ModelName>,
    intrinsics: Option<[f32; 4]>,
    depth_scale: Option<f32>,
}

impl Settings {
    pub fn new(flags: Shared, device: Option<Device>) -> Result<Self, Failure> {
        let (mut file, given) =
            flags.config.as_deref().map(Self::read).transpose()?.unwrap_or_default();
        let profile = flags.board.as_deref().or(file.board.as_deref()).map(Board::open);
        let profile = profile.transpose()?.unwrap_or_else(Board::detect);
        let (CameraSettings { width, height, fps, .. }, mode) = (&mut file.camera, profile.camera);
        for (key, value, suited) in
            [("width", width, mode.width), ("height", height, mode.height), ("fps", fps, mode.fps)]
        {
            if given.get("camera").and_then(|camera| camera.get(key)).is_none() {
                *value = suited.unwrap_or(*value);
            }
        }
        let topics = &mut file.topics;
        topics.color = flags.color_topic.or(topics.color.take());
        topics.depth = flags.depth_topic.or(topics.depth.take());
        topics.color_info = flags.info_topic.or(topics.color_info.take());
        let flagged = Calibration { intrinsics: flags.intrinsics, depth_scale: flags.depth_scale };
        let (threads, suited) = (flags.threads.or(file.threads), profile.claim_cores()?);
        Ok(Self {
            // The command's own thread is one of them, so `--threads N` is N threads that recognise.
            workers: Workers::including_this_thread(threads.map_or(suited, usize::from))?,
            json: flags.json,
            frames: flags.frames,
            calibration: flagged.or(file.calibration),
            trust_calibration: flags.trust_calibration || file.trust_calibration,
            threads,
            track: if flags.no_track { Some(false) } else { file.track },
            precision: flags.precision.or(file.precision),
            embedding: flags.embedding.or(file.embedding),
            board: flags.board.or(file.board),
            device: device.or(file.device),
            scene: file.scene.or(profile.scene.as_deref().map(Choice::from)),
            profile,
            file: flags.config,
            ..file
        })
    }

    /// The file's settings, and the keys that it gives.
    fn read(path: &Path) -> Result<(Self, toml::Table), Failure> {
        let text = fathom::files::read_text(path)?;
        let parse = || -> Result<Self, Failure> {
            let mut settings: Self = toml::from_str(&text)?;
            if settings.threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
                return Err(format!("threads must be 1 to {MAX_THREADS}").into());
            }
            let intrinsics =
                settings.intrinsics.map(|[fx, fy, cx, cy]| Intrinsics::new(fx, fy, cx, cy));
            settings.calibration.intrinsics = intrinsics.transpose()?;
            settings.calibration.depth_scale =
                settings.depth_scale.map(DepthScale::new).transpose()?;
            Ok(settings)
        };
        let mut settings = parse().map_err(|error| format!("{}: {error}", path.display()))?;
        let folder = &path.with_file_name("");
        for Choice(name) in [&mut settings.scene, &mut settings.objects].into_iter().flatten() {
            *name = name.take().map(|name| name.relative_to(folder));
        }
        settings.embedding = settings.embedding.map(|name| name.relative_to(folder));
        settings.source = settings.source.map(|name| name.relative_to(folder));
        if let Some(file) = settings.board.as_mut().filter(|name| !Board::is_built_in(name)) {
            *file = folder.join(&*file).to_string_lossy().into();
        }
        for file in
            [&mut settings.health, &mut settings.token_file, &mut settings.camera.capture_program]
                .into_iter()
                .flatten()
                .filter(|file| file.as_os_str() != "-")
        {
            *file = std::path::absolute(path)?.with_file_name("").join(&*file);
        }
        Ok((settings, text.parse()?))
    }

    /// What was asked for that a scenario's target can do too, as changes to the scenario.
    pub fn for_a_scenario(&self) -> Result<toml::Table, Failure> {
        let Self { threads, precision, device, track, frames, .. } = self;
        let board = self.board.as_ref().filter(|name| !Board::is_built_in(name));
        let embedding = self.embedding.as_ref().and_then(ModelName::path);
        let not_passed_on = [
            ("board", board.is_some()),
            ("embedding", embedding.is_some()),
            ("intrinsics", self.calibration.intrinsics.is_some()),
            ("topics", self.topics != TopicSettings::default()),
            ("trust_calibration", self.trust_calibration),
            ("depth_scale", self.calibration.depth_scale.is_some()),
        ];
        if let Some((name, _)) = not_passed_on.into_iter().find(|(_, given)| *given) {
            let problem = "give it in the scenario's [config], from where files are copied";
            return Err(errors::setting(name, problem).into());
        }
        let table = |mut given: serde_json::Value| {
            given
                .as_object_mut()
                .into_iter()
                .for_each(|keys| keys.retain(|_, value| !value.is_null()));
            given
        };
        let config = table(serde_json::json!({
            "board": self.board, "threads": threads, "precision": precision, "device": device,
            "track": track, "embedding": self.embedding.as_ref().map(ModelName::to_string),
        }));
        Ok(serde_json::from_value(table(serde_json::json!({"frames": frames, "config": config})))?)
    }

    pub fn threads(&self) -> Threads<'_> {
        self.workers.frame()
    }

    pub fn task<'a>(&'a self, progress: &'a dyn Progress) -> Task<'a> {
        Task::on(self.threads()).reporting_to(progress)
    }

    pub fn frame_limit(&self) -> usize {
        self.frames.unwrap_or(usize::MAX)
    }

    pub fn source_options(&self) -> SourceOptions {
        let mut options = SourceOptions::default();
        (options.calibration, options.camera) = (self.calibration, self.camera.clone());
        (options.topics, options.workers) = (self.topics.clone(), self.workers.clone());
        options
    }

    /// The pipeline that the demo, the soak and the benchmark run.
    pub fn simulated_pipeline(&self) -> fathom::Result<fathom::Pipeline> {
        let embedding = &self.embedding.clone().unwrap_or("object".into());
        let pipeline = crate::diagnose::simulated_pipeline(
            embedding,
            &self.model_options(),
            self.task(&crate::console::Bar),
        )?;
        Ok(pipeline.with_workers(self.workers.clone()).with_tracking(self.track != Some(false)))
    }

    pub fn model_options(&self) -> ModelOptions {
        let mut options = ModelOptions::default();
        (options.precision, options.preferred) = (self.precision, self.profile.precision);
        options.device = self.device.unwrap_or_default();
        options
    }

    pub fn classifier_options(&self) -> ClassifierOptions {
        let mut options = ClassifierOptions::default();
        options.model = self.model_options();
        options.embedding.clone_from(&self.embedding);
        options.calibration = self.calibration;
        options
    }

    /// Opens a data set, with the flags' calibration in place of its own.
    pub fn dataset(&self, path: &Path) -> fathom::Result<Dataset> {
        let mut dataset = Dataset::open(path, self.threads())?;
        dataset.calibration = self.calibration;
        Ok(dataset)
    }
}
