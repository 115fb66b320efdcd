//! Holding a run's labels and positions to a scenario's, or to the workstation's.

use std::collections::BTreeMap;

use glam::Vec3;

use super::Check;
use super::scenario::{ExpectedObject, ExpectedScene, Parity, Share};
use super::transcript::{Line, Named, Placed, Transcript};

impl Named {
    fn word(&self) -> &str {
        self.label.as_deref().unwrap_or("unknown")
    }
}

fn place(at: Vec3) -> String {
    format!("[{:.3}, {:.3}, {:.3}]", at.x, at.y, at.z)
}

/// Passes where `holds` in enough of the results. A failure says what the first miss had instead.
fn in_share(
    name: &str,
    Share(share): Share,
    lines: &[Line],
    holds: impl Fn(&Line) -> bool,
    instead: impl Fn(&Line) -> String,
) -> Check {
    let (count, all) = (lines.iter().filter(|line| holds(line)).count(), lines.len());
    let passed = all > 0 && count as f64 / all as f64 >= share;
    let mut detail = format!("in {count} of {all} results; expected {:.0}%", 100.0 * share);
    if let Some(miss) = lines.iter().find(|line| !passed && !holds(line)) {
        detail += &format!(". In frame {}, {}", miss.frame, instead(miss));
    }
    Check::new(name, passed, detail)
}

pub(super) fn scene(expected: &ExpectedScene, lines: &[Line]) -> Check {
    let label = |line: &Line| line.scene.as_ref().and_then(|scene| scene.label.clone());
    let holds =
        |line: &Line| label(line).is_some_and(|l| expected.label.as_ref().is_none_or(|e| *e == l));
    let name = format!("the scene is {}", expected.label.as_deref().unwrap_or("named"));
    let instead =
        |line: &Line| format!("it is {}", line.scene.as_ref().map_or("not asked for", Named::word));
    in_share(&name, expected.share, lines, holds, instead)
}

pub(super) fn object(expected: &ExpectedObject, lines: &[Line]) -> Check {
    let ExpectedObject { label, position_m, within_m, share } = expected;
    let (what, at) = (label.as_deref().unwrap_or("an object"), position_m.map(Vec3::from));
    let name = at.map_or(format!("{what} is seen"), |at| {
        format!("{what} is within {within_m} m of {}", place(at))
    });
    let distance_m = |object: &Placed| at.map_or(0.0, |at| at.distance(object.position_m));
    let is_named = |object: &&Placed| label.is_none() || object.named.label == *label;
    let holds =
        |line: &Line| line.objects.iter().filter(is_named).any(|o| distance_m(o) <= *within_m);
    let instead = |line: &Line| {
        let named = line.objects.iter().filter(is_named);
        match named.min_by(|a, b| distance_m(a).total_cmp(&distance_m(b))) {
            Some(nearest) => {
                let (at, off_m) = (place(nearest.position_m), distance_m(nearest));
                format!("the nearest is at {at}, {off_m:.3} m away")
            }
            None => format!("the objects are: {}", inventory(line)),
        }
    };
    in_share(&name, *share, lines, holds, instead)
}

fn inventory(line: &Line) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    line.objects.iter().for_each(|object| *counts.entry(object.named.word()).or_default() += 1);
    let words: Vec<_> = counts.iter().map(|(label, count)| format!("{count} {label}")).collect();
    if words.is_empty() { "none".into() } else { words.join(", ") }
}

/// The worst difference of one kind, and where it was.
#[derive(Default)]
struct Worst(f32, String);

impl Worst {
    fn note(&mut self, difference: f32, place: impl Fn() -> String) {
        if difference > self.0 {
            *self = Self(difference, format!(", for {}", place()));
        }
    }

    fn check(self, name: &str, limit: f32, unit: &str) -> Check {
        let Self(worst, place) = self;
        let detail =
            format!("they differ by {worst:.4}{unit} at most{place}; expected {limit}{unit}");
        Check::new(name, worst <= limit, detail)
    }
}

pub(super) fn parity(limits: &Parity, lines: &[Line], reference: &Transcript) -> Vec<Check> {
    let fail = |problem: String| vec![Check::new("the workstation's labels", false, problem)];
    if let Some(trouble) = &reference.trouble {
        return fail(format!("its own run failed: {trouble}"));
    } else if lines.len() != reference.lines.len() {
        return fail(format!(
            "it has {} results, and the target {}",
            reference.lines.len(),
            lines.len()
        ));
    }
    let mut compared = 0;
    let (mut labels, mut position, mut confidence) = (0, Worst::default(), Worst::default());
    for (theirs, ours) in lines.iter().zip(&reference.lines) {
        let frame = ours.frame;
        if theirs.objects.len() != ours.objects.len() {
            let [ours, theirs] = [ours, theirs].map(inventory);
            return fail(format!("in frame {frame} it has {ours}, and the target {theirs}"));
        }
        let scenes = ours.scene.iter().zip(&theirs.scene);
        let mut pairs: Vec<_> =
            scenes.map(|(ours, theirs)| ("the scene".into(), ours, theirs)).collect();
        let mut unmatched: Vec<_> = theirs.objects.iter().collect();
        for object in &ours.objects {
            let off_m = |other: &Placed| other.position_m.distance(object.position_m);
            unmatched.sort_by(|a, b| off_m(b).total_cmp(&off_m(a)));
            let Some(nearest) = unmatched.pop() else { continue };
            let what = format!("the object at {}", place(object.position_m));
            position.note(off_m(nearest), || format!("{what} in frame {frame}"));
            pairs.push((what, &object.named, &nearest.named));
        }
        compared += pairs.len();
        for (what, ours, theirs) in pairs {
            if ours.label != theirs.label {
                let [ours, theirs] = [ours, theirs].map(Named::word);
                return fail(format!(
                    "in frame {frame} it calls {what} {ours}, and the target {theirs}"
                ));
            }
            labels += usize::from(ours.label.is_some());
            confidence.note((ours.confidence - theirs.confidence).abs(), || {
                format!("{what} in frame {frame}")
            });
        }
    }
    if compared == 0 {
        return fail("there is no scene and no object to compare".into());
    }
    vec![
        Check::new("the workstation's labels", true, format!("all {labels} are the same")),
        position.check("the workstation's positions", limits.position_m, " m"),
        confidence.check("the workstation's confidences", limits.confidence, ""),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::Status;
    use super::*;

    fn run(scene: &str, objects: &[(&str, f32, f32)]) -> Transcript {
        let object = |&(label, confidence, x): &(&str, f32, f32)| json!({"label": label, "confidence": confidence, "position_m": [x, 0, 1]});
        let line = json!({
            "frame": 7, "stamp_ns": 0, "latency_ms": 1, "scene": {"label": scene, "confidence": 0.5},
            "objects": objects.iter().map(object).collect::<Vec<_>>(),
        });
        let mut run = Transcript::default();
        run.add(line.to_string());
        run
    }

    #[test]
    fn parity_ignores_the_order_of_objects_and_names_each_other_difference() {
        let (mug, cap) = (("mug", 0.9, 0.1), ("cap", 0.8, 0.4));
        let failure = |target: Transcript| {
            let limits = Parity { position_m: 0.01, confidence: 0.1 };
            let checks = parity(&limits, &target.lines, &run("office", &[mug, cap]));
            checks
                .into_iter()
                .find(|check| check.status == Status::Failed)
                .map(|check| check.detail)
        };
        assert_eq!(failure(run("office", &[("cap", 0.75, 0.405), mug])), None);
        let cases = [
            (
                run("kitchen", &[mug, cap]),
                "frame 7 it calls the scene office, and the target kitchen",
            ),
            (run("office", &[mug]), "it has 1 cap, 1 mug, and the target 1 mug"),
            (run("office", &[("cap", 0.9, 0.1), ("mug", 0.8, 0.4)]), "[0.100, 0.000, 1.000] mug"),
            (
                run("office", &[mug, ("cap", 0.8, 0.42)]),
                "0.0200 m at most, for the object at [0.400",
            ),
            (run("office", &[mug, ("cap", 0.6, 0.4)]), "0.2000 at most"),
            (Transcript::default(), "1 results, and the target 0"),
        ];
        for (target, words) in cases {
            let detail = failure(target).unwrap_or_default();
            assert!(detail.contains(words), "{detail:?} should say {words:?}");
        }
    }
}
