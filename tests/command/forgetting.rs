//! `forget` and `restore`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use fathom::Threads;
use fathom::dataset::Dataset;
use fathom::model::Target;
use fathom::source::sim::Kind;
use fathom::teach::TaughtFolder;

use crate::support::Place;

/// The folder `parts`, with one lesson of two views of `mug`, and that lesson's folder.
fn taught() -> (Place, PathBuf) {
    let place = Place::new();
    place.save_examples("crops", &[Kind::Mug], 2, 1);
    place.run("teach mug crops/mug --into parts");
    let lesson = place.path("parts/mug").read_dir().unwrap().next().unwrap().unwrap().path();
    (place, lesson)
}

fn files(place: &Place) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(place.path("parts/mug")).into_iter().flatten();
    entries.filter_map(|e| Some((e.path().into(), fs::read(e.path()).ok()?))).collect()
}

#[test]
fn a_label_comes_back_whole_after_a_flood_of_forgetting() {
    let (place, lesson) = taught();
    for part in ["color.png", "depth.png"] {
        fs::copy(place.path(&format!("crops/mug/0-{part}")), lesson.join(format!("03-{part}")))
            .unwrap();
    }
    let before = files(&place);
    assert_eq!(place.json("forget mug --from parts")[0]["views"], 3);
    assert!(files(&place).is_empty());

    let (folder, junk) = (
        TaughtFolder::new(place.path("parts")),
        Dataset::simulated(&[Kind::Box], 1, 0, Threads::CURRENT_POOL),
    );
    let view = [(*junk.load(&junk.samples[0]).unwrap()).clone()];
    for _ in 0..150 {
        folder.add("mug", Target::Object, &view).and_then(|_| folder.forget("mug")).unwrap();
    }
    let listed = place.json("restore --into parts");
    assert!(listed.len() == 151 && listed[0]["views"] == 1 && listed[150]["views"] == 3);
    place.run(&format!("restore mug --into parts --id {}", listed[150]["id"].as_str().unwrap()));
    assert!(files(&place) == before);
    place.refuses("restore cup --into parts", 1, &["cup"]);
    place.refuses("restore --into absent", 1, &["absent"]);
}

#[test]
fn restoring_keeps_what_was_taught_since_and_overwrites_nothing() {
    let (place, _) = taught();
    place.save_examples("parts", &[Kind::Mug], 3, 5);
    let old = place.read("parts/mug/0-color.png");
    place.run("forget mug --from parts");
    place.run("teach mug crops/mug --into parts");
    place.save_examples("parts", &[Kind::Mug], 1, 9);
    let new = place.read("parts/mug/0-color.png");
    assert_eq!(place.json("restore mug --into parts")[0]["views"], 5);
    assert_eq!(place.json("inspect parts")[0]["labels"]["mug"], 8);
    assert!(old != new && [old, new].iter().all(|one| files(&place).values().any(|f| f == one)));
    assert!(place.json("restore --into parts").is_empty());
}

#[test]
fn only_lessons_that_were_forgotten_over_thirty_days_ago_are_deleted() {
    let (place, _) = taught();
    let days_ago = |days: u128| UNIX_EPOCH.elapsed().unwrap().as_millis() - days * 86_400_000;
    let lesson = "object-1798905625636-9fa15d75/01-color.png";
    for (time_ms, label, file) in [
        (days_ago(31), "expired", lesson),
        (days_ago(29), "recent", lesson),
        (days_ago(40), "a-persons", "photo.jpg"),
        (86_400_000, "clock-not-set", lesson),
    ] {
        place.write(&format!("parts/.forgotten/{time_ms:013}-00000000/{label}/{file}"), "kept");
    }
    place.run("forget mug --from parts");
    let left = TaughtFolder::new(place.path("parts")).forgotten().into_iter().map(|f| f.label);
    assert_eq!(Vec::from_iter(left), ["mug", "recent", "a-persons", "clock-not-set"]);
}
