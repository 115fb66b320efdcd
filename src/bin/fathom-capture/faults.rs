//! Injected faults, between any camera and Fathom.

use std::io::Write;
use std::time::Duration;

use fathom::frame::{Image, Lens};
use fathom::source::camera::protocol::{Exposure, Report, Request, monotonic};
use fathom::source::camera::{Fault, FaultKind};

use crate::{Capture, Outcome, failed, report};

const HOUR_NS: u64 = 3_600_000_000_000;
const SKEW_NS: u64 = 500_000_000;
const BURST_S: f64 = 0.3;

pub struct Faults {
    plan: Vec<Fault>,
    epoch: Duration,
    /// The last frame that was passed on, while there are faults to come.
    last: Option<Capture>,
    count: u64,
    /// The camera's time at its last wrap, and when the fault that caused it began.
    wrap: (u64, f64),
}

impl Faults {
    pub fn new(request: &Request) -> Self {
        Self {
            plan: request.settings.faults.clone(),
            epoch: request.epoch,
            last: None,
            count: 0,
            wrap: (0, -1.0),
        }
    }

    /// The fault in force, and how long it has been.
    fn current(&self) -> Option<(Fault, f64)> {
        let now_s = monotonic().saturating_sub(self.epoch).as_secs_f64();
        let since = self.plan.iter().map(|&fault| (fault, now_s - fault.at_s));
        since.into_iter().find(|(fault, since_s)| (0.0..fault.for_s).contains(since_s))
    }

    pub fn before_opening(&self) -> Outcome<()> {
        match self.current() {
            Some((Fault { kind: FaultKind::Off, .. }, _)) => {
                Err(Report::Waiting("no camera is plugged in".into()).into())
            }
            _ => Ok(()),
        }
    }

    /// What becomes of a frame.
    pub fn spoil(&mut self, mut capture: Capture) -> Outcome<Option<Capture>> {
        self.count += 1;
        let (mut jump_ns, current) = (0, self.current());
        if let Some((fault, since_s)) = current {
            match fault.kind {
                FaultKind::Off => return Err(failed("the camera was unplugged")),
                FaultKind::Stuck => return Ok(self.last.clone()),
                // A process started since then does not inherit the hang, but gets no frames yet.
                FaultKind::Hung if self.last.is_none() => return Ok(None),
                FaultKind::Hung => loop {
                    std::thread::park();
                },
                FaultKind::Crashed => std::process::exit(139),
                FaultKind::Garbage => {
                    self.babble(capture);
                    return Ok(None);
                }
                FaultKind::Slow if !self.count.is_multiple_of(8) => return Ok(None),
                FaultKind::Intermittent if since_s % (2.0 * BURST_S) < BURST_S => return Ok(None),
                FaultKind::Slow | FaultKind::Intermittent => {}
                // These follow the change of clock, below.
                FaultKind::DepthStuck | FaultKind::ColorStuck | FaultKind::Skewed => {}
                FaultKind::Resolution => {
                    capture.color = halve(&capture.color, &mut capture.rig.color);
                    capture.depth = halve(&capture.depth, &mut capture.rig.depth);
                }
                FaultKind::Wrap if self.wrap.1 != fault.at_s => {
                    self.wrap = (capture.color_exposure.device_ns, fault.at_s)
                }
                FaultKind::Wrap => {}
                FaultKind::Jump => jump_ns = HOUR_NS,
            }
        }
        for Exposure { device_ns, .. } in [&mut capture.color_exposure, &mut capture.depth_exposure]
        {
            *device_ns = device_ns.saturating_sub(self.wrap.0).saturating_add(jump_ns);
        }
        match (current.map(|(fault, _)| fault.kind), self.last.take()) {
            (Some(FaultKind::DepthStuck), Some(last)) => {
                (capture.depth, capture.rig.depth) = (last.depth, last.rig.depth);
                capture.depth_exposure = last.depth_exposure;
            }
            (Some(FaultKind::ColorStuck), Some(last)) => {
                (capture.color, capture.rig.color) = (last.color, last.rig.color);
                capture.color_exposure = last.color_exposure;
            }
            (Some(FaultKind::Skewed), _) => {
                capture.color_exposure.device_ns =
                    capture.color_exposure.device_ns.saturating_add(SKEW_NS);
            }
            _ => {}
        }
        self.last = (!self.plan.is_empty()).then(|| capture.clone());
        Ok(Some(capture))
    }

    /// Reports a frame that cannot be, or prints noise.
    fn babble(&self, mut capture: Capture) {
        let (rig, device_ns) = (&mut capture.rig, capture.color_exposure.device_ns);
        match self.count % 4 {
            0 => rig.color.width = usize::MAX / 2,
            1 => rig.depth.intrinsics.fx = 0.0,
            2 => {}
            _ => {
                let noise: Vec<u8> =
                    (0..100_000u64).map(|i| (i.wrapping_mul(device_ns | 1) >> 9) as u8).collect();
                let _ = std::io::stdout().write_all(&noise);
            }
        }
        report(&Report::Frame(capture.shot(device_ns)));
    }
}

/// Every other pixel of every other row, with the lens changed to match.
fn halve<P: Copy>(image: &Image<P>, lens: &mut Lens) -> Image<P> {
    let half = Image::from_fn(image.width() / 2, image.height() / 2, |x, y| image[(2 * x, 2 * y)]);
    let pinhole = &mut lens.intrinsics;
    [&mut pinhole.fx, &mut pinhole.fy, &mut pinhole.cx, &mut pinhole.cy]
        .into_iter()
        .for_each(|v| *v /= 2.0);
    (lens.width, lens.height) = (half.width(), half.height());
    half
}
