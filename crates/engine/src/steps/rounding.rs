//! Rounding a convolution's weights to bytes or to half-precision floats.

use half::f16;

use super::weights::{Aligned, Panels};
use crate::kernels::{Narrow, ROUNDER};
use crate::{layer, ranges};

/// What goes with narrow panels.
pub struct Rounding {
    /// The bytes in a value.
    pub size: usize,
    /// Each input channel is multiplied by its gain, and gets its offset, before it is rounded.
    pub gains: Aligned,
    pub offsets: Aligned,
    /// The value of one step of each output channel's weights.
    pub scales: Aligned,
    /// The bits of the integers that undo the zero point of the activations.
    pub starts: Aligned,
}

/// How far a channel's spread is taken out of its activations, and not left for them to carry.
/// Rounding harms weights more than activations, which have a scale for each pixel.
const BALANCE: f32 = 0.4;

/// Rounds a convolution's weights to the narrow form, and gives its new bias.
///
/// Each input channel is centred, which keeps the weights' rounding errors from adding up to a
/// bias, and scaled so that its activations and its weights share the error.
pub fn round_weights(
    conv: &layer::Conv,
    ranges: &[ranges::Range],
    lanes: usize,
    form: Narrow,
) -> (Panels, Rounding, Aligned) {
    let (inputs, outputs) = (conv.window.input.channels, conv.window.output.channels);
    let (area, matrix) = (conv.window.kernel[0] * conv.window.kernel[1], conv.matrix());
    let mut squares = vec![0.0f32; inputs * area];
    for row in matrix.chunks_exact(inputs * area) {
        squares.iter_mut().zip(row).for_each(|(sum, weight)| *sum += weight * weight);
    }
    let squares: Vec<f32> = squares.chunks_exact(area).map(|places| places.iter().sum()).collect();
    let least_square = 1e-12 * squares.iter().fold(1e-20, |a, &b| b.max(a));
    let least_spread = 1e-3 * ranges.iter().fold(0.0, |a, range| range.spread.max(a));
    let steps = ranges.iter().zip(squares).map(|(range, square)| {
        let norm = square.max(least_square).sqrt();
        range.spread.max(least_spread).powf(BALANCE) / norm.powf(1.0 - BALANCE)
    });
    let steps: Vec<f32> = steps.collect();
    let means: Vec<f32> = ranges.iter().map(|range| range.mean).collect();

    // Each place in the window starts on a pair of words.
    let (run, mut gathered) = (inputs.next_multiple_of(8 / form.size), vec![0.0; inputs]);
    let mut scaled = vec![0.0; (run * area).next_multiple_of(8)];
    let padded = || Aligned::zeros(outputs.next_multiple_of(lanes));
    let (mut scales, mut starts, mut bias) = (padded(), padded(), padded());
    let depth = run * area * form.size / 4;
    let mut panels =
        Panels::of(&matrix, [depth, outputs], lanes, form.panel, |output, filter, words| {
            bias[output] = conv.bias[output];
            for (place, scaled) in scaled.chunks_exact_mut(run).take(area).enumerate() {
                if area > 1 {
                    gathered
                        .iter_mut()
                        .zip(filter[place..].iter().step_by(area))
                        .for_each(|(x, weight)| *x = *weight);
                }
                let row = if area > 1 { &gathered } else { filter };
                scaled
                    .iter_mut()
                    .zip(row)
                    .zip(&steps)
                    .for_each(|((x, weight), step)| *x = weight * step);
                bias[output] += dot(row, &means);
            }
            let largest = largest_magnitude(scaled.iter().copied()).max(1e-28);
            if form.size == 2 {
                scales[output] = largest;
                let halves = bytemuck::cast_slice_mut(words).iter_mut().zip(&scaled);
                return halves.for_each(|(half, weight)| *half = f16::from_f32(weight / largest));
            }
            let mut scale = largest / 127.0;
            if let Some(budget) = form.budget {
                // Half of the magnitudes' sum and of the sum's magnitude is what one sign adds up to.
                let heavier = |[a, b, c, d]: [f32; 4]| {
                    (a.abs() + b.abs() + c.abs() + d.abs() + (a + b + c + d).abs()) / 2.0
                };
                let sums = scaled.as_chunks().0.iter().map(|&[a, b, c, d, e, f, g, h]| {
                    heavier([a, b, e, f]).max(heavier([c, d, g, h]))
                });
                scale = scale.max(largest_magnitude(sums) / budget);
            }
            scales[output] = scale;
            let (inverse, mut total) = (1.0 / scales[output], 0);
            for (byte, weight) in bytemuck::cast_slice_mut(words).iter_mut().zip(&scaled) {
                *byte = (weight * inverse + ROUNDER).to_bits() as i8;
                total = i32::from(*byte).wrapping_add(total);
            }
            starts[output] = f32::from_bits(total.wrapping_mul(-form.zero).cast_unsigned());
        });
    if form.size == 2 {
        // Each two rows of words become four rows of halves.
        for rows in bytemuck::cast_slice_mut::<_, [f16; 32]>(&mut panels.values) {
            *rows = std::array::from_fn(|i| rows[i / 16 * 16 + i % 8 * 2 + i / 8 % 2]);
        }
    }
    let gains = Aligned::padded(steps.iter().map(|step| 1.0 / step), lanes);
    let offsets = Aligned::padded(steps.iter().zip(means).map(|(step, mean)| -mean / step), lanes);
    (panels, Rounding { size: form.size, gains, offsets, scales, starts }, bias)
}

/// The bits of magnitudes are ordered as they are, and integer maxima vectorise.
fn largest_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    f32::from_bits(values.fold(0, |largest, x| x.abs().to_bits().max(largest)))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    ndarray::aview1(a).dot(&ndarray::aview1(b))
}
