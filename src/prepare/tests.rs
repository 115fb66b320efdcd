use std::f32::consts::TAU;

use super::*;
use crate::frame::{Calibration, ColorImage, DepthImage, DepthScale, Frame, Mask, Rect};
use crate::model::{DepthEncoding, DepthSpec, Target};

fn spec(encoding: DepthEncoding, width: usize, height: usize) -> InputSpec {
    let depth = DepthSpec { encoding, mean: vec![0.0; 3], std: vec![1.0; 3], ..Default::default() };
    InputSpec { width, height, mean: [0.0; 3], std: [1.0; 3], depth, ..Default::default() }
}

fn frame(width: usize, height: usize, depth: impl FnMut(usize, usize) -> u16) -> Frame {
    let color =
        ColorImage::from_fn(width, height, |x, _| [(x * 255 / width) as u8, 102, 204].into());
    let calibration = Calibration { intrinsics: None, depth_scale: Some(DepthScale::MILLIMETRES) };
    Frame::new(color, DepthImage::from_fn(width, height, depth), calibration).unwrap()
}

fn planes(spec: &InputSpec, subject: Subject) -> Option<Vec<f32>> {
    let mut prepared = Prepared::default();
    prepared.fill(spec, &subject, Threads::ONE).unwrap().then_some(prepared.planes)
}

#[test]
fn a_tilted_plane_has_its_closed_form_slope_and_direction() {
    for (dx, dy) in [(9.0, 4.0), (-3.0, 8.0), (-7.0, -2.0), (1.0, -6.0f32)] {
        let z = |x: f32, y: f32| 5000.0 + dx * x + dy * y;
        let frame = frame(128, 96, |x, y| z(x as f32, y as f32) as u16);
        let planes = planes(&spec(DepthEncoding::Gradient, 64, 48), (&frame).into()).unwrap();
        let at = |channel: usize| planes[(channel * 48 + 20) * 64 + 30];
        let slope = dx.hypot(dy) * 128.0 / z(60.5, 40.5);
        assert!((at(4) - slope / (1.0 + slope)).abs() < 1e-4);
        assert!((at(5) - (dy.atan2(dx) / TAU + 0.5)).abs() < 1e-3);
        assert!((at(1) - 0.4).abs() < 1e-6 && (at(2) - 0.8).abs() < 1e-6);
    }
}

#[test]
fn a_scene_does_not_depend_on_the_depth_unit() {
    let bumps =
        |x: usize, y: usize| if (x / 9 + y / 7).is_multiple_of(4) { 0 } else { 900 + x * y % 300 };
    let spec = spec(DepthEncoding::Normals, 40, 40);
    let [a, b] = [1, 10].map(|unit| {
        planes(&spec, (&frame(101, 77, |x, y| (bumps(x, y) * unit) as u16)).into()).unwrap()
    });
    assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn holes_take_the_depth_around_them() {
    let holed = frame(99, 75, |x, y| if (20..70).contains(&x) && y > 30 { 0 } else { 1500 });
    let planes = planes(&spec(DepthEncoding::Grey, 33, 25), (&holed).into()).unwrap();
    assert!(planes[3 * 33 * 25..].iter().all(|level| (level - 1.0).abs() < 1e-5));
}

#[test]
fn dead_input_is_seen_only_where_the_network_reads_it() {
    let mut spec = spec(DepthEncoding::Gradient, 32, 32);
    let no_depth = frame(64, 64, |x, y| if (x, y) == (5, 5) { 700 } else { 0 });
    let dark = ColorImage::from_fn(64, 64, |x, y| [((x * 7 + y * 3) % 4 * 5) as u8; 3].into());
    let dark = Frame::new(dark, DepthImage::from_fn(64, 64, |_, _| 900), Calibration::default());
    let dark = dark.unwrap();
    for (layout, alive) in [
        (Layout::Both, [false, false]),
        (Layout::Color, [true, false]),
        (Layout::Depth, [false, true]),
    ] {
        spec.layout = layout;
        assert_eq!([&no_depth, &dark].map(|frame| planes(&spec, frame.into()).is_some()), alive);
    }
}

#[test]
fn an_object_looks_the_same_whatever_is_behind_it_and_however_it_is_boxed() {
    let spec = InputSpec { target: Target::Object, ..spec(DepthEncoding::Gradient, 32, 32) };
    let inside = |x: usize, y: usize| (40..70).contains(&x) && (30..75).contains(&y);
    let scene =
        |wall: u16| frame(110, 105, |x, y| if inside(x, y) { 800 + x as u16 } else { wall });
    let tight = Rect { x0: 40, y0: 30, x1: 70, y1: 75 };
    let mask = Mask::from_fn(30, 45, |_, _| true);
    let (near, far) = (scene(900), scene(3000));
    let masked = planes(&spec, Subject::new(&near, tight, Some(&mask)).unwrap());
    assert!(masked.is_some());
    assert_eq!(masked, planes(&spec, (&far).into()));
}

proptest::proptest! {
    #[test]
    fn any_frame_gives_finite_inputs(
        (width, height) in (1usize..70, 1usize..70),
        (encoding, object, seed) in (0usize..5, proptest::bool::ANY, 0usize..1000),
    ) {
        use DepthEncoding::*;
        let mut spec = spec([Gradient, Jet, Normals, Grey, Metres][encoding], 24, 9);
        spec.target = if object { Target::Object } else { Target::Scene };
        let frame = frame(width, height, |x, y| ((x * seed + y * 31) % 7 * seed * 13) as u16);
        let planes = planes(&spec, (&frame).into()).unwrap_or_default();
        proptest::prop_assert!(planes.iter().all(|value| value.is_finite()));
    }
}
