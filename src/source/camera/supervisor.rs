//! Keeping a capture program running: deadlines, restarts, and resets with back-off.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::CameraSettings;
use super::clock::Clock;
use super::process::{Capture, Heard, request};
use super::protocol::{Device, Report, Request};
use crate::source::live::Mailbox;
use crate::source::raw::{Geometry, RawFrame};
use crate::{Error, Result};

/// How long the child may be silent before it has opened a camera. A reset takes some seconds.
const OPEN_DEADLINE: Duration = Duration::from_secs(15);
const FIRST_FRAME_DEADLINE: Duration = Duration::from_secs(5);
/// How long a stream may give no new frame, unless that is under three frames.
const STALL_DEADLINE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
const FIRST_RESET_GAP: Duration = Duration::from_secs(10);
const LONGEST_RESET_GAP: Duration = Duration::from_secs(600);
/// A stream that lasts this long is taken to be well again.
const SETTLED: Duration = Duration::from_secs(60);

/// Posts frames until the mailbox closes, a recording ends, or nothing can help.
pub(super) fn supervise(
    device: Device,
    settings: CameraSettings,
    mailbox: &Mailbox<RawFrame>,
) -> Result<()> {
    let mut request = Request { device: Some(device), ..request(settings) };
    let (mut clock, mut policy) = (Clock::default(), Policy::default());
    loop {
        let mut attempt =
            Attempt { request: &mut request, clock: &mut clock, mailbox, first_frame: None };
        let Some(problem) = attempt.run()? else { return Ok(()) };
        let streamed = attempt.first_frame.map(|first| first.elapsed());
        // A recording that is started again would play from its beginning.
        if matches!(request.device, Some(Device::Playback(_))) && request.settings.faults.is_empty()
        {
            return if streamed.is_some() { Ok(()) } else { Err(Error::Camera { problem }) };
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

struct Attempt<'a> {
    request: &'a mut Request,
    clock: &'a mut Clock,
    mailbox: &'a Mailbox<RawFrame>,
    first_frame: Option<Instant>,
}

impl Attempt<'_> {
    /// Runs one child, and gives the problem that ended it, or `None` at a proper end.
    fn run(&mut self) -> Result<Option<String>> {
        let mut capture = Capture::start(self.request)?;
        let mut deadline = (Instant::now() + OPEN_DEADLINE, "the camera does not open");
        let (mut stall, mut last_device_ns, mut looked) = (STALL_DEADLINE, None, Instant::now());
        while !self.mailbox.closed.is_requested() {
            let heard = capture.listen();
            let now = Instant::now();
            // Time in which this process did not run, as under a debugger, is not the camera's.
            if now - std::mem::replace(&mut looked, now) > STALL_DEADLINE / 2 {
                deadline.0 = deadline.0.max(now + stall);
            }
            match heard {
                Heard::Report(Report::Frame(shot)) if last_device_ns != Some(shot.device_ns) => {
                    if let Ok(Some((color, mut depth))) = capture.frames.read(&shot) {
                        depth.clear_saturated();
                        let stamp_ns = self.clock.stamp(shot.device_ns, shot.arrived_ns);
                        self.mailbox.post(
                            RawFrame {
                                color,
                                depth,
                                geometry: Geometry::Apart(shot.rig),
                                stamp_ns,
                            },
                            now,
                        );
                        self.first_frame.get_or_insert(now);
                        (deadline, last_device_ns) =
                            ((now + stall, "frames have stopped"), Some(shot.device_ns));
                    }
                }
                Heard::Report(Report::Opened { device, fps, mode }) => {
                    log::info!("opened {} {}: {mode}", device.name, device.serial);
                    if self.request.device == Some(Device::Any) && !device.serial.is_empty() {
                        self.request.device = Some(Device::Serial(device.serial));
                    }
                    stall = STALL_DEADLINE.max(Duration::from_secs(3) / fps.clamp(1, 1000) as u32);
                    deadline =
                        (now + FIRST_FRAME_DEADLINE, "the camera opened, but sends no frame");
                }
                Heard::Report(Report::Waiting(why)) => {
                    self.mailbox.vitals.trouble(why);
                    deadline.0 = now + OPEN_DEADLINE;
                }
                Heard::Report(Report::Warning(warning)) => log::warn!("{warning}"),
                Heard::Report(Report::Ended) => break,
                Heard::Report(Report::Failed(problem)) => return Ok(Some(problem)),
                Heard::Report(Report::Fatal(problem)) => return Err(Error::Camera { problem }),
                Heard::Exited => return capture.cause_of_exit().map(Some),
                Heard::Report(Report::Frame(_) | Report::Devices(_)) | Heard::Nothing => {}
            }
            if now > deadline.0 {
                return Ok(Some(deadline.1.into()));
            }
        }
        Ok(None)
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
