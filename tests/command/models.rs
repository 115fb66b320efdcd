//! Making, storing and refusing model files.

use std::collections::BTreeMap;

use fathom::model::ModelFile;
use fathom::{Model, ModelOptions, Precision};

use crate::support::Place;

const SMALL: &str = "base = 'object'\n[input]\nwidth = 64\nheight = 64\n[augment]\nviews = 2\n";

#[test]
fn each_head_learns_simulated_objects_and_gives_the_same_labels_in_run_and_eval() {
    let place = Place::new();
    let kinds = &fathom::source::sim::Kind::ALL;
    place.save_examples("set/train", kinds, 8, 10);
    place.save_examples("set/test", kinds, 3, 50);
    let elm = "[head]\nkind = 'elm'\ncomponents = 40\nhidden = 500\nlambda = 0.1";
    for head in ["", elm] {
        place.write("recipe.toml", format!("{SMALL}{head}"));
        assert_eq!(place.json("fit set -o model.onnx --recipe recipe.toml")[0]["samples"], 48);
        let result = &place.json("eval model.onnx set")[0];
        assert!(result["samples"] == 18 && result["accuracy"].as_f64().unwrap() > 0.8, "{result}");
    }
    place.write(
        "recipe.toml",
        "base = 'scene'\n[input]\nwidth = 64\nheight = 64\n[augment]\nviews = 2",
    );
    place.run("fit set -o model.onnx --recipe recipe.toml");
    let lines = place.json("run set/test/can --scene model.onnx --objects none --no-track");
    let result = &place.json("eval model.onnx set")[0];
    let names = result["labels"].as_array().unwrap();
    let row = &result["confusion"][names.iter().position(|name| name == "can").unwrap()];
    for (column, name) in names.iter().enumerate() {
        assert_eq!(
            row[column],
            lines.iter().filter(|line| line["scene"]["label"] == *name).count()
        );
    }
}

#[test]
fn an_exported_model_needs_no_network_and_answers_as_the_built_in_one() {
    let place = Place::new();
    place.run("export scene -o scene.onnx");
    let mut offline = place.command("run sim --frames 1 --scene scene.onnx --json");
    let output =
        offline.env("XDG_CACHE_HOME", place.path("empty")).env("HF_HUB_OFFLINE", "1").output();
    let line: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    assert_eq!(line["scene"], place.json("run sim --frames 1")[0]["scene"]);
    let facts = &place.json("inspect scene.onnx")[0];
    assert!(facts["labels"][0] == "bathroom" && facts["licence"] == "Apache-2.0");
}

#[test]
fn a_damaged_newer_or_wrongly_answering_model_is_refused() {
    let place = Place::new();
    let model = ModelFile::open("object").unwrap();
    let mut bytes = model.to_bytes();
    place.write("cut.onnx", &bytes[..bytes.len() / 2]);
    place.refuses("inspect cut.onnx", 1, &["cut.onnx", "cut short", "copy it again"]);
    bytes[5_000_000] ^= 1;
    place.write("flipped.onnx", bytes);
    place.refuses("inspect flipped.onnx", 1, &["flipped.onnx", "checksum"]);

    let changed = |name: &str, change: fn(&mut fathom::model::Metadata)| {
        let mut model = model.clone();
        change(&mut model.metadata);
        model.save(&place.path(name)).unwrap();
    };
    changed("newer.onnx", |metadata| metadata.format += 1);
    place.refuses("inspect newer.onnx", 1, &["newer.onnx", "upgrade Fathom"]);
    changed("blue.onnx", |metadata| metadata.input.bgr = true);
    place.refuses("inspect blue.onnx", 1, &["blue.onnx", "known-answer"]);
    place.refuses("run sim --objects object", 1, &["no classes"]);
    place.refuses("run sim --scene secne", 1, &["secne", "scene, object"]);
}

#[test]
fn the_precision_that_is_reported_and_tested_is_the_one_that_runs() {
    let place = Place::new();
    // A known answer that is a little off: within what narrow arithmetic may miss it by.
    let mut model = ModelFile::open("object").unwrap();
    model.metadata.known_answer.values.iter_mut().for_each(|value| *value *= 1.01);
    model.save(&place.path("off.onnx")).unwrap();
    place.refuses("inspect off.onnx --precision f32", 1, &["known-answer test in f32"]);
    for asked in [Precision::F16, Precision::Int8] {
        let runs = if asked.is_available() { asked } else { Precision::F32 };
        let facts = &place.json(&format!("inspect object --precision {asked}"))[0];
        assert_eq!(facts["precision"], runs.to_string());
        let off = place.command(&format!("inspect off.onnx --precision {asked}")).output().unwrap();
        assert_eq!(off.status.success(), asked.is_available());
    }
    model.metadata.known_answer.values.iter_mut().for_each(|value| *value *= 1.15);
    model.save(&place.path("off.onnx")).unwrap();
    place.refuses("inspect off.onnx", 1, &["known-answer"]);
}

#[test]
fn narrow_arithmetic_that_misses_the_known_answer_gives_way_to_f32() {
    let mut model = ModelFile::open("object").unwrap();
    // Ranges that put every channel's mean far from its values leave few bits for them.
    let mut ranges: BTreeMap<String, String> =
        serde_json::from_value(serde_json::json!(model.metadata.ranges)).unwrap();
    ranges.values_mut().for_each(|range| *range = "f07f".repeat(range.len() / 4));
    model.metadata.ranges = serde_json::from_value(serde_json::json!(ranges)).unwrap();
    let mut options = ModelOptions::default();
    for asked in [None, Precision::narrow()] {
        options.precision = asked;
        assert_eq!(Model::new(&model, &options).unwrap().precision(), Precision::F32);
    }
}

#[test]
fn a_fit_allows_only_the_arithmetic_that_this_cpu_could_try() {
    let place = Place::new();
    place.save_examples("set", &fathom::source::sim::Kind::ALL[..2], 2, 1);
    place.write("recipe.toml", "base = 'object'\n[augment]\nviews = 1");
    place.run("fit set -o m.onnx --recipe recipe.toml");
    let metadata = ModelFile::open(place.path("m.onnx").to_str().unwrap()).unwrap().metadata;
    assert_eq!(metadata.allows(Precision::Int8), Precision::Int8.is_available());
    assert_eq!(metadata.allows(Precision::F16), Precision::narrow().is_some());
}

#[test]
fn a_failed_fit_leaves_the_old_file_and_nothing_else() {
    let place = Place::new();
    place.save_examples("set", &fathom::source::sim::Kind::ALL[..2], 2, 1);
    let last = fathom::source::sim::Kind::ALL[1].name();
    place.write(&format!("set/{last}/1-depth.png"), "");
    let precious = ModelFile::open("object").unwrap().to_bytes();
    place.write("out/model.onnx", &precious);
    place.write("recipe.toml", SMALL);
    place.refuses("fit set -o out/model.onnx --recipe recipe.toml", 1, &["1-depth.png"]);
    assert!(place.read("out/model.onnx") == precious);
    assert_eq!(place.path("out").read_dir().unwrap().count(), 1);
    place.refuses("fit set -o absent/model.onnx", 1, &["absent/model.onnx"]);
    place.write("taps.toml", "base = 'object'\n[branches]\nbilinear = ['stage9']");
    place.refuses("fit set -o m.onnx --recipe taps.toml", 1, &["stage9", "stage7"]);
}

#[test]
fn a_graph_that_tract_cannot_take_gives_one_line() {
    use prost::Message;

    let place = Place::new();
    place.save_examples("set", &fathom::source::sim::Kind::ALL[..2], 2, 1);
    place.save_small_recipe("");
    place.run("fit set -o sound.onnx --recipe small.toml");
    place.write("labels.txt", "one\nother");
    // tract would loop on an axis that comes twice, and it panics on one that does not exist.
    for (repeated, words) in [(true, "`perm`"), (false, "do not fit together")] {
        let mut onnx = tract_onnx::pb::ModelProto::decode(&*place.read("sound.onnx")).unwrap();
        let graph = onnx.graph.as_mut().unwrap();
        for node in &mut graph.node {
            if repeated && node.op_type == "Transpose" {
                node.attribute[0].ints.fill(0);
            } else if !repeated && node.op_type.starts_with("Reduce") {
                let is_axes = |name: &String| node.input.get(1) == Some(name);
                let axes = graph.initializer.iter_mut().filter(|tensor| is_axes(&tensor.name));
                axes.for_each(|axes| axes.raw_data[0] = 9);
            }
        }
        place.write("net.onnx", onnx.encode_to_vec());
        let line = "import net.onnx --labels labels.txt --recipe small.toml -o m.onnx";
        let output = place.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            message.starts_with("error: model net.onnx")
                && message.contains(words)
                && message.lines().count() == 1,
            "{message}"
        );
    }
}
