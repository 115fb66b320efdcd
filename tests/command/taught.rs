//! Folders of examples as classifiers.

use fathom::frame::DepthScale;
use fathom::source::sim::{Kind, Sim};

use crate::support::{Place, labels, table};

#[test]
fn a_folder_is_learned_once_and_again_when_it_changes() {
    let place = Place::new();
    place.save_examples("parts", &[Kind::Mug, Kind::Bottle], 4, 70);
    place.save_scene("view", &table());
    let line = "run view --scene none --objects parts";
    let learns = || place.run(line).1.contains("learning");
    let first = place.json(line);
    assert!(!learns() && first == place.json(line));
    assert!(!labels(&first[0]).contains(&Some("box")));
    place.save_examples("parts", &[Kind::Box], 4, 70);
    assert!(learns() && !learns());
    assert!(labels(&place.json(line)[0]).contains(&Some("box")));
}

#[test]
fn what_was_never_taught_is_unknown_even_with_one_class() {
    let place = Place::new();
    place.save_examples("parts", &[Kind::Mug], 6, 70);
    place.save_scene("view", &table());
    let line = &place.json("run view --scene none --objects parts")[0];
    assert_eq!(labels(line).into_iter().flatten().collect::<Vec<_>>(), ["mug"]);
}

#[test]
fn a_toy_mug_is_not_a_mug() {
    let place = Place::new();
    place.save_examples("parts", &[Kind::Mug], 6, 70);
    let mut frame = Sim::alone(Kind::Mug, 5).render(0).0;
    for (units_per_metre, expected) in [(1000.0, Some("mug")), (2200.0, None)] {
        frame.calibration.depth_scale = DepthScale::new(units_per_metre).ok();
        place.save_scene("view", &frame);
        assert_eq!(labels(&place.json("run view --scene none --objects parts")[0]), [expected]);
    }
}

#[test]
fn a_damaged_or_missing_file_costs_one_view_and_no_class() {
    let place = Place::new();
    place.save_examples("parts", &[Kind::Mug, Kind::Bottle], 6, 70);
    place.save_scene("view", &table());
    let line = "run view --scene none --objects parts";
    let still_names_both = |file: &str| {
        assert!(place.run(line).1.contains(file));
        let result = &place.json(line)[0];
        assert!(["mug", "bottle"].iter().all(|label| labels(result).contains(&Some(label))));
    };
    for file in ["mug/0-color.png", "mug/1-mask.png", "bottle/0-intrinsic.json"] {
        let path = format!("parts/{file}");
        place.write(&path, &place.read(&path)[..60]);
        still_names_both(file);
    }
    std::fs::remove_file(place.path("parts/bottle/1-depth.png")).unwrap();
    still_names_both("bottle/1-color.png");
    assert_eq!(place.json("teach mug parts/mug --into again")[0]["views"], 4);

    place.write("ruined/mug/1-color.png", "");
    place.write("ruined/mug/1-depth.png", "");
    place.refuses("run view --scene none --objects ruined", 1, &["1-color.png"]);
}
