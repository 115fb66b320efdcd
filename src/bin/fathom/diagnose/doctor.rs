//! What stands between this machine and a working camera.

mod bus;

use std::path::Path;
use std::time::Duration;

use fathom::Precision;
use fathom::source::camera::{CameraSettings, probe};
use rustix::fs::{Access, access};
use serde::Serialize;

use crate::board::{Board, Thermometer};

const THERMOMETER_DEADLINE: Duration = Duration::from_secs(2);

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// All is well.
    Ok,
    /// The board or a camera will work less well than it could.
    Warning,
    /// A camera will not work.
    Problem,
}

/// One thing that was checked.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What was checked.
    pub check: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was seen and, where it is not well, the remedy.
    pub detail: String,
}

fn finding(check: &'static str, verdict: Verdict, detail: impl Into<String>) -> Finding {
    Finding { check, verdict, detail: detail.into() }
}

/// Checks the board and its heat, the capture program and its library, and each camera's link and
/// permissions. It changes nothing.
pub fn doctor(board: &Board, camera: &CameraSettings, threads: usize) -> Vec<Finding> {
    let precision = Precision::narrow().unwrap_or_default();
    let machine = format!("{}, {threads} threads, fastest in {precision}", std::env::consts::ARCH);
    let mut findings = vec![finding("processor", Verdict::Ok, machine), profile(board, camera)];
    findings.extend(heat(board));
    let listed = probe(camera);
    match &listed {
        Ok(devices) => {
            findings.push(finding(
                "library",
                Verdict::Ok,
                format!("librealsense sees {} cameras", devices.len()),
            ));
            findings.extend(devices.iter().map(|device| {
                let detail =
                    format!("{} {}, firmware {}", device.name, device.serial, device.firmware);
                finding("camera", Verdict::Ok, detail)
            }));
        }
        Err(error) => findings.push(finding("library", Verdict::Problem, error.to_string())),
    }
    let usable = |node: &Path| access(node, Access::READ_OK | Access::WRITE_OK).is_ok();
    findings.extend(bus::check(Path::new("/"), listed.as_deref().ok(), &usable));
    findings
}

fn profile(board: &Board, CameraSettings { width, height, fps, .. }: &CameraSettings) -> Finding {
    let Board { name, title, .. } = board;
    let mut detail = format!("{title} (profile {name}), camera at {width}x{height} and {fps} Hz");
    let cpus = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    // The first line is the sum, and then there is one for each core that is online.
    let online = cpus.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    let wanted = board.threads.map_or(0, usize::from);
    if (1..wanted).contains(&online) {
        let remedy = "on a Jetson, choose a faster power mode with nvpmodel";
        detail += &format!("; it suits {wanted} threads, but {online} cores are online: {remedy}");
        return finding("board", Verdict::Warning, detail);
    }
    finding("board", Verdict::Ok, detail)
}

fn heat(board: &Board) -> Option<Finding> {
    let Some(mut thermometer) = Thermometer::find(&board.thermal) else {
        let verdict = if board.needs_heat_watched() { Verdict::Warning } else { Verdict::Ok };
        return Some(finding("heat", verdict, board.thermal.why_unwatched()));
    };
    let (sender, reading) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(thermometer.read())).ok()?;
    let heat = reading.recv_timeout(THERMOMETER_DEADLINE).unwrap_or_default();
    let is_well = heat.temperature_c.is_some() && heat.rate_limit_hz.is_none();
    Some(finding("heat", if is_well { Verdict::Ok } else { Verdict::Warning }, heat.to_string()))
}
