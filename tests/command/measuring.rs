//! `fathom protocol`, and the report of `fathom eval`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use fathom::Threads;
use fathom::dataset::{Dataset, Pixels, Protocol, Sample, Trial, TrialOptions};
use fathom::source::sim::Kind;

use crate::support::{Place, with_real_data};

/// For each label, so many instances of 20 frames each.
fn instances(labels: &[(&str, usize)]) -> Dataset {
    let any = Dataset::simulated(&Kind::ALL[..1], 1, 0, Threads::CURRENT_POOL).samples.remove(0);
    let frames = |&(label, count): &(&str, usize)| {
        let frame = |i| {
            let mut sample = Sample::new(any.pixels.clone(), label);
            sample.group = Some(format!("{label}{}", i / 20));
            sample
        };
        (0..20 * count).map(frame).collect::<Vec<_>>()
    };
    Dataset::new("instances", labels.iter().flat_map(frames).collect())
}

fn groups(dataset: &Dataset) -> BTreeSet<&str> {
    dataset.samples.iter().map(|sample| sample.group.as_deref().unwrap()).collect()
}

/// Each label's samples for training and for testing, which must share no group.
fn sizes(trial: &Trial) -> HashMap<&str, [usize; 2]> {
    assert!(groups(&trial.train).is_disjoint(&groups(&trial.test)));
    let mut sizes = HashMap::<_, [usize; 2]>::new();
    for (side, dataset) in [&trial.train, &trial.test].into_iter().enumerate() {
        dataset.samples.iter().for_each(|s| sizes.entry(s.label.as_str()).or_default()[side] += 1);
    }
    sizes
}

#[test]
fn random_trials_keep_the_papers_rules() {
    let options = TrialOptions::default();
    let objects = [("cup", 9), ("scissors", 4), ("fork", 4), ("knife", 4), ("phone", 3)];
    let trials = Protocol::Objects2d3d.trials(instances(&objects), &options).unwrap();
    let expected = [("cup", [108, 54]), ("scissors", [54, 18]), ("silverware", [108, 36])];
    assert!(trials.len() == 10 && trials.iter().all(|trial| sizes(trial) == expected.into()));
    assert_ne!(groups(&trials[0].test), groups(&trials[1].test));

    let rooms = instances(&[("office", 6), ("kitchen", 4), ("cafe", 1)]);
    let trials = Protocol::NyuV1.trials(rooms.clone(), &options).unwrap();
    assert_eq!(sizes(&trials[0]), [("office", [60, 60]), ("kitchen", [40, 40])].into());

    let trials = Trial::leave_one_instance_out(&rooms, 3, 0).unwrap();
    let expected = [("office", [100, 20]), ("kitchen", [60, 20]), ("cafe", [20, 0])];
    assert!(trials.len() == 3 && trials.iter().all(|trial| sizes(trial) == expected.into()));
}

#[test]
fn the_report_is_one_page_with_every_part_and_escapes_labels() {
    let place = Place::new();
    place.save_small_recipe("");
    place.save_examples("set", &Kind::ALL[..3], 8, 5);
    place.run("fit set -o m.onnx --recipe small.toml");
    std::fs::rename(place.path(&format!("set/{}", Kind::ALL[0].name())), place.path("set/<i>"))
        .unwrap();
    let result = &place.json("eval m.onnx set --report r.html")[0];
    let variants = result["branches"]["variants"].as_array().unwrap();
    let names: Vec<_> = variants.iter().map(|variant| variant["name"].as_str().unwrap()).collect();
    let pooled = ["colour stage5", "depth stage5", "colour + depth stage5"];
    let bilinear = ["bilinear stage4", "bilinear stage5", "bilinear stage4 + stage5"];
    assert_eq!(names, [&pooled[..], &bilinear, &["all of them"]].concat());

    let page = String::from_utf8(place.read("r.html")).unwrap();
    for part in ["Confusion", "without PCA", "Intra-class", "<svg", "&lt;i&gt;", names[5]] {
        assert!(page.contains(part), "{part}");
    }
    let wrong = (24.0 * (1.0 - result["accuracy"].as_f64().unwrap())).round() as usize;
    assert!(wrong >= 8 && !page.contains("<i>") && !page.contains("href"));
    assert_eq!(page.matches("src='data:image/jpeg").count(), 2 * wrong.min(18));
}

#[test]
fn washingtons_listed_trials_run_on_its_own_files() {
    let Some(place) = with_real_data() else { return };
    place.save_small_recipe("");
    let line = "protocol washington-10 data/washington-apple-ball --recipe small.toml --trials 2";
    place.refuses(line, 1, &["testinstance_ids.txt", "--splits"]);
    let list = "data/splits/washington-testinstance_ids.txt";
    let result = &place.json(&format!("{line} --splits {list}"))[0];
    let [a, b] = [0, 1].map(|trial| result["trials"][trial]["accuracy"].as_f64().unwrap());
    assert!((result["accuracy"].as_f64().unwrap() - (a + b) / 2.0).abs() < 1e-9);
    let deviation = result["accuracy_deviation"].as_f64().unwrap();
    assert!((deviation - (a - b).abs() / 2f64.sqrt()).abs() < 1e-9);

    let mut options = TrialOptions::default();
    options.splits = Some(place.path(list));
    let dataset =
        Dataset::open(&place.path("data/washington-apple-ball"), Threads::CURRENT_POOL).unwrap();
    let trials = Protocol::Washington.trials(dataset, &options).unwrap();
    assert_eq!((trials.len(), groups(&trials[0].test)), (10, ["apple_3", "ball_1"].into()));
    assert_eq!(sizes(&trials[9]).values().flatten().sum::<usize>(), 1008);
}

#[test]
fn the_published_matlab_splits_are_read() {
    let Some(place) = with_real_data() else { return };
    let trial = |protocol: Protocol, dataset: &str, splits: Option<&str>| {
        let mut options = TrialOptions::default();
        options.splits = splits.map(|name| place.path(name));
        protocol
            .trials(Dataset::open(&place.path(dataset), Threads::CURRENT_POOL).unwrap(), &options)
            .unwrap()
            .remove(0)
    };
    let files = |dataset: &Dataset| {
        let color = |sample: &Sample| match &sample.pixels {
            Pixels::Files(files) => files.color.clone(),
            _ => unreachable!(),
        };
        dataset.samples.iter().map(color).collect::<Vec<_>>()
    };
    let [indexed, listed] = [None, Some("data/splits/nyu2-splits.mat")]
        .map(|splits| trial(Protocol::NyuV2, "data/nyu2", splits));
    assert_eq!((listed.train.samples.len(), files(&listed.test)), (795, files(&indexed.test)));

    // One real folder, in the places of a training frame, a test frame and one that is not listed.
    let [train, test] = [
        "000065_2014-05-16_20-14-38_260595134347_rgbf000121-resize",
        "000002_2014-05-26_14-23-37_260595134347_rgbf000103-resize",
    ];
    for folder in [train, test, "unlisted"] {
        let real = place.path("data/formats/sunrgbd/img_0063");
        for file in
            walkdir::WalkDir::new(&real).into_iter().flatten().filter(|e| e.path().is_file())
        {
            let below = file.path().strip_prefix(&real).unwrap().display();
            let copy = place.path(&format!("sun/kv2/kinect2data/{folder}/{below}"));
            std::fs::copy(file.path(), copy).unwrap();
        }
    }
    let sun = trial(Protocol::SunRgbd, "sun", Some("data/splits/sunrgbd-allsplit.mat"));
    for (part, folder) in [(&sun.train, train), (&sun.test, test)] {
        let [file] = &files(part)[..] else { panic!("{:?}", files(part)) };
        assert!(file.ends_with(Path::new(folder).join("image/img_0063.jpg")));
    }
}
