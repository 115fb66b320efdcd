//! A cue's first-layer signals: one for each position of a 136x136 grid.

use std::ops::Range;

use faer::MatRef;

use super::plane::{Plane, mean_of};
use crate::frame::Image;

const WINDOW: usize = 9;
/// The side of a normalised, zero-padded image.
const PADDED: usize = 143;
pub(super) const PATCH: usize = 8;
/// The side of the grid of signals.
pub(super) const GRID: usize = PADDED - PATCH + 1;

pub(super) enum Signals {
    /// Normalised planes, whose 8x8 patches are the signals.
    Patches(Vec<Plane>),
    /// One vector a point, and for each position its point and its normalisation.
    Points { vectors: Vec<f32>, length: usize, places: Image<Place> },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    point: u32,
    mean: f32,
    /// 0 in the padding.
    gain: f32,
}

/// Where the pixels of an image land once its valid part is centred in the padding.
#[derive(Clone, Copy)]
pub(super) struct Padding([usize; 2]);

impl Padding {
    pub fn of<P: Copy>(image: &Image<P>) -> Self {
        Self([image.width(), image.height()])
    }

    /// The pixel at a place in the padded image, if it is one that has a whole window around it.
    fn source(self, x: usize, y: usize) -> Option<(usize, usize)> {
        let back = |at: usize, side: usize| {
            let valid = side.saturating_sub(WINDOW - 1).clamp(1, PADDED);
            let inside = at.checked_sub((PADDED - valid) / 2).filter(|&inside| inside < valid)?;
            Some(inside + (side - valid) / 2)
        };
        back(x, self.0[0]).zip(back(y, self.0[1]))
    }

    /// `value` at the pixel in the middle of each position's patch; the default in the padding.
    pub fn on_grid<T: Copy + Default>(self, value: impl Fn((usize, usize)) -> T) -> Image<T> {
        Image::from_fn(GRID, GRID, |x, y| {
            self.source(x + PATCH / 2, y + PATCH / 2).map(&value).unwrap_or_default()
        })
    }
}

/// The mean in each pixel's window, and one over the larger of the window's deviation and the whole
/// image's, from each pixel's mean and mean square over its channels.
fn contrast(means: &Plane, squares: &Plane) -> (Plane, Plane) {
    const BOX: [f32; WINDOW] = [1.0 / WINDOW as f32; WINDOW];
    let overall = |plane: &Plane| {
        plane.pixels().iter().map(|&v| f64::from(v)).sum::<f64>() / plane.pixels().len() as f64
    };
    let variance = ((overall(squares) - overall(means).powi(2)) as f32).max(1e-8);
    let local = means.filtered(&BOX, &BOX);
    let gains = squares
        .filtered(&BOX, &BOX)
        .zip(&local, |square, mean| (square - mean * mean).max(variance).sqrt().recip());
    (local, gains)
}

impl Signals {
    /// Each group of planes is normalised together, and apart from the others.
    pub fn of_images(groups: &[&[Plane]]) -> Self {
        let channels: usize = groups.iter().map(|group| group.len()).sum();
        let scale = ((channels * PATCH * PATCH) as f32).sqrt().recip();
        let normalised = |group: &&[Plane]| {
            let squares: Vec<_> =
                group.iter().map(|plane| plane.map(|value| value * value)).collect();
            let (means, gains) = contrast(&mean_of(group), &mean_of(&squares));
            let padded = |plane: &Plane| {
                let value = |at| (plane[at] - means[at]) * gains[at] * scale;
                Plane::from_fn(PADDED, PADDED, |x, y| {
                    Padding::of(plane).source(x, y).map_or(0.0, value)
                })
            };
            group.iter().map(padded).collect::<Vec<_>>()
        };
        Self::Patches(groups.iter().flat_map(normalised).collect())
    }

    /// `nearest` says which of `vectors`, each of `length`, each pixel takes.
    pub fn of_points(vectors: Vec<f32>, length: usize, nearest: &Image<u32>) -> Self {
        let [means, squares] = [1, 2].map(|power| {
            let moment = |vector: &[f32]| {
                vector.iter().map(|&v| if power == 1 { v } else { v * v }).sum::<f32>()
                    / length as f32
            };
            let moments: Vec<_> = vectors.chunks(length).map(moment).collect();
            Plane::from_fn(nearest.width(), nearest.height(), |x, y| {
                moments[nearest[(x, y)] as usize]
            })
        });
        let ((means, gains), scale) = (contrast(&means, &squares), (length as f32).sqrt().recip());
        let places = Padding::of(nearest).on_grid(|at| Place {
            point: nearest[at],
            mean: means[at],
            gain: gains[at] * scale,
        });
        Self::Points { vectors, length, places }
    }

    /// The length of a signal.
    pub fn length(&self) -> usize {
        match self {
            Self::Patches(planes) => planes.len() * PATCH * PATCH,
            Self::Points { length, .. } => *length,
        }
    }

    /// The signals of some rows of the grid, one a row of the matrix.
    pub fn band<'a>(&self, rows: Range<usize>, buffer: &'a mut Vec<f32>) -> MatRef<'a, f32> {
        let (count, length) = (rows.len() * GRID, self.length());
        buffer.clear();
        match self {
            Self::Patches(planes) => {
                for element in 0..length {
                    let (plane, dy, dx) = (
                        &planes[element / (PATCH * PATCH)],
                        element / PATCH % PATCH,
                        element % PATCH,
                    );
                    rows.clone()
                        .for_each(|y| buffer.extend_from_slice(&plane.row(y + dy)[dx..][..GRID]));
                }
                MatRef::from_column_major_slice(buffer, count, length)
            }
            Self::Points { vectors, places, .. } => {
                for Place { point, mean, gain } in &places.pixels()[rows.start * GRID..][..count] {
                    buffer.extend(
                        vectors[*point as usize * length..][..length]
                            .iter()
                            .map(|value| (value - mean) * gain),
                    );
                }
                MatRef::from_row_major_slice(buffer, count, length)
            }
        }
    }
}

/// For each pixel of an image, the nearest of `seeds`, by two sweeps that pass on good guesses.
pub(super) fn nearest_seeds(seeds: &[[f32; 2]], width: usize, height: usize) -> Image<u32> {
    let distance = |seed: u32, x: usize, y: usize| {
        seeds
            .get(seed as usize)
            .map_or(f32::MAX, |[u, v]| (u - x as f32).powi(2) + (v - y as f32).powi(2))
    };
    let mut nearest = Image::from_fn(width, height, |_, _| u32::MAX);
    let offer = |nearest: &mut Image<u32>, seed: u32, x: usize, y: usize| {
        if distance(seed, x, y) < distance(nearest[(x, y)], x, y) {
            nearest[(x, y)] = seed;
        }
    };
    for (seed, [u, v]) in (0..).zip(seeds) {
        offer(
            &mut nearest,
            seed,
            ((u + 0.5) as usize).min(width - 1),
            ((v + 0.5) as usize).min(height - 1),
        );
    }
    for (y, before) in
        (0..height).map(|y| (y, y.max(1) - 1)).chain((0..height - 1).rev().map(|y| (y, y + 1)))
    {
        let rightward = (0..width).map(|x| (x, x.max(1) - 1));
        for (x, beside) in rightward.chain((0..width - 1).rev().map(|x| (x, x + 1))) {
            for seed in [nearest[(x, before)], nearest[(beside, y)]] {
                offer(&mut nearest, seed, x, y);
            }
        }
    }
    nearest
}
