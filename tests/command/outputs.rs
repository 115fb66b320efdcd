//! What an output may replace, and what a killed or starved command leaves.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fathom::frame::ColorImage;
use fathom::source::sim::Kind;
use image::ImageFormat;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{Place, refused, start, table};

/// A recording, a folder of images, a data set, a recipe and the model `m.onnx`.
fn with_inputs() -> Place {
    let place = Place::new();
    place.save_scene("d", &table());
    place.save_examples("set", &Kind::ALL[..2], 3, 1);
    place.save_small_recipe("");
    place.write("labels.txt", "one\nother");
    place.run("record sim --frames 1 -o r.mcap");
    place.run("fit set --recipe small.toml -o m.onnx");
    place
}

fn all_files(place: &Place) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(place.path(".")).into_iter().flatten();
    entries.filter_map(|e| Some((e.path().into(), fs::read(e.path()).ok()?))).collect()
}

fn with_file_limit(mut command: Command, bytes: u64) -> Command {
    let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?)) };
    command
}

const RUN: &str = "run d --scene none";
/// Each call that writes a file, up to the file's name, and a name that suits it.
const WRITERS: [(&str, &str); 8] = [
    ("run d --scene none --health", "health.json"),
    ("run d --scene none --save", "picture.png"),
    ("fit set --recipe small.toml -o", "fitted.onnx"),
    ("export m.onnx -o", "exported.onnx"),
    ("export m.onnx -o spare.onnx --example", "example.safetensors"),
    ("eval m.onnx set --report", "report.html"),
    ("eval m.onnx set --features", "features.npy"),
    ("hil quick.toml --junit", "hil.xml"),
];

#[test]
fn each_output_replaces_its_own_kind_and_no_other_file() {
    let place = with_inputs();
    place.write("quick.toml", "source = 'sim'\nframes = 1\n[config]\nscene = 'none'");
    for (call, name) in WRITERS {
        place.write(name, "");
        for _ in 0..2 {
            place.run(&format!("{call} {name}"));
        }
    }
    let mut edited = place.read("m.onnx");
    edited[1000] ^= 1;
    let numpy = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (0, 4), }");
    let tensor = r#"{"embedding":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}"#;
    let peoples = [
        ("mine.json", br#"{"state": "Ohio"}"#.to_vec()),
        ("mine.png", table().color().to_png()),
        ("mine.onnx", edited),
        ("mine.safetensors", [&(tensor.len() as u64).to_le_bytes(), tensor.as_bytes()].concat()),
        ("mine.html", b"<!doctype html>\n<h2>Accuracy</h2>".to_vec()),
        ("mine.npy", [b"\x93NUMPY\x01\x00\x76\x00", numpy.as_bytes()].concat()),
        ("mine.xml", b"<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\"/>".to_vec()),
        ("new.rows.csv", b"color,depth,label\n".to_vec()),
    ];
    peoples.iter().for_each(|(name, bytes)| place.write(name, bytes));
    let before = all_files(&place);
    let others = [
        ("demo --save", ".png"),
        ("record sim --frames 1 -o", ".none"),
        ("run d --scene none --record", ".none"),
        ("import m.onnx --labels labels.txt --recipe small.toml -o", ".onnx"),
    ];
    for (call, own) in WRITERS.into_iter().chain(others) {
        let earlier = WRITERS.map(|(_, name)| name).into_iter();
        let earlier = earlier.filter(|name| name.split('.').nth(1) != own.split('.').nth(1));
        for name in earlier.chain(peoples.iter().map(|(name, _)| *name)).chain(["r.mcap"]) {
            place.refuses(&format!("{call} {name}"), 1, &[name, "exists already"]);
        }
    }
    place.refuses("eval m.onnx set --features new.npy", 1, &["new.rows.csv", "exists already"]);
    place.refuses("update m.onnx --into r.mcap", 1, &["r.mcap", "not a Fathom model"]);
    assert!(all_files(&place) == before);
}

#[test]
fn no_output_replaces_an_input_by_any_name() {
    let place = with_inputs();
    place.run(&format!("{RUN} --save d/drawn.png"));
    place.run(&format!("{RUN} --save outside.png"));
    symlink("../outside.png", place.path("d/linked.png")).unwrap();
    symlink("m.onnx", place.path("soft.onnx")).unwrap();
    symlink(".", place.path("here")).unwrap();
    fs::hard_link(place.path("m.onnx"), place.path("hard.onnx")).unwrap();
    fs::hard_link(place.path("d/drawn.png"), place.path("hard.png")).unwrap();
    place.write("empty.toml", "");
    place.write("token", "");
    place.write("etc/run.toml", "source = '../r.mcap'\nhealth = '../r.mcap'");
    place.write("backbone.toml", "[backbone]\nweights = 'm.onnx'");
    let before = all_files(&place);
    for name in ["m.onnx", "./d/../m.onnx", "soft.onnx", "hard.onnx", "here/m.onnx"] {
        for call in [
            "export m.onnx",
            "export soft.onnx",
            "fit set --from m.onnx",
            "fit set --recipe backbone.toml",
            "export scene --embedding m.onnx",
            "import m.onnx --labels labels.txt --recipe small.toml",
        ] {
            place.refuses(&format!("{call} -o {name}"), 1, &["it is the input"]);
        }
    }
    for (call, words) in [
        ("run r.mcap --health r.mcap", "it is the input"),
        ("run --config etc/run.toml", "it is the input"),
        ("run d/1-color.png --save d/1-color.png", "it is the input"),
        ("run d --config empty.toml --health empty.toml", "it is the input"),
        ("run d --token-file token --health token", "it is the input"),
        ("eval m.onnx set --features set/ball/0-depth.png", "it is the input"),
        ("run d --save d/1-depth.png", "inside d"),
        ("run d --save d/drawn.png", "inside d"),
        ("run d --save hard.png", "inside d"),
        ("run d --save outside.png", "inside d"),
        ("run sim --objects d --save d/drawn.png", "inside d"),
        ("run d --save new --health here/new", "its own file"),
        ("run d --record new.mcap --health new.mcap", "its own file"),
        ("export m.onnx -o new --example ./new", "its own file"),
        ("eval m.onnx set --report new --features new", "its own file"),
    ] {
        place.refuses(call, 1, &[words]);
    }
    assert!(all_files(&place) == before);

    let mut redirected = place.command(&format!("{RUN} --health out.json"));
    redirected.stdout(fs::File::create(place.path("out.json")).unwrap());
    refused(&mut redirected, 1, &["/dev/stdout"]);
}

#[test]
fn a_file_has_the_format_that_its_name_says() {
    let place = with_inputs();
    for (name, format) in [("a.png", ImageFormat::Png), ("b.JPG", ImageFormat::Jpeg)] {
        for _ in 0..2 {
            place.run(&format!("{RUN} --save {name}"));
        }
        let picture = image::load_from_memory_with_format(&place.read(name), format).unwrap();
        assert_eq!((picture.width(), picture.height()), (640, 480));
    }
    place.refuses(&format!("{RUN} --save c.gif"), 2, &["c.gif", ".png or .jpg"]);
    place.refuses("eval m.onnx set --features f.csv", 2, &["f.csv", ".npy"]);
    place.refuses("eval m.onnx set --report r.pdf", 2, &["r.pdf", ".html"]);
}

#[test]
fn a_picture_with_no_mark_is_known_by_its_captions() {
    let place = Place::new();
    place.save_scene("d", &table());
    place.run(&format!("{RUN} --save new.png"));
    let pixels = image::open(place.path("new.png")).unwrap().into_rgb8().into_raw();
    place.write(
        "old.png",
        ColorImage::new(640, 480, bytemuck::cast_slice(&pixels).into()).unwrap().to_png(),
    );
    assert!(place.read("old.png") != place.read("new.png"));
    place.run(&format!("{RUN} --save old.png"));
    assert!(place.read("old.png") == place.read("new.png"));
}

#[test]
fn a_killed_command_leaves_no_file() {
    let place = with_inputs();
    let before = all_files(&place);
    // The system ends each of these in the middle of its write.
    for call in ["fit set --recipe small.toml -o m.onnx", "eval m.onnx set --features f.npy"] {
        let status = with_file_limit(place.command(call), 500).output().unwrap().status;
        assert_eq!(status.code(), None, "{call}");
    }
    let (mut run, mut lines) = start(&mut place.command("run sim --scene none --save a.png"));
    lines.next().unwrap();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(all_files(&place).keys().eq(before.keys()) && all_files(&place) == before);
}

#[test]
fn a_disk_that_takes_no_health_file_does_not_stop_a_run() {
    let place = Place::new();
    let call = "run sim --frames 2 --scene none --json --health";
    let output = with_file_limit(place.command(&format!("{call} h.json")), 0).output().unwrap();
    let [results, log] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && results.lines().count() == 2, "{log}");
    assert_eq!(log.matches("cannot write h.json").count(), 1, "{log}");
    place.refuses(&format!("{call} absent/h.json"), 1, &["absent/h.json"]);
}
