//! Weights in the order that the kernels read them, in f32 or rounded.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use half::f16;

use super::super::kernels::{Activation, Narrow, ROUNDER, Traits};
use super::super::{EngineError, Ranges, layer, ranges};

/// Zeroed values that start on a cache line.
pub struct Aligned {
    memory: Vec<f32>,
    range: Range<usize>,
}

impl Aligned {
    pub fn zeros(length: usize) -> Self {
        let memory = vec![0.0f32; length + 15];
        let start = memory.as_ptr().addr().wrapping_neg() % 64 / 4;
        Self { memory, range: start..start + length }
    }

    /// A copy of some values, with zeros after them up to a multiple of `lanes`.
    pub fn padded(values: impl ExactSizeIterator<Item = f32>, lanes: usize) -> Self {
        let mut padded = Self::zeros(values.len().next_multiple_of(lanes));
        padded.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        padded
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.memory[self.range.clone()]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.memory[self.range.clone()]
    }
}

/// Splits `channels` as evenly as can be into runs of at most `widest` vectors.
pub fn panel_spans(channels: usize, lanes: usize, widest: usize) -> Vec<Range<usize>> {
    let vectors = channels.div_ceil(lanes);
    let count = vectors.div_ceil(widest);
    let spans = (0..count).map(|panel| super::share(vectors, panel, count));
    spans.map(|span| span.start * lanes..span.end * lanes).collect()
}

/// The right matrix of a product, with a column for each output channel, cut into panels of a few
/// vectors. Each panel is stored row by row.
pub struct Panels {
    pub spans: Vec<Range<usize>>,
    depth: usize,
    values: Aligned,
}

impl Panels {
    /// `fill` writes the column of one output channel.
    pub fn new(
        [depth, channels]: [usize; 2],
        lanes: usize,
        widest: usize,
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Self {
        let spans = panel_spans(channels, lanes, widest);
        let mut values = Aligned::zeros(depth * channels.next_multiple_of(lanes));
        // Four columns at a time, so that each store is of a short vector.
        let mut columns = [(); 4].map(|()| vec![0.0; depth]);
        for span in &spans {
            let panel = &mut values[span.start * depth..span.end * depth];
            for first in span.clone().step_by(4) {
                for (channel, column) in (first..).zip(&mut columns) {
                    if channel < channels { fill(channel, column) } else { column.fill(0.0) }
                }
                let [a, b, c, d] = &columns;
                let fours = a.iter().zip(b).zip(c).zip(d);
                for (row, (((a, b), c), d)) in panel.chunks_exact_mut(span.len()).zip(fours) {
                    row[first - span.start..][..4].copy_from_slice(&[*a, *b, *c, *d]);
                }
            }
        }
        Self { spans, depth, values }
    }

    pub fn panel(&self, span: &Range<usize>) -> &[f32] {
        &self.values[span.start * self.depth..span.end * self.depth]
    }
}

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

/// Rounds a pointwise convolution's weights to the narrow form, and gives its new bias.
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
    let mut squares = vec![0.0f32; inputs];
    for row in (0..outputs).map(|output| conv.filter(output)) {
        squares.iter_mut().zip(&*row).for_each(|(sum, weight)| *sum += weight * weight);
    }
    let least_square = 1e-12 * squares.iter().fold(1e-20, |a, &b| b.max(a));
    let least_spread = 1e-3 * ranges.iter().fold(0.0, |a, range| range.spread.max(a));
    let steps = ranges.iter().zip(squares).map(|(range, square)| {
        let norm = square.max(least_square).sqrt();
        range.spread.max(least_spread).powf(BALANCE) / norm.powf(1.0 - BALANCE)
    });
    let steps: Vec<f32> = steps.collect();
    let means: Vec<f32> = ranges.iter().map(|range| range.mean).collect();

    let mut scaled = vec![0.0; inputs.next_multiple_of(8)];
    let padded = || Aligned::zeros(outputs.next_multiple_of(lanes));
    let (mut scales, mut starts, mut bias) = (padded(), padded(), padded());
    let size = [(inputs * form.size).div_ceil(8) * 2, outputs];
    let mut panels = Panels::new(size, lanes, form.panel, |output, words| {
        let row = &*conv.filter(output);
        scaled.iter_mut().zip(row).zip(&steps).for_each(|((x, weight), step)| *x = weight * step);
        bias[output] = conv.bias[output] + dot(row, &means);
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
            let sums =
                scaled.as_chunks().0.iter().map(|&[a, b, c, d, e, f, g, h]| {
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

/// What building a step needs: the instruction set, the precision, and the weights packed so far.
pub struct Packer<'a> {
    pub traits: Traits,
    ranges: Option<&'a Ranges>,
    packed: HashMap<(*const f32, usize, bool), Arc<dyn Any + Send + Sync>>,
}

impl<'a> Packer<'a> {
    /// With ranges it packs for the instruction set's narrow products.
    pub fn new(traits: Traits, ranges: Option<&'a Ranges>) -> Self {
        Self { traits, ranges, packed: HashMap::new() }
    }

    /// The form and the input's ranges, if this convolution is to be narrow.
    pub fn narrow(
        &self,
        conv: &layer::Conv,
    ) -> Result<Option<(Narrow, Vec<ranges::Range>)>, EngineError> {
        let (Some(form), Some(ranges), true) =
            (self.traits.narrow, self.ranges, conv.suits_narrow())
        else {
            return Ok(None);
        };
        let ranges = ranges.of(conv.source, conv.window.input.channels)?;
        // A vector of f16 is two of f32, and cannot be split.
        let vectors = conv.window.output.channels.div_ceil(self.traits.lanes);
        Ok(vectors.is_multiple_of(form.size).then_some((form, ranges)))
    }

    /// The activation that stands for this one at the chosen precision.
    pub fn activation(&self, activation: Activation) -> Activation {
        let is_coarse = activation == Activation::Silu && self.ranges.is_some();
        if is_coarse { Activation::CoarseSilu } else { activation }
    }

    /// Packs weights once, however many layers read them from the file. `form` tells apart
    /// the ways of packing that give the same type.
    pub fn shared<T: Any + Send + Sync>(
        &mut self,
        conv: &layer::Conv,
        form: usize,
        pack: impl FnOnce() -> T,
    ) -> Arc<T> {
        let Cow::Borrowed(weights) = conv.weights else { return Arc::new(pack()) };
        let key = (weights.as_ptr(), form, conv.is_transposed);
        let found = self.packed.get(&key).and_then(|packed| packed.clone().downcast().ok());
        let packed = found.unwrap_or_else(|| Arc::new(pack()));
        self.packed.insert(key, packed.clone());
        packed
    }
}
