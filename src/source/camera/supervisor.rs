//! Keeping a capture program running: deadlines, restarts, and resets with back-off.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::process::{Capture, Heard, request};
use super::protocol::{Report, Request, Shot};
use super::sync::{Mismatch, SyncCheck};
use super::{CameraName, CameraSettings};
use crate::source::live::Mailbox;
use crate::source::raw::{Geometry, RawFrame};
use crate::{Error, Result};

/// How long the child may be silent before it has opened a camera. A reset takes some seconds.
const OPEN_DEADLINE: Duration = Duration::from_secs(15);
const FIRST_FRAME_DEADLINE: Duration = Duration::from_secs(5);
/// How long a stream may give no new frame, unless that is under three frames.
const STALL_DEADLINE: Duration = Duration::from_secs(1);
/// A camera's automatic exposure and white balance take about so many frames to settle.
const WARM_UP_FRAMES: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
const FIRST_RESET_GAP: Duration = Duration::from_secs(10);
const LONGEST_RESET_GAP: Duration = Duration::from_secs(600);
/// A stream that lasts this long is taken to be well again.
const SETTLED: Duration = Duration::from_secs(60);

/// Posts frames until the mailbox closes, a recording ends, or nothing can help.
pub(super) fn supervise(
    device: CameraName,
    settings: CameraSettings,
    mailbox: &Mailbox<RawFrame>,
) -> Result<()> {
    let mut request = Request { device: Some(device), ..request(settings) };
    let (mut clock, mut policy) = (Clock::default(), Policy::default());
    loop {
        let mut attempt = Attempt::new(&mut request, &mut clock, mailbox);
        let Some(problem) = attempt.run()? else { return Ok(()) };
        let streamed = attempt.first_frame.map(|first| first.elapsed());
        if attempt.plays_once() {
            return if streamed.is_some() { Ok(()) } else { Err(Error::camera(problem)) };
        }
        mailbox.vitals.trouble(format!("{problem}; starting the camera again"));
        let pause;
        (pause, request.reset) = policy.after_failure(streamed, Instant::now());
        if !mailbox.closed.sleep_until(Instant::now() + pause) {
            return Ok(());
        }
        mailbox.vitals.restarts.fetch_add(1, Relaxed);
    }
}

/// One run of the capture program.
struct Attempt<'a> {
    request: &'a mut Request,
    clock: &'a mut Clock,
    mailbox: &'a Mailbox<RawFrame>,
    sync: SyncCheck,
    /// The frames still to be passed over while exposure settles.
    warm_up: u32,
    /// How long the stream may give no frame.
    stall: Duration,
    /// When to give up, and what has gone wrong if that time comes.
    deadline: (Instant, &'static str),
    first_frame: Option<Instant>,
    /// Since when no pair has made a frame, and why the last did not.
    mismatched: Option<(Instant, Mismatch)>,
    /// Whether that has lasted long enough for health to say so.
    explained: bool,
    /// The reasons for a drop that have been logged.
    logged: Vec<Mismatch>,
}

impl<'a> Attempt<'a> {
    fn new(request: &'a mut Request, clock: &'a mut Clock, mailbox: &'a Mailbox<RawFrame>) -> Self {
        let is_real = matches!(request.device, Some(CameraName::Any | CameraName::Serial(_)));
        Self {
            sync: SyncCheck::new(request.settings.fps),
            request,
            clock,
            mailbox,
            warm_up: if is_real { WARM_UP_FRAMES } else { 0 },
            stall: STALL_DEADLINE,
            deadline: (Instant::now() + OPEN_DEADLINE, "the camera does not open"),
            first_frame: None,
            mismatched: None,
            explained: false,
            logged: Vec::new(),
        }
    }

    /// A recording that is started again would play from its beginning.
    fn plays_once(&self) -> bool {
        matches!(self.request.device, Some(CameraName::Playback(_)))
            && self.request.settings.faults.is_empty()
    }

    /// Runs one child, and gives the problem that ended it, or `None` at a proper end.
    fn run(&mut self) -> Result<Option<String>> {
        let (mut capture, mut looked) = (Capture::start(self.request)?, Instant::now());
        while !self.mailbox.closed.is_requested() {
            let heard = capture.listen();
            let now = Instant::now();
            // Time in which this process did not run, as under a debugger, is not the camera's.
            if now - std::mem::replace(&mut looked, now) > STALL_DEADLINE / 2 {
                self.deadline.0 = self.deadline.0.max(now + self.stall);
            }
            match heard {
                Heard::Report(Report::Frame(shot)) => self.receive(&capture, &shot, now),
                Heard::Report(Report::Opened { device, fps: [color, depth], mode }) => {
                    log::info!("opened {} {}: {mode}", device.name, device.serial);
                    if self.request.device == Some(CameraName::Any) && !device.serial.is_empty() {
                        self.request.device = Some(CameraName::Serial(device.serial));
                    }
                    let slower = color.min(depth).clamp(1, 1000) as u32;
                    self.stall = STALL_DEADLINE.max(Duration::from_secs(3) / slower);
                    self.sync = SyncCheck::new(color.max(depth));
                    self.deadline =
                        (now + FIRST_FRAME_DEADLINE, "the camera opened, but sends no frame");
                }
                Heard::Report(Report::Waiting(why)) => {
                    self.mailbox.vitals.trouble(why);
                    self.deadline.0 = now + OPEN_DEADLINE;
                }
                Heard::Report(Report::Warning(warning)) => log::warn!("{warning}"),
                Heard::Report(Report::Ended) => return Ok(self.end_playback()),
                Heard::Report(Report::Failed(problem)) => return Ok(Some(problem)),
                Heard::Report(Report::Fatal(problem)) => return Err(Error::camera(problem)),
                Heard::Exited => return capture.cause_of_exit().map(Some),
                Heard::Report(Report::Devices(_)) | Heard::Nothing => {}
            }
            if now > self.deadline.0 {
                let lasting = self.mismatched.filter(|_| self.explained);
                let mismatch = lasting.map(|(_, why)| why.to_string());
                return Ok(Some(mismatch.unwrap_or_else(|| self.deadline.1.into())));
            }
        }
        Ok(None)
    }

    /// The problem with a recording that has played to its end, if it gave no frame.
    fn end_playback(&mut self) -> Option<String> {
        let mismatch = self.mismatched.map(|(_, why)| why);
        self.count_dropped(mismatch);
        let why = mismatch.map_or("no pair of images comes".into(), |why| why.to_string());
        let remedy = "name the file itself as the source, which reads every image";
        let problem = format!("librealsense's playback gives no frame: {why}; {remedy}");
        (self.first_frame.is_none() && self.plays_once()).then_some(problem)
    }

    fn count_dropped(&mut self, lost: Option<Mismatch>) {
        let Some(why) = lost.filter(|_| self.warm_up == 0) else { return };
        self.mailbox.vitals.dropped.fetch_add(1, Relaxed);
        if !self.logged.contains(&why) {
            self.logged.push(why);
            log::warn!("a frame is dropped: {why}");
        }
    }

    /// Posts a pair of images, if they were taken together by a camera that has settled.
    fn receive(&mut self, capture: &Capture, shot: &Shot, now: Instant) {
        let Ok(Some((color, mut depth))) = capture.frames.read(shot) else { return };
        let checked = self.sync.check(shot);
        self.count_dropped(checked.lost);
        if let Some(why) = checked.mismatch {
            let since = self.mismatched.map_or(now, |(since, _)| since);
            self.mismatched = Some((since, why));
            // The reason may alternate, so health keeps the first until frames come again.
            if now - since > self.stall / 2 && !self.explained {
                self.explained = true;
                self.mailbox.vitals.trouble(why.to_string());
            }
            // A recording's stream may come back, and only playing on can tell.
            if self.plays_once() {
                self.deadline.0 = self.deadline.0.max(now + self.stall);
            }
            return;
        }
        (self.mismatched, self.explained) = (None, false);
        let stamp_ns = self.clock.stamp(shot.color.device_ns, shot.arrived_ns);
        // Streams are uneven as they start.
        let patience = if self.warm_up > 0 { FIRST_FRAME_DEADLINE } else { self.stall };
        self.deadline = (now + patience, "frames have stopped");
        if self.warm_up > 0 {
            self.warm_up -= 1;
            return;
        }
        depth.clear_saturated();
        let geometry = Geometry::Apart(shot.rig);
        self.mailbox.post(RawFrame { color, depth, geometry, stamp_ns }, now);
        self.first_frame.get_or_insert(now);
    }
}

/// When to start again, and when to reset the camera too. Resets in quick succession crash it.
#[derive(Default)]
struct Policy {
    /// Attempts in a row that gave no frame.
    barren: u32,
    /// The last reset, and how long to leave the camera alone after it.
    reset: Option<(Instant, Duration)>,
}

impl Policy {
    /// The pause before the next attempt, and whether that one resets. The failed one gave frames
    /// for the time `streamed`.
    fn after_failure(&mut self, streamed: Option<Duration>, now: Instant) -> (Duration, bool) {
        self.barren = if streamed.is_some() { 0 } else { self.barren.saturating_add(1) };
        if streamed >= Some(SETTLED) {
            self.reset = None;
        }
        let reset = self.barren >= 2 && self.reset.is_none_or(|(last, gap)| now - last >= gap);
        if reset {
            let gap = self.reset.map_or(FIRST_RESET_GAP, |(_, gap)| LONGEST_RESET_GAP.min(2 * gap));
            self.reset = Some((now, gap));
        }
        (LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.barren.min(8))), reset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resets_wait_for_two_barren_starts_and_then_grow_rarer() {
        let (mut policy, start) = (Policy::default(), Instant::now());
        let mut fail =
            |streamed, second| policy.after_failure(streamed, start + Duration::from_secs(second));
        assert_eq!(fail(Some(Duration::from_secs(5)), 0), (FIRST_PAUSE, false));
        let resets: Vec<_> = (1..2000).filter(|&second| fail(None, second).1).collect();
        assert_eq!(resets, [2, 12, 32, 72, 152, 312, 632, 1232, 1832]);
        assert_eq!(fail(None, 2000).0, LONGEST_PAUSE);
        assert_eq!(
            [fail(Some(SETTLED), 2100).1, fail(None, 2101).1, fail(None, 2102).1],
            [false, false, true]
        );
    }
}
