//! Standard output for results; standard error for logs and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressStyle};
use log::Level;

use crate::Failure;

/// The one bar. It draws only on a terminal.
static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let bar = ProgressBar::no_length();
    bar.finish_and_clear();
    bar
});

/// Prints a result at once, so that a reader at the end of a pipe has it.
pub fn print(result: impl Display) -> io::Result<()> {
    BAR.suspend(|| writeln!(io::stdout(), "{result}"))
}

pub fn is_closed_pipe(failure: &Failure) -> bool {
    failure
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn report(failure: &Failure) {
    let _ = writeln!(Log, "error: {}", lines_as_text(failure.to_string().trim_end()));
}

/// Logs at `info` and above, or as `RUST_LOG` says.
pub fn start_logging() {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("fathom=info"))
        .format(|out, record| {
            let message = lines_as_text(&record.args().to_string());
            match record.level() {
                Level::Info => writeln!(out, "{message}"),
                Level::Warn => writeln!(out, "warning: {message}"),
                level => writeln!(out, "{}: {message}", level.as_str().to_lowercase()),
            }
        })
        .target(env_logger::Target::Pipe(Box::new(Log)))
        .init();
    // What the engine catches is reported as an error that names the model.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if fathom::engine::is_catching_panics() { log::debug!("{panic}") } else { report(panic) }
    }));
}

fn lines_as_text(message: &str) -> String {
    message.lines().map(fathom::output::plain).collect::<Vec<_>>().join("\n")
}

/// Standard error, written around the bar.
struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows progress as a bar on a terminal, and as a line a stage elsewhere, until it is dropped.
pub struct Bar;

impl fathom::Progress for Bar {
    fn begin(&self, stage: &str, steps: usize) {
        if BAR.is_hidden() {
            return log::info!("{stage}");
        }
        let layout = if steps == 0 {
            "{msg:24} {pos}"
        } else {
            "{msg:24} {wide_bar} {pos}/{len}, {eta} left"
        };
        BAR.set_style(ProgressStyle::with_template(layout).expect("the layouts are valid"));
        BAR.set_length(steps as u64);
        BAR.reset();
        BAR.set_message(stage.to_owned());
    }

    fn step(&self) {
        BAR.inc(1);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}
