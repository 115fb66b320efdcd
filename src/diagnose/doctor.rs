//! What stands between this machine and a working camera.

use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, access};
use serde::Serialize;

use crate::board::{Board, Thermometer};
use crate::engine::Precision;
use crate::source::camera::{CameraSettings, probe};

/// Intel's USB vendor number, and that of RealSense as its own company.
const VENDORS: [&str; 2] = ["8086", "38e5"];
const USB3_MEGABITS: f32 = 5000.0;
const THERMOMETER_DEADLINE: Duration = Duration::from_secs(2);
const RULE_FOLDERS: [&str; 3] = ["etc/udev/rules.d", "lib/udev/rules.d", "usr/lib/udev/rules.d"];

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
#[non_exhaustive]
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
pub fn doctor(board: &Board, camera: &CameraSettings) -> Vec<Finding> {
    let (cores, precision) =
        (rayon::current_num_threads(), Precision::narrow().unwrap_or_default());
    let machine = format!("{}, {cores} threads, fastest in {precision}", std::env::consts::ARCH);
    let mut findings = vec![finding("processor", Verdict::Ok, machine), profile(board, camera)];
    findings.extend(heat(board));
    match probe(camera) {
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
    findings.extend(usb(Path::new("/"), &usable));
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
        let detail =
            format!("none of the zones {:?} is here, so heat is not watched", board.thermal.zones);
        return (!board.compatible.is_empty()).then(|| finding("heat", Verdict::Warning, detail));
    };
    let (sender, reading) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(thermometer.read())).ok()?;
    let heat = reading.recv_timeout(THERMOMETER_DEADLINE).unwrap_or_default();
    let is_well = heat.temperature_c.is_some() && heat.rate_limit_hz.is_none();
    Some(finding("heat", if is_well { Verdict::Ok } else { Verdict::Warning }, heat.to_string()))
}

/// What the kernel says of the cameras under `root`, which needs no librealsense.
fn usb(root: &Path, usable: &dyn Fn(&Path) -> bool) -> Vec<Finding> {
    let entries =
        |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let named = |path: &Path, word: &str| {
        path.file_name().is_some_and(|name| name.to_string_lossy().contains(word))
    };
    let mut rules =
        RULE_FOLDERS.iter().flat_map(|folder| entries(&root.join(folder)).collect::<Vec<_>>());
    let remedy = match rules.any(|rule| named(&rule, "realsense")) {
        true => "a udev rule is installed, so join the groups video and plugdev, and replug it",
        false => {
            "its udev rule is missing; copy boards/99-fathom-realsense.rules to /etc/udev/rules.d, \
             join the group video, and replug it"
        }
    };
    let mut findings = Vec::new();
    for device in entries(&root.join("sys/bus/usb/devices")) {
        let read =
            |name| std::fs::read_to_string(device.join(name)).unwrap_or_default().trim().to_owned();
        let name = read("product");
        if !VENDORS.contains(&read("idVendor").as_str()) || !name.contains("RealSense") {
            continue;
        }
        findings.push(match read("speed").parse::<f32>() {
            Ok(speed) if speed < USB3_MEGABITS => {
                let remedy = "use a USB 3 port and cable, and push the plug home in one quick move";
                finding(
                    "link",
                    Verdict::Warning,
                    format!("{name} is on USB 2, which lowers its size or rate; {remedy}"),
                )
            }
            _ => finding("link", Verdict::Ok, format!("{name} is on USB 3")),
        });
        let bus_node =
            root.join(format!("dev/bus/usb/{:0>3}/{:0>3}", read("busnum"), read("devnum")));
        let videos = entries(&device)
            .flat_map(|interface| entries(&interface.join("video4linux")).collect::<Vec<_>>());
        let mut nodes = videos
            .filter_map(|video| Some(root.join("dev").join(video.file_name()?)))
            .chain([bus_node]);
        findings.push(match nodes.find(|node| !usable(node)) {
            Some(node) => finding(
                "permissions",
                Verdict::Problem,
                format!("this user cannot open {}: {remedy}", node.display()),
            ),
            None => finding("permissions", Verdict::Ok, format!("this user can open {name}")),
        });
    }
    if findings.is_empty() {
        findings.push(finding(
            "link",
            Verdict::Problem,
            "no RealSense is on the USB bus; check its cable and power",
        ));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_and_a_missing_rule_are_named() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            crate::files::write_with_folders(&root.path().join(name), text.as_bytes()).unwrap()
        };
        let seen = |usable: &dyn Fn(&Path) -> bool| format!("{:?}", usb(root.path(), usable));
        assert!(seen(&|_| true).contains("no RealSense"));
        let facts = [
            ("idVendor", "8086"),
            ("product", "RealSense D435\n"),
            ("speed", "480\n"),
            ("busnum", "1"),
            ("devnum", "7"),
        ];
        facts
            .iter()
            .for_each(|(name, text)| write(&format!("sys/bus/usb/devices/1-2/{name}"), text));
        write("sys/bus/usb/devices/1-2/1-2:1.0/video4linux/video4/name", "");
        let report = seen(&|node| !node.ends_with("001/007"));
        assert!(
            ["USB 2", "001/007", "99-fathom-realsense.rules"]
                .iter()
                .all(|word| report.contains(word))
        );
        write("etc/udev/rules.d/99-realsense-libusb.rules", "");
        write("sys/bus/usb/devices/1-2/speed", "5000");
        let report = seen(&|node| !node.ends_with("video4"));
        assert!(
            report.contains("video4") && report.contains("plugdev") && !report.contains("USB 2")
        );
        assert!(!seen(&|_| true).contains("Problem"));
    }
}
