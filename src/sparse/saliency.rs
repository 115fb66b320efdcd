//! The saliency map of Itti, Koch and Niebur (1998), with its scales brought down to small images.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};

use super::plane::{Plane, mean_of};

const LEVELS: usize = 6;
/// Each centre level is compared with the levels this much coarser.
const CENTRES: [usize; 3] = [0, 1, 2];
const SURROUNDS: [usize; 2] = [2, 3];
/// The level at which maps are added.
const SUM_LEVEL: usize = 2;

/// From 0 to 1 at each pixel of one grey plane, or of red, green and blue planes from 0 to 1.
pub(super) fn saliency(planes: &[Plane]) -> Plane {
    let grey = mean_of(planes);
    let intensity = pyramid(grey.clone());
    let size = (intensity[SUM_LEVEL].width(), intensity[SUM_LEVEL].height());
    let conspicuity = |levels: &[Plane]| {
        let contrast = |(centre, surround): (usize, usize)| {
            let surround =
                levels[centre + surround].resized(levels[centre].width(), levels[centre].height());
            let difference = promote(levels[centre].zip(&surround, |a, b| (a - b).abs()));
            (centre..SUM_LEVEL).fold(difference, |map, _| halved(&map)).resized(size.0, size.1)
        };
        let pairs =
            CENTRES.into_iter().flat_map(|centre| SURROUNDS.map(|surround| (centre, surround)));
        mean_of(&pairs.map(contrast).collect::<Vec<_>>())
    };
    let oriented = [0.0, 1.0, 2.0, 3.0].map(|turn| {
        promote(conspicuity(
            &intensity.iter().map(|level| gabor(level, turn * FRAC_PI_4)).collect::<Vec<_>>(),
        ))
    });
    let mut maps = vec![promote(conspicuity(&intensity)), promote(mean_of(&oriented))];
    if let [red, green, blue] = planes {
        // Hue is unreliable in the dark.
        let floor = grey.greatest() / 10.0;
        let hue = |plane: &Plane| {
            plane.zip(&grey, |value, grey| if grey > floor { value / grey } else { 0.0 })
        };
        let [r, g, b] = [red, green, blue].map(hue);
        let opponent = |combine: fn(f32, f32, f32) -> f32| {
            conspicuity(&pyramid(Plane::from_fn(r.width(), r.height(), |x, y| {
                combine(r[(x, y)], g[(x, y)], b[(x, y)])
            })))
        };
        let red_green =
            opponent(|r, g, b| (r - (g + b) / 2.0).max(0.0) - (g - (r + b) / 2.0).max(0.0));
        let blue_yellow =
            opponent(|r, g, b| (b - (r + g) / 2.0).max(0.0) - (r.min(g) - b).max(0.0));
        maps.push(promote(mean_of(&[red_green, blue_yellow])));
    }
    let sum = mean_of(&maps);
    let greatest = sum.greatest();
    sum.map(|value| if greatest > 0.0 { value / greatest } else { 1.0 })
        .resized(grey.width(), grey.height())
}

fn halved(plane: &Plane) -> Plane {
    const BINOMIAL: [f32; 3] = [0.25, 0.5, 0.25];
    plane
        .filtered(&BINOMIAL, &BINOMIAL)
        .resized(plane.width().div_ceil(2), plane.height().div_ceil(2))
}

fn pyramid(plane: Plane) -> Vec<Plane> {
    std::iter::successors(Some(plane), |plane| Some(halved(plane))).take(LEVELS).collect()
}

/// The energy of a complex Gabor filter with a period of four pixels, made of separable parts.
fn gabor(plane: &Plane, angle: f32) -> Plane {
    let waves = |frequency: f32| {
        let tap = |i: usize| {
            ((-(i as f32 - 4.0).powi(2) / 8.0).exp() / 5.0, frequency * (i as f32 - 4.0))
        };
        let taps: [_; 9] = std::array::from_fn(tap);
        (
            taps.map(|(envelope, phase)| envelope * phase.cos()),
            taps.map(|(envelope, phase)| envelope * phase.sin()),
        )
    };
    let ((cos_x, sin_x), (cos_y, sin_y)) =
        (waves(FRAC_PI_2 * angle.cos()), waves(FRAC_PI_2 * angle.sin()));
    let level = cos_x.iter().sum::<f32>() * cos_y.iter().sum::<f32>();
    let even = plane.filtered(&cos_x, &cos_y).zip(&plane.filtered(&sin_x, &sin_y), |a, b| a - b);
    let odd = plane.filtered(&sin_x, &cos_y).zip(&plane.filtered(&cos_x, &sin_y), |a, b| a + b);
    even.zip(plane, |even, value| even - level * value)
        .zip(&odd, |even, odd| (even * even + odd * odd).sqrt())
}

/// Itti's normalisation: scales a map to a peak of 1, and then by the square of how far that
/// stands above its other local maxima.
fn promote(map: Plane) -> Plane {
    let greatest = map.greatest();
    if greatest < 1e-4 {
        return map.map(|_| 0.0);
    }
    let (mut sum, mut count) = (0.0, 0.0f32);
    for (x, y) in (1..map.height() - 1).flat_map(|y| (1..map.width() - 1).map(move |x| (x, y))) {
        let value = map[(x, y)];
        let is_peak =
            || [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)].iter().all(|&at| map[at] < value);
        if value > greatest / 10.0 && value < greatest && is_peak() {
            (sum, count) = (sum + value / greatest, count + 1.0);
        }
    }
    let scale = (1.0 - sum / count.max(1.0)).powi(2) / greatest;
    map.map(|value| value * scale)
}
