//! What a run tells systemd: that it is ready, how it is going, and that it is alive.

use std::time::{Duration, Instant};

use fathom::output::plain;
use fathom::runtime::{Health, HealthReport};
use fathom::source::{State, Stop};
use sd_notify::{NotifyState, notify};

use crate::Failure;

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// A source that has neither failed nor spoken by now is taken to be waiting for frames.
const QUIET_SOURCE_S: f64 = 20.0;

/// Whether systemd, or another manager that speaks its protocol, is listening.
pub fn is_managed() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn report_until(done: &Stop, health: &Health) {
    let watchdog = sd_notify::watchdog_enabled();
    let period = watchdog.map_or(REPORT_EVERY, |limit| REPORT_EVERY.min(limit / 4));
    let (mut ready, mut results) = (false, 0);
    while done.sleep_until(Instant::now() + period) {
        let report = health.report();
        let status = plain(&report.problem.clone().unwrap_or_else(|| report.to_string()));
        let mut news = vec![NotifyState::Status(&status)];
        if !ready && is_ready(&report) {
            news.push(NotifyState::Ready);
        }
        if watchdog.is_some() && is_alive(&report, results) {
            news.push(NotifyState::Watchdog);
        }
        match notify(&news) {
            Ok(()) => (ready, results) = (ready || is_ready(&report), report.results),
            Err(error) => log::debug!("cannot reach systemd: {error}"),
        }
    }
    let _ = notify(&[NotifyState::Stopping]);
}

/// A robot whose camera is unplugged still boots. One with no librealsense fails before this.
fn is_ready(report: &HealthReport) -> bool {
    let is_quiet = report.waiting && report.uptime_s > QUIET_SOURCE_S;
    report.results > 0 || report.problem.is_some() || is_quiet
}

/// A restart cannot bring a camera back, so waiting for one is being alive. Frames that come and
/// give no result are not, wherever the pipeline or its reader is stuck.
fn is_alive(report: &HealthReport, results_before: u64) -> bool {
    report.results > results_before || (report.waiting && report.state != State::Streaming)
}

/// Puts the cause where `systemctl status` shows it.
pub fn tell_failure(failure: &Failure) {
    let _ = notify(&[NotifyState::Status(&plain(&failure.to_string()))]);
}
