//! `fathom hil`, on this machine. `boards/test-guest` has it cross a real SSH link.

use std::os::unix::fs::PermissionsExt;

use fathom::source::sim::Sim;
use serde_json::Value;

use crate::support::{Place, refused, table};

fn script(place: &Place, name: &str, text: &str) {
    place.write(name, format!("#!/bin/sh\n{text}\n"));
    std::fs::set_permissions(place.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// The summary of a call that must fail.
fn summary(place: &Place, line: &str) -> String {
    let output = place.command(line).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_smoke_test_passes_and_expects_the_simulators_own_truth() {
    let place = Place::new();
    let outcome = place.json("hil --junit hil.xml").remove(0);
    assert!(outcome["passed"] == true && outcome["figures"]["results"] == 3, "{outcome}");
    let xml = String::from_utf8(place.read("hil.xml")).unwrap();
    assert!(xml.contains(r#"tests="6" skipped="0" failures="0""#), "{xml}");

    let smoke: Value = toml::from_str(include_str!("../../boards/scenarios/smoke.toml")).unwrap();
    let truths = Sim::new(0).render(0).1;
    for expected in smoke["expect"]["objects"].as_array().unwrap() {
        let truth = truths.iter().find(|truth| expected["label"] == truth.kind.name()).unwrap();
        let at: glam::Vec3 = serde_json::from_value(expected["position_m"].clone()).unwrap();
        assert!(at.distance(truth.position_m.into()) < 0.002, "{:?}", truth.position_m);
    }
}

#[test]
fn a_wrong_expectation_fails_and_says_what_was_there() {
    let place = Place::new();
    place.write(
        "wrong.toml",
        "source = 'sim'\nframes = 2\n[expect]\nscene.label = 'runway'\nmax_memory_mib = 1
         objects = [{ label = 'piano' }, { position_m = [0.015, 0.1, 0.78] }, { position_m = [0.015, 0.1, 0.88] }]",
    );
    let said = summary(&place, "hil wrong.toml --junit hil.xml");
    for words in [
        "wrong on local: FAILED",
        "FAILED  the scene is runway: in 0 of 2 results; expected 100%. In frame 0, it is ",
        "FAILED  piano is seen: in 0 of 2 results; expected 100%. In frame 0, the objects are: 6 unknown",
        "the nearest is at [0.01",
        "ok      an object is within 0.05 m of [0.015, 0.100, 0.880]",
        "MiB; expected at most 1 MiB",
    ] {
        assert!(said.contains(words), "{said}\nshould say {words:?}");
    }
    let xml = String::from_utf8(place.read("hil.xml")).unwrap();
    assert!(
        xml.contains(r#"failures="4""#) && xml.contains(r#"<failure message="in 0 of 2"#),
        "{xml}"
    );
    assert!(summary(&place, "hil wrong.toml --emulated").contains("skipped max_memory_mib"));
}

#[test]
fn recovery_is_measured_and_a_camera_that_never_comes_fails() {
    let place = Place::new();
    let camera = "source = 'realsense:sim'\nconfig = { scene = 'none', camera = { width = 96, height = 72 } }";
    let faults =
        "faults = ['crashed@0+1.5']\nexpect = { min_restarts = 1, max_recovery_ms = 100000 }";
    place.write("crash.toml", format!("{camera}\nframes = 5\n{faults}"));
    assert!(place.run("hil crash.toml").0.contains("ok      recovery from crashed@0+1.5: "));
    place.write("off.toml", format!("{camera}\nframes = 5\ntimeout_s = 3\nfaults = ['off@0+999']"));
    let said = summary(&place, "hil off.toml");
    assert!(
        said.contains("had not ended after 3s") && said.contains("no result came after it"),
        "{said}"
    );
    place.write("timed.toml", format!("{camera}\nseconds = 1\nexpect.min_results = 0"));
    place.run("hil timed.toml");
}

#[test]
fn files_are_copied_to_a_remote_target_and_removed_and_parity_sees_its_difference() {
    let place = Place::new();
    place.save_scene("it's here/table", &table());
    place.write(
        "it's here/same.toml",
        "source = 'table/1-color.png'\nexpect.parity = { position_m = 0, confidence = 0 }",
    );
    // Like ssh, it hands its last word to a shell somewhere else.
    script(&place, "bin/ssh", "for last; do :; done; cd / && TMPDIR=$REMOTE exec sh -c \"$last\"");
    let own = env!("CARGO_BIN_EXE_fathom");
    script(&place, "bin/fathom", &format!("exec '{own}' \"$@\""));
    script(&place, "bin/askew", &format!("exec '{own}' \"$@\" --depth-scale 1010"));
    std::fs::create_dir(place.path("remote")).unwrap();
    let hil = |flags: &str| {
        let mut command =
            place.command(&format!("hil it's~here/same.toml --target ssh://robot {flags}"));
        let path = format!("{}:{}", place.path("bin").display(), std::env::var("PATH").unwrap());
        let output =
            command.env("PATH", path).env("REMOTE", place.path("remote")).output().unwrap();
        assert_eq!(place.path("remote").read_dir().unwrap().count(), 0);
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, said) = hil("");
    assert!(code == Some(0) && said.contains("all 1 are the same"), "{said}");
    let (code, said) = hil("--program askew");
    assert!(code == Some(1) && said.contains("FAILED  the workstation's positions"), "{said}");
    let (code, said) = hil("--program absent");
    assert!(code == Some(1) && said.contains("absent") && said.contains("not found"), "{said}");
}

#[test]
fn a_bad_scenario_or_target_is_refused_before_anything_runs() {
    let place = Place::new();
    for (text, word) in [
        ("source = 'sim'", "never ends"),
        ("source = 'sim'\nframes = 1\nexpect.max_latncy_ms = 1", "max_latncy_ms"),
        ("source = 'sim'\nseconds = nan", "seconds"),
        ("source = 'sim'\nframes = 1\nexpect.scene.share = 0", "share"),
        ("source = 'realsense'\nseconds = 2\nfaults = ['off@1+1']", "no time to recover"),
        ("source = 'realsense'\nseconds = 9\nfaults = ['melted@1+1']", "melted"),
        (
            "source = 'sim'\nseconds = 1\nexpect.parity = { position_m = 1, confidence = 1 }",
            "same frames",
        ),
    ] {
        place.write("bad.toml", text);
        place.refuses("hil smoke bad.toml", 1, &["bad.toml", word]);
    }
    place.refuses("hil smok", 1, &["smok", "parity"]);
    place.refuses("hil --target robot", 2, &["ssh://"]);
    refused(&mut place.command("hil --target qemu"), 1, &["boards/build"]);
    place.write("typo.toml", "source = 'sim'\nframes = 1\nconfig.scen = 'none'");
    assert!(summary(&place, "hil typo.toml").contains("unknown field `scen`"));
}
