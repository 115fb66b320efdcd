//! The live path, through the real capture program.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Place, start};

const RUN: &str = "run realsense:sim --config small.toml --scene none --health health.json";

fn small_camera() -> Place {
    let place = Place::new();
    place.write("small.toml", "[camera]\nwidth = 96\nheight = 72");
    place
}

fn health(place: &Place) -> Value {
    serde_json::from_slice(&place.read("health.json")).unwrap()
}

/// Waits for something that must come, however slow the machine.
fn eventually(mut done: impl FnMut() -> bool) {
    assert!((0..6000).any(|_| done() || {
        std::thread::sleep(Duration::from_millis(10));
        false
    }));
}

/// A process's state, and its parent.
fn status(process: &Path) -> Option<(char, u32)> {
    let stat = std::fs::read_to_string(process.join("stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

#[test]
fn results_come_again_after_every_kind_of_fault_and_nothing_is_left_behind() {
    // The command's own verdict has a time limit in it, which is the soak's to judge, not a test's.
    let output = Place::new().command("soak --faults 20 --json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["recovered"] == 20 && report["after"]["children"] == 0, "{report}");
    assert_eq!(report["after"]["descriptors"], report["before"]["descriptors"]);
}

#[test]
fn memory_and_descriptors_stay_flat() {
    let report = &Place::new().json("soak --frames 3000")[0];
    assert!(report["passed"] == true && report["before"]["memory_kib"].as_u64() > Some(0));
}

#[test]
fn signals_stop_it_cleanly_and_a_kill_takes_a_hung_capture_program_along() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let place = small_camera();
        let (mut child, _lines) = start(&mut place.command(&format!("{RUN} --fault hung@0+999")));
        let mut capture = None;
        eventually(|| {
            let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
            capture = processes
                .into_iter()
                .find(|p| status(p).is_some_and(|(_, parent)| parent == child.id()));
            capture.is_some()
        });
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().success(), signal != Signal::KILL);
        eventually(|| status(capture.as_ref().unwrap()).is_none_or(|(state, _)| state == 'Z'));
        assert!(signal == Signal::KILL || health(&place)["state"] == "stopped");
    }
}

#[test]
fn health_names_the_trouble_and_counts_restarts() {
    let place = small_camera();
    let (mut child, mut lines) =
        start(&mut place.command(&format!("{RUN} --fault off@0+3 --fault crashed@6+0.5")));
    eventually(|| {
        place.path("health.json").exists() && health(&place)["problem"] == "no camera is plugged in"
    });
    eventually(|| {
        lines.next().is_some()
            && health(&place)["restarts"] != 0
            && health(&place)["state"] == "streaming"
    });
    assert!(health(&place)["latency_ms"]["p99"].as_f64() > Some(0.0));
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_stream_that_stops_or_lags_gives_no_result_and_is_named() {
    for (fault, why) in [
        ("depth-stuck", "depth has stopped while colour goes on"),
        ("color-stuck", "colour has stopped while depth goes on"),
        ("skewed", "depth and colour are too far apart in time"),
    ] {
        let place = small_camera();
        let (child, lines) = start(&mut place.command(&format!("{RUN} --fault {fault}@0+999")));
        let results = std::thread::spawn(|| lines.count() as u64);
        eventually(|| {
            let report =
                if place.path("health.json").exists() { health(&place) } else { Value::Null };
            report["restarts"].as_u64() > Some(0)
                && report["state"] != "streaming"
                && report["problem"].as_str().is_some_and(|problem| problem.starts_with(why))
        });
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        let log = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(log.contains(&format!("a frame is dropped: {why}")), "{log}");
        assert!(log.contains(&format!("{why}; starting the camera again")), "{log}");
        // Only the first pair of each start is whole.
        let count = |name: &str| health(&place)[name].as_u64().unwrap();
        assert!(count("dropped") > 0 && results.join().unwrap() <= count("restarts") + 1);
    }
}

#[test]
fn a_missing_program_or_library_is_explained() {
    let place = Place::new();
    place.write("absent.toml", "[camera]\ncapture_program = 'absent'");
    place.refuses(
        "run realsense --scene none --config absent.toml",
        1,
        &["absent", "the feature `realsense`"],
    );
    // This exits as the loader does for a library of the wrong version.
    place.write("unloadable.toml", "[camera]\ncapture_program = '/bin/false'");
    place.refuses(
        "run realsense --scene none --config unloadable.toml",
        1,
        &["cannot load librealsense"],
    );
    assert!(place.run("doctor --config unloadable.toml").0.contains("LD_LIBRARY_PATH"));
    place.refuses("run realsense:absent.bag --scene none", 1, &["absent.bag"]);
    place.refuses("run sim --fault hung@1+1", 2, &["realsense:sim"]);
    place.refuses("run realsense:sim --fault melted@1+1", 2, &["melted", "intermittent"]);
}
