//! The cameras that the kernel sees, set against those that librealsense lists.

use std::path::{Path, PathBuf};

use fathom::source::camera::DeviceInfo;

use super::{Finding, Verdict, finding};

/// Intel's USB vendor number, and that of RealSense as its own company.
const VENDORS: [&str; 2] = ["8086", "38e5"];
/// The USB product numbers of cameras that librealsense has dropped.
const DISCONTINUED: [(&str, &str); 6] = [
    ("0b64", "L515"),
    ("0b3d", "L515"),
    ("0b68", "L535"),
    ("0aa5", "SR300"),
    ("0b48", "SR305"),
    ("0b37", "T265"),
];
/// What the kernel's `d4xx` driver has in the name of each video device of a GMSL camera.
const GMSL_DEVICE: &str = "DS5 mux";
const USB3_MEGABITS: f32 = 5000.0;
const RULE_FOLDERS: [&str; 3] = ["etc/udev/rules.d", "lib/udev/rules.d", "usr/lib/udev/rules.d"];
/// An earlier name of Fathom's rule. It sorts after systemd's rule 73, which acts on `uaccess`.
const LATE_RULE: &str = "99-fathom-realsense.rules";

/// A camera as sysfs shows it.
struct Attached {
    name: String,
    product_id: String,
    link: Link,
    /// The device files that librealsense opens.
    nodes: Vec<PathBuf>,
}

#[derive(PartialEq)]
enum Link {
    Usb2,
    Usb3,
    Gmsl,
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn attribute(device: &Path, name: &str) -> String {
    std::fs::read_to_string(device.join(name)).unwrap_or_default().trim().to_owned()
}

fn discontinued(product_id: &str) -> Option<&'static str> {
    DISCONTINUED.iter().find(|(id, _)| *id == product_id).map(|&(_, model)| model)
}

fn attached(root: &Path) -> Vec<Attached> {
    let node = |video: &PathBuf| Some(root.join("dev").join(video.file_name()?));
    let on_usb = |device: &PathBuf| {
        let read = |name| attribute(device, name);
        let (name, product_id) = (read("product"), read("idProduct"));
        let is_realsense = name.contains("RealSense") || discontinued(&product_id).is_some();
        if !VENDORS.contains(&read("idVendor").as_str()) || !is_realsense {
            return None;
        }
        let is_slow = read("speed").parse().is_ok_and(|speed: f32| speed < USB3_MEGABITS);
        let videos =
            entries(device).into_iter().flat_map(|part| entries(&part.join("video4linux")));
        let bus = root.join(format!("dev/bus/usb/{:0>3}/{:0>3}", read("busnum"), read("devnum")));
        let nodes = videos.filter_map(|video| node(&video)).chain([bus]).collect();
        let link = if is_slow { Link::Usb2 } else { Link::Usb3 };
        Some(Attached { name, product_id, link, nodes })
    };
    let mut cameras: Vec<_> =
        entries(&root.join("sys/bus/usb/devices")).iter().filter_map(on_usb).collect();
    let mut videos = entries(&root.join("sys/class/video4linux"));
    videos.retain(|video| {
        // The driver's own control devices have the name too, but do not stream.
        video.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"video"))
            && attribute(video, "name").contains(GMSL_DEVICE)
    });
    if !videos.is_empty() {
        let (name, nodes) = ("a RealSense".into(), videos.iter().filter_map(node).collect());
        cameras.push(Attached { name, product_id: String::new(), link: Link::Gmsl, nodes });
    }
    cameras
}

impl Attached {
    /// Whether librealsense's `listed` can be this camera. The two know it by different serials.
    fn may_be(&self, listed: &DeviceInfo) -> bool {
        let ids = [&self.product_id, &listed.product_id];
        match self.link {
            Link::Gmsl => listed.usb.is_empty() || listed.name.contains("D457"),
            _ if ids.iter().any(|id| id.is_empty()) => !listed.usb.is_empty(),
            _ => ids[0].eq_ignore_ascii_case(ids[1]),
        }
    }

    fn link(&self) -> Finding {
        let remedy = "use a USB 3 port and cable, and push the plug home in one quick move";
        let (verdict, link) = match self.link {
            Link::Usb2 => {
                (Verdict::Warning, format!("USB 2, which lowers its size or rate; {remedy}"))
            }
            Link::Usb3 => (Verdict::Ok, "USB 3".into()),
            Link::Gmsl => (Verdict::Ok, "GMSL".into()),
        };
        finding("link", verdict, format!("{} is on {link}", self.name))
    }

    fn why_unlisted(&self) -> String {
        let cause = match self.link {
            Link::Gmsl => {
                "a D457 needs its V4L2 back end, not RSUSB, and the udev rules of the d4xx driver"
            }
            _ => {
                "before 2.58.1 it fails on a camera with an IMU (D435i, D455) where the kernel has \
                 no HID sensors, as in JetPack 6. Install 2.58.1 or later, or build it with \
                 -DFORCE_RSUSB_BACKEND=ON. Otherwise replug the camera"
            }
        };
        format!("the kernel sees {}, but librealsense does not: {cause}", self.name)
    }
}

fn permission_remedy(root: &Path) -> String {
    let rules = RULE_FOLDERS.iter().flat_map(|folder| entries(&root.join(folder)));
    let mut names: Vec<_> =
        rules.filter_map(|rule| rule.file_name()?.to_str().map(String::from)).collect();
    names.retain(|name| name.contains("realsense"));
    let install = "copy boards/70-fathom-realsense.rules to /etc/udev/rules.d, join the group \
                   video, and replug it";
    if names.is_empty() {
        format!("its udev rule is missing; {install}")
    } else if names.iter().all(|name| name == LATE_RULE) {
        format!("{LATE_RULE} runs too late to let in the user at the desktop; delete it, {install}")
    } else {
        "a udev rule is installed, so join the groups video and plugdev, and replug it".into()
    }
}

/// Checks each camera under `root`. `listed` is `None` where librealsense cannot be asked.
pub(super) fn check(
    root: &Path,
    listed: Option<&[DeviceInfo]>,
    usable: &dyn Fn(&Path) -> bool,
) -> Vec<Finding> {
    let (mut findings, mut unmatched) = (Vec::new(), listed.unwrap_or_default().to_vec());
    for camera in attached(root) {
        let place = unmatched.iter().position(|listed| camera.may_be(listed));
        let is_listed = place.map(|place| unmatched.remove(place)).is_some();
        if let Some(model) = discontinued(&camera.product_id).filter(|_| !is_listed) {
            let detail = format!(
                "the {model} is discontinued, and librealsense 2.56 and later do not support it. If \
                 it has depth, run it with an older realsense-ros and use the source `ros`"
            );
            findings.push(finding("camera", Verdict::Problem, detail));
            continue;
        }
        findings.push(camera.link());
        if let Some(node) = camera.nodes.iter().find(|node| !usable(node)) {
            let detail =
                format!("this user cannot open {}: {}", node.display(), permission_remedy(root));
            findings.push(finding("permissions", Verdict::Problem, detail));
            continue;
        }
        findings.push(finding(
            "permissions",
            Verdict::Ok,
            format!("this user can open {}", camera.name),
        ));
        if listed.is_some() && !is_listed {
            findings.push(finding("camera", Verdict::Problem, camera.why_unlisted()));
        }
    }
    // A camera that librealsense lists is not missing, whatever sysfs shows.
    findings.extend(unmatched.iter().map(|DeviceInfo { name, usb, .. }| {
        let link = if usb.is_empty() { "GMSL or Ethernet".into() } else { format!("USB {usb}") };
        finding("link", Verdict::Ok, format!("{name} is on {link}"))
    }));
    if findings.is_empty() {
        let detail = "no RealSense is on the USB bus or on GMSL; check its cable and power. A D457 \
                      also needs the kernel's d4xx driver";
        findings.push(finding("link", Verdict::Problem, detail));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Machine(tempfile::TempDir);

    impl Machine {
        fn new() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        fn write(&self, name: &str, text: &str) {
            let path = self.0.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }

        fn plug(&self, port: &str, product: &str, id: &str, speed: &str) {
            let facts =
                [("product", product), ("idProduct", id), ("speed", speed), ("devnum", port)];
            for (name, text) in [("idVendor", "8086"), ("busnum", "1")].into_iter().chain(facts) {
                self.write(&format!("sys/bus/usb/devices/1-{port}/{name}"), text);
            }
        }

        /// What is not well, for a user who cannot open the file `locked`.
        fn troubles(&self, listed: Option<&[DeviceInfo]>, locked: &str) -> Vec<String> {
            let findings = check(self.0.path(), listed, &|node| !node.ends_with(locked));
            findings.into_iter().filter(|f| f.verdict != Verdict::Ok).map(|f| f.detail).collect()
        }
    }

    fn listed(name: &str, product_id: &str, usb: &str) -> DeviceInfo {
        DeviceInfo {
            name: name.into(),
            product_id: product_id.into(),
            usb: usb.into(),
            ..Default::default()
        }
    }

    /// Checks that there is one trouble for each list of words, and that it has them all.
    #[track_caller]
    fn says(troubles: Vec<String>, words: &[&[&str]]) {
        let has = |(trouble, words): (&String, &&[&str])| words.iter().all(|w| trouble.contains(w));
        assert!(
            troubles.len() == words.len() && troubles.iter().zip(words).all(has),
            "{troubles:#?}"
        );
    }

    #[test]
    fn a_slow_link_and_a_missing_or_late_rule_are_named() {
        let machine = Machine::new();
        machine.plug("3", "Bluetooth", "0026", "12");
        says(machine.troubles(None, "-"), &[&["no RealSense"]]);
        machine.plug("7", "RealSense D435", "0b07", "480");
        machine.write("sys/bus/usb/devices/1-7/1-7:1.0/video4linux/video4/name", "");
        let rule = "70-fathom-realsense.rules";
        says(machine.troubles(Some(&[]), "001/007"), &[&["USB 2"], &["001/007", "missing", rule]]);
        assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join("boards").join(rule).exists());
        machine.plug("7", "RealSense D435", "0b07", "5000");
        machine.write(&format!("etc/udev/rules.d/{LATE_RULE}"), "");
        says(machine.troubles(None, "video4"), &[&["video4", "too late", rule]]);
        machine.write("lib/udev/rules.d/99-realsense-libusb.rules", "");
        says(machine.troubles(None, "video4"), &[&["video4", "plugdev"]]);
        says(machine.troubles(None, "-"), &[]);
    }

    #[test]
    fn each_camera_that_the_library_leaves_out_is_explained() {
        let (machine, d435) = (Machine::new(), [listed("D435", "0B07", "3.2")]);
        machine.plug("1", "RealSense 455", "0b5c", "5000");
        machine.plug("2", "RealSense 435", "0b07", "5000");
        let no_hid: &[&str] = &["RealSense 455", "JetPack 6", "2.58.1", "RSUSB"];
        says(machine.troubles(Some(&d435), "-"), &[no_hid]);
        machine.plug("3", "RealSense 435", "0b07", "5000");
        machine.plug("4", "RealSense 515", "0b64", "5000");
        machine.plug("5", "RealSense Camera", "0aa5", "480");
        let (l515, sr300): (&[&str], &[&str]) = (&["L515", "`ros`"], &["SR300", "discontinued"]);
        says(machine.troubles(Some(&d435), "-"), &[no_hid, &["RealSense 435"], l515, sr300]);
        says(machine.troubles(None, "-"), &[l515, sr300]);
    }

    #[test]
    fn a_camera_that_is_not_on_usb_is_not_missing() {
        let (machine, d457) = (Machine::new(), [listed("Intel RealSense D457", "ABCD", "")]);
        says(machine.troubles(Some(&d457), "-"), &[]);
        machine.write("sys/class/video4linux/video0/name", "vi-output, DS5 mux 30-001a");
        says(machine.troubles(Some(&d457), "-"), &[]);
        says(machine.troubles(None, "-"), &[]);
        says(machine.troubles(Some(&[]), "-"), &[&["D457", "V4L2"]]);
        says(machine.troubles(Some(&d457), "video0"), &[&["cannot open", "video0"]]);
    }
}
