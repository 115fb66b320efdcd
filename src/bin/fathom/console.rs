//! Standard output for results; standard error for logs and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use fathom::output::Queue;
use fathom::source::Stop;
use indicatif::{ProgressBar, ProgressStyle};
use log::Level;

use crate::Failure;

/// Where the log goes during a long run, which must not wait for its reader.
static LOG_QUEUE: OnceLock<Queue<Vec<u8>>> = OnceLock::new();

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

pub fn report(failure: &Failure) {
    let line = format!("error: {}\n", lines_as_text(failure.to_string().trim_end()));
    let _ = Log.write_all(line.as_bytes());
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
        if fathom::is_catching_panics() { log::debug!("{panic}") } else { report(panic) }
    }));
}

/// From now on, logging never waits for standard error. [`finish_logging`] does, until `stop`.
pub fn detach_log(stop: &Stop) -> fathom::Result<()> {
    const MAX_WAITING: usize = 256;
    let write = |lines: Vec<u8>| StandardError.write_all(&lines).map_err(fathom::Error::other);
    let _ = LOG_QUEUE.set(Queue::start(MAX_WAITING, stop.clone(), write)?);
    Ok(())
}

pub fn finish_logging() {
    let _ = LOG_QUEUE.get().map(Queue::flush);
}

fn lines_as_text(message: &str) -> String {
    message.lines().map(fathom::output::plain).collect::<Vec<_>>().join("\n")
}

/// The way to standard error. Each write is whole lines.
pub struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match LOG_QUEUE.get() {
            Some(queue) => queue.offer(bytes.into()).map(|_| bytes.len()).map_err(io::Error::other),
            None => StandardError.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard error, written around the bar.
struct StandardError;

impl Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The bar's lock must not be held by a write that may never end.
        let write = || io::stderr().write(bytes);
        if BAR.is_finished() { write() } else { BAR.suspend(write) }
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
