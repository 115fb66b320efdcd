//! `fathom bench`.

use clap::Args;
use fathom::Model;
use fathom::model::{ModelFile, ModelName};
use fathom::source::SourceName;

use crate::config::{DeviceArg, Settings};
use crate::console::print;
use crate::{Failure, diagnose};

const RUNS: usize = 200;
const PIPELINE_FRAMES: usize = 900;
/// At most this many frames of a source are held in memory.
const HELD_FRAMES: usize = 16;

/// Time a model, from a frame in memory to its label
#[derive(Args)]
#[command(
    after_help = "Examples:\n  fathom bench scene --threads 2 --json\n  fathom bench object --profile"
)]
pub struct Bench {
    /// A built-in model or a model file
    #[arg(default_value = "scene")]
    model: ModelName,
    /// Time the first frames of this source [default: simulated ones of 640x480]
    #[arg(long)]
    source: Option<SourceName>,
    /// Show where a frame's time goes, on one thread
    #[arg(long)]
    profile: bool,
    /// Time the whole pipeline instead: the scene and five objects, at two sizes
    #[arg(long, conflicts_with_all = ["model", "source", "profile"])]
    pipeline: bool,
    #[command(flatten)]
    pub device: DeviceArg,
}

impl Bench {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        if self.pipeline {
            return pipeline(settings);
        }
        let model = Model::new(&ModelFile::named(&self.model)?, &settings.model_options())?;
        let frames = match &self.source {
            Some(name) => {
                let mut source = name.open(&settings.source_options())?;
                let frames = std::iter::from_fn(|| source.next_frame().transpose());
                frames.take(HELD_FRAMES).collect::<Result<_, _>>()?
            }
            None => diagnose::bench_frames(settings.threads()),
        };
        let runs = settings.frames.unwrap_or(RUNS);
        let timing = diagnose::bench(&model, &frames, runs, settings.threads())?;
        let steps = diagnose::profile(&model, &frames, if self.profile { runs } else { 0 })?;
        if settings.json {
            let mut report = serde_json::to_value(&timing)?;
            if self.profile {
                report["profile_ms"] = steps.into_iter().collect();
            }
            return Ok(print(report)?);
        }
        print(format_args!(
            "frame {:.2} ms (99th percentile {:.2}), network {:.2} ms; {}, {} threads, median of {} frames",
            timing.frame_ms,
            timing.frame_p99_ms,
            timing.network_ms,
            timing.precision,
            timing.threads,
            timing.frames
        ))?;
        let total: f64 = steps.iter().map(|(_, ms)| ms).sum();
        for (step, ms) in steps {
            print(format_args!("{ms:8.3} ms {:5.1}%  {step}", 100.0 * ms / total))?;
        }
        Ok(())
    }
}

fn pipeline(settings: &Settings) -> Result<(), Failure> {
    for size @ [width, height] in [[640, 480], [1280, 720]] {
        let frames = settings.frames.unwrap_or(PIPELINE_FRAMES) as u64;
        let throughput = diagnose::throughput(
            || settings.simulated_pipeline(),
            size,
            frames,
            settings.threads(),
        )?;
        let (flat_out_hz, paced) = (throughput.flat_out_hz, &throughput.at_30_hz);
        print(match settings.json {
            true => {
                serde_json::json!({"size": size, "flat_out_hz": flat_out_hz, "at_30_hz": paced})
                    .to_string()
            }
            false => format!(
                "{width}x{height}: {flat_out_hz} Hz flat out; at 30 Hz, latency {:.2} ms (99th percentile {:.2}), {} dropped",
                paced.latency_ms.p50, paced.latency_ms.p99, paced.dropped
            ),
        })?;
    }
    Ok(())
}
