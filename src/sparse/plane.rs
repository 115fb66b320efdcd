//! Small images of floats, and the filters that the cues and the saliency map share.

use crate::frame::Image;

pub(super) type Plane = Image<f32>;

impl Plane {
    pub(super) fn map(&self, change: impl Fn(f32) -> f32) -> Self {
        let mut changed = self.clone();
        changed.pixels_mut().iter_mut().for_each(|value| *value = change(*value));
        changed
    }

    /// With another of the same size.
    pub(super) fn zip(&self, other: &Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        let mut combined = self.clone();
        combined
            .pixels_mut()
            .iter_mut()
            .zip(other.pixels())
            .for_each(|(a, &b)| *a = combine(*a, b));
        combined
    }

    pub(super) fn greatest(&self) -> f32 {
        self.pixels().iter().copied().fold(0.0, f32::max)
    }

    /// Correlation with the outer product of two kernels of odd length, with the edges repeated.
    pub(super) fn filtered(&self, across: &[f32], down: &[f32]) -> Self {
        let (width, height, reach) = (self.width(), self.height(), across.len() / 2);
        let (mut out, mut line) = (self.map(|_| 0.0), vec![0.0; width + 2 * reach]);
        for (y, out) in out.pixels_mut().chunks_exact_mut(width).enumerate() {
            line.fill(0.0);
            for (tap, weight) in down.iter().enumerate() {
                let row = self.row((y + tap).saturating_sub(down.len() / 2).min(height - 1));
                line[reach..].iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
            }
            let (first, last) = (line[reach], line[reach + width - 1]);
            line[..reach].fill(first);
            line[reach + width..].fill(last);
            for (tap, weight) in across.iter().enumerate() {
                out.iter_mut().zip(&line[tap..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        out
    }

    /// Bilinear interpolation to another size.
    pub(super) fn resized(&self, width: usize, height: usize) -> Self {
        let place = |i: usize, to: usize, from: usize| {
            let at =
                ((i as f32 + 0.5) * from as f32 / to as f32 - 0.5).clamp(0.0, from as f32 - 1.0);
            (at as usize, (at as usize + 1).min(from - 1), at.fract())
        };
        let columns: Vec<_> = (0..width).map(|x| place(x, width, self.width())).collect();
        let rows: Vec<_> = (0..height).map(|y| place(y, height, self.height())).collect();
        Self::from_fn(width, height, |x, y| {
            let ((left, right, across), (top, bottom, down)) = (columns[x], rows[y]);
            let line = |y| self[(left, y)] + across * (self[(right, y)] - self[(left, y)]);
            line(top) + down * (line(bottom) - line(top))
        })
    }
}

/// The mean of planes of one size, of which there is at least one.
pub(super) fn mean_of(planes: &[Plane]) -> Plane {
    let sum = planes[1..].iter().fold(planes[0].clone(), |sum, plane| sum.zip(plane, |a, b| a + b));
    sum.map(|sum| sum / planes.len() as f32)
}
