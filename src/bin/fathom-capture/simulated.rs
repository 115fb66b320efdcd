//! A simulated camera, for trying the live path and its faults with no hardware.

use std::time::Duration;

use fathom::Frame;
use fathom::frame::{Distortion, Lens, Rig};
use fathom::source::camera::protocol::{Exposure, Report, monotonic};
use fathom::source::camera::{CameraSettings, DeviceInfo};
use fathom::source::sim::Sim;
use glam::Affine3A;

use crate::{Camera, Capture, Outcome, report};

/// So many frames are rendered, and then played to and fro, which costs next to nothing.
const LOOP: u64 = 16;

struct Simulated {
    sim: Sim,
    rendered: Vec<Frame>,
    period_ns: u64,
    count: u64,
}

pub fn open(settings: &CameraSettings) -> Outcome<Box<dyn Camera>> {
    let CameraSettings { width, height, fps, .. } = *settings;
    let sim =
        Sim::new(0).with_resolution(width, height).map_err(|e| Report::Fatal(e.to_string()))?;
    let device = DeviceInfo { name: "a simulated camera".into(), ..Default::default() };
    report(&Report::Opened {
        device,
        fps: [fps; 2],
        mode: format!("{width}x{height} at {fps} Hz"),
    });
    Ok(Box::new(Simulated {
        sim,
        rendered: Vec::new(),
        period_ns: 1_000_000_000 / fps.max(1) as u64,
        count: 0,
    }))
}

impl Camera for Simulated {
    fn capture(&mut self) -> Outcome<Capture> {
        let index = (LOOP - 1) - (self.count % (2 * LOOP - 2)).abs_diff(LOOP - 1);
        self.count += 1;
        if self.rendered.len() as u64 == index {
            self.rendered.push(self.sim.render(index).0);
        }
        let now_ns = monotonic().as_nanos() as u64;
        let device_ns = (now_ns + 1).next_multiple_of(self.period_ns);
        std::thread::sleep(Duration::from_nanos(device_ns - now_ns));

        let (frame, camera) = (&self.rendered[index as usize], self.sim.camera());
        let (width, height) = (frame.bounds().width(), frame.bounds().height());
        let lens =
            Lens { width, height, intrinsics: camera.intrinsics, distortion: Distortion::None };
        let rig = Rig {
            depth: lens,
            color: lens,
            depth_to_color: Affine3A::IDENTITY,
            depth_scale: camera.depth_scale,
        };
        let exposure = Exposure { number: self.count, device_ns };
        Ok(Capture {
            color: frame.color().clone(),
            depth: frame.depth().clone(),
            rig,
            color_exposure: exposure,
            depth_exposure: exposure,
            one_clock: true,
        })
    }
}
