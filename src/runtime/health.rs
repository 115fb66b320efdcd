//! How a run is going.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use heapless::HistoryBuf;
use serde::Serialize;

use super::{Heat, Usage};
use crate::files::OutputKind;
use crate::source::{State, Vitals};
use crate::workers::lock;

/// Latency is taken over this many of the last results.
const RESULTS: usize = 1024;
/// Rates are taken over this long.
const WINDOW: Duration = Duration::from_secs(2);

/// A handle on a run's health. Clones share it.
#[derive(Clone)]
pub struct Health {
    started: Instant,
    started_ns: u64,
    vitals: Option<Arc<Vitals>>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    results: u64,
    /// What a source that is not live has passed over.
    dropped: u64,
    lost_lines: u64,
    ended: bool,
    heat: Heat,
    /// When the source was last asked for a frame, and whether it has yet to answer.
    asked: Option<Instant>,
    waiting: bool,
    /// Each result's time, its latency, and how many frames had come by then.
    recent: HistoryBuf<(Instant, Duration, u64), RESULTS>,
}

/// Percentiles of the time from a frame's arrival to its result, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Latency {
    /// Those of `times`.
    pub fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let at = |share: f64| {
            let rank = ((times.len() as f64 * share) as usize).min(times.len().saturating_sub(1));
            times.get(rank).map_or(0.0, |time| time.as_micros() as f64 / 1e3)
        };
        Self { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1.0) }
    }
}

/// A run's health at one moment.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HealthReport {
    /// What the source is doing.
    pub state: State,
    /// What keeps frames from coming.
    pub problem: Option<String>,
    /// When the run began, on the system clock.
    pub started_ns: u64,
    /// Seconds since then.
    pub uptime_s: f64,
    /// Results so far.
    pub results: u64,
    /// Frames that a newer one replaced, or that were damaged or had no partner.
    pub dropped: u64,
    /// Results that an output never got, because it or its reader had fallen far behind.
    pub lost_lines: u64,
    /// How often the capture program was started again.
    pub restarts: u64,
    /// Frames a second from the source, of late.
    pub source_hz: f64,
    /// Results a second, of late.
    pub result_hz: f64,
    /// Over the last 1,024 results.
    pub latency_ms: Latency,
    /// Whether the pipeline is waiting for its source, and so is neither at work nor stuck.
    #[serde(skip)]
    pub waiting: bool,
    /// The board's temperature, and the rate that it allows.
    #[serde(flatten)]
    pub heat: Heat,
    /// What the process holds.
    #[serde(flatten)]
    pub usage: Usage,
}

impl OutputKind {
    /// A [`HealthReport`] as JSON.
    pub const HEALTH: Self = Self {
        name: "a health file that Fathom wrote",
        extensions: &["json"],
        recognise: |_, start| {
            let report: serde_json::Value = serde_json::from_slice(start).unwrap_or_default();
            ["state", "started_ns", "uptime_s", "result_hz"]
                .iter()
                .all(|key| !report[key].is_null())
        },
    };
}

impl Health {
    pub(super) fn new(vitals: Option<Arc<Vitals>>) -> Self {
        let started_ns = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { started: Instant::now(), started_ns, vitals, tally: Arc::default() }
    }

    fn counted(&self, counter: fn(&Vitals) -> &AtomicU64) -> Option<u64> {
        self.vitals.as_deref().map(|vitals| counter(vitals).load(Relaxed))
    }

    /// Takes the source's next frame, no sooner than the board's heat allows.
    pub(super) fn awaiting<T>(&self, next_frame: impl FnOnce() -> T) -> T {
        let Tally { heat, asked, .. } = *lock(&self.tally);
        if let Some((hz, asked)) = heat.rate_limit_hz.zip(asked) {
            let period = Duration::try_from_secs_f32(hz.recip()).unwrap_or_default();
            std::thread::sleep(period.saturating_sub(asked.elapsed()));
        }
        let mark = |waiting| {
            let mut tally = lock(&self.tally);
            tally.asked = if waiting { Some(Instant::now()) } else { tally.asked };
            tally.waiting = waiting;
        };
        mark(true);
        let frame = next_frame();
        mark(false);
        frame
    }

    /// Holds the run to the rate that `heat` allows, and logs each change of that.
    pub fn set_heat(&self, heat: Heat) {
        let before = std::mem::replace(&mut lock(&self.tally).heat, heat);
        match heat.rate_limit_hz {
            same if same == before.rate_limit_hz => {}
            Some(_) => log::warn!("{heat}"),
            None => log::info!("{heat}, and runs at its full rate again"),
        }
    }

    pub(super) fn count(&self, latency: Duration) {
        let mut tally = lock(&self.tally);
        tally.results += 1;
        let received = self.counted(|vitals| &vitals.received).unwrap_or(tally.results);
        tally.recent.write((Instant::now(), latency, received));
    }

    /// Counts a result that its reader will never get, and logs the first.
    pub(crate) fn count_lost_line(&self) {
        let mut tally = lock(&self.tally);
        tally.lost_lines += 1;
        if tally.lost_lines == 1 {
            drop(tally);
            log::warn!("results are not being read, so the oldest are lost; recognition goes on");
        }
    }

    pub(super) fn set_dropped(&self, dropped: u64) {
        lock(&self.tally).dropped = dropped;
    }

    pub(super) fn end(&self) {
        lock(&self.tally).ended = true;
    }

    /// Whether the source runs at its own pace.
    pub fn is_live(&self) -> bool {
        self.vitals.is_some()
    }

    /// How things stand now.
    pub fn report(&self) -> HealthReport {
        let usage = Usage::now();
        let (tally, now) = (lock(&self.tally), Instant::now());
        let of_replay = if tally.results == 0 { State::Starting } else { State::Streaming };
        let (state, problem) =
            self.vitals.as_ref().map_or((of_replay, None), |vitals| vitals.state());
        let received = self.counted(|vitals| &vitals.received).unwrap_or(tally.results);
        let lately: Vec<_> =
            tally.recent.oldest_ordered().filter(|(at, ..)| now - *at <= WINDOW).collect();
        let rates = lately.first().map_or([0.0; 2], |&&(at, _, received_then)| {
            let seconds = (now - at).as_secs_f64().max(1e-3);
            [received - received_then, lately.len() as u64 - 1]
                .map(|count| (10.0 * count as f64 / seconds).round() / 10.0)
        });
        HealthReport {
            state: if tally.ended { State::Stopped } else { state },
            problem,
            started_ns: self.started_ns,
            uptime_s: (now - self.started).as_millis() as f64 / 1e3,
            results: tally.results,
            dropped: self.counted(|vitals| &vitals.dropped).unwrap_or(tally.dropped),
            lost_lines: tally.lost_lines,
            restarts: self.counted(|vitals| &vitals.restarts).unwrap_or(0),
            source_hz: rates[0],
            result_hz: rates[1],
            latency_ms: Latency::of(tally.recent.iter().map(|(_, latency, _)| *latency).collect()),
            waiting: tally.waiting,
            heat: tally.heat,
            usage,
        }
    }
}

impl fmt::Display for HealthReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            results,
            dropped,
            restarts,
            source_hz,
            result_hz,
            latency_ms: Latency { p50, p99, .. },
            ..
        } = self;
        write!(
            f,
            "{}: {results} results, {result_hz} of {source_hz} Hz, latency {p50:.1} ms (99th percentile \
             {p99:.1}), {dropped} dropped, {restarts} restarts",
            format!("{:?}", self.state).to_lowercase(),
        )?;
        if self.lost_lines > 0 {
            write!(f, ", {} lines lost", self.lost_lines)?;
        }
        self.heat.temperature_c.map_or(Ok(()), |_| write!(f, "; {}", self.heat))
    }
}
