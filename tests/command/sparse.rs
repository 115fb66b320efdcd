//! The sparse hierarchy, through the command, at small sizes.

use fathom::frame::{ColorImage, DepthImage};
use fathom::source::sim::{Kind, Sim};
use fathom::{Frame, Model, Threads};

use crate::support::{Place, labels};

const KINDS: [Kind; 3] = [Kind::Ball, Kind::Bowl, Kind::Box];

fn small(cues: &str) -> Place {
    let place = Place::new();
    let sizes = "first = { atoms = 16, samples = 8000 }\ncomponents = 24\nsecond = { atoms = 300, samples = 4000 }\nshape_atoms = 32";
    place.write("recipe.toml", format!("base = 'yu2012'\n[sparse]\n{cues}\n{sizes}"));
    place.save_examples("set/train", &KINDS, 6, 10);
    place.save_examples("set/test", &KINDS, 3, 50);
    place
}

#[test]
fn shape_and_depth_need_no_download_and_work_in_the_dark() {
    let place = small("cues = ['shape', 'depth']");
    let mut fit = place.command("fit set -o model.onnx --recipe recipe.toml");
    assert!(
        fit.env("XDG_CACHE_HOME", place.path("empty"))
            .env("HF_HUB_OFFLINE", "1")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(place.json("eval model.onnx set")[0]["accuracy"].as_f64().unwrap() > 0.85);

    let lit = Sim::alone(Kind::Bowl, 90).render(0).0;
    let black = ColorImage::from_fn(640, 480, |_, _| [0; 3].into());
    place.save_scene("lit", &lit);
    place.save_scene("dark", &Frame::new(black, lit.depth().clone(), lit.calibration).unwrap());
    let [by_day, by_night] = ["lit", "dark"]
        .map(|view| place.json(&format!("run {view} --scene none --objects model.onnx")));
    assert!(labels(&by_night[0]) == [Some("bowl")] && by_day == by_night);
    assert!(
        place.json("bench model.onnx --frames 2 --profile")[0]["profile_ms"]["shape"].is_number()
    );

    assert_eq!(
        place.json("inspect model.onnx --pictures drawn --source lit")[0]["method"],
        "sparse"
    );
    for picture in ["shape-dictionary", "depth-dictionary", "shape-responses"] {
        assert!(image::open(place.path(&format!("drawn/{picture}.png"))).unwrap().width() > 100);
    }

    let model =
        Model::load(place.path("model.onnx").to_str().unwrap(), &Default::default()).unwrap();
    let speck = DepthImage::from_fn(640, 480, |x, y| {
        if x.abs_diff(320) < 2 && y.abs_diff(240) < 2 { 800 } else { 0 }
    });
    let mut speck = Frame::new(lit.color().clone(), speck, lit.calibration).unwrap();
    let classify = |frame: &Frame| model.classify(&frame.into(), Threads::ONE);
    assert_eq!(classify(&speck).unwrap(), Default::default());
    speck.calibration.intrinsics = None;
    assert!(classify(&speck).unwrap_err().to_string().contains("`intrinsics"));
}

#[test]
fn the_other_cues_and_poolings_learn_too_and_trials_give_a_deviation() {
    let place =
        small("cues = ['rgbd', 'fpfh', 'vfh']\npooling = 'saliency'\npatch_components = 20");
    place.run("fit set -o model.onnx --recipe recipe.toml");
    for (instance, seed) in [("a", 100), ("b", 200), ("c", 300)] {
        place.save_examples(instance, &KINDS, 2, seed);
        for label in KINDS.map(Kind::name) {
            std::fs::rename(
                place.path(&format!("{instance}/{label}")),
                place.path(&format!("grouped/{label}/{instance}")),
            )
            .unwrap();
        }
    }
    let result = &place.json("eval model.onnx grouped --trials 4")[0];
    assert!(
        result["samples"] == 24
            && result["accuracy_deviation"].is_number()
            && result["accuracy"].as_f64() > Some(0.7),
        "{result}"
    );
}

#[test]
fn the_table_has_the_papers_ten_rows() {
    let rows = small("pooling = 'average'").json("table set --recipe recipe.toml");
    assert!(rows.len() == 10 && rows.iter().all(|row| row["samples"] == 9));
    assert!(
        rows[9]["cues"] == serde_json::json!(["shape", "intensity", "depth"])
            && rows[9]["accuracy"].as_f64() > Some(0.7)
    );
}
