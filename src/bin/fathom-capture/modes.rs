//! Choosing the colour and depth modes nearest to those asked for.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub width: usize,
    pub height: usize,
    pub fps: usize,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} at {} Hz", self.width, self.height, self.fps)
    }
}

/// A USB 2 link carries about this many bytes of pixels a second, at two bytes a pixel.
const USB2_BYTES: usize = 38_000_000;

/// The pairs of a colour and a depth mode at one rate that the link carries, the best first.
/// Keeping the size counts for more than keeping the rate.
pub fn ranked(wanted: Mode, color: &[Mode], depth: &[Mode], usb2: bool) -> Vec<[Mode; 2]> {
    let apart = |a: usize, b: usize| (a as f32 / b as f32).ln().abs();
    let cost = |mode: &Mode| {
        2.0 * (apart(mode.width, wanted.width) + apart(mode.height, wanted.height))
            + apart(mode.fps, wanted.fps)
    };
    let bytes = |pair: &[Mode; 2]| {
        pair.iter().map(|mode| 2 * mode.width * mode.height * mode.fps).sum::<usize>()
    };
    let pairs = color.iter().flat_map(|&color| depth.iter().map(move |&depth| [color, depth]));
    let mut pairs: Vec<_> =
        pairs.filter(|p| p[0].fps == p[1].fps && (!usb2 || bytes(p) <= USB2_BYTES)).collect();
    pairs.sort_by(|a, b| (cost(&a[0]) + cost(&a[1])).total_cmp(&(cost(&b[0]) + cost(&b[1]))));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_gets_the_nearest_mode_that_it_carries() {
        let mode = |(width, height, fps)| Mode { width, height, fps };
        let color =
            [(1280, 720, 30), (1280, 720, 6), (640, 480, 30), (640, 480, 15), (424, 240, 30)]
                .map(mode);
        let depth = [(1280, 720, 30), (1280, 720, 6), (640, 480, 15), (480, 270, 30)].map(mode);
        assert_eq!(ranked(color[0], &color, &depth, false)[0], [color[0], depth[0]]);
        assert_eq!(ranked(color[0], &color, &depth, true)[0], [color[1], depth[1]]);
        assert_eq!(ranked(color[2], &color, &depth, true)[0], [color[3], depth[2]]);
    }
}
