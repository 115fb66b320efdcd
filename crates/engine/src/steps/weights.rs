//! Weights in the order that the kernels read them.

use std::any::Any;
use std::collections::HashMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::super::kernels::{Activation, Narrow, Traits};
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
    pub(super) values: Aligned,
}

impl Panels {
    /// `fill` is given an output channel and its weights, and writes its column.
    pub fn new(
        conv: &layer::Conv,
        depth: usize,
        lanes: usize,
        widest: usize,
        fill: impl FnMut(usize, &[f32], &mut [f32]),
    ) -> Self {
        Self::of(&conv.matrix(), [depth, conv.bias.len()], lanes, widest, fill)
    }

    pub fn of(
        matrix: &[f32],
        [depth, channels]: [usize; 2],
        lanes: usize,
        widest: usize,
        mut fill: impl FnMut(usize, &[f32], &mut [f32]),
    ) -> Self {
        let length = matrix.len() / channels;
        let spans = panel_spans(channels, lanes, widest);
        let mut values = Aligned::zeros(depth * channels.next_multiple_of(lanes));
        // Four columns at a time, so that each store is of a short vector.
        let mut columns = [(); 4].map(|()| vec![0.0; depth]);
        for span in &spans {
            let panel = &mut values[span.start * depth..span.end * depth];
            for first in span.clone().step_by(4) {
                for (channel, column) in (first..).zip(&mut columns) {
                    if channel < channels {
                        fill(channel, &matrix[channel * length..][..length], column)
                    } else {
                        column.fill(0.0)
                    }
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

/// What building a step needs: the instruction set, the precision, and the weights packed so far.
pub struct Packer<'a> {
    pub traits: Traits,
    ranges: Option<&'a Ranges>,
    packed: HashMap<(usize, usize, bool), Arc<dyn Any + Send + Sync>>,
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
        // A vector of f16 is two of f32, and cannot be split. Its sums are too coarse for a window.
        let vectors = conv.window.output.channels.div_ceil(self.traits.lanes);
        let fits =
            vectors.is_multiple_of(form.size) && (form.size == 1 || conv.window.is_pointwise());
        Ok(ranges
            .of(conv.source, conv.window.input.channels)?
            .filter(|_| fits)
            .map(|ranges| (form, ranges)))
    }

    /// Whether a convolution is to be narrow, and is then faster than by Winograd's method in f32.
    /// It is not where bytes are summed in 16 bits, which is only twice as fast as f32.
    pub fn outruns_winograd(&self, conv: &layer::Conv) -> Result<bool, EngineError> {
        Ok(self.narrow(conv)?.is_some_and(|(form, _)| form.budget.is_none()))
    }

    /// The form of products in bytes, if that is the chosen precision.
    pub fn bytes(&self) -> Option<Narrow> {
        self.ranges.and(self.traits.narrow).filter(|form| form.size == 1)
    }

    /// The activation that stands for this one at the chosen precision.
    pub fn activation(&self, activation: Activation) -> Activation {
        match (activation, self.ranges) {
            (Activation::Silu, Some(_)) => Activation::CoarseSilu,
            (Activation::Gelu | Activation::TanhGelu, Some(_)) => Activation::CoarseGelu,
            _ => activation,
        }
    }

    /// Packs weights once, however many layers read them from the file. `form` tells apart
    /// the ways of packing that give the same type.
    pub fn shared<T: Any + Send + Sync>(
        &mut self,
        conv: &layer::Conv,
        form: usize,
        pack: impl FnOnce() -> T,
    ) -> Arc<T> {
        let [filters @ layer::Filters { gains: None, .. }] = &conv.filters[..] else {
            return Arc::new(pack());
        };
        let Some(address) = filters.weights.address() else { return Arc::new(pack()) };
        let key = (address, form, filters.is_transposed);
        let found = self.packed.get(&key).and_then(|packed| packed.clone().downcast().ok());
        let packed = found.unwrap_or_else(|| Arc::new(pack()));
        self.packed.insert(key, packed.clone());
        packed
    }
}
