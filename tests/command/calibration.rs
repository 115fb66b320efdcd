//! Calibration that is plainly wrong, and lenses that distort.

use fathom::frame::{DepthImage, DepthScale, Distortion, Image, Rect};
use fathom::output::Recorder;
use fathom::source::sim::Sim;
use fathom::{Error, Frame, Objects, Pipeline};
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
    // A hall: the camera is under two metres above the floor, and sees nothing within its range.
    let hall = DepthImage::from_fn(640, 480, |x, y| whole.depth()[(x, y)].saturating_mul(4));
    let height_m = finder().recognise(whole.clone()).unwrap().objects[0].found.plane.offset_m;
    let hall = Frame::new(whole.color().clone(), hall, whole.calibration).unwrap();
    for frame in [quarter, flat(0), flat(200), flat(6000)]
        .into_iter()
        .chain((height_m < 0.55).then_some(hall))
    {
        finder().recognise(frame).unwrap();
    }
    // Once the unit has been seen to be right, no view can stop the run.
    let mut pipeline = finder();
    for frame in [whole.clone(), flat(30), flat(60_000)] {
        pipeline.recognise(frame).unwrap();
    }
}

#[test]
fn a_live_camera_may_start_with_its_lens_covered() {
    let (mut pipeline, mut covered) = (finder(), table());
    (covered.calibration.depth_scale, covered.received) =
        (DepthScale::new(1e6).ok(), Some(std::time::Instant::now()));
    let covered = std::sync::Arc::new(covered);
    let failure =
        (0..200).find_map(|frame| Some((frame, pipeline.recognise(covered.clone()).err()?)));
    assert!(matches!(failure, Some((89, Error::Miscalibrated { .. }))), "{failure:?}");
}

/// `ideal` through a lens with the radial term `k1`, worked out here by bisection.
fn distorted(ideal: &Frame, k1: f32) -> Frame {
    let lens = ideal.calibration.intrinsics.unwrap();
    let source = |x: usize, y: usize| {
        let seen = lens.deproject(Vec2::new(x as f32, y as f32), 1.0).truncate();
        let (mut low, mut high) = (0.5, 1.5);
        for _ in 0..14 {
            let scale: f32 = (low + high) / 2.0;
            let falls_short = scale * (1.0 + k1 * (scale * seen).length_squared()) < 1.0;
            *if falls_short { &mut low } else { &mut high } = scale;
        }
        let pixel = lens.project((low * seen).extend(1.0)).round();
        (pixel.cmpge(Vec2::ZERO).all() && pixel.cmplt(Vec2::new(640.0, 480.0)).all())
            .then_some((pixel.x as usize, pixel.y as usize))
    };
    let sources = Image::from_fn(640, 480, source);
    let color = Image::from_fn(640, 480, |x, y| ideal.color()[sources[(x, y)].unwrap_or((x, y))]);
    let depth = Image::from_fn(640, 480, |x, y| sources[(x, y)].map_or(0, |at| ideal.depth()[at]));
    let mut frame = Frame::new(color, depth, ideal.calibration).unwrap();
    frame.calibration.intrinsics =
        Some(lens.with_distortion(Distortion::BrownConrady([k1, 0.0, 0.0, 0.0, 0.0])));
    frame
}

#[test]
fn distortion_is_undone_and_recorded() {
    let (place, ideal) = (Place::new(), Sim::new(3).render(0).0);
    let found = |frame: &Frame| finder().recognise(frame.clone()).unwrap().objects;
    let truth = found(&ideal);
    let worst_m = |frame: &Frame| {
        let objects = found(frame);
        let error = |true_m: Vec3| {
            objects.iter().map(|o| true_m.distance(o.found.position_m.into())).fold(9.0, f32::min)
        };
        truth.iter().map(|object| error(object.found.position_m.into())).fold(0.0, f32::max)
    };
    for k1 in [-0.25, 0.3] {
        let bent = distorted(&ideal, k1);
        let mut ignored = bent.clone();
        ignored.calibration = ideal.calibration;
        let (undone_m, ignored_m) = (worst_m(&bent), worst_m(&ignored));
        assert!(undone_m < 0.004 && ignored_m > 0.008, "{k1}: {undone_m}, {ignored_m}");
        // Boxes are in the image as the camera sent it.
        for object in found(&bent) {
            assert!(
                found(&ignored).iter().any(|other| other.found.rect.iou(object.found.rect) > 0.85)
            );
        }
        let path = place.path(&format!("k{k1}.mcap"));
        let mut recorder = Recorder::create(&path).unwrap();
        recorder.add_frame(bent.clone().into());
        recorder.finish().unwrap();
        assert!(frames(&path) == [bent.clone()]);

        place.run(&format!("teach thing k{k1}.mcap --into taught{k1}"));
        let taught = fathom::dataset::Dataset::open(&place.path(&format!("taught{k1}"))).unwrap();
        let view = taught.load(&taught.samples[0]).unwrap();
        let distortions =
            [&view.frame, &bent].map(|own| own.calibration.intrinsics.unwrap().distortion);
        assert_eq!(distortions[0], distortions[1]);
    }
}
