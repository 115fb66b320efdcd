//! How a scenario came out: for a person, as JSON, and as JUnit XML.

use std::fmt::{self, Display};
use std::time::Duration;

use fathom::files::OutputKind;
use fathom::output::plain;
use fathom::runtime::Latency;
use fathom::{Error, Result};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use super::transcript::{HealthLine, Transcript};
use super::{Machine, Scenario};

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Status {
    Passed,
    Failed,
    Skipped,
}

/// One expectation, and what was found.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

impl Check {
    pub(super) fn new(name: &str, passed: bool, detail: impl Display) -> Self {
        let status = if passed { Status::Passed } else { Status::Failed };
        Self { name: name.into(), status, detail: detail.to_string() }
    }

    pub(super) fn skipped(name: &str, why: &str) -> Self {
        Self { status: Status::Skipped, ..Self::new(name, true, why) }
    }
}

/// What a run measured, whether or not the scenario sets a limit on it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// How many results came.
    pub results: usize,
    /// Results a second, once they had begun.
    pub rate_hz: Option<f64>,
    /// Over all results.
    pub latency_ms: Option<Latency>,
    /// Frames that a newer one replaced.
    pub dropped: u64,
    /// How often the capture program was started again.
    pub restarts: u64,
    /// The most resident memory, read each second. The capture program's is not counted.
    pub memory_mib: Option<f64>,
    /// The highest temperature.
    pub temperature_c: Option<f64>,
}

impl Figures {
    pub(super) fn of(Transcript { lines, samples, .. }: &Transcript) -> Self {
        let most =
            |of: fn(&HealthLine) -> Option<f64>| samples.iter().filter_map(of).reduce(f64::max);
        let rate = |first: &HealthLine| {
            let last = samples.last().filter(|last| last.uptime_s >= first.uptime_s + 0.001)?;
            Some(
                last.results.saturating_sub(first.results) as f64
                    / (last.uptime_s - first.uptime_s),
            )
        };
        // A short run has no second sample with results, and is timed from its start.
        let first = samples.iter().rev().skip(2).rfind(|sample| sample.results > 0);
        let times =
            lines.iter().flat_map(|line| Duration::try_from_secs_f64(line.latency_ms / 1e3));
        Self {
            results: lines.len(),
            rate_hz: first.or(samples.first()).and_then(rate),
            latency_ms: (!lines.is_empty()).then(|| Latency::of(times.collect())),
            dropped: samples.last().map_or(0, |sample| sample.dropped),
            restarts: samples.last().map_or(0, |sample| sample.restarts),
            memory_mib: most(|sample| Some(sample.usage.memory_kib as f64 / 1024.0)),
            temperature_c: most(|sample| sample.heat.temperature_c.map(f64::from)),
        }
    }
}

impl Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            Some(format!("{} results", self.results)),
            self.rate_hz.map(|hz| format!("{hz:.1} Hz")),
            self.latency_ms
                .map(|l| format!("latency {:.1} ms (99th percentile {:.1})", l.p50, l.p99)),
            Some(format!("{} dropped, {} restarts", self.dropped, self.restarts)),
            self.memory_mib.map(|mib| format!("{mib:.0} MiB")),
            self.temperature_c.map(|degrees| format!("{degrees:.0} °C")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// One scenario on one target.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    /// The scenario's name.
    pub scenario: String,
    /// The target's.
    pub target: String,
    /// What the target says that it is.
    pub machine: String,
    /// If so, the figures are an emulator's and no board's.
    pub emulated: bool,
    /// How long it all took.
    pub seconds: f64,
    /// What was measured.
    pub figures: Figures,
    /// What was expected, and how each came out.
    pub checks: Vec<Check>,
    /// The end of the target's log.
    pub log: String,
}

impl Outcome {
    pub(super) fn new(scenario: &Scenario, target: &Machine) -> Self {
        let (scenario, emulated) = (scenario.name.clone(), target.is_emulated());
        Self { scenario, target: target.to_string(), emulated, ..Self::default() }
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.status != Status::Failed)
    }

    fn suite(&self) -> TestSuite {
        // XML has no way to write these two.
        let xml = |text: &str| text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let mut suite = TestSuite::new(xml(&format!("{} on {}", self.scenario, self.target)));
        let figures = serde_json::json!(self.figures).to_string();
        let emulated = if self.emulated { "true" } else { "false" };
        suite.add_properties([
            ("machine", &*self.machine),
            ("emulated", emulated),
            ("figures", &figures),
        ]);
        suite.set_time(Duration::from_secs_f64(self.seconds)).set_system_err(xml(&self.log));
        for Check { name, status, detail } in &self.checks {
            let mut status = match status {
                Status::Passed => TestCaseStatus::success(),
                Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
                Status::Skipped => TestCaseStatus::skipped(),
            };
            status.set_message(xml(detail));
            let mut case = TestCase::new(xml(name), status);
            case.set_classname(xml(&self.scenario)).set_system_out(xml(detail));
            suite.add_test_case(case);
        }
        suite
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passed() { "passed" } else { "FAILED" };
        let [scenario, target] = [&self.scenario, &self.target].map(|text| plain(text));
        write!(f, "{scenario} on {target}: {verdict} in {:.0} s", self.seconds)?;
        if !self.machine.is_empty() {
            let caveat =
                if self.emulated { " (emulated: these are no board's figures)" } else { "" };
            write!(f, "\n  {}\n  {}{caveat}", plain(&self.machine), self.figures)?;
        }
        self.checks.iter().try_for_each(|Check { name, status, detail }| {
            let word = ["ok", "FAILED", "skipped"][*status as usize];
            let detail: Vec<_> = detail.lines().map(plain).collect();
            write!(f, "\n  {word:8}{}: {}", plain(name), detail.join("\n          "))
        })
    }
}

/// A JUnit report, with a suite for each outcome and a case for each check.
pub fn junit(outcomes: &[Outcome]) -> Result<String> {
    let mut report = Report::new("fathom hil");
    report.add_test_suites(outcomes.iter().map(Outcome::suite));
    report.to_string().map_err(|error| Error::system("write XML")(std::io::Error::other(error)))
}

/// What [`junit`] gives.
pub const JUNIT: OutputKind = OutputKind {
    name: "a report of `fathom hil`",
    extensions: &["xml"],
    recognise: |_, start| {
        let root = start.split(|&byte| byte == b'\n').nth(1).unwrap_or_default();
        root.starts_with(b"<testsuites name=\"fathom hil\"")
    },
};
