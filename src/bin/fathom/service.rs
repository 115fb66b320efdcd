//! What a run tells systemd: that it is ready, how it is going, and that it is alive.

use std::time::{Duration, Instant};

use fathom::output::plain;
use fathom::runtime::{Health, HealthReport};
use fathom::source::{State, Stop};
use rustix::time::{ClockId, clock_gettime};
use sd_notify::{NotifyState, notify};

use crate::Failure;

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// A source that has neither failed nor spoken by now is taken to be waiting for frames.
const QUIET_SOURCE_S: f64 = 20.0;
/// How much longer systemd is asked to wait each time that a start is seen to be at work.
const EXTENSION_US: u32 = 60_000_000;
/// A start that takes less of one core than this is waiting for something, not working.
const BUSY_SHARE: f64 = 0.05;
/// A start that is still at work by now is in a loop.
const LONGEST_START: Duration = Duration::from_secs(3600);

/// Whether systemd, or another manager that speaks its protocol, is listening.
pub fn is_managed() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

fn report_period() -> Duration {
    sd_notify::watchdog_enabled().map_or(REPORT_EVERY, |limit| REPORT_EVERY.min(limit / 4))
}

/// Runs `load`, and puts off systemd's start timeout for as long as it keeps a processor busy.
/// Compiling a GPU's kernels can take longer than any timeout that would still catch a hang.
pub fn starting<T>(load: impl FnOnce() -> T) -> T {
    struct Loading(Stop);
    impl Drop for Loading {
        fn drop(&mut self) {
            self.0.request();
        }
    }
    let loading = Loading(Stop::default());
    if is_managed() {
        let done = loading.0.clone();
        let _ = std::thread::Builder::new().spawn(move || extend_start_until(&done));
    }
    load()
}

fn extend_start_until(done: &Stop) {
    let cpu_time =
        || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let (period, start, mut used) = (report_period(), Instant::now(), cpu_time());
    while done.sleep_until(Instant::now() + period) && start.elapsed() < LONGEST_START {
        let before = std::mem::replace(&mut used, cpu_time());
        if used.saturating_sub(before) > period.mul_f64(BUSY_SHARE) {
            let status = NotifyState::Status("loading its models");
            let _ = notify(&[status, NotifyState::ExtendTimeoutUsec(EXTENSION_US)]);
        }
    }
}

pub fn report_until(done: &Stop, health: &Health) {
    let (watchdog, period) = (sd_notify::watchdog_enabled(), report_period());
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
/// give no result are not, wherever the pipeline is stuck.
fn is_alive(report: &HealthReport, results_before: u64) -> bool {
    report.results > results_before || (report.waiting && report.state != State::Streaming)
}

/// Puts the cause where `systemctl status` shows it.
pub fn tell_failure(failure: &Failure) {
    let _ = notify(&[NotifyState::Status(&plain(&failure.to_string()))]);
}
