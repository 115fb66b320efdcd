//! `demo`, `run` and `bench` on simulated frames.

use fathom::Frame;
use fathom::frame::{ColorImage, DepthImage};
use fathom::source::sim::Sim;

use crate::support::{Place, labels, rect, start, table};

#[test]
fn the_demo_names_every_simulated_object_and_saves_a_picture() {
    let place = Place::new();
    let lines = place.json("demo --frames 2 --save seen.png");
    for truth in Sim::new(0).render(1).1 {
        let objects = lines[1]["objects"].as_array().unwrap();
        let found = objects.iter().find(|object| rect(&object["box"]).iou(truth.rect) > 0.5);
        assert_eq!(found.unwrap()["label"], truth.kind.name());
    }
    assert_eq!(image::open(place.path("seen.png")).unwrap().width(), 640);
}

#[test]
fn a_result_has_the_documented_fields_at_any_thread_count() {
    let place = Place::new();
    let lines = place.json("run sim --frames 2 --threads 1");
    assert_eq!(lines, place.json("run sim --frames 2 --threads 5"));
    assert_eq!((&lines[1]["frame"], &lines[1]["stamp_ns"]), (&1.into(), &33_333_333.into()));
    assert!(lines[0]["scene"]["label"].is_string() && labels(&lines[0]) == [None; 6]);
    let fields: Vec<_> = lines[0]["objects"][0].as_object().unwrap().keys().collect();
    let expected = "box confidence id label label_age_ms orientation position_m size_m";
    assert_eq!(fields, expected.split(' ').collect::<Vec<_>>());
}

#[test]
fn partners_are_found_however_they_are_named() {
    let (place, frame) = (Place::new(), table());
    let mut results = Vec::new();
    for (folder, color, depth) in [
        ("a", "1-color.png", "1-depth.png"),
        ("b", "rgb_7.PNG", "depth_7.pgm"),
        ("c", "color/7.ppm", "depth/7.png"),
        ("d", "RGB/frame_RGB.bmp", "Depth/frame_Depth.tif"),
        ("e", "rgbd~café~colour.png", "rgbd~café~depth.png"),
        ("f", "desk_1.png", "desk_1_depth.png"),
    ] {
        let path = |name: &str| format!("{folder}/{name}").replace('~', " ");
        place.save(&frame, &path(color), &path(depth));
        place.save_calibration(&frame, &path("intrinsic.json"));
        place.write(&path("._1-color.png"), "left by a Mac");
        for source in [folder.into(), format!("{folder}/{color}")] {
            let lines = place.json(&format!("run {source} --scene none"));
            assert_eq!(lines.len(), 1, "{source}");
            results.push(lines[0]["objects"].clone());
        }
    }
    assert!(results[0][5].is_object() && results.iter().all(|objects| *objects == results[0]));
}

#[test]
fn frames_come_in_natural_order() {
    let (place, frame) = (Place::new(), table().crop(rect(&[0, 0, 40, 30].into())).unwrap());
    for number in [10, 9, 100] {
        place.save(&frame, &format!("{number}-color.png"), &format!("{number}-depth.png"));
    }
    let lines = place.json("run . --scene none --objects none");
    let names: Vec<_> = lines.iter().map(|line| &line["name"]).collect();
    assert_eq!(names, ["9-color.png", "10-color.png", "100-color.png"]);
}

#[test]
fn calibration_is_never_guessed_and_flags_come_first() {
    let (place, frame) = (Place::new(), table());
    place.save(&frame, "1-color.png", "1-depth.png");
    place.refuses("run .", 1, &["1-color.png", "--intrinsics", "--depth-scale", "--objects none"]);
    assert!(place.json("run . --objects none")[0]["scene"]["label"].is_string());
    place.save_calibration(&frame, "intrinsic.json");
    let z = |flags: &str| {
        let lines = place.json(&format!("run . --scene none {flags}"));
        lines[0]["objects"][0]["position_m"][2].as_f64().unwrap()
    };
    assert!((z("") / z("--depth-scale 1250") - 1.25).abs() < 0.1);
    place.write("settings.toml", "[finder]\nrange_m = [0.1, 0.3]");
    assert!(labels(&place.json("run . --scene none --config settings.toml")[0]).is_empty());
    assert_eq!(z("--config settings.toml --range 0.1,2.5"), z(""));
}

#[test]
fn dead_input_gets_no_label() {
    let (place, live) = (Place::new(), table());
    let black = ColorImage::from_fn(640, 480, |x, y| [((x + y) % 3) as u8; 3].into());
    let unmeasured = DepthImage::from_fn(640, 480, |x, _| if x < 300 { 0 } else { u16::MAX });
    for (color, depth) in [(black, live.depth().clone()), (live.color().clone(), unmeasured)] {
        place.save_scene("dead", &Frame::new(color, depth, live.calibration).unwrap());
        let scene = &place.json("run dead")[0]["scene"];
        assert_eq!(
            *scene,
            serde_json::json!({"label": null, "confidence": 0.0, "label_age_ms": 0})
        );
    }
}

#[test]
fn bad_images_are_named_with_a_remedy() {
    let (place, frame) = (Place::new(), table());
    for folder in ["missing", "orphan", "unequal", "cut", "preview"] {
        place.save_scene(folder, &frame);
    }
    place.write("missing/2-color.png", place.read("missing/1-color.png"));
    place.refuses("run missing", 1, &["2-color.png", "2-depth.png"]);
    place.write("orphan/2-depth.png", place.read("orphan/1-depth.png"));
    place.refuses("run orphan", 1, &["2-depth.png", "no colour partner"]);
    let small = frame.crop(rect(&[0, 0, 320, 200].into())).unwrap();
    place.save(&small, "unequal/spare.png", "unequal/1-depth.png");
    place.refuses("run unequal", 1, &["1-depth.png", "640x480", "320x200", "align"]);
    place.write("preview/1-depth.png", place.read("preview/1-color.png"));
    place.refuses("run preview", 1, &["1-depth.png", "16-bit"]);
    place.write("cut/1-depth.png", &place.read("cut/1-depth.png")[..9000]);
    place.refuses("run cut", 1, &["1-depth.png", "cut short"]);
    place.save(&frame, "jpeg/1-color.jpg", "jpeg/1-depth.png");
    place.write("jpeg/1-color.jpg", &place.read("jpeg/1-color.jpg")[..9000]);
    place.refuses("run jpeg --objects none", 1, &["1-color.jpg", "cut short"]);
    place.write("huge/1-color.ppm", "P6 60000 60000 255\n");
    place.write("huge/1-depth.pgm", "P5 60000 60000 255\n");
    place.refuses("run huge", 1, &["1-color.ppm", "8192"]);
    place.refuses("run nowhere", 1, &["nowhere"]);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let place = Place::new();
    place.refuses("run", 2, &["SOURCE"]);
    place.refuses("run sim --threads 0", 2, &["--threads"]);
    place.refuses("run sim --depth-scale 0.001", 2, &["1000"]);
    place.refuses("run sim --scene none --range 2,1", 2, &["range"]);
    place.write("typo.toml", "[finder]\nragne_m = [0, 1]");
    place.refuses("run sim --config typo.toml", 1, &["typo.toml", "ragne_m"]);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let place = Place::new();
    let (child, mut lines) = start(&mut place.command("run sim --scene none"));
    assert!(lines.next().is_some());
    drop(lines);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"));
}

#[test]
fn bench_reports_the_network_within_the_frame() {
    let report = &Place::new().json("bench object --frames 5 --threads 2 --profile")[0];
    let [network, frame] = ["network_ms", "frame_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(0.0 < network && network <= frame && report["profile_ms"]["preprocessing"].is_number());
}

#[test]
fn every_command_has_an_example_in_its_help_and_is_completed_by_bash() {
    let place = Place::new();
    let help = place.run("--help").0;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"teach"));
    for command in commands.iter().filter(|&&command| command != "help") {
        assert!(
            place.run(&format!("{command} --help")).0.contains(&format!("\n  fathom {command}")),
            "{command}"
        );
    }
    let press_tab =
        "COMP_WORDS=(fathom teach --pl) COMP_CWORD=2; _fathom fathom --pl teach; echo $COMPREPLY";
    place.write("tab.sh", place.run("completions bash").0 + press_tab);
    let shell = std::process::Command::new("bash").arg(place.path("tab.sh")).output().unwrap();
    assert_eq!(shell.stdout, b"--place\n");
}
