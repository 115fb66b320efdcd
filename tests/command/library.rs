//! What a program of one's own can bring to the library: arrays, a finder and an output.

use std::error::Error as _;
use std::sync::mpsc::{Receiver, Sender, channel};

use fathom::frame::{Calibration, Camera, DepthScale, Intrinsics, Mask, Rect};
use fathom::geometry::{Finder, FinderSettings, MAX_OBJECTS, ObjectFinder, Plane, Segment};
use fathom::ndarray::{Array2, Array3, ShapeBuilder, arr0, s};
use fathom::output::{Output, Outputs};
use fathom::source::sim::Sim;
use fathom::source::{self, SourceOptions};
use fathom::{
    Error, ErrorKind, Frame, Model, Objects, Pipeline, Recognition, Result, Threads, Workers,
};

use crate::support::table;

/// Gives the same segments for every frame.
struct Given(Vec<Segment>);

impl ObjectFinder for Given {
    fn segment(&mut self, _: &Frame, _: &Camera, _: Threads) -> Result<Vec<Segment>> {
        Ok(self.0.clone())
    }
}

fn found_by(segments: Vec<Segment>, frame: Frame) -> Result<Recognition> {
    Pipeline::new(None, Objects::Find)?.with_object_finder(Given(segments)).recognise(frame)
}

fn filled(x0: usize, y0: usize, width: usize, height: usize) -> Segment {
    let rect = Rect { x0, y0, x1: x0 + width, y1: y0 + height };
    Segment::new(rect, Mask::from_fn(width, height, |_, _| true)).unwrap()
}

/// A card 10 cm wide and 20 cm high, 50 cm away, with a rim of flying pixels, before a wall. Its
/// centre is 5 cm to the right. The top left corner of the image has no depth.
fn card() -> Frame {
    let mut depth = Array2::from_elem((480, 640), 1500);
    for (rim, z) in (0..=18).rev().map(|rim| (rim, 500 + 50 * rim as u16)) {
        depth.slice_mut(s![140 - rim..340 + rim, 320 - rim..420 + rim]).fill(z);
    }
    depth.slice_mut(s![..50, ..50]).fill(0);
    let intrinsics = Some(Intrinsics::new(500.0, 500.0, 319.5, 239.5).unwrap());
    let calibration = Calibration { intrinsics, depth_scale: Some(DepthScale::MILLIMETRES) };
    Frame::from_arrays(Array3::zeros((480, 640, 3)).view(), depth.view(), calibration).unwrap()
}

#[track_caller]
fn assert_near(found: [f32; 3], expected: [f32; 3], within_m: f32) {
    assert!((0..3).all(|i| (found[i] - expected[i]).abs() < within_m), "{found:?} {expected:?}");
}

#[test]
fn a_mask_in_mid_air_gets_the_box_of_its_own_points() {
    // The mask is too large, and takes in the rim and some of the wall.
    let loose = filled(295, 115, 150, 250);
    let floor = Plane { normal: glam::Vec3::NEG_Y, offset_m: 0.4 };
    let segments = vec![loose.clone(), filled(0, 0, 40, 40), loose.standing_on(floor)];
    let result = found_by(segments, card()).unwrap();
    let [held, standing] = [0, 1].map(|index| &result.objects[index].found);
    assert_eq!((result.objects.len(), held.plane, standing.plane), (2, None, Some(floor)));
    assert_near(held.position_m, [0.05, 0.0, 0.5], 0.004);
    assert_near(held.size_m, [0.1, 0.0, 0.2], 0.006);
    assert_near(standing.position_m, [0.05, 0.15, 0.5], 0.004);
    assert_near(standing.size_m, [0.1, 0.0, 0.5], 0.006);
}

#[test]
fn true_masks_are_placed_where_the_simulator_has_them() {
    let sim = Sim::new(3);
    let (frame, truths) = sim.render(0);
    let depth_found = Finder::new(Default::default()).unwrap().find(frame.depth(), &sim.camera());
    let up = depth_found[0].plane.map(|plane| plane.normal);
    let segments = truths.iter().map(|truth| Segment::new(truth.rect, truth.mask.clone()).unwrap());
    let pipeline = Pipeline::new(None, Objects::Find).unwrap();
    let pipeline = pipeline.with_object_finder(Given(segments.collect()));
    let mut pipeline = pipeline.with_finder(FinderSettings::default().with_up(up)).unwrap();
    let result = pipeline.recognise(frame).unwrap();
    assert_eq!(result.objects.len(), truths.len());
    for (object, truth) in result.objects.iter().zip(&truths) {
        assert_near(object.found.position_m, truth.position_m, 0.03);
        assert!((object.found.size_m[2] - truth.size_m[2]).abs() < 0.03, "{:?}", truth.kind);
        let whole = result.mask(object);
        let again = Segment::from_array(whole.view()).unwrap().unwrap();
        assert_eq!((again.rect(), again.mask()), (truth.rect, &truth.mask));
    }
}

#[test]
fn a_finder_cannot_break_the_pipeline() {
    let many = vec![filled(330, 150, 20, 20); 3 * MAX_OBJECTS];
    assert_eq!(found_by(many, card()).unwrap().objects.len(), MAX_OBJECTS);
    let outside = found_by(vec![filled(630, 0, 20, 20)], card()).unwrap_err();
    assert_eq!(outside.kind(), ErrorKind::Frame);
    // Its objects do not vouch for the depth unit.
    let mut frame = table();
    frame.calibration.depth_scale = Some(DepthScale::new(100.0).unwrap());
    let wrong_unit = found_by(vec![filled(300, 200, 40, 40)], frame).unwrap_err();
    assert_eq!(wrong_unit.kind(), ErrorKind::Miscalibrated);
}

#[test]
fn arrays_of_any_strides_make_the_same_frame_and_answers_come_back_as_arrays() {
    let frame = table();
    let (color, depth) = (frame.color().channels(), frame.depth().view());
    let mut planar = Array3::zeros((3, 480, 640)).permuted_axes([1, 2, 0]);
    let mut by_columns = Array2::zeros((480, 640).f());
    planar.assign(&color);
    by_columns.assign(&depth);
    let from = |color, depth| Frame::from_arrays(color, depth, frame.calibration);
    assert_eq!(from(color, depth).unwrap(), frame);
    assert_eq!(from(planar.view(), by_columns.view()).unwrap(), frame);
    let two_channels = from(color.slice_move(s![.., .., ..2]), depth).unwrap_err();
    assert!(two_channels.message().contains("[480, 640, 2]") && two_channels.hint().is_some());
    let one = arr0(1);
    assert!(from(color, one.broadcast((1 << 30, 1 << 30)).unwrap()).is_err());

    let model = Model::load("scene", &Default::default()).unwrap();
    let answer = model.answer(&(&frame).into(), Threads::ONE).unwrap().unwrap();
    assert!((answer.embedding().dot(&answer.embedding()) - 1.0).abs() < 1e-3);
    assert!((answer.scores().sum() - 1.0).abs() < 1e-3);
}

#[test]
fn an_error_has_its_kind_its_source_and_its_hint_apart() {
    let missing = fathom::files::read_text("no-such.toml".as_ref()).unwrap_err();
    let cause = missing.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!((missing.kind(), cause.kind()), (ErrorKind::Io, std::io::ErrorKind::NotFound));
    assert_eq!(missing.path(), Some("no-such.toml".as_ref()));

    let mut frame = table();
    frame.calibration.depth_scale = None;
    let error = Pipeline::new(None, Objects::Find).unwrap().recognise(frame).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Uncalibrated);
    assert_eq!(error.message(), "this frame: finding objects needs the camera's calibration");
    assert!(error.hint().unwrap().starts_with("pass `depth_scale = "));
    assert_eq!(error.to_string(), format!("{}; {}", error.message(), error.hint().unwrap()));
}

/// Takes nothing until its gate's sender is dropped, and then reports each index, and the end.
struct Gated {
    gate: Receiver<()>,
    seen: Sender<Option<u64>>,
}

impl Output for Gated {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        let _ = self.gate.recv();
        self.seen.send(Some(result.index)).map_err(Error::other)
    }

    fn finish(&mut self) -> Result<()> {
        self.seen.send(None).map_err(Error::other)
    }
}

fn run_on(threads: usize, realtime: bool) -> (fathom::runtime::Results, Outputs) {
    let mut options = SourceOptions::default();
    (options.workers, options.realtime) = (Workers::new(threads).unwrap(), realtime);
    let pipeline =
        Pipeline::new(None, Objects::Find).unwrap().with_workers(options.workers.clone());
    let results = pipeline.run(source::open("sim", &options).unwrap());
    let outputs = Outputs::new(results.health(), options.stop);
    (results, outputs)
}

#[test]
fn an_output_that_stalls_holds_up_no_live_frame_and_misses_none_of_a_replay() {
    for (threads, live) in [1, 2, 4].into_iter().flat_map(|n| [(n, true), (n, false)]) {
        let ((open, gate), (seen, indices)) = (channel(), channel());
        let (results, mut outputs) = run_on(threads, live);
        outputs.add(Gated { gate, seen }).unwrap();
        // In a replay the gate must open, once the queue behind it is full.
        let (health, mut open) = (results.health(), Some(open));
        for result in results.take(24).map(Result::unwrap) {
            open.take_if(|_| !live && result.index == 16);
            outputs.write(&result).unwrap();
        }
        drop(open);
        outputs.finish().unwrap();
        let (indices, lost) = (Vec::from_iter(indices), health.report().lost_lines);
        assert_eq!((lost > 0, indices.len() as u64), (live, 25 - lost));
        assert_eq!(indices[indices.len() - 2..], [Some(23), None]);
    }
}

#[test]
fn an_output_that_fails_or_panics_is_an_error() {
    struct Broken(fn() -> Result<()>);
    impl Output for Broken {
        fn write(&mut self, _: &Recognition) -> Result<()> {
            self.0()
        }
    }
    let fails = Broken(|| Err(Error::other("the arm is off")));
    for (output, words) in [(fails, "the arm is off"), (Broken(|| panic!()), "an output panicked")]
    {
        let (mut results, mut outputs) = run_on(1, false);
        outputs.add(output).unwrap();
        outputs.write(&results.next().unwrap().unwrap()).unwrap();
        assert_eq!(outputs.finish().unwrap_err().message(), words);
    }
}
