//! Updating a model in place, and going back.

use std::os::unix::fs::symlink;

use fathom::source::sim::Kind;
use sha2::{Digest, Sha256};

use crate::support::{Place, labels, start};

/// `a.onnx` knows balls and bottles, and `b.onnx` boxes and mugs; their examples are in `a` and `b`.
fn with_models() -> Place {
    let place = Place::new();
    place.save_small_recipe("");
    for (name, kinds) in [("a", [Kind::Ball, Kind::Bottle]), ("b", [Kind::Box, Kind::Mug])] {
        place.save_examples(name, &kinds, 4, 0);
        place.run(&format!("fit {name} --recipe small.toml -o {name}.onnx"));
    }
    place
}

#[test]
fn a_running_robot_follows_an_update_and_a_rollback() {
    let place = with_models();
    symlink("../a.onnx", place.path("state/objects.onnx")).unwrap();
    let line = "run sim --realtime --scene none --objects state/objects.onnx";
    let (mut child, lines) = start(&mut place.command(line));
    let mut lines = lines.take(5000);
    let mut comes = |known: [&str; 2]| {
        lines.any(|line| labels(&line).iter().flatten().any(|label| known.contains(label)))
    };
    assert!(comes(["ball", "bottle"]));
    let sum = hex::encode(Sha256::digest(place.read("b.onnx")));
    let (said, log) = place.run(&format!("update b.onnx --into state/objects.onnx --sha256 {sum}"));
    assert!(said.contains("is now b.onnx") && log.contains("ball, bottle"), "{said}{log}");
    assert!(comes(["box", "mug"]));
    assert_eq!(place.json("update b.onnx --into state/objects.onnx")[0]["switched"], false);
    place.run("rollback state/objects.onnx");
    assert!(place.read("state/objects.onnx") == place.read("a.onnx"));
    place.refuses("rollback state/objects.onnx", 1, &["no earlier version"]);
    let _ = (child.kill(), child.wait());
}

#[test]
fn a_model_that_fails_a_check_changes_nothing() {
    let place = with_models();
    let (good, mut flipped) = (place.read("a.onnx"), place.read("b.onnx"));
    place.write("slot.onnx", &good);
    place.write("cut.onnx", &flipped[..flipped.len() / 2]);
    flipped[good.len() / 2] ^= 1;
    place.write("flipped.onnx", flipped);
    place.run("export scene -o scene.onnx");
    place.run("export object -o embedding.onnx");
    // It has the same labels as a.onnx, each on the other's examples.
    for (from, to) in [("a/ball", "swapped/bottle"), ("a/bottle", "swapped/ball")] {
        symlink(place.path(from), place.path(to)).unwrap();
    }
    place.run("fit swapped --recipe small.toml -o swapped.onnx");
    for (arguments, word) in [
        ("cut.onnx", "cut short"),
        ("flipped.onnx", "damaged"),
        ("b.onnx --sha256 00ff", "SHA-256"),
        ("scene.onnx", "Scene"),
        ("embedding.onnx", "no labels"),
        ("swapped.onnx --dataset a", "the one in use 100.0%"),
    ] {
        place.refuses(&format!("update {arguments} --into slot.onnx"), 1, &["unchanged", word]);
        assert!(place.read("slot.onnx") == good && !place.path("slot.onnx").is_symlink());
    }
    place.refuses("update b.onnx --into absent.onnx", 1, &["absent.onnx"]);
    let folder = std::fs::File::open(place.path(".")).unwrap();
    folder.lock().unwrap();
    place.refuses("update b.onnx --into slot.onnx", 1, &["another update"]);
}

#[test]
fn versions_stay_few_and_a_rollback_passes_over_what_is_damaged_or_left_over() {
    let place = with_models();
    place.write("slot.onnx", place.read("a.onnx"));
    for name in ["b", "a", "b", "a", "b"] {
        // What a power cut leaves: half a copy, and a version that was never switched to.
        place.write("slot.onnx.versions/.tmpAbc123", "half");
        if place.path("slot.onnx").is_symlink() {
            place.write("slot.onnx.versions/99.onnx", place.read("a.onnx"));
        }
        place.run(&format!("update {name}.onnx --into slot.onnx"));
        assert!(place.read("slot.onnx") == place.read(&format!("{name}.onnx")));
    }
    let kept = place.path("slot.onnx.versions").read_dir().unwrap();
    let mut kept: Vec<_> = kept.map(|entry| entry.unwrap().file_name()).collect();
    kept.sort();
    assert_eq!(kept, ["0.onnx", "3.onnx", "4.onnx", "5.onnx"]);
    place.write("slot.onnx.versions/4.onnx", "rotten");
    let back = || place.json("rollback slot.onnx")[0]["version"].clone();
    assert_eq!([back(), back()], ["slot.onnx.versions/3.onnx", "slot.onnx.versions/0.onnx"]);
    assert!(place.read("slot.onnx") == place.read("a.onnx"));
}

#[test]
fn a_rollback_keeps_its_versions_when_a_file_has_taken_the_links_place() {
    let place = with_models();
    place.save_examples("c", &[Kind::Bowl, Kind::Can], 2, 0);
    place.run("fit c --recipe small.toml -o c.onnx");
    place.write("slot.onnx", place.read("a.onnx"));
    let holds = |name: &str| assert!(place.read("slot.onnx") == place.read(name), "{name}");
    place.run("update b.onnx --into slot.onnx");
    for back_to in ["b.onnx", "a.onnx"] {
        place.run("export c.onnx -o slot.onnx");
        holds("c.onnx");
        place.run("rollback slot.onnx");
        holds(back_to);
        // The second time round, b.onnx has been rolled back, and must not return.
        if back_to == "b.onnx" {
            assert!(place.read("slot.onnx.versions/2.onnx.rolled-back") == place.read("c.onnx"));
            place.run("rollback slot.onnx");
        }
    }
}
