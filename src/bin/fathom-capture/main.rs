//! `fathom-capture`: reads a camera for Fathom, which starts it and kills it.

#[cfg(feature = "realsense")]
mod devices;
mod faults;
#[cfg(feature = "realsense")]
mod library;
#[cfg(any(feature = "realsense", test))]
mod modes;
#[cfg(feature = "realsense")]
mod realsense;
mod simulated;

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use fathom::frame::{ColorImage, DepthImage, Rig};
use fathom::source::camera::CameraName;
use fathom::source::camera::protocol::{Exposure, Report, Request, SharedFrames, Shot, VERSION};
use faults::Faults;
use rustix::process::{Signal, set_parent_process_death_signal};

/// How often an absent camera is looked for. librealsense's Rust binding has no hot-plug callback.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The newest image of each of a camera's streams.
#[derive(Clone)]
struct Capture {
    color: ColorImage,
    depth: DepthImage,
    rig: Rig,
    color_exposure: Exposure,
    depth_exposure: Exposure,
    /// Whether the two are timed by the same clock.
    one_clock: bool,
}

impl Capture {
    fn shot(&self, sequence: u64) -> Shot {
        let Self { rig, color_exposure: color, depth_exposure: depth, one_clock, .. } = *self;
        let arrived_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Shot { sequence, color, depth, one_clock, arrived_ns, rig }
    }
}

/// Why there is no camera, or no frame, as it is reported.
type Outcome<T> = Result<T, Box<Report>>;

/// An open camera.
trait Camera {
    /// Waits for the next frame. Fathom keeps the deadlines.
    fn capture(&mut self) -> Outcome<Capture>;
}

fn main() -> ExitCode {
    let Some(argument) =
        std::env::args_os().nth(1).filter(|a| a.as_encoded_bytes().starts_with(b"{"))
    else {
        let _ =
            writeln!(io::stderr(), "fathom-capture {VERSION} is started by `fathom run realsense`");
        return ExitCode::from(2);
    };
    let request = serde_json::from_slice::<Request>(argument.as_encoded_bytes());
    let Some(request) = request.ok().filter(|request| request.version == VERSION) else {
        finish(&Report::Fatal(format!(
            "fathom-capture is {VERSION}; install the one of Fathom's own release"
        )));
    };
    // The signal is lost if the parent died before it was asked for.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if std::os::unix::process::parent_id() != request.parent {
        return ExitCode::SUCCESS;
    }
    let Err(last) = match &request.device {
        Some(device) => stream(device, &request),
        None => realsense::list().and_then(|devices| Err(Report::Devices(devices).into())),
    };
    finish(&last)
}

/// Exits without stopping the camera or running the driver's destructors, any of which can hang.
fn finish(last: &Report) -> ! {
    report(last);
    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
    std::process::abort()
}

fn report(report: &Report) {
    let line = serde_json::to_string(report).unwrap_or_default();
    // The first newline ends anything that the driver has printed.
    if write!(io::stdout(), "\n{line}\n").is_err() {
        std::process::exit(0);
    }
}

fn failed(problem: impl std::fmt::Display) -> Box<Report> {
    Report::Failed(problem.to_string()).into()
}

fn stream(device: &CameraName, request: &Request) -> Outcome<Infallible> {
    let frames = SharedFrames(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?.into());
    let (mut faults, mut reset) = (Faults::new(request), request.reset);
    let camera = loop {
        let opened = faults.before_opening().and_then(|()| match device {
            CameraName::Simulated => simulated::open(&request.settings),
            _ => realsense::open(device, &request.settings, &mut reset),
        });
        match opened {
            Err(waiting) if matches!(*waiting, Report::Waiting(_)) => report(&waiting),
            opened => break opened?,
        }
        std::thread::sleep(LOOK_EVERY);
    };
    // Never dropped: stopping a camera can hang.
    let (mut camera, mut sequence) = (std::mem::ManuallyDrop::new(camera), 0);
    loop {
        let Some(capture) = faults.spoil(camera.capture()?)? else { continue };
        sequence += 1;
        let shot = capture.shot(sequence);
        frames.write(sequence, &capture.color, &capture.depth).map_err(failed)?;
        report(&Report::Frame(shot));
    }
}

#[cfg(not(feature = "realsense"))]
mod realsense {
    use fathom::source::camera::{CameraSettings, DeviceInfo};

    use super::{Camera, CameraName, Outcome, Report};

    fn unsupported<T>() -> Outcome<T> {
        let problem = "this build has no RealSense support; build it with `cargo build --release \
                       --features realsense`, and install librealsense 2.56 or later";
        Err(Report::Fatal(problem.into()).into())
    }

    pub fn list() -> Outcome<Vec<DeviceInfo>> {
        unsupported()
    }

    pub fn open(_: &CameraName, _: &CameraSettings, _: &mut bool) -> Outcome<Box<dyn Camera>> {
        unsupported()
    }
}
