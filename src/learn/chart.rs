//! Line charts as SVG.

use crate::files::OutputKind;

const OPENING: &str =
    "<svg xmlns='http://www.w3.org/2000/svg' width='530' height='340' viewBox='-70 -32 530 340'";
const COLOURS: [&str; 2] = ["#8a8f98", "#1f6fd0"];
/// The plot's size in pixels, without its margins.
const SIZE: [f64; 2] = [440.0, 260.0];

impl OutputKind {
    /// The loss curves of training.
    pub const CURVES: Self = Self {
        name: "a chart that Fathom drew",
        extensions: &["svg"],
        recognise: |_, start| start.starts_with(OPENING.as_bytes()),
    };
}

/// Up to two named lines, on axes that start at 0. The names are written unescaped.
pub(super) fn chart([across, up]: [&str; 2], lines: &[(&str, Vec<[f64; 2]>)]) -> String {
    let [(x_step, x_ticks), (y_step, y_ticks)] = [0, 1].map(|axis| {
        let values = lines.iter().flat_map(|(_, points)| points).map(|point| point[axis]);
        ticks(values.fold(0.0, f64::max))
    });
    let [width, height] = SIZE;
    let place = |[x, y]: [f64; 2]| {
        [x / (x_step * x_ticks) * width, height - y / (y_step * y_ticks) * height]
    };
    let mut svg = format!(
        "{OPENING} font-family='sans-serif' font-size='12' text-anchor='middle'>\
         <rect x='-70' y='-32' width='530' height='340' fill='white'/>\
         <text x='220' y='298'>{across}</text>\
         <text transform='translate(-54 130) rotate(-90)'>{up}</text>"
    );
    let values = |step: f64, ticks: f64| (0..=ticks as usize).map(move |tick| tick as f64 * step);
    for value in values(x_step, x_ticks) {
        let ([x, _], value) = (place([value, 0.0]), value as f32);
        svg += &format!(
            "<path d='M{x:.1} 0v{height}' stroke='#ddd'/><text x='{x:.1}' y='278'>{value}</text>"
        );
    }
    for value in values(y_step, y_ticks) {
        let ([_, y], value) = (place([0.0, value]), value as f32);
        svg += &format!(
            "<path d='M0 {y:.1}h{width}' stroke='#ddd'/><text x='-24' y='{y:.1}' dy='4'>{value}</text>"
        );
    }
    for (((name, points), colour), x) in lines.iter().zip(COLOURS).zip([150, 290]) {
        let (mut path, mut dots) = (String::new(), String::new());
        for [x, y] in points.iter().copied().map(place) {
            path += &format!("{x:.1},{y:.1} ");
            dots += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'/>");
        }
        svg += &format!(
            "<g fill='{colour}'><text x='{x}' y='-12' font-weight='bold'>{name}</text>{dots}\
             <polyline points='{path}' fill='none' stroke='{colour}' stroke-width='2'/></g>"
        );
    }
    svg + "</svg>\n"
}

/// A round step, and how many of them reach `most`.
fn ticks(most: f64) -> (f64, f64) {
    let most = if most > 0.0 { most } else { 1.0 };
    let unit = 10f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * unit * 6.0 >= most).unwrap_or(10.0);
    (step * unit, (most / (step * unit)).ceil())
}
