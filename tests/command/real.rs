//! Accuracy on public data. These run where `FATHOM_DATA` names its folder.

use fathom::dataset::{Dataset, Split};
use fathom::frame::DepthImage;
use fathom::{Classifier, Frame, Threads};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use serde_json::json;

use crate::support::{Place, labels, rect, with_real_data};

const CATEGORIES: [&str; 5] = ["bowl", "cap", "cereal_box", "coffee_mug", "soda_can"];

/// Depth as a sensor might give it, made another way than the training views are: speckles,
/// rectangles and shadows beside edges go missing, and the rest has noise that grows with range.
fn roughened(frame: &Frame, seed: u64) -> Frame {
    let (mut random, depth) = (Xoshiro256PlusPlus::seed_from_u64(seed), frame.depth());
    let mut patch = |_| {
        let (x, y) =
            (random.random_range(0..depth.width()), random.random_range(0..depth.height()));
        (x..x + random.random_range(5..70), y..y + random.random_range(5..70))
    };
    let patches: Vec<_> = (0..25).map(&mut patch).collect();
    let rough = DepthImage::from_fn(depth.width(), depth.height(), |x, y| {
        let z_m = f32::from(depth[(x, y)]) / 51.0;
        let shadow = depth[(x, y)] > depth[((x + 5).min(depth.width() - 1), y)] + 12;
        let missing = patches.iter().any(|(xs, ys)| xs.contains(&x) && ys.contains(&y));
        let noise_m = (0.002 + 0.003 * z_m * z_m) * random.sample::<f32, _>(StandardNormal);
        if x < 20 || shadow || missing || random.random_bool(0.05) {
            0
        } else {
            ((z_m + noise_m) * 1e3) as u16
        }
    });
    Frame::new(frame.color().clone(), rough, Default::default()).unwrap()
}

#[test]
fn scene_reaches_its_accuracy_on_nyu2_and_keeps_it_on_rough_depth() {
    let Some(place) = with_real_data() else { return };
    let result = &place.json("eval scene data/nyu2")[0];
    let [overall, mean_class] =
        ["accuracy", "mean_class_accuracy"].map(|key| result[key].as_f64().unwrap());
    assert!(result["samples"] == 654 && overall >= 0.75 && mean_class >= 0.69, "{result}");

    let dataset = Dataset::open(&place.path("data/nyu2"), Threads::CURRENT_POOL)
        .unwrap()
        .split(Split::Test)
        .unwrap();
    let scene = Classifier::scenes("scene").unwrap();
    let right = dataset.samples.par_iter().enumerate().filter(|(seed, sample)| {
        let frame = roughened(&dataset.load(sample).unwrap().frame, *seed as u64);
        scene.classify(&(&frame).into(), Threads::ONE).unwrap().label.as_ref()
            == Some(&sample.label)
    });
    let rough = right.count() as f64 / 654.0;
    println!("overall {overall:.3}, mean-class {mean_class:.3}, on rough depth {rough:.3}");
    assert!(rough >= overall - 0.03);
}

#[test]
fn scene_knows_an_office_from_raw_sensor_depth() {
    let Some(place) = with_real_data() else { return };
    assert_eq!(place.json("run data/formats/sunrgbd")[0]["scene"]["label"], "office");
}

/// The true label of each box of `tabletop` that is found, the answer, and the count of extras.
fn tabletop(place: &Place, taught: &str) -> (Vec<(String, Option<String>)>, usize) {
    let lines =
        place.json(&format!("run data/tabletop --objects {taught} --scene none --no-track"));
    let objects = |line: &serde_json::Value| line["objects"].as_array().unwrap().clone();
    let mut pairs = Vec::new();
    for row in csv::Reader::from_path(place.path("data/tabletop/boxes.csv")).unwrap().deserialize()
    {
        let (frame, label, corners): (String, String, [usize; 4]) = row.unwrap();
        let line = lines.iter().find(|line| line["name"] == format!("{frame}-color.png")).unwrap();
        let found =
            objects(line).into_iter().find(|o| rect(&o["box"]).iou(rect(&json!(corners))) >= 0.5);
        pairs.extend(found.map(|object| (label, object["label"].as_str().map(String::from))));
    }
    let extras = lines.iter().flat_map(objects).count() - pairs.len();
    (pairs, extras)
}

#[test]
fn twenty_crops_teach_the_tabletop_objects() {
    let Some(place) = with_real_data() else { return };
    let (pairs, extras) = tabletop(&place, "data/washington-five");
    let named = pairs.iter().filter(|(truth, answer)| answer.as_ref() == Some(truth)).count();
    println!("found {}, named {named}, {extras} extra", pairs.len());
    assert!(pairs.len() >= 27 && named >= 25 && extras <= 4, "{pairs:?}");
}

#[test]
fn any_three_categories_are_named_and_the_other_two_are_unknown() {
    let Some(place) = with_real_data() else { return };
    // Right and all, for the taught and for the others.
    let mut counts = [[0.0; 2]; 2];
    for choice in (0..32u32).filter(|choice| choice.count_ones() == 3) {
        let taught: Vec<_> =
            (0..5).filter(|i| choice >> i & 1 == 1).map(|i| CATEGORIES[i]).collect();
        for category in &taught {
            let source = place.path(&format!("data/washington-five/{category}"));
            std::os::unix::fs::symlink(source, place.path(&format!("{choice}/{category}")))
                .unwrap();
        }
        for (truth, answer) in tabletop(&place, &choice.to_string()).0 {
            let expected = taught.contains(&truth.as_str()).then_some(truth);
            let [right, all] = &mut counts[usize::from(expected.is_none())];
            (*right, *all) = (*right + f64::from(answer == expected), *all + 1.0);
        }
    }
    println!("taught and unknown, right of all: {counts:?}");
    assert!(counts.iter().all(|[right, all]| right / all >= 0.85));
}

#[test]
fn one_view_of_one_object_names_its_kind_and_few_others() {
    let Some(place) = with_real_data() else { return };
    let mut counts = [[0.0; 2]; 2];
    let boxes = csv::Reader::from_path(place.path("data/tabletop/boxes.csv")).unwrap();
    for (index, row) in boxes.into_deserialize().enumerate() {
        let (frame, label, [x0, y0, x1, y1]): (String, String, [usize; 4]) = row.unwrap();
        place.run(&format!(
            "teach {label} data/tabletop/{frame}-color.png --into {index} --box {x0},{y0},{x1},{y1}"
        ));
        let others = tabletop(&place, &index.to_string()).0.into_iter().enumerate();
        for (_, (truth, answer)) in others.filter(|(other, _)| *other != index) {
            let [right, all] = &mut counts[usize::from(truth != label)];
            (*right, *all) = (*right + f64::from(answer.is_some() == (truth == label)), *all + 1.0);
        }
    }
    println!("of its kind and of others, right of all: {counts:?}");
    assert!(counts.iter().all(|[right, all]| right / all >= 0.9));
}

#[test]
fn the_object_recipe_learns_hand_shapes() {
    let Some(place) = with_real_data() else { return };
    place.run("fit data/hands -o hands.onnx --recipe object --depth-scale 1000");
    let accuracy = |flags: &str| {
        let result = place.json(&format!("eval hands.onnx data/hands --depth-scale 1000 {flags}"));
        result[0]["accuracy"].as_f64().unwrap()
    };
    let (default, exact) = (accuracy(""), accuracy("--precision f32"));
    println!("{default:.3} by default, {exact:.3} in f32");
    assert!(default >= 0.95 && default >= exact - 0.005);
}

#[test]
fn objects_keep_their_ids_and_labels_on_a_walk_around_the_table() {
    let Some(place) = with_real_data() else { return };
    let lines = place.json("run data/tabletop-video --objects data/washington-five --scene none");
    let mut named = std::collections::BTreeSet::new();
    for line in &lines {
        let ids =
            line["objects"].as_array().unwrap().iter().map(|object| object["id"].as_u64().unwrap());
        named.extend(labels(line).into_iter().zip(ids));
        assert!(labels(line).len() >= 4);
    }
    // The mug is on the edge of being known, so it may be unknown at times, but never another thing.
    let ids: std::collections::BTreeSet<_> = named.iter().map(|(_, id)| id).collect();
    let names: Vec<_> = named.iter().filter_map(|(label, _)| *label).collect();
    assert!(
        ids.len() == 5 && names == ["bowl", "bowl", "cap", "coffee_mug", "soda_can"],
        "{named:?}"
    );
    assert!(named.iter().filter(|(label, _)| label.is_none()).count() <= 1, "{named:?}");
}

#[test]
fn librealsenses_recordings_give_every_frame_aligned_and_cut_ones_give_those_before_the_cut() {
    let Some(place) = with_real_data() else { return };
    assert_eq!(place.json("run data/recordings/d435.bag --scene none").len(), 1);
    for extension in ["bag", "db3"] {
        let whole = format!("data/recordings/plate.{extension}");
        let frames = crate::recordings::frames(&place.path(&whole));
        assert_eq!(frames.len(), 10);
        for frame in &frames {
            // Red is 0.8 m away and the rest 1.5 m, but for the plate's rim and its shadow.
            let pixels = frame.color().pixels().iter().zip(frame.depth().pixels());
            let wrong = pixels
                .filter(|&(color, &z)| z != 0 && z != if color.r == 200 { 800 } else { 1500 });
            assert!(wrong.count() < 1000 && frame.depth().pixels().contains(&800));
        }
        let (bytes, mut counts) = (place.read(&whole), Vec::new());
        for share in [0.55, 0.7, 0.85] {
            let cut = format!("cut.{extension}");
            place.write(&cut, &bytes[..(bytes.len() as f64 * share) as usize]);
            let before = crate::recordings::frames(&place.path(&cut));
            assert!(
                frames.starts_with(&before)
                    && place.run(&format!("run {cut} --scene none")).1.contains("cut short")
            );
            counts.push(before.len());
        }
        assert!(counts.is_sorted() && (1..10).contains(&counts[0]), "{counts:?}");
    }
}
