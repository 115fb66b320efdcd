//! `teach` and `forget`, and what a running `fathom` makes of them.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fathom::dataset::Dataset;
use fathom::frame::{ColorImage, DepthImage};
use fathom::source::sim::{Kind, Sim};
use fathom::{Frame, Threads};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::{Place, labels, refused, start};

/// A walk past one object, as the folder of images `name`.
fn walk(place: &Place, name: &str, sim: &Sim) {
    for step in 0..6 {
        let frame = sim.render(step * 15).0;
        let file = |kind| format!("{name}/{step}-{kind}.png");
        place.save(&frame, &file("color"), &file("depth"));
        place.save_calibration(&frame, &format!("{name}/intrinsic.json"));
    }
}

/// How many views each label has. Every one of them must be readable.
fn views(place: &Place, folder: &str) -> BTreeMap<String, usize> {
    let (dataset, mut counts) =
        (Dataset::open(&place.path(folder), Threads::CURRENT_POOL).unwrap(), BTreeMap::new());
    for sample in &dataset.samples {
        assert!(dataset.load(sample).unwrap().subject().unwrap().size_m().is_some());
        *counts.entry(sample.label.clone()).or_default() += 1;
    }
    counts
}

pub fn box_of(sim: &Sim, kind: Kind) -> String {
    let truth = sim.render(0).1.into_iter().find(|truth| truth.kind == kind).unwrap();
    <[usize; 4]>::from(truth.rect).map(|side| side.to_string()).join(",")
}

fn named(line: &Value) -> Vec<&str> {
    let mut names: Vec<_> = labels(line).into_iter().flatten().collect();
    names.sort();
    names
}

#[test]
fn one_of_several_is_taught_by_its_box_named_elsewhere_and_forgotten() {
    let (place, sim) = (Place::new(), Sim::new(0));
    place.refuses("teach mug sim --into parts", 1, &["6 objects", "--box"]);
    place.refuses("teach mug sim --into parts --box 700,0,800,90", 2, &["640x480"]);
    assert!(!place.path("parts").exists());
    let line = format!(
        "teach mug sim --into parts --frames 60 --views 5 --box {}",
        box_of(&sim, Kind::Mug)
    );
    let taught = &place.json(&line)[0];
    assert_eq!(views(&place, "parts"), [("mug".into(), 5)].into());
    assert!(taught["label"] == "mug" && taught["views"] == 5);

    let (later, truths) = sim.render(300);
    place.save_scene("view", &later);
    let run = || place.json("run view --scene none --objects parts").remove(0);
    let mug = run()["objects"].as_array().unwrap().iter().find(|o| o["label"] == "mug").cloned();
    let truth = truths.iter().find(|truth| truth.kind == Kind::Mug).unwrap();
    assert!(crate::support::rect(&mug.unwrap()["box"]).iou(truth.rect) > 0.7);
    assert_eq!(named(&run()), ["mug"]);

    place.refuses("forget cup --from parts", 1, &["cup", "mug"]);
    place.run("forget mug --from parts");
    assert_eq!(labels(&run()), [None; 6]);
}

#[test]
fn a_held_object_is_taught_and_then_named_on_the_table() {
    let place = Place::new();
    // The box is cut out and floated half way to the camera, at the same size in metres.
    let (standing, truths) = Sim::alone(Kind::Box, 4).render(0);
    let (empty, truth) = (Sim::with_objects(4, []).render(0).0, &truths[0]);
    let from = |x: usize, y: usize| {
        let (x, y) = (x / 2 + 160, y / 2 + (truth.rect.y0 + truth.rect.y1) / 2 - 120);
        let within = (x.wrapping_sub(truth.rect.x0), y.wrapping_sub(truth.rect.y0));
        let inside = within.0 < truth.rect.width() && within.1 < truth.rect.height();
        (inside && truth.mask[within]).then_some((x, y))
    };
    let color = ColorImage::from_fn(640, 480, |x, y| {
        from(x, y).map_or(empty.color()[(x, y)], |at| standing.color()[at])
    });
    let nearer = |at| standing.depth()[at].saturating_sub(480);
    let depth =
        DepthImage::from_fn(640, 480, |x, y| from(x, y).map_or(empty.depth()[(x, y)], nearer));
    place.save_scene("held", &Frame::new(color, depth, empty.calibration).unwrap());
    place.save_scene("view", &standing);
    place.run("teach carton held --into parts");
    assert_eq!(named(&place.json("run view --scene none --objects parts")[0]), ["carton"]);
}

#[test]
fn a_place_needs_no_calibration_and_keeps_out_of_a_folder_of_objects() {
    let place = Place::new();
    walk(&place, "lab", &Sim::new(1));
    walk(&place, "mug", &Sim::alone(Kind::Mug, 1));
    std::fs::remove_file(place.path("lab/intrinsic.json")).unwrap();
    place.run("teach lab lab --into places --place");
    assert_eq!(place.json("run lab --scene places --objects none")[3]["scene"]["label"], "lab");
    place.run("teach mug mug --into both");
    let (_, log) = place.run("run mug --frames 1 --scene places --objects both --embedding object");
    assert!(!log.contains("warning"), "{log}");
    place.refuses("teach mug mug --into places", 1, &["objects and places"]);
    place.refuses("teach mug lab --into parts", 1, &["--intrinsics"]);
}

#[test]
fn any_label_stays_text_and_inside_the_folder_which_fit_takes_as_it_is() {
    let place = Place::new();
    walk(&place, "mug", &Sim::alone(Kind::Mug, 1));
    let mut all = vec!["test"];
    place.run("teach test mug --into in/parts --views 2");
    assert_eq!(views(&place, "in/parts").into_keys().collect::<Vec<_>>(), all);
    for label in ["../x", "<b>", "=1+1", "tasse à café", "index.csv", ".", "depth", "/etc"] {
        place.run(&format!("teach {} mug --into in/parts --views 2", label.replace(' ', "~")));
        all.push(label);
    }
    all.sort();
    assert_eq!(views(&place, "in/parts").into_keys().collect::<Vec<_>>(), all);
    assert_eq!(place.path("in").read_dir().unwrap().count(), 1);
    place.refuses("teach ~ mug --into in/parts", 2, &["empty"]);

    place.save_small_recipe("");
    place.run("fit in/parts -o parts.onnx --recipe small.toml");
    place.run("eval parts.onnx in/parts --report report.html --features features.npy");
    let [report, table] = ["report.html", "features.rows.csv"]
        .map(|name| String::from_utf8(place.read(name)).unwrap());
    assert!(
        report.contains("&lt;b&gt;") && table.contains(",'=1+1,") && table.contains("tasse à café")
    );
    place.run("forget ../x --from in/parts");
    place.run("forget tasse~a\u{300}~cafe\u{301} --from in/parts");
    assert_eq!(views(&place, "in/parts").len(), all.len() - 2);
}

#[test]
fn a_box_on_bare_table_or_a_blank_object_teaches_nothing_and_spoils_no_folder() {
    let (place, sim) = (Place::new(), Sim::alone(Kind::Box, 4));
    let (frame, truths) = sim.render(0);
    place.save_scene("view", &frame);
    place.refuses("teach x view --into parts --box 60,330,160,400", 1, &["nothing stands out"]);
    let near = truths[0].rect.grown(30, frame.bounds());
    let is_near = |x, y| (near.x0..near.x1).contains(&x) && (near.y0..near.y1).contains(&y);
    let white = ColorImage::from_fn(640, 480, |x, y| {
        if is_near(x, y) { [255; 3].into() } else { frame.color()[(x, y)] }
    });
    let white = Frame::new(white, frame.depth().clone(), frame.calibration).unwrap();
    place.save_scene("white", &white);
    place.refuses("teach x white --into parts", 1, &["one shade"]);
    place.run("teach carton view --into parts");
    place.save_scene("parts/blank", &white.crop(near).unwrap());
    assert_eq!(named(&place.json("run view --scene none --objects parts")[0]), ["carton"]);
    place.refuses("run view --scene parts", 1, &["--objects"]);
}

#[test]
fn two_hundred_kills_of_two_teachers_at_once_lose_no_acknowledged_view() {
    let place = Place::new();
    place.save_examples("crops", &[Kind::Mug], 6, 1);
    let teach = |label: &str| {
        let mut command = place.command(&format!("teach {label} crops/mug --into parts --json"));
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let began = Instant::now();
    assert!(teach("shared").wait().unwrap().success());
    // Kills fall anywhere in a lesson, and a little after it, however fast this machine is.
    let (mut span, mut random) =
        (began.elapsed().mul_f32(2.0), Xoshiro256PlusPlus::seed_from_u64(7));
    let (mut acknowledged, mut kills) = (BTreeMap::from([("shared".to_owned(), 6)]), 0);
    for round in 0.. {
        let pair =
            ["shared".into(), format!("own{}", round % 7)].map(|label| (teach(&label), label));
        for (mut teacher, label) in pair {
            std::thread::sleep(span.mul_f32(random.random_range(0.0..0.6)));
            teacher.kill().unwrap();
            let output = teacher.wait_with_output().unwrap();
            assert!(matches!(output.status.code(), None | Some(0)));
            kills += usize::from(output.status.code().is_none());
            *acknowledged.entry(label).or_default() += 6 * usize::from(!output.stdout.is_empty());
            span = span.mul_f32(if output.stdout.is_empty() { 1.02 } else { 0.94 });
        }
        assert!(
            Dataset::open(&place.path("parts"), Threads::CURRENT_POOL)
                .unwrap()
                .samples
                .len()
                .is_multiple_of(6)
        );
        if kills >= 200 {
            break;
        }
    }
    let stored = views(&place, "parts");
    assert!(acknowledged.values().sum::<usize>() > 60, "{acknowledged:?}");
    for (label, count) in acknowledged {
        assert!(stored.get(&label).copied().unwrap_or(0) >= count, "{label}");
    }
    assert!(teach("last").wait().unwrap().success());
    let names = place.path("parts").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes()[0] == b'.').count(), 0);
}

#[test]
fn a_write_that_fails_half_way_leaves_the_folder_as_it_was() {
    use rustix::process::{Resource, Rlimit, setrlimit};

    let place = Place::new();
    walk(&place, "mug", &Sim::alone(Kind::Mug, 1));
    place.run("teach mug mug --into parts");
    let before = views(&place, "parts");
    let mut command = place.command("teach cup mug --into parts");
    let limit = Rlimit { current: Some(2000), maximum: Some(2000) };
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?)) };
    refused(&mut command, 1, &["cannot store the views", "too large"]);
    assert_eq!(views(&place, "parts"), before);
    assert_eq!(place.path("parts").read_dir().unwrap().count(), 1);
}

/// Reads results until `wanted` accepts one. No frame may be missing on the way.
fn until(lines: &mut impl Iterator<Item = Value>, next: &mut u64, wanted: impl Fn(&Value) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    for line in lines {
        assert_eq!(line["frame"], std::mem::replace(next, *next + 1));
        if wanted(&line) {
            return;
        }
        assert!(Instant::now() < deadline, "{line}");
    }
    panic!("the run has ended");
}

#[test]
fn a_run_follows_its_folder_and_keeps_its_classes_while_one_is_damaged() {
    let (place, sim) = (Place::new(), Sim::new(0));
    std::fs::create_dir(place.path("parts")).unwrap();
    let (mut run, mut lines) =
        start(&mut place.command("run sim --realtime --scene none --objects parts"));
    let teach = |kind: Kind| {
        place.run(&format!(
            "teach {} sim --into parts --frames 20 --box {}",
            kind.name(),
            box_of(&sim, kind)
        ))
    };
    let (lines, next) = (&mut lines, &mut 0);
    until(lines, next, |line| labels(line) == [None; 6]);
    teach(Kind::Mug);
    until(lines, next, |line| named(line) == ["mug"]);

    place.write("parts/bad/1-color.png", "not a picture");
    place.write("parts/bad/1-depth.png", "not a picture");
    let mut log = std::io::BufRead::lines(std::io::BufReader::new(run.stderr.take().unwrap()));
    std::thread::scope(|scope| {
        let warned = scope.spawn(|| log.any(|line| line.unwrap().contains("carrying on")));
        until(lines, next, |_| warned.is_finished());
    });
    until(lines, next, |line| named(line) == ["mug"]);

    std::fs::remove_dir_all(place.path("parts/bad")).unwrap();
    teach(Kind::Bottle);
    place.run("forget mug --from parts");
    until(lines, next, |line| named(line) == ["bottle"]);
    run.kill().and_then(|()| run.wait()).unwrap();
}

#[test]
fn a_run_changes_to_a_new_model_file_but_not_to_a_damaged_one() {
    let place = Place::new();
    place.save_small_recipe("");
    for (name, kinds) in [("a", [Kind::Mug, Kind::Box]), ("b", [Kind::Bowl, Kind::Can])] {
        place.save_examples(name, &kinds, 6, 1);
        place.run(&format!("fit {name} -o {name}.onnx --recipe small.toml"));
    }
    let (mut run, mut lines) =
        start(&mut place.command("run sim --realtime --scene none --objects a.onnx"));
    let only = |line: &Value, names: [&str; 2]| {
        !named(line).is_empty() && named(line).iter().all(|name| names.contains(name))
    };
    let (lines, next, new) = (&mut lines, &mut 0, place.read("b.onnx"));
    until(lines, next, |line| only(line, ["mug", "box"]));
    place.write("a.onnx", &new[..new.len() / 2]);
    let mut log = std::io::BufRead::lines(std::io::BufReader::new(run.stderr.take().unwrap()));
    std::thread::scope(|scope| {
        let warned = scope.spawn(|| log.any(|line| line.unwrap().contains("carrying on")));
        until(lines, next, |_| warned.is_finished());
    });
    until(lines, next, |line| only(line, ["mug", "box"]));
    place.write("a.onnx", new);
    until(lines, next, |line| only(line, ["bowl", "can"]));
    run.kill().and_then(|()| run.wait()).unwrap();
}
