//! Ids and labels over time, against the simulator's ground truth.

use std::collections::BTreeSet;
use std::time::Duration;

use fathom::dataset::Dataset;
use fathom::frame::ColorImage;
use fathom::source::sim::{Kind, Object, Sim, View};
use fathom::{Classifier, Frame, Model, Objects, Pipeline, Recognition, Threads};

fn pipeline() -> Pipeline {
    let examples = Dataset::simulated(&Kind::ALL, 8, 1000, Threads::CURRENT_POOL);
    let model = Model::load("object", &Default::default()).unwrap();
    let objects = Classifier::teach(model, &examples, Default::default()).unwrap();
    Pipeline::new(Some(Classifier::scenes("scene").unwrap()), Objects::Name(objects)).unwrap()
}

fn labels(result: &Recognition) -> Vec<Option<&str>> {
    result.objects.iter().map(|object| object.prediction.label.as_deref()).collect()
}

#[test]
fn ids_hold_while_the_camera_goes_round_in_large_steps_and_an_object_hides() {
    for seed in 0..3 {
        let (mut pipeline, mut pairs) =
            (Pipeline::new(None, Objects::Find).unwrap(), BTreeSet::new());
        for step in 0..14 {
            let mut view = View::default();
            (view.azimuth_rad, view.elevation_rad) = (0.15 * step as f32, 0.8);
            let mut sim = Sim::new(seed).with_view(view);
            sim.objects_mut().truncate(if (5..8).contains(&step) { 5 } else { 6 });
            let (frame, truths) = sim.render(step);
            for object in pipeline.recognise(frame).unwrap().objects {
                let truth = truths
                    .iter()
                    .find(|truth| truth.visible > 0.9 && truth.rect.iou(object.found.rect) > 0.6);
                pairs.extend(truth.map(|truth| (truth.id, object.id)));
            }
        }
        let ids: BTreeSet<_> = pairs.iter().map(|(_, id)| id).collect();
        assert_eq!((pairs.len(), ids.len()), (6, 6), "seed {seed}: {pairs:?}");
    }
}

#[test]
fn steady_labels_are_reused_and_refreshed_and_say_how_old_they_are() {
    let (mut pipeline, sim) = (pipeline(), Sim::new(0));
    let results: Vec<_> =
        (0..60).map(|index| pipeline.recognise(sim.render(index).0).unwrap()).collect();
    let objects: Vec<_> =
        results.iter().flat_map(|result| &result.objects).map(|o| o.label_age).collect();
    let scenes: Vec<_> =
        results.iter().map(|result| result.scene.as_ref().unwrap().label_age).collect();
    for (ages, longest_ms) in [(objects, 300), (scenes, 700)] {
        assert!(ages.iter().filter(|age| age.is_zero()).count() < ages.len() / 10);
        // One that is outvoted grows older, so only some need have been confirmed of late.
        let late = &ages[ages.len() * 2 / 3..];
        assert!(
            ages[0].is_zero() && late.iter().any(|age| *age < Duration::from_millis(longest_ms))
        );
    }
}

#[test]
fn a_swapped_object_and_a_dead_frame_are_answered_afresh() {
    let mut pipeline = pipeline();
    let alone = |kind, index| Sim::with_objects(4, [Object::new(kind, 1)]).render(index).0;
    for index in 0..12 {
        assert_eq!(
            labels(&pipeline.recognise(alone(Kind::Bottle, index)).unwrap()),
            [Some("bottle")]
        );
    }
    assert_eq!(labels(&pipeline.recognise(alone(Kind::Bowl, 12)).unwrap()), [Some("bowl")]);
    let lit = alone(Kind::Bowl, 13);
    let black = ColorImage::from_fn(640, 480, |_, _| [0; 3].into());
    let mut dark = Frame::new(black, lit.depth().clone(), lit.calibration).unwrap();
    dark.stamp_ns = lit.stamp_ns;
    let result = pipeline.recognise(dark).unwrap();
    assert!(labels(&result) == [None] && result.scene.unwrap().prediction.label.is_none());
}

#[test]
fn frames_with_no_stamps_are_tracked_as_at_30_hz() {
    let sim = Sim::new(0);
    let run = |stamped: bool| {
        let mut pipeline = pipeline();
        let answer = |index| {
            let mut frame = sim.render(index).0;
            frame.stamp_ns = if stamped { index * 33_333_333 } else { 0 };
            let objects = pipeline.recognise(frame).unwrap().objects.into_iter();
            Vec::from_iter(
                objects.map(|object| (object.id, object.prediction.label, object.label_age)),
            )
        };
        Vec::from_iter((0..12).map(answer))
    };
    let unstamped = run(false);
    assert!(unstamped == run(true) && unstamped[5].iter().any(|(.., age)| !age.is_zero()));
}
