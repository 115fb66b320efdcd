//! What surrounds any long run: its source, signals, and health.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Args;
use fathom::files::{OutputFile, OutputFiles, OutputKind};
use fathom::runtime::Health;
use fathom::source::camera::Fault;
use fathom::source::{Source, SourceName, Stop};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::board::Thermometer;
use crate::config::Settings;
use crate::{Failure, console, errors, service};

const FILE_EVERY: Duration = Duration::from_secs(1);
const HEAT_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct SourceArgs {
    /// realsense[:SERIAL], ros[:NAMESPACE], sim, a recording, a folder of images, or one colour image
    #[arg(required_unless_present = "config")]
    source: Option<SourceName>,
    /// Play at the pace of a camera, dropping what there is no time for
    #[arg(long)]
    realtime: bool,
    /// Inject a camera fault, such as hung@2+1.5; may be repeated
    #[arg(long, value_name = "KIND@START+SECONDS")]
    fault: Vec<Fault>,
}

impl SourceArgs {
    pub fn name<'a>(&'a self, settings: &'a Settings) -> fathom::Result<&'a SourceName> {
        let problem = "name one, or set `source` in the configuration file";
        let name = self.source.as_ref().or(settings.source.as_ref());
        name.ok_or_else(|| errors::setting("source", problem))
    }

    /// Whether the source starts to run as soon as it is opened.
    pub fn is_live(&self, settings: &Settings) -> bool {
        self.name(settings).is_ok_and(|name| self.realtime || name.is_live())
    }

    pub fn open(&self, settings: &Settings, stop: &Stop) -> fathom::Result<Box<dyn Source>> {
        let mut options = settings.source_options();
        (options.realtime, options.stop) = (self.realtime, stop.clone());
        options.camera.faults.extend(&self.fault);
        self.name(settings)?.open(&options)
    }
}

/// Makes SIGINT and SIGTERM ask for a clean stop. Another one, a second or more later, ends the
/// process; `timeout` sends two at once. A stalled reader of the log holds up neither run nor stop.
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
    console::detach_log(&stop)?;
    Ok(stop)
}

/// Where a run's health goes.
pub enum HealthOutput {
    File(OutputFile),
    StandardError,
}

impl HealthOutput {
    pub fn claim(outputs: &mut OutputFiles, path: &Path) -> fathom::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardError);
        }
        outputs.claim_untried(path, OutputKind::HEALTH).map(Self::File)
    }

    fn write(&self, health: &Health) -> fathom::Result<()> {
        let line = format!("{}\n", serde_json::json!(health.report()));
        match self {
            Self::File(file) => file.write(line.as_bytes())?,
            Self::StandardError => _ = console::Log.write_all(line.as_bytes()),
        }
        Ok(())
    }
}

fn is_wrong_path(error: &fathom::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    matches!(
        errors::io_kind(error),
        Some(InvalidFilename | NotADirectory | NotFound | PermissionDenied)
    )
}

/// Runs `work` while other threads keep `file` up to date, log a live run's health, watch the
/// board's heat and report to systemd.
pub fn watching<T>(
    health: &Health,
    file: Option<&HealthOutput>,
    settings: &Settings,
    work: impl FnOnce() -> T,
) -> Result<T, Failure> {
    let write = || file.map_or(Ok(()), |file| file.write(health));
    let (done, thermometer) = (Stop::default(), Thermometer::find(&settings.profile.thermal));
    if thermometer.is_none() && health.is_live() && settings.profile.needs_heat_watched() {
        log::warn!("{}", settings.profile.thermal.why_unwatched());
    }
    if file.is_none() && !health.is_live() && thermometer.is_none() && !service::is_managed() {
        return Ok(work());
    }
    // A wrong path stops the start. Trouble with the disk never stops a run.
    let failing = AtomicBool::new(false);
    let note = |written: fathom::Result<()>| {
        if let (false, Err(error)) = (failing.swap(written.is_err(), Relaxed), written) {
            log::warn!("{error}; the run goes on, and tries again each second");
        }
    };
    match write() {
        Err(error) if is_wrong_path(&error) => return Err(error.into()),
        written => note(written),
    }
    if let Some(mut thermometer) = thermometer {
        // Never joined, since a sensor can hang.
        let (health, done) = (health.clone(), done.clone());
        std::thread::Builder::new().name("heat".into()).spawn(move || {
            health.set_heat(thermometer.read());
            while done.sleep_until(Instant::now() + HEAT_EVERY) {
                health.set_heat(thermometer.read());
            }
        })?;
    }
    let outcome = std::thread::scope(|scope| {
        if service::is_managed() {
            scope.spawn(|| service::report_until(&done, health));
        }
        scope.spawn(|| {
            let mut logged = Instant::now();
            while done.sleep_until(Instant::now() + FILE_EVERY) {
                note(write());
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
    if file.is_some() || health.is_live() {
        log::info!("{}", health.report());
    }
    note(write());
    Ok(outcome)
}
