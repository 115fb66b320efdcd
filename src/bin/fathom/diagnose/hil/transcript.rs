//! One run on a target, as it was printed.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use fathom::Result;
use fathom::runtime::{Heat, Usage};
use fathom::source::Stop;
use serde::Deserialize;

use super::Scenario;
use super::machine::Seat;
use super::stage::Stage;

const LOG_LINES: usize = 200;
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How long a run may take to end once it has been told to. The target kills it sooner.
const ENDING: Duration = Duration::from_secs(45);

/// A line of `run --json`.
#[derive(Debug, Deserialize)]
pub(super) struct Line {
    pub frame: u64,
    pub stamp_ns: u64,
    pub latency_ms: f64,
    pub scene: Option<Named>,
    pub objects: Vec<Placed>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Named {
    pub label: Option<String>,
    pub confidence: f32,
}

#[derive(Debug, Deserialize)]
pub(super) struct Placed {
    #[serde(flatten)]
    pub named: Named,
    pub position_m: glam::Vec3,
}

/// A line of `run --health -`.
#[derive(Debug, Deserialize)]
pub(super) struct HealthLine {
    pub problem: Option<String>,
    pub started_ns: u64,
    pub uptime_s: f64,
    pub results: u64,
    pub dropped: u64,
    pub restarts: u64,
    #[serde(flatten)]
    pub heat: Heat,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Default)]
pub(super) struct Transcript {
    pub lines: Vec<Line>,
    pub samples: Vec<HealthLine>,
    /// The last of whatever else was printed.
    pub log: VecDeque<String>,
    /// Why the run did not end well.
    pub trouble: Option<String>,
}

impl Transcript {
    /// Plays the scenario. Its `seconds` count from when the models are loaded.
    pub fn take(seat: &Seat, stage: &Stage, scenario: &Scenario, stop: &Stop) -> Result<Self> {
        let frames = scenario.frames.map(|frames| format!("--frames={frames}"));
        let faults = scenario.faults.iter().flat_map(|fault| ["--fault", &fault.1]);
        let flags = frames.as_deref().into_iter().chain(scenario.realtime.then_some("--realtime"));
        let arguments = ["run", &stage.source, "--health=-"].into_iter().chain(flags).chain(faults);
        let mut command = seat.until_input_closes(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let failed = |cause| seat.target.failed(format!("cannot start a shell: {cause}"));
        let mut child = command.spawn().map_err(failed)?;
        let (sender, printed) = channel();
        forward(child.stdout.take(), sender.clone());
        forward(child.stderr.take(), sender);

        let (mut transcript, start) = (Self::default(), Instant::now());
        let patience =
            Duration::from_secs_f64(scenario.timeout_s + scenario.seconds.unwrap_or(0.0));
        let mut told: Option<Instant> = None;
        while told.is_none_or(|told| told.elapsed() < ENDING) {
            match printed.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => transcript.add(line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let uptime_s = transcript.samples.last().map(|sample| sample.uptime_s);
            let is_over = uptime_s.zip(scenario.seconds).is_some_and(|(up, seconds)| up >= seconds);
            if told.is_none() && (is_over || stop.is_requested() || start.elapsed() > patience) {
                transcript.trouble = (!is_over).then(|| match stop.is_requested() {
                    true => "it was interrupted".into(),
                    false => format!("it had not ended after {patience:?}; timeout_s allows more"),
                });
                drop(child.stdin.take());
                told = Some(Instant::now());
            }
        }
        if told.is_some_and(|told| told.elapsed() >= ENDING) {
            let _ = child.kill();
        }
        let status = child.wait().map_err(failed)?;
        if !status.success() && transcript.trouble.is_none() {
            let last = transcript.log.iter().rev().find_map(|line| line.strip_prefix("error: "));
            let last = last.or(transcript.log.back().map(String::as_str));
            transcript.trouble = Some(format!("{} ({status})", last.unwrap_or("it said nothing")));
        }
        Ok(transcript)
    }

    pub fn add(&mut self, line: String) {
        if let Ok(result) = serde_json::from_str(&line) {
            self.lines.push(result);
        } else if let Ok(sample) = serde_json::from_str(&line) {
            self.samples.push(sample);
        } else {
            self.log.drain(..self.log.len().saturating_sub(LOG_LINES - 1));
            self.log.push_back(line);
        }
    }
}

/// Sends each line of `stream` from a thread that ends when the stream does.
fn forward(stream: Option<impl Read + Send + 'static>, sender: Sender<String>) {
    let Some(mut stream) = stream.map(BufReader::new) else { return };
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while matches!(stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..))
            && sender.send(String::from_utf8_lossy(&line).trim_end().into()).is_ok()
        {
            line.clear();
        }
    });
}
