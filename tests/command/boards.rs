//! Board profiles, heat, the GPU, and what a run tells systemd.

use std::io::Read;
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::{Place, start};

const SMALL: &str = "scene = 'none'\n[camera]\nwidth = 96\nheight = 72";

fn finding(place: &Place, flags: &str, check: &str) -> String {
    let report = place.json(&format!("doctor {flags}")).remove(0);
    let mut findings = report["findings"].as_array().unwrap().iter();
    findings.find(|finding| finding["check"] == check).unwrap()["detail"].to_string()
}

/// Ends a child that would otherwise outlive a test that fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_profile_gives_defaults_that_the_file_and_then_the_flags_replace() {
    let place = Place::new();
    assert!(finding(&place, "--board nano", "board").contains("Jetson Nano"));
    assert!(finding(&place, "--board nano", "board").contains("640x480 and 15 Hz"));
    place.write("etc/mine.toml", "title = 'Mine'\nthreads = 1\ncamera = { width = 320, fps = 6 }");
    place.write("etc/robot.toml", "board = 'mine.toml'\n[camera]\nfps = 30");
    assert!(finding(&place, "--config etc/robot.toml", "board").contains("320x480 and 30 Hz"));
    assert!(finding(&place, "--config etc/robot.toml", "processor").contains(" 1 threads"));
    assert!(
        finding(&place, "--config etc/robot.toml --threads 3", "processor").contains(" 3 threads")
    );
    assert!(finding(&place, "--config etc/robot.toml --board pi5", "board").contains("Pi 5"));

    let precision =
        |flags| place.json(&format!("bench object --frames 1 {flags}"))[0]["precision"].clone();
    assert_eq!(precision("--board nano"), "f32");
    assert_eq!(precision("--board nano --precision int8"), "int8");

    place.refuses("doctor --board nanno", 2, &["nanno", "orin-nano"]);
    for (text, word) in [
        ("threads = 0", "threads"),
        ("cores = 2\naffinity = [2]", "core 2"),
        ("thermal.limits = [{ above_c = 80, rate_hz = 0 }]", "rate_hz"),
        ("thread = 2", "thread"),
    ] {
        place.write("bad.toml", text);
        place.refuses("doctor --board bad.toml", 1, &["bad.toml", word]);
    }
}

#[test]
fn every_thread_of_a_run_stays_on_the_profiles_cores() {
    let allowed = |status: std::path::PathBuf| {
        let status = std::fs::read_to_string(status).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"))
            .unwrap()
            .to_owned()
    };
    let (place, ours) = (Place::new(), allowed("/proc/self/status".into()));
    let last = ours.rsplit(['-', ',']).next().unwrap();
    place.write("board.toml", format!("affinity = [{last}, 1000]"));
    place.write("robot.toml", format!("source = 'realsense:sim'\n{SMALL}"));
    let (child, mut lines) =
        start(&mut place.command("run --config robot.toml --board board.toml --threads 2"));
    let child = Running(child);
    lines.next().unwrap();
    let tasks = std::fs::read_dir(format!("/proc/{}/task", child.0.id())).unwrap();
    let masks: Vec<_> = tasks.map(|task| allowed(task.unwrap().path().join("status"))).collect();
    assert!(masks.len() > 2 && masks.iter().all(|mask| mask == last), "{masks:?}");
    place.write("robot.toml", SMALL);
    place.refuses("run --config robot.toml", 2, &["source"]);
}

#[test]
fn a_hot_board_slows_down_says_so_and_speeds_up_again() {
    let place = Place::new();
    let heat = |millidegrees: &str| {
        fathom::files::write(&place.path("zones/3/temp"), millidegrees.as_bytes()).unwrap()
    };
    place.write("zones/3/type", "CPU-therm\n");
    heat("91500");
    let limits = "limits = [{ above_c = 85, rate_hz = 2 }]";
    place.write(
        "board.toml",
        format!("[thermal]\nfolder = 'zones'\nzones = ['CPU-therm']\n{limits}"),
    );
    place.write("small.toml", SMALL);
    assert!(finding(&place, "--board board.toml", "heat").contains("held to 2 Hz"));

    let line = "run realsense:sim --config small.toml --board board.toml --health health.json";
    let (child, mut lines) = start(&mut place.command(line));
    let mut child = Running(child);
    let limit = || {
        serde_json::from_slice::<Value>(&place.read("health.json")).unwrap()["rate_limit_hz"]
            .as_f64()
    };
    assert!(lines.by_ref().take(3000).any(|_| limit() == Some(2.0)));
    // Whatever else the machine does, six results cannot come faster than the limit allows.
    let stamps: Vec<_> =
        lines.by_ref().take(6).map(|line| line["stamp_ns"].as_u64().unwrap()).collect();
    assert!(stamps[5] - stamps[0] > 1_200_000_000, "{stamps:?}");
    heat("60000");
    assert!(lines.by_ref().take(3000).any(|_| limit().is_none()));
    drop(lines);
    let mut log = String::new();
    child.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    assert!(log.contains("warning: the board is at 92 °C, so the rate is held to 2 Hz"), "{log}");
    assert!(log.contains("60 °C, and runs at its full rate again"), "{log}");
}

#[test]
fn heat_that_is_not_watched_is_said() {
    let place = Place::new();
    place.write("small.toml", SMALL);
    place.write("zones/0/type", "other-thermal\n");
    place.write("zones/0/temp", "-256000\n");
    for (zone, words) in [("CPU-therm", "other-thermal"), ("other-thermal", "gives a temperature")]
    {
        let limits = "limits = [{ above_c = 85, rate_hz = 2 }]";
        place.write(
            "board.toml",
            format!("[thermal]\nfolder = 'zones'\nzones = ['{zone}']\n{limits}"),
        );
        let log =
            place.run("run realsense:sim --config small.toml --board board.toml --frames 30").1;
        assert!(log.contains("warning: heat is not watched") && log.contains(words), "{log}");
        let findings = place.json("doctor --board board.toml").remove(0)["findings"].take();
        let mut findings = findings.as_array().unwrap().iter();
        assert!(findings.any(|found| found["check"] == "heat" && found["verdict"] == "warning"));
    }
    assert!(!finding(&place, "--board generic", "heat").is_empty());
}

#[test]
fn the_udev_rule_sorts_before_systemd_acts_on_uaccess() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("boards");
    let names =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let rules: Vec<_> = names.filter(|name| name.ends_with(".rules")).collect();
    assert!(matches!(&rules[..], [rule] if rule.as_str() < "71-seat.rules"), "{rules:?}");
}

#[test]
fn the_firmware_installer_leaves_only_the_udev_rule_of_the_image_in_use() {
    let (place, installer) = (Place::new(), include_str!("../../boards/package/install-firmware"));
    let (functions, _) = installer.split_once("\ncase ").unwrap();
    let [new, old] = ["70", "99"].map(|number| format!("{number}-fathom-realsense.rules"));
    place.write(&format!("new/lib/udev/rules.d/{new}"), "new");
    std::os::unix::fs::symlink(&new, place.path(&format!("new/lib/udev/rules.d/{old}"))).unwrap();
    place.write(&format!("old/lib/udev/rules.d/{old}"), "old");
    place.write("rules/other.rules", "");
    for (image, rule) in [("old", &old), ("new", &new), ("old", &old)] {
        let script = format!("{functions}\ntrial={image} rules=rules\nput_rule\nls rules");
        let output = Command::new("sh")
            .args(["-c", &script])
            .current_dir(place.path("x").parent().unwrap())
            .output();
        assert_eq!(
            String::from_utf8(output.unwrap().stdout).unwrap(),
            format!("{rule}\nother.rules\n")
        );
        assert_eq!(place.read(&format!("rules/{rule}")), image.as_bytes());
    }
}

#[test]
fn cuda_gives_the_cpus_labels_or_no_result_at_all() {
    let place = Place::new();
    let output = place.command("run sim --frames 1 --json --device cuda").output().unwrap();
    if output.status.success() {
        let on_gpu: Value = serde_json::from_slice(&output.stdout).unwrap();
        let on_cpu = place.json("run sim --frames 1 --precision f32");
        assert_eq!(on_gpu["scene"]["label"], on_cpu[0]["scene"]["label"]);
    } else {
        assert!(output.stdout.is_empty());
        let cause = if cfg!(feature = "cuda") { "nvidia-jetpack" } else { "the feature `cuda`" };
        place.refuses("run sim --frames 1 --device cuda", 1, &[cause, "--device cpu"]);
    }
    place.refuses("run sim --device cuda --precision int8", 2, &["f32"]);
}

/// Starts `command` as systemd would, and gives the messages that it sends.
fn as_service(
    place: &Place,
    command: &mut Command,
) -> (Running, impl Iterator<Item = String> + use<>) {
    let _ = std::fs::remove_file(place.path("notify"));
    let socket = UnixDatagram::bind(place.path("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    command.env("NOTIFY_SOCKET", place.path("notify")).env("WATCHDOG_USEC", "200000");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let messages = std::iter::repeat_with(move || {
        let mut bytes = [0; 4096];
        let length = socket.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    });
    (Running(child), messages.take(2000))
}

/// Whether `count` messages in a row come, each of which feeds the watchdog or each of which does not.
fn in_a_row(messages: &mut impl Iterator<Item = String>, count: usize, fed: bool) -> bool {
    let mut run = 0;
    messages.any(|message| {
        run = if message.contains("WATCHDOG=1") == fed { run + 1 } else { 0 };
        run == count
    })
}

#[test]
fn a_start_that_is_at_work_asks_systemd_for_more_time() {
    let place = Place::new();
    let (_child, messages) = as_service(&place, &mut place.command("run sim --objects sim"));
    let mut before_ready = messages.take_while(|message| !message.contains("READY=1"));
    assert!(before_ready.any(|message| message.contains("EXTEND_TIMEOUT_USEC=60000000")));
}

#[test]
fn the_watchdog_is_fed_only_while_the_pipeline_is_alive() {
    let place = Place::new();
    place.write("small.toml", SMALL);
    let run =
        |flags| place.command(&format!("run realsense:sim --config small.toml --json {flags}"));

    let (child, mut messages) = as_service(&place, &mut run(""));
    assert!(messages.any(|message| message.contains("READY=1") && message.contains("streaming")));
    assert!(in_a_row(&mut messages, 1, true));
    drop(child);

    // Nothing reads its results, and a replay waits for its reader, so it sticks.
    let mut replay = place.command("run sim --scene none --json");
    let (mut child, mut messages) = as_service(&place, &mut replay);
    assert!(messages.any(|message| message.contains("READY=1")));
    assert!(in_a_row(&mut messages, 40, false));
    let mut results = child.0.stdout.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut results, &mut std::io::sink()));
    assert!(in_a_row(&mut messages, 1, true));
    drop(child);

    let (child, mut messages) = as_service(&place, &mut run("--fault off@0+9999"));
    assert!(messages.any(|message| message.contains("READY=1") && message.contains("no camera")));
    assert!(in_a_row(&mut messages, 20, true));
    drop(child);

    place.write("small.toml", format!("{SMALL}\ncapture_program = '/bin/false'"));
    let (_child, mut messages) = as_service(&place, &mut run(""));
    let news =
        messages.find(|message| message.contains("READY") || message.contains("librealsense"));
    assert!(!news.unwrap().contains("READY"));
}
