//! The layouts of data sets, and indexes as people save them.

use fathom::Threads;
use fathom::dataset::{Dataset, Split};
use fathom::frame::{DepthImage, Rect};
use fathom::source::sim::Kind;
use serde_json::json;

use crate::support::{Place, table};

fn tiny() -> fathom::Frame {
    table().crop(Rect { x0: 300, y0: 300, x1: 316, y1: 312 }).unwrap()
}

#[test]
fn an_index_reads_the_same_however_it_was_saved() {
    let place = Place::new();
    place.save(&tiny(), "in/a.png", "in/b.png");
    let clean = "color,depth,label,split\nin/a.png,in/b.png,tasse à café,train\nin/a.png,in/b.png,pot,test\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.into(),
        format!("\u{feff}{}", clean.replace(',', ";").replace('\n', "\r\n")),
        format!("My set, take 2\n\n{}\n,,,\n", clean.replace('/', "\\")),
        clean.replace(',', "\t").replace("color", " Colour ").replace("train", "Train"),
        clean.replace("pot", "\"pot\"").replace('\n', ",\n"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        place.write("index.csv", &bytes);
        let facts = &place.json("inspect .")[0];
        assert_eq!(
            facts["labels"],
            json!({"tasse à café": 1, "pot": 1}),
            "{}",
            bytes.escape_ascii()
        );
        assert_eq!(facts["splits"], json!({"train": 1, "test": 1}));
    }
    for (from, to, words) in [
        ("test", "tset", ["line 3", "tset"]),
        ("pot", "", ["line 3", "label"]),
        ("pot", "pot, big", ["line 3", "quotes"]),
        ("in/b.png,pot", "in/c.png,pot", ["line 3", "c.png"]),
        ("pot", "\"pot", ["line 3", "quote is not closed"]),
        ("tasse", "\"tasse", ["line 2", "quote is not closed"]),
        ("split", "\"split", ["line 1", "quote is not closed"]),
        ("label", "class", ["index.csv", "header"]),
    ] {
        place.write("index.csv", clean.replace(from, to));
        place.refuses("inspect .", 1, &words);
    }
}

#[test]
fn a_stray_quote_swallows_no_rows_and_a_note_may_have_lines() {
    let place = Place::new();
    place.save(&tiny(), "a.png", "b.png");
    let write = |notes: [&str; 3]| {
        let rows = notes.map(|note| format!("a.png,b.png,cup,{note}\n")).concat();
        place.write("index.csv", format!("color,depth,label,note\n{rows}"));
    };
    for notes in [["\"big", "", ""], ["\"big", "", "5\""], ["\"big", "\"small\"", ""]] {
        write(notes);
        place.refuses("inspect .", 1, &["line 2", "quote is not closed"]);
    }
    write(["\"one, two,\nthree, four\"", "5\" wide", "\"\"\"\""]);
    assert_eq!(place.json("inspect .")[0]["samples"], 3);
}

#[test]
fn a_few_damaged_samples_are_named_and_left_out_and_many_are_an_error() {
    let place = Place::new();
    place.save_examples("set", &[Kind::Mug, Kind::Box], 5, 1);
    place.save_small_recipe("");
    let cut = |name: &str| place.write(name, &place.read(name)[..100]);
    cut("set/mug/0-color.png");
    let (said, log) = place.run("fit set -o m.onnx --recipe small.toml");
    assert!(said.contains("from 9 samples") && log.contains("mug/0-color.png"), "{said}{log}");
    let result = &place.json("eval m.onnx set --report r.html --features f.npy")[0];
    assert!(result["samples"] == 9 && result["unreadable"] == 1, "{result}");
    cut("set/mug/1-depth.png");
    cut("set/box/1-mask.png");
    place.refuses("eval m.onnx set", 1, &["3 of its 10 samples", "cut short"]);
}

#[test]
fn folders_give_labels_splits_and_groups() {
    let place = Place::new();
    for folder in ["train/cup/blue", "train/cup/red", "test/cup/green"] {
        place.save(&tiny(), &format!("a/{folder}/color/1.png"), &format!("a/{folder}/depth/1.png"));
    }
    let dataset = Dataset::open(&place.path("a"), Threads::CURRENT_POOL).unwrap();
    let groups: Vec<_> =
        dataset.split(Split::Train).unwrap().samples.into_iter().flat_map(|s| s.group).collect();
    assert!(groups == ["cup/blue", "cup/red"] && dataset.labels() == ["cup"]);
    for label in ["train", "bus"] {
        place.save(&tiny(), &format!("b/{label}/rgb.png"), &format!("b/{label}/depth.png"));
    }
    assert_eq!(
        Dataset::open(&place.path("b"), Threads::CURRENT_POOL).unwrap().labels(),
        ["bus", "train"]
    );
}

#[test]
fn washington_crops_get_their_category_instance_and_shifted_centre() {
    let (place, name) = (Place::new(), "all/soda_can/soda_can_2/soda_can_2_1_16");
    place.save(&tiny(), &format!("{name}_crop.png"), &format!("{name}_depthcrop.png"));
    place.write(&format!("{name}_loc.txt"), "301,201\n");
    let dataset = Dataset::open(&place.path("all"), Threads::CURRENT_POOL).unwrap();
    let sample = &dataset.samples[0];
    assert_eq!((sample.label.as_str(), sample.group.as_deref()), ("soda_can", Some("soda_can_2")));
    let camera = dataset.load(sample).unwrap().frame.camera("a test").unwrap();
    assert_eq!((camera.intrinsics.cx, camera.intrinsics.cy), (19.0, 39.0));
}

#[test]
fn sun_depth_is_rotated_into_millimetres() {
    let place = Place::new();
    let stored = DepthImage::from_fn(16, 12, |_, _| 9001u16.rotate_left(3));
    let frame = fathom::Frame::new(tiny().color().clone(), stored, Default::default()).unwrap();
    place.save(&frame, "sun/kv2/one/image/5.jpg", "sun/kv2/one/depth/other-name.png");
    place.write("sun/kv2/one/scene.txt", "dining_room\n");
    place.write("sun/kv2/one/intrinsics.txt", "520 0 8\n0 521 6\n0 0 1\n");
    let dataset = Dataset::open(&place.path("sun"), Threads::CURRENT_POOL).unwrap();
    let view = dataset.load(&dataset.samples[0]).unwrap();
    assert!(dataset.labels() == ["dining_room"] && view.frame.depth()[(3, 3)] == 9001);
    assert_eq!(view.frame.camera("a test").unwrap().intrinsics.fy, 521.0);
    place.write("sun/kv2/one/scene.txt", "\n");
    place.refuses("inspect sun", 1, &["scene.txt", "empty"]);
}
