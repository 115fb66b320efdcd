//! A result as lines for a person.

use std::fmt::Write;

use crate::Prediction;
use crate::runtime::Recognition;

/// `text` with its control characters spelt out, so that it cannot steer a terminal.
pub fn plain(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

pub(super) fn caption(prediction: &Prediction) -> String {
    match &prediction.label {
        Some(label) => format!("{} {:.0}%", plain(label), 100.0 * prediction.confidence),
        None => "unknown".into(),
    }
}

/// A line for the frame and one for each object, without the last newline.
pub fn readable(result: &Recognition) -> String {
    let mut text = format!("frame {}", result.index);
    text.extend(result.frame.name.iter().map(|name| format!("  {}", plain(name))));
    text.extend(
        result.scene.iter().map(|scene| format!("  scene: {}", caption(&scene.prediction))),
    );
    let _ = write!(text, "  ({:.1} ms)", result.latency.as_secs_f64() * 1e3);
    for object in &result.objects {
        let [x, y, z] = object.found.position_m;
        let [length, width, height] = object.found.size_m.map(|side| 100.0 * side);
        let _ = write!(
            text,
            "\n  #{:<3} {:<20} at x {x:+.2} y {y:+.2} z {z:.2} m, {length:.0} x {width:.0} x {height:.0} cm",
            object.id,
            caption(&object.prediction),
        );
    }
    text
}
