//! The depth input before it is encoded: sampled, filled, ranged and smoothed.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::F32;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::encode::{Scaling, encode};
use super::framing::{Cutout, Framing};
use super::resize_failed;
use crate::Result;
use crate::frame::{DepthImage, Frame, Rect, median_depth};
use crate::model::{DepthEncoding, InputSpec};
use crate::simd::vectorised;

/// Depth is dead where less than this share of it was measured.
const LEAST_MEASURED: f32 = 0.02;
/// A scene's depth is scaled so that this share of it is nearer than 1.
const FAR_QUANTILE: f32 = 0.98;

/// Depths in the frame's units, row by row; 0 is missing.
#[derive(Default)]
pub(super) struct Grid {
    pub width: usize,
    pub height: usize,
    pub z: Vec<f32>,
}

impl Grid {
    fn reshape(&mut self, width: usize, height: usize) {
        (self.width, self.height) = (width, height);
        self.z.resize(width * height, 0.0);
    }

    /// Row `y`, or the nearest one that there is.
    #[inline(always)]
    pub fn row(&self, y: isize) -> &[f32] {
        &self.z[y.clamp(0, self.height as isize - 1) as usize * self.width..][..self.width]
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    resizer: Resizer,
    grid: Grid,
    spare: Grid,
    pyramid: Vec<Grid>,
}

impl Buffers {
    /// Writes the encoded planes, and says whether the depth is alive.
    pub fn fill(
        &mut self,
        spec: &InputSpec,
        frame: &Frame,
        framing: &Framing,
        planes: &mut [f32],
    ) -> Result<bool> {
        let Framing { from, to, .. } = *framing;
        let cut;
        let (depth, within) = match &framing.object {
            None => (frame.depth(), from),
            Some(object) => {
                cut = object.depth(frame.depth(), from);
                (&cut, cut.bounds())
            }
        };
        let metric = spec.depth.encoding == DepthEncoding::Metres;
        // A small image is filled at its own size and then enlarged smoothly.
        let size = |to: usize, from: usize| if metric { to } else { to.min(from) };
        self.grid.reshape(size(to.width(), from.width()), size(to.height(), from.height()));
        let measured = sample(depth, within, &mut self.grid);
        if (measured as f32) < LEAST_MEASURED * self.grid.z.len() as f32 {
            return Ok(false);
        }
        if !metric && measured < self.grid.z.len() {
            fill_holes(&mut self.grid, &mut self.pyramid);
        }
        self.enlarge(to)?;

        let scaling = if metric {
            framing
                .object
                .iter()
                .for_each(|object| self.place(spec, to, object, [0.0, f32::MAX], 0.0));
            Scaling::metres(frame.depth_scale("this model")?.units_per_metre())
        } else if let Some(object) = &framing.object {
            let reach =
                spec.depth.window_m * frame.depth_scale("naming an object")?.units_per_metre();
            let middle = f32::from(median_depth(depth, within).unwrap_or_default());
            let window = [middle - reach, middle + reach];
            self.place(spec, to, object, window, window[1]);
            Scaling::object(spec, window)
        } else {
            Scaling::scene(spec, quantile(&self.grid.z, FAR_QUANTILE), from)
        };
        for _ in 0..if metric { 0 } else { spec.depth.smoothing } {
            smooth(&self.grid, &mut self.spare);
            std::mem::swap(&mut self.grid, &mut self.spare);
        }
        encode(&self.grid, &spec.depth, scaling, planes);
        Ok(true)
    }

    fn enlarge(&mut self, to: Rect) -> Result<()> {
        let Self { resizer, grid, spare, .. } = self;
        if grid.z.len() < to.area() {
            spare.reshape(to.width(), to.height());
            let bytes = bytemuck::cast_slice(&grid.z);
            let source =
                TypedImageRef::<F32>::from_buffer(grid.width as u32, grid.height as u32, bytes);
            let bytes = bytemuck::cast_slice_mut(&mut spare.z);
            let target = TypedImage::from_buffer(to.width() as u32, to.height() as u32, bytes);
            let options =
                ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
            let (source, mut target) =
                (source.map_err(resize_failed)?, target.map_err(resize_failed)?);
            resizer.resize_typed(&source, &mut target, &options).map_err(resize_failed)?;
            std::mem::swap(grid, spare);
        }
        Ok(())
    }

    /// Puts the object, held within `window`, on a flat `background` of the input's size.
    fn place(
        &mut self,
        spec: &InputSpec,
        to: Rect,
        object: &Cutout,
        window: [f32; 2],
        background: f32,
    ) {
        self.spare.reshape(spec.width, spec.height);
        self.spare.z.fill(background);
        for (y, (row, span)) in self.grid.z.chunks(to.width()).zip(&object.spans).enumerate() {
            let out = &mut self.spare.z[(to.y0 + y) * spec.width + to.x0 + span.start..];
            for (out, z) in out.iter_mut().zip(&row[span.clone()]) {
                *out = z.max(window[0]).min(window[1]);
            }
        }
        std::mem::swap(&mut self.grid, &mut self.spare);
    }
}

/// Gives each cell the mean of the measured ones among four pixels spread over it, so the time
/// hardly depends on the frame's size. Returns how many cells have a depth.
fn sample(depth: &DepthImage, from: Rect, grid: &mut Grid) -> usize {
    /// A sum of depths is kept in the bits below this, and their count above.
    const COUNT: u32 = 1 << 20;
    let taps = |cell: usize, cells: usize, pixels: usize| {
        [1, 3].map(|quarter| (4 * cell + quarter) * pixels / (4 * cells))
    };
    let columns: Vec<_> =
        (0..grid.width).map(|x| taps(x, grid.width, from.width()).map(|x| x as u16)).collect();
    let (mut pairs, mut fours) = (vec![0u32; from.width()], vec![0u32; grid.width]);
    let mut measured = 0;
    vectorised(
        #[inline(always)]
        || {
            let counted = |z: u16| u32::from(z) + if z == 0 { 0 } else { COUNT };
            for (y, out) in grid.z.chunks_exact_mut(grid.width).enumerate() {
                let [upper, lower] =
                    taps(y, grid.height, from.height()).map(|y| &depth.row(from.y0 + y)[from.x0..]);
                for ((pair, &upper), &lower) in pairs.iter_mut().zip(upper).zip(lower) {
                    *pair = counted(upper) + counted(lower);
                }
                for (four, &[left, right]) in fours.iter_mut().zip(&columns) {
                    *four = pairs[usize::from(left)] + pairs[usize::from(right)];
                }
                for (out, &four) in out.iter_mut().zip(&fours) {
                    *out = (four % COUNT) as i32 as f32 / (four / COUNT).max(1) as i32 as f32;
                }
                measured += fours.iter().map(|&four| u32::from(four != 0)).sum::<u32>() as usize;
            }
        },
    );
    measured
}

/// Push-pull: halves the grid until no hole is left, then fills each hole from the level above.
fn fill_holes(grid: &mut Grid, pyramid: &mut Vec<Grid>) {
    if grid.z.len() == 1 || !grid.z.contains(&0.0) {
        return;
    }
    let mut half = pyramid.pop().unwrap_or_default();
    halve(grid, &mut half);
    fill_holes(&mut half, pyramid);
    let mut blend = vec![0.0; half.width + 2];
    let mut doubled = vec![[0.0; 2]; half.width];
    vectorised(
        #[inline(always)]
        || {
            for (y, row) in grid.z.chunks_exact_mut(grid.width).enumerate() {
                let near = y as isize / 2;
                let far = if y % 2 == 0 { near - 1 } else { near + 1 };
                for ((z, near), far) in blend[1..].iter_mut().zip(half.row(near)).zip(half.row(far))
                {
                    *z = 0.75 * near + 0.25 * far;
                }
                (blend[0], blend[half.width + 1]) = (blend[1], blend[half.width]);
                let around = blend.iter().zip(&blend[1..]).zip(&blend[2..]);
                for (pair, ((left, z), right)) in doubled.iter_mut().zip(around) {
                    *pair = [0.75 * z + 0.25 * left, 0.75 * z + 0.25 * right];
                }
                for (z, &guess) in row.iter_mut().zip(doubled.as_flattened()) {
                    *z = if *z == 0.0 { guess } else { *z };
                }
            }
        },
    );
    pyramid.push(half);
}

/// The mean of the measured cells in each 2x2 block.
fn halve(grid: &Grid, half: &mut Grid) {
    half.reshape(grid.width.div_ceil(2), grid.height.div_ceil(2));
    vectorised(
        #[inline(always)]
        || {
            let mean = |cells: [f32; 4]| {
                let count: f32 = cells.iter().map(|&z| if z == 0.0 { 0.0 } else { 1.0 }).sum();
                cells.iter().sum::<f32>() / count.max(1.0)
            };
            for (y, out) in (0..).zip(half.z.chunks_exact_mut(half.width)) {
                let (upper, upper_end) = grid.row(2 * y).as_chunks();
                let (lower, lower_end) = grid.row(2 * y + 1).as_chunks();
                for ((out, &[a, b]), &[c, d]) in out.iter_mut().zip(upper).zip(lower) {
                    *out = mean([a, b, c, d]);
                }
                if let (&[a], &[b]) = (upper_end, lower_end) {
                    out[upper.len()] = mean([a, b, 0.0, 0.0]);
                }
            }
        },
    );
}

/// One pass of the 3x3 binomial filter, with the edges repeated.
fn smooth(grid: &Grid, out: &mut Grid) {
    out.reshape(grid.width, grid.height);
    let mut blend = vec![0.0; grid.width + 2];
    vectorised(
        #[inline(always)]
        || {
            for (y, out) in (0..).zip(out.z.chunks_exact_mut(grid.width)) {
                let column = grid.row(y - 1).iter().zip(grid.row(y)).zip(grid.row(y + 1));
                for (z, ((above, here), below)) in blend[1..].iter_mut().zip(column) {
                    *z = (above + below) + 2.0 * here;
                }
                (blend[0], blend[grid.width + 1]) = (blend[1], blend[grid.width]);
                let around = blend.iter().zip(&blend[1..]).zip(&blend[2..]);
                for (z, ((left, here), right)) in out.iter_mut().zip(around) {
                    *z = ((left + right) + 2.0 * here) / 16.0;
                }
            }
        },
    );
}

fn quantile(values: &[f32], share: f32) -> f32 {
    // Positive floats sort as their bits do.
    let mut some: Vec<u32> = values.iter().step_by(17).map(|z| z.to_bits()).collect();
    let rank = (some.len() as f32 * share) as usize;
    f32::from_bits(*some.select_nth_unstable(rank).1)
}
