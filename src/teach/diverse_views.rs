//! Keeping the few views, of many, that differ most.

use crate::dataset::View;

/// A view is compared as this many cells, squared.
const SIDE: usize = 12;
/// Views whose cells differ by less than this many levels, on average, are the same view.
const SAME_LEVELS: f32 = 2.5;

pub(super) struct DiverseViews {
    most: usize,
    /// In the order in which they came.
    kept: Vec<Kept>,
}

struct Kept {
    view: View,
    sketch: Vec<f32>,
    /// The distance to each view before it.
    distances: Vec<f32>,
}

impl DiverseViews {
    pub fn new(most: usize) -> Self {
        Self { most, kept: Vec::new() }
    }

    /// Keeps `view` if it is new. When there are too many, the later of the closest two goes.
    pub fn offer(&mut self, view: View) {
        let sketch = sketch(&view);
        let distance = |kept: &Kept| {
            let apart = kept.sketch.iter().zip(&sketch).map(|(a, b)| (a - b).abs());
            apart.sum::<f32>() / sketch.len() as f32
        };
        let distances: Vec<_> = self.kept.iter().map(distance).collect();
        if distances.iter().any(|&distance| distance < SAME_LEVELS) {
            return;
        }
        self.kept.push(Kept { view, sketch, distances });
        if self.kept.len() > self.most {
            let nearest = |index: &usize| {
                self.kept[*index].distances.iter().copied().fold(f32::MAX, f32::min)
            };
            let spare = (1..self.kept.len()).min_by(|a, b| nearest(a).total_cmp(&nearest(b)));
            let spare = spare.unwrap_or_default();
            self.kept.remove(spare);
            self.kept[spare..].iter_mut().for_each(|later| _ = later.distances.remove(spare));
        }
    }

    pub fn len(&self) -> usize {
        self.kept.len()
    }

    pub fn into_views(self) -> Vec<View> {
        self.kept.into_iter().map(|kept| kept.view).collect()
    }
}

/// Each cell's mean colour, and its share of the mask.
fn sketch(view: &View) -> Vec<f32> {
    const SAMPLES: usize = 6;
    let color = view.frame.color();
    let mut cells = vec![[0.0; 4]; SIDE * SIDE];
    for row in 0..SIDE * SAMPLES {
        for column in 0..SIDE * SAMPLES {
            let at = |step: usize, length: usize| (2 * step + 1) * length / (2 * SIDE * SAMPLES);
            let pixel = (at(column, color.width()), at(row, color.height()));
            if view.mask.as_ref().is_none_or(|mask| mask[pixel]) {
                let (cell, rgb) =
                    (&mut cells[row / SAMPLES * SIDE + column / SAMPLES], color[pixel]);
                for (sum, level) in cell.iter_mut().zip([rgb.r, rgb.g, rgb.b, u8::MAX]) {
                    *sum += f32::from(level) / (SAMPLES * SAMPLES) as f32;
                }
            }
        }
    }
    cells.into_flattened()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{ColorImage, DepthImage, Frame};

    #[test]
    fn a_long_pause_does_not_crowd_out_the_other_views() {
        let mut views = DiverseViews::new(4);
        for level in [0, 1, 10, 20, 10, 0, 100, 180, 181, 250, 240, 12] {
            let color = ColorImage::from_fn(8, 8, |_, _| [level; 3].into());
            let frame = Frame::new(color, DepthImage::from_fn(8, 8, |_, _| 1), Default::default());
            views.offer(View { frame: frame.unwrap(), mask: None });
        }
        let levels = views.into_views().into_iter().map(|view| view.frame.color()[(0, 0)].r);
        assert_eq!(levels.collect::<Vec<_>>(), [0, 100, 180, 250]);
    }
}
