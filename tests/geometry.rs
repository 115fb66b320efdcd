//! The object finder, against the simulator's ground truth, closed forms and real frames.

use std::f32::consts::FRAC_PI_2;
use std::path::{Path, PathBuf};

use fathom::frame::{Camera, DepthImage, DepthScale, Intrinsics, Mask, Rect};
use fathom::geometry::{Finder, FinderSettings, Found, MAX_OBJECTS};
use fathom::source::sim::{Kind, Object, Sim, Truth, View};
use glam::{Quat, Vec2, Vec3};
use proptest::prelude::*;

fn find_with(settings: FinderSettings, depth: &DepthImage, camera: &Camera) -> Vec<Found> {
    Finder::new(settings).unwrap().find(depth, camera).to_vec()
}

fn find(depth: &DepthImage, camera: &Camera) -> Vec<Found> {
    find_with(FinderSettings::default(), depth, camera)
}

fn look(sim: &Sim, index: u64) -> (Vec<Found>, Vec<Truth>) {
    let (frame, truth) = sim.render(index);
    (find(frame.depth(), &sim.camera()), truth)
}

/// Whether there is one box for each true one, and no other.
fn agree(found: &[Found], truth: &[Truth], iou: f32) -> bool {
    found.len() == truth.len()
        && truth.iter().all(|t| found.iter().any(|f| f.rect.iou(t.rect) > iou))
}

fn pixels(rect: Rect, mask: &Mask) -> impl Iterator<Item = (usize, usize)> {
    let all = (0..rect.height()).flat_map(move |y| (0..rect.width()).map(move |x| (x, y)));
    all.filter(|&at| mask[at]).map(move |(x, y)| (rect.x0 + x, rect.y0 + y))
}

fn up_of(orientation: [f32; 4]) -> Vec3 {
    Quat::from_array(orientation) * Vec3::Z
}

fn camera(focal: f32, units_per_metre: f32) -> Camera {
    let intrinsics = Intrinsics::new(focal, focal, 320.0, 240.0).unwrap();
    Camera { intrinsics, depth_scale: DepthScale::new(units_per_metre).unwrap() }
}

#[test]
fn finds_each_object_and_no_furniture() {
    let mut wrong = Vec::new();
    for seed in 1000..1020 {
        let elevation_rad = 0.35 + (FRAC_PI_2 - 0.35) * (seed - 1000) as f32 / 19.0;
        let mut view = View::default();
        (view.distance_m, view.elevation_rad) = (1.2, elevation_rad);
        let cases = [
            ("table", Sim::new(seed)),
            ("floor", Sim::new(seed).on_floor()),
            ("any elevation", Sim::new(seed).with_view(view)),
            ("empty table", Sim::with_objects(seed, [])),
        ];
        for (name, sim) in cases {
            let (found, truth) = look(&sim, seed * 37);
            if !agree(&found, &truth, 0.7) {
                wrong.push(format!("{name} {seed}: {} for {}", found.len(), truth.len()));
            }
        }
    }
    println!("{} of 80 frames are exactly right", 80 - wrong.len());
    assert!(wrong.len() <= 2, "{wrong:#?}");
}

/// The middle of the box around the visible pixels of a body of revolution, from its true depth
/// as the sensor gave it, along and across the line of sight.
fn centre_of_what_is_seen(truth: &Truth, depth: &DepthImage, camera: &Camera) -> Vec3 {
    let (centre, up) = (Vec3::from(truth.position_m), up_of(truth.orientation));
    let ahead = centre.reject_from(up).normalize();
    let (near, far) = pixels(truth.rect, &truth.mask)
        .filter(|&at| depth[at] > 0)
        .map(|(x, y)| (Vec2::new(x as f32, y as f32), f32::from(depth[(x, y)]) / 1000.0))
        .map(|(pixel, z_m)| (camera.intrinsics.deproject(pixel, z_m) - centre).dot(ahead))
        .fold((f32::MAX, f32::MIN), |(near, far), along| (near.min(along), far.max(along)));
    centre + ahead * near.midpoint(far)
}

#[test]
fn places_objects_at_one_metre_within_15_mm() {
    for kind in Kind::ALL {
        let (mut worst_m, mut worst_whole_m, mut sum_whole_m) = (0.0f32, 0.0f32, 0.0);
        for seed in 1000..1020 {
            let sim = Sim::alone(kind, seed);
            let (frame, truth) = sim.render(0);
            let found = find(frame.depth(), &sim.camera());
            assert!(agree(&found, &truth, 0.75), "{kind:?} {seed}: {found:?}");
            let (found, truth) = (&found[0], &truth[0]);
            // The box is around what is seen, and the back of a ball or a bottle is not.
            let expected = match kind {
                Kind::Ball | Kind::Bottle => {
                    centre_of_what_is_seen(truth, frame.depth(), &sim.camera())
                }
                _ => truth.position_m.into(),
            };
            let position = Vec3::from(found.position_m);
            worst_m = worst_m.max(position.distance(expected));
            worst_whole_m = worst_whole_m.max(position.distance(truth.position_m.into()));
            sum_whole_m += position.distance(truth.position_m.into());

            assert!((found.size_m[2] - truth.size_m[2]).abs() < 0.01, "{kind:?} {seed}: height");
            assert!(up_of(found.orientation).angle_between(up_of(truth.orientation)) < 0.01);
            assert!((found.plane.unwrap().height_m(position) - found.size_m[2] / 2.0).abs() < 1e-4);
            let own: std::collections::HashSet<_> = pixels(found.rect, &found.mask).collect();
            let shared = pixels(truth.rect, &truth.mask).filter(|at| own.contains(at)).count();
            let either = own.len() + pixels(truth.rect, &truth.mask).count() - shared;
            assert!(
                shared as f32 > 0.75 * either as f32,
                "{kind:?} {seed}: mask {shared}/{either}"
            );
        }
        let mean_whole_m = sum_whole_m / 20.0;
        println!(
            "{kind:?}: worst {worst_m:.4} m; from the whole body's centre mean {mean_whole_m:.4}, worst {worst_whole_m:.4}"
        );
        assert!(worst_m < 0.015 && worst_whole_m < 0.025, "{kind:?}");
    }
}

#[test]
fn measures_a_carton_and_its_turn() {
    for seed in 1000..1012 {
        let (found, truth) = look(&Sim::alone(Kind::Box, seed), 0);
        let error_m = Vec3::from(found[0].size_m) - Vec3::from(truth[0].size_m);
        assert!(error_m.abs().max_element() < 0.015, "{seed}: {error_m}");
        let length = |orientation| Quat::from_array(orientation) * Vec3::X;
        let cosine = length(found[0].orientation).dot(length(truth[0].orientation)).abs();
        assert!(cosine > 5f32.to_radians().cos(), "{seed}: {cosine}");
    }
}

#[test]
fn nine_touching_pairs_in_ten_come_out_as_two() {
    let (mut pairs, mut two, mut right) = (0, 0, 0);
    for seed in 1008..1368 {
        let kinds = [seed % 6, seed / 6 % 6].map(|i| Kind::ALL[i as usize]);
        let (found, truth) = look(&Sim::touching(kinds, seed), 0);
        if truth.len() == 2 && truth.iter().all(|t| t.visible > 0.5) {
            pairs += 1;
            two += usize::from(found.len() == 2);
            right += usize::from(agree(&found, &truth, 0.5));
        }
    }
    println!("of {pairs} pairs, {two} are two, {right} with both boxes right");
    assert!(pairs > 250 && right * 10 >= pairs * 9);
}

#[test]
fn other_resolutions_give_the_same_objects() {
    for (width, height) in [(320, 240), (424, 240), (847, 481), (1280, 720), (1920, 1080)] {
        let (found, truth) = look(&Sim::new(7).with_resolution(width, height).unwrap(), 0);
        assert!(agree(&found, &truth, 0.7), "{width}x{height}: {found:?}");
    }
}

#[test]
fn settings_choose_the_range_the_size_and_up() {
    let objects =
        [Object::new(Kind::Can, 1).at(-0.1, -0.25), Object::new(Kind::Box, 1).at(0.1, 0.25)];
    let sim = Sim::with_objects(1, objects);
    let (frame, truth) = sim.render(0);
    let default = FinderSettings::default();
    for (settings, expected) in [
        (default.with_range((0.1, 1.0)), &truth[..1]),
        (default.with_range((1.0, 2.0)), &truth[1..]),
        (default.with_max_size(0.16), &truth[..1]),
        (default.with_up(Some(Vec3::X)), &[]),
    ] {
        assert!(
            agree(&find_with(settings, frame.depth(), &sim.camera()), expected, 0.7),
            "{settings:?}"
        );
    }
    for roll_rad in [FRAC_PI_2, 2.0 * FRAC_PI_2] {
        let mut view = View::default();
        view.roll_rad = roll_rad;
        let sim = sim.clone().with_view(view);
        let (frame, truth) = sim.render(0);
        let settings = default.with_up(Some(9.8 * up_of(truth[0].orientation)));
        assert!(
            agree(&find_with(settings, frame.depth(), &sim.camera()), &truth, 0.7),
            "{roll_rad}"
        );
    }
}

#[test]
fn bad_settings_are_named() {
    for (text, name) in [
        ("range_m = [2.0, 1.0]", "range"),
        ("range_m = [nan, 1.0]", "range"),
        ("up = [0.0, 0.0, 0.0]", "up"),
        ("max_size_m = 0.0", "largest object size"),
    ] {
        let error = Finder::new(toml::from_str(text).unwrap()).unwrap_err().to_string();
        assert!(error.starts_with(name), "{text}: {error}");
    }
    assert!(toml::from_str::<FinderSettings>("rnage_m = [0.0, 1.0]").is_err());
}

#[test]
fn finds_objects_on_two_shelves_at_once() {
    // Seen from straight above: shelves at 1 m and 1.4 m, with a 10 cm block on each.
    let blocks =
        [Rect { x0: 130, y0: 200, x1: 190, y1: 260 }, Rect { x0: 470, y0: 210, x1: 520, y1: 260 }];
    let depth = DepthImage::from_fn(640, 480, |x, y| {
        let on_block =
            blocks.iter().any(|b| (b.x0..b.x1).contains(&x) && (b.y0..b.y1).contains(&y));
        (if x < 320 { 1000 } else { 1400 }) - 100 * u16::from(on_block)
    });
    let found = find(&depth, &camera(570.0, 1000.0));
    assert_eq!(found.iter().map(|f| f.rect).collect::<Vec<_>>(), blocks);
    for (found, shelf_m) in found.iter().zip([1.0, 1.4]) {
        assert!(
            (found.plane.unwrap().offset_m - shelf_m).abs() < 1e-3
                && (found.size_m[2] - 0.1).abs() < 1e-3
        );
    }
}

#[test]
fn keeps_the_nearest_of_too_many() {
    let depth = DepthImage::from_fn(640, 480, |x, y| {
        let is_block = (30..50).contains(&(x % 60)) && (30..50).contains(&(y % 60)) && x < 600;
        1000 - u16::from(is_block) * (40 + 4 * (y / 60) as u16)
    });
    let up = Some(Vec3::NEG_Z);
    let found = find_with(FinderSettings::default().with_up(up), &depth, &camera(570.0, 1000.0));
    assert_eq!(found.len(), MAX_OBJECTS);
    assert!(found.iter().all(|f| f.rect.y0 > 60), "the farthest row is dropped");
}

#[test]
fn a_frame_does_not_depend_on_those_before_it() {
    let mut finder = Finder::new(FinderSettings::default()).unwrap();
    let small = Sim::new(2).with_resolution(320, 240).unwrap();
    for sim in [Sim::new(1), small, Sim::touching([Kind::Can, Kind::Box], 3), Sim::new(1)] {
        let (frame, _) = sim.render(5);
        assert_eq!(
            finder.find(frame.depth(), &sim.camera())[..],
            find(frame.depth(), &sim.camera())
        );
    }
}

#[test]
fn dead_depth_has_no_objects() {
    for value in [0, 1, 1000, u16::MAX] {
        assert_eq!(find(&DepthImage::from_fn(640, 480, |_, _| value), &camera(570.0, 1000.0)), []);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_input_gives_sound_objects(
        (width, height) in (1..260usize, 1..200usize),
        focal in prop_oneof![100.0..400.0f32, 1.0..1e5f32, Just(1.0), Just(1e30)],
        units_per_metre in prop_oneof![4 => Just(1000.0), 1 => 1.0..1e5f32, 1 => Just(1e30)],
        centre in prop_oneof![4 => 0.0..200.0f32, 1 => Just(-1e30)],
        (block, relief, share) in (1..30usize, 1..2000usize, 1..8usize),
    ) {
        let depth = DepthImage::from_fn(width, height, |x, y| {
            let bits = (x / block * 7919 + y / block * 104_729).wrapping_mul(2_654_435_761) >> 7;
            1000u16.wrapping_sub(if bits.is_multiple_of(share) { (bits / 8 % relief) as u16 } else { 0 })
        });
        let intrinsics = Intrinsics::new(focal, focal, centre, centre).unwrap();
        for found in find(&depth, &Camera { intrinsics, ..camera(focal, units_per_metre) }) {
            prop_assert_eq!(found.rect.intersection(depth.bounds()), Some(found.rect));
            prop_assert_eq!((found.mask.width(), found.mask.height()), (found.rect.width(), found.rect.height()));
            prop_assert!(Vec3::from(found.position_m).is_finite() && Quat::from_array(found.orientation).is_normalized());
            prop_assert!(found.size_m[0] >= found.size_m[1] && found.size_m[1] > 0.0);
        }
    }
}

#[test]
fn the_simulator_repeats_itself_and_agrees_with_its_truth() {
    let sim = Sim::with_objects(4, [Object::new(Kind::Ball, 4)]);
    let (frame, truth) = sim.render(45);
    assert_eq!(sim.render_on(fathom::Threads::ONE, 45), (frame.clone(), truth.clone()));
    assert_ne!(sim.render(46).0.depth(), frame.depth());
    assert_eq!(frame.stamp_ns, 1_500_000_000);

    let (ball, depth) = (&truth[0], frame.depth());
    let errors_m: Vec<f32> = (pixels(ball.rect, &ball.mask).filter(|&at| depth[at] > 0))
        .map(|(x, y)| (Vec2::new(x as f32, y as f32), f32::from(depth[(x, y)]) / 1000.0))
        .map(|(pixel, z_m)| sim.camera().intrinsics.deproject(pixel, z_m))
        .map(|point| point.distance(ball.position_m.into()) - ball.size_m[0] / 2.0)
        .collect();
    let rms_m = (errors_m.iter().map(|e| e * e).sum::<f32>() / errors_m.len() as f32).sqrt();
    assert!((0.0005..0.002).contains(&rms_m), "{rms_m}");
    assert!(errors_m.len() < pixels(ball.rect, &ball.mask).count(), "there are holes");
}

#[test]
fn simulated_pairs_touch() {
    for seed in 0..8 {
        let sim = Sim::touching([Kind::Ball; 2], seed);
        let [a, b] = [0, 1].map(|i| &sim.objects()[i]).map(|o| (o.position_m, o.size_m().x / 2.0));
        assert!((a.0.extend(a.1).distance(b.0.extend(b.1)) - a.1 - b.1).abs() < 5e-4);
    }
}

/// A folder of real frames, if `FATHOM_DATA` says where they are.
fn real(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("FATHOM_DATA");
    if root.is_none() {
        eprintln!("skipped: set FATHOM_DATA to a folder that holds {folder}");
    }
    Some(PathBuf::from(root?).join(folder))
}

fn find_in(path: &Path) -> Vec<Found> {
    let depth = DepthImage::new(640, 480, image::open(path).unwrap().into_luma16().into_raw());
    find(&depth.unwrap(), &camera(570.3, 10_000.0))
}

#[test]
fn finds_the_boxes_of_real_tabletops() {
    let Some(folder) = real("tabletop") else { return };
    let mut table = csv::Reader::from_path(folder.join("boxes.csv")).unwrap();
    let rows: Vec<(String, String, usize, usize, usize, usize)> =
        table.deserialize().map(Result::unwrap).collect();
    let (mut ious, mut objects) = (Vec::new(), 0);
    for frame in rows.chunk_by(|a, b| a.0 == b.0) {
        let found = find_in(&folder.join(format!("{}-depth.png", frame[0].0)));
        objects += found.len();
        for &(_, _, x0, y0, x1, y1) in frame {
            ious.push(
                found.iter().map(|f| f.rect.iou(Rect { x0, y0, x1, y1 })).fold(0.0, f32::max),
            );
        }
    }
    let hits = ious.iter().filter(|&&iou| iou >= 0.5).count();
    let mean = ious.iter().sum::<f32>() / ious.len() as f32;
    println!("{hits} of {} boxes among {objects} objects, mean IoU {mean:.3}", ious.len());
    assert!(hits >= 28 && objects <= hits + 1 && mean > 0.85);
}

#[test]
fn counts_five_objects_all_around_a_real_table() {
    let Some(folder) = real("tabletop-video") else { return };
    let frames = (0..=200).step_by(10).map(|i| folder.join(format!("{i:05}-depth.png")));
    let counts: Vec<usize> = frames.map(|path| find_in(&path).len()).collect();
    println!("{counts:?}");
    assert!(counts.iter().filter(|&&count| count != 5).count() <= 1);
}
