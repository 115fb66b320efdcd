//! A result as one line of JSON.

use std::time::Duration;

use serde::Serialize;

use crate::Prediction;
use crate::frame::Rect;
use crate::runtime::{Object, Recognition};

#[derive(Serialize)]
struct Line<'a> {
    frame: u64,
    name: Option<&'a str>,
    stamp_ns: u64,
    latency_ms: f32,
    scene: Option<Label<'a>>,
    objects: Vec<ObjectEntry<'a>>,
}

#[derive(Serialize)]
struct Label<'a> {
    label: Option<&'a str>,
    confidence: f32,
    label_age_ms: u64,
}

#[derive(Serialize)]
struct ObjectEntry<'a> {
    id: u64,
    #[serde(flatten)]
    label: Label<'a>,
    #[serde(rename = "box")]
    rect: Rect,
    position_m: [f32; 3],
    orientation: [f32; 4],
    size_m: [f32; 3],
}

/// The line that `fathom run --json` prints, without its newline.
pub fn json_line(result: &Recognition) -> String {
    let line = Line {
        frame: result.index,
        name: result.frame.name.as_deref(),
        stamp_ns: result.frame.stamp_ns,
        latency_ms: (result.latency.as_secs_f32() * 1e5).round() / 100.0,
        scene: result.scene.as_ref().map(|scene| label(&scene.prediction, scene.label_age)),
        objects: result.objects.iter().map(entry).collect(),
    };
    serde_json::to_string(&line).expect("a line is plain data")
}

fn label(prediction: &Prediction, age: Duration) -> Label<'_> {
    Label {
        label: prediction.label.as_deref(),
        confidence: rounded(prediction.confidence),
        label_age_ms: age.as_millis() as u64,
    }
}

fn entry(object: &Object) -> ObjectEntry<'_> {
    ObjectEntry {
        id: object.id,
        label: label(&object.prediction, object.label_age),
        rect: object.found.rect,
        position_m: object.found.position_m.map(rounded),
        orientation: object.found.orientation.map(rounded),
        size_m: object.found.size_m.map(rounded),
    }
}

/// To four decimals, with no negative zero.
fn rounded(value: f32) -> f32 {
    (value * 1e4).round() / 1e4 + 0.0
}
