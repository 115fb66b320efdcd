//! Calibration that is plainly wrong, and lenses that distort.

use fathom::frame::{Camera, DepthImage, DepthScale, Distortion, Intrinsics, Mask, Rect};
use fathom::output::Recorder;
use fathom::{ErrorKind, Frame, Objects, Pipeline, Threads};
use glam::{Vec2, Vec3};

use crate::recordings::frames;
use crate::support::{Place, table};

fn finder() -> Pipeline {
    Pipeline::new(None, Objects::Find).unwrap()
}

#[test]
fn a_wrong_unit_or_pinhole_stops_the_run_and_is_named() {
    let place = Place::new();
    place.save_scene("set", &table());
    for (flag, words) in [
        ("--depth-scale 1", "found with --depth-scale 1000"),
        ("--depth-scale 100", "found with --depth-scale 1000"),
        ("--depth-scale 10000", "found with --depth-scale 1000"),
        ("--depth-scale 1000000", "depth unit is wrong"),
        ("--intrinsics 570,570,0,0", "at the image's corner"),
        ("--intrinsics 570,570,0.5,0.5", "at the image's corner"),
        ("--intrinsics 570,570,640,480", "far from the image's middle"),
        ("--intrinsics 920,920,640,360", "another resolution"),
        ("--intrinsics 1380,1380,960,540", "another resolution"),
        ("--intrinsics 285,285,160,120", "another resolution"),
        ("--intrinsics 570,320,570,240", "another order"),
        ("--intrinsics 1.93,1.93,320,240", "millimetres"),
    ] {
        place.refuses(&format!("run set --scene none {flag}"), 1, &["1-color.png", words]);
        assert_eq!(
            place.json(&format!("run set --scene none {flag} --trust-calibration")).len(),
            1
        );
    }
    place.refuses("run set --scene none --realtime --depth-scale 1", 1, &["depth unit is wrong"]);
    place.refuses("teach mug set --into taught --depth-scale 100", 1, &["depth unit is wrong"]);
}

#[test]
fn unusual_views_with_right_calibration_pass() {
    let whole = table();
    let quarter = whole.crop(Rect { x0: 320, y0: 240, x1: 640, y1: 480 }).unwrap();
    let flat = |millimetres| {
        let depth = DepthImage::from_fn(640, 480, |_, _| millimetres);
        Frame::new(whole.color().clone(), depth, whole.calibration).unwrap()
    };
    for frame in [quarter, flat(0), flat(200), flat(6000)] {
        finder().recognise(frame).unwrap();
    }
    // Once the unit has been seen to be right, no view can stop the run.
    let mut pipeline = finder();
    for frame in [whole.clone(), flat(30), flat(60_000)] {
        pipeline.recognise(frame).unwrap();
    }
}

#[test]
fn a_replay_may_start_with_a_hand_before_the_lens_and_may_be_cropped() {
    let (place, whole) = (Place::new(), table());
    let hand = DepthImage::from_fn(640, 480, |_, _| 120);
    place.save_scene("set", &whole);
    place.save(
        &Frame::new(whole.color().clone(), hand, whole.calibration).unwrap(),
        "set/0-color.png",
        "set/0-depth.png",
    );
    let counts = |line| {
        Vec::from_iter(
            place.json(line).iter().map(|line| line["objects"].as_array().unwrap().len()),
        )
    };
    assert_eq!(counts("run set --scene none"), [0, 6]);
    place.save_scene("lower", &whole.crop(Rect { x0: 0, y0: 160, x1: 640, y1: 480 }).unwrap());
    assert!(counts("run lower --scene none")[0] > 0);
}

#[test]
fn a_live_camera_may_start_with_its_lens_covered() {
    let (mut pipeline, mut covered) = (finder(), table());
    (covered.calibration.depth_scale, covered.received) =
        (DepthScale::new(1e6).ok(), Some(std::time::Instant::now()));
    let covered = std::sync::Arc::new(covered);
    let failure =
        (0..200).find_map(|frame| Some((frame, pipeline.recognise(covered.clone()).err()?)));
    assert!(
        matches!(failure, Some((89, ref error)) if error.kind() == ErrorKind::Miscalibrated),
        "{failure:?}"
    );
}

/// The middle of a block's top, which is 10 cm square. The table is 80 cm below the camera.
const BLOCK_M: Vec3 = Vec3::new(0.24, -0.14, 0.7);

/// The block through a lens with the radial term `k1`, whose rays are found here by bisection.
fn block_through(k1: f32) -> Frame {
    let depth = DepthImage::from_fn(640, 480, |x, y| {
        let seen = (Vec2::new(x as f32, y as f32) - Vec2::new(319.5, 239.5)) / 570.0;
        let (mut low, mut high) = (0.7, 1.3);
        for _ in 0..14 {
            let scale: f32 = (low + high) / 2.0;
            let falls_short = scale * (1.0 + k1 * (scale * seen).length_squared()) < 1.0;
            *if falls_short { &mut low } else { &mut high } = scale;
        }
        let off_centre_m = (low * seen * BLOCK_M.z - BLOCK_M.truncate()).abs().max_element();
        if off_centre_m < 0.05 { 700 } else { 800 }
    });
    let distortion = Distortion::BrownConrady([k1, 0.0, 0.0, 0.0, 0.0]);
    let intrinsics =
        Intrinsics::new(570.0, 570.0, 319.5, 239.5).unwrap().with_distortion(distortion);
    let camera = Camera { intrinsics, depth_scale: DepthScale::MILLIMETRES };
    Frame::new(table().color().clone(), depth, camera.into()).unwrap()
}

#[test]
fn distortion_is_undone_and_recorded() {
    let place = Place::new();
    let found = |frame: &Frame| finder().recognise(frame.clone()).unwrap().objects[0].found.clone();
    let error_m =
        |frame: &Frame| Vec3::from(found(frame).position_m).distance(BLOCK_M.with_z(0.75));
    for k1 in [-0.25, 0.3] {
        let bent = block_through(k1);
        let mut ignored = bent.clone();
        ignored.calibration.intrinsics = bent.calibration.intrinsics.map(Intrinsics::pinhole);
        let (undone_m, ignored_m) = (error_m(&bent), error_m(&ignored));
        // The finder samples depth every 4 mm at this distance.
        assert!(undone_m < 0.0025 && ignored_m > 0.009, "{k1}: {undone_m}, {ignored_m}");
        // Boxes are in the image as the camera sent it.
        let top = Mask::from_fn(640, 480, |x, y| bent.depth()[(x, y)] == 700).outline().unwrap();
        assert!(found(&bent).rect.iou(top) > 0.95);

        let path = place.path(&format!("k{k1}.mcap"));
        let mut recorder = Recorder::create(&path).unwrap();
        recorder.add_frame(bent.clone().into());
        recorder.finish().unwrap();
        assert!(frames(&path) == [bent.clone()]);

        place.run(&format!("teach thing k{k1}.mcap --into taught{k1}"));
        let taught = fathom::dataset::Dataset::open(
            &place.path(&format!("taught{k1}")),
            Threads::CURRENT_POOL,
        )
        .unwrap();
        let view = taught.load(&taught.samples[0]).unwrap();
        let distortions =
            [&view.frame, &bent].map(|own| own.calibration.intrinsics.unwrap().distortion);
        assert_eq!(distortions[0], distortions[1]);
    }
}
