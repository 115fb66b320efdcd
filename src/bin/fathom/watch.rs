//! What surrounds any long run: its source, signals, and health.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use fathom::runtime::Health;
use fathom::source::camera::Fault;
use fathom::source::{self, Source, Stop};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::Failure;
use crate::config::Settings;

const FILE_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct SourceArgs {
    /// realsense[:SERIAL], sim, a recording, a folder of images, or one colour image
    pub source: String,
    /// Play at the pace of a camera, dropping what there is no time for
    #[arg(long)]
    realtime: bool,
    /// Inject a camera fault, such as hung@2+1.5; may be repeated
    #[arg(long, value_name = "KIND@START+SECONDS")]
    fault: Vec<Fault>,
}

impl SourceArgs {
    /// Whether the source starts to run as soon as it is opened.
    pub fn is_live(&self) -> bool {
        self.realtime || matches!(self.source.split(':').next(), Some("realsense" | "ros"))
    }

    /// Whether it goes on until it is stopped.
    pub fn is_endless(&self) -> bool {
        matches!(self.source.split(':').next(), Some("realsense" | "ros" | "sim"))
    }

    pub fn open(&self, settings: &Settings, stop: &Stop) -> fathom::Result<Box<dyn Source>> {
        let mut options = settings.source_options();
        (options.realtime, options.stop) = (self.realtime, stop.clone());
        options.camera.faults.extend(&self.fault);
        source::open(&self.source, &options)
    }
}

/// Makes SIGINT and SIGTERM ask for a clean stop. Another one, a second or more later, ends the
/// process; `timeout` sends two at once.
pub fn stop_on_signals() -> Result<Stop, Failure> {
    // With SIGXFSZ caught, a file at its size limit is an error like a full disk, not the end.
    let (mut signals, stop) = (Signals::new([SIGINT, SIGTERM, SIGXFSZ])?, Stop::default());
    let (asked, mut first) = (stop.clone(), None);
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            asked.request();
            if first.get_or_insert_with(Instant::now).elapsed() >= Duration::from_secs(1) {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    })?;
    Ok(stop)
}

/// Runs `work` while another thread keeps `file` up to date and logs a live run's health.
pub fn watching<T>(
    health: &Health,
    file: Option<&PathBuf>,
    work: impl FnOnce() -> T,
) -> Result<T, Failure> {
    let write = || {
        file.map_or(Ok(()), |file| {
            fathom::files::write(
                file,
                format!("{}\n", serde_json::json!(health.report())).as_bytes(),
            )
        })
    };
    if file.is_none() && !health.is_live() {
        return Ok(work());
    }
    write()?;
    let done = Stop::default();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut logged, mut failing) = (Instant::now(), false);
            while done.sleep_until(Instant::now() + FILE_EVERY) {
                failing = write()
                    .inspect_err(|error| {
                        if !failing {
                            log::warn!("{error}")
                        }
                    })
                    .is_err();
                if logged.elapsed() >= LOG_EVERY {
                    logged = Instant::now();
                    log::info!("{}", health.report());
                }
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.request();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    log::info!("{}", health.report());
    write()?;
    Ok(outcome)
}
