//! One run of the capture program.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};

use super::CameraSettings;
use super::protocol::{DeviceInfo, Report, Request, SharedFrames, VERSION};
use crate::error::{Hint, problem};
use crate::source::live::POLL_EVERY;
use crate::{Error, Result};

const PROGRAM: &str = "fathom-capture";
const MAX_LINE_BYTES: usize = 1 << 16;
/// The loader's exit codes for a shared library of the wrong version, and for a missing one.
const NO_LIBRARY: [Option<i32>; 2] = [Some(1), Some(127)];
const PROBE_DEADLINE: Duration = Duration::from_secs(10);

/// What came from the child.
#[allow(clippy::large_enum_variant, reason = "nearly every one is a report")]
pub(super) enum Heard {
    Report(Report),
    Nothing,
    Exited,
}

/// A running capture program. Dropping it kills it, and never waits for a driver.
pub(super) struct Capture {
    program: PathBuf,
    child: Option<Child>,
    output: ChildStdout,
    unread: Vec<u8>,
    pub frames: SharedFrames,
}

impl Capture {
    pub fn start(request: &Request) -> Result<Self> {
        let beside = std::env::current_exe().ok().map(|own| own.with_file_name(PROGRAM));
        let named = request.settings.capture_program.clone();
        let program = named.or(beside.filter(|path| path.exists())).unwrap_or(PROGRAM.into());
        let start = || {
            let memory = File::from(memfd_create("fathom-frames", MemfdFlags::CLOEXEC)?);
            let mut command = Command::new(&program);
            command
                .arg(serde_json::to_string(request)?)
                .stdin(memory.try_clone()?)
                .stdout(Stdio::piped());
            // In its own group, it does not get the terminal's Ctrl-C and look like a crash.
            let mut child = command.process_group(0).spawn()?;
            let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
            io::Result::Ok((child, output, memory))
        };
        let (child, output, memory) = start().map_err(|cause| {
            Error::camera(
                problem(cause).after(format_args!("cannot start {}: ", program.display())).hint(
                    "build it with the feature `realsense` and keep it beside this program, or \
                 set camera.capture_program",
                ),
            )
        })?;
        Ok(Self {
            program,
            child: Some(child),
            output,
            unread: Vec::new(),
            frames: SharedFrames(memory),
        })
    }

    /// The next report, waiting only a moment for it. Lines that are no report are passed over.
    pub fn listen(&mut self) -> Heard {
        if !self.unread.contains(&b'\n') {
            let mut waiting = [PollFd::new(&self.output, PollFlags::IN)];
            if poll(&mut waiting, POLL_EVERY.try_into().ok().as_ref()) != Ok(1) {
                return Heard::Nothing;
            }
            let mut bytes = [0; 8192];
            match self.output.read(&mut bytes) {
                Ok(0) | Err(_) => return Heard::Exited,
                Ok(count) => self.unread.extend(&bytes[..count]),
            }
        }
        let end = self.unread.iter().position(|&byte| byte == b'\n');
        let Some(end) = end.or((self.unread.len() > MAX_LINE_BYTES).then_some(MAX_LINE_BYTES))
        else {
            return Heard::Nothing;
        };
        let report = serde_json::from_slice(&self.unread[..end]);
        self.unread.drain(..=end);
        report.map_or(Heard::Nothing, Heard::Report)
    }

    /// Why the child's output closed. It is an error where no restart can help.
    pub fn cause_of_exit(&mut self) -> Result<String> {
        let program = self.program.display().to_string();
        match self.child.as_mut().and_then(|child| exit_within(child, 10 * POLL_EVERY)) {
            Some(status) if NO_LIBRARY.contains(&status.code()) => Err(Error::camera(
                format!("{program} cannot load librealsense")
                    .hint("install 2.56 or later, or add its folder to LD_LIBRARY_PATH"),
            )),
            Some(status) => Ok(format!("the capture program ended with {status}")),
            None => Ok("the capture program closed its output".into()),
        }
    }
}

fn exit_within(child: &mut Child, patience: Duration) -> Option<std::process::ExitStatus> {
    let start = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(2)),
            outcome => return outcome.ok().flatten(),
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        let _ = child.kill();
        // A process inside a stuck USB call outlives even SIGKILL, so another thread reaps it.
        if exit_within(&mut child, 10 * POLL_EVERY).is_none() {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

pub(super) fn request(settings: CameraSettings) -> Request {
    let (version, parent, epoch) =
        (VERSION.into(), std::process::id(), super::protocol::monotonic());
    Request { version, parent, device: None, settings, reset: false, epoch }
}

/// The cameras that librealsense sees, asked through the capture program.
pub fn probe(settings: &CameraSettings) -> Result<Vec<DeviceInfo>> {
    let (mut capture, start) = (Capture::start(&request(settings.clone()))?, Instant::now());
    let problem = loop {
        match capture.listen() {
            Heard::Report(Report::Devices(devices)) => return Ok(devices),
            Heard::Report(Report::Fatal(problem) | Report::Failed(problem)) => {
                break problem.into();
            }
            Heard::Exited => break capture.cause_of_exit()?.into(),
            _ if start.elapsed() > PROBE_DEADLINE => {
                break "librealsense does not answer".hint("replug the camera");
            }
            _ => {}
        }
    };
    Err(Error::camera(problem))
}
