//! Attention, for a block of queries at a time, so that only their scores are ever stored.
//!
//! A *head* here is one head of one window of one image. Its scores have a row for each key and a
//! column for each query, so softmax runs down whole vectors. Padding repeats a key or a query, and one
//! of each stands for all its copies.

mod plan;

use std::ops::Range;

pub use plan::Attention;
use plan::{BLOCK, Head};

use super::{Job, Needs, Step, pieces};
use crate::kernels::{
    Cells, Columns, Destination, Kernels, Patch, Product, ROW_GROUP, Rows, Scales, Scores, ZEROS,
    cells, copy,
};

/// A matrix rounded to bytes, with what turns its products back into real values.
struct Rounded<'a> {
    words: &'a mut [f32],
    scales: &'a mut [f32],
    starts: &'a mut [f32],
}

/// One part's working memory.
struct Buffers<'a> {
    keys: &'a mut [f32],
    values: &'a mut [f32],
    queries: &'a mut [f32],
    scores: &'a mut [f32],
    /// Minus the mean key, the mean value, and minus that.
    means: [&'a mut [f32]; 3],
    /// The keys, values, queries and weights.
    rounded: [Rounded<'a>; 4],
}

impl Attention {
    /// The length of each of the buffers, in their order.
    fn lengths(&self) -> [usize; 19] {
        let (keys, [depth, width]) =
            (self.key_rows.len().next_multiple_of(ROW_GROUP), self.pitches);
        let groups = depth.div_ceil(ROW_GROUP);
        let plain = [keys * depth, keys * width, depth * BLOCK, keys * BLOCK, depth, width, width];
        let rounded = [
            [keys * depth / 4 + 1, keys, 0],
            [keys * width / 4, width, width],
            [2 * groups * BLOCK, BLOCK, BLOCK],
            [keys / 4 * BLOCK, BLOCK, 0],
        ];
        let mut all = plain.into_iter().chain(rounded.into_iter().flatten());
        std::array::from_fn(|_| all.next().unwrap_or(0).next_multiple_of(16))
    }

    fn buffers<'a>(&self, mut scratch: &'a mut [f32]) -> Buffers<'a> {
        let mut lengths = self.lengths().into_iter();
        let mut next = || {
            lengths.next().and_then(|length| scratch.split_off_mut(..length)).unwrap_or_default()
        };
        Buffers {
            keys: next(),
            values: next(),
            queries: next(),
            scores: next(),
            means: [(); 3].map(|()| next()),
            rounded: [(); 4].map(|()| Rounded { words: next(), scales: next(), starts: next() }),
        }
    }

    /// Brings a head's keys and values together, and rounds them about their means if it is narrow.
    fn stage(&self, job: &Job, head: &Head, buffers: &mut Buffers) {
        let Buffers {
            keys, values, means: [key_offsets, value_means, value_offsets], rounded, ..
        } = buffers;
        let (count, [depth, width], kernels) = (head.keys.len(), self.pitches, job.kernels);
        for (side, rows) in [&mut **keys, values].into_iter().enumerate() {
            let (x, length) = ((job.input)(1 + side), self.widths[side]);
            for (row, starts) in rows.chunks_exact_mut(self.pitches[side]).zip(&head.keys) {
                let (row, padding) =
                    row.split_at_mut(if starts[side] == ZEROS { 0 } else { length });
                copy(x.get(starts[side] as usize..).map_or(&[], |x| &x[..row.len()]), cells(row));
                padding.fill(0.0);
            }
        }
        let Some(form) = self.narrow else { return };
        let mean = |values: &[f32], pitch, sign: f32, out: &mut [f32]| {
            let patch = Patch { values, size: [1, count], steps: [0, pitch] };
            kernels.pool(patch, Some(sign / count as f32), cells(&mut out[..pitch]));
        };
        // What is added to every key changes no weight.
        mean(keys, depth, -1.0, key_offsets);
        let [rounded_keys, rounded_values, ..] = rounded;
        let affine = [&*self.ones, &key_offsets[..depth]];
        kernels.quantize(&keys[..count * depth], affine, rounded_keys.words, rounded_keys.scales);
        mean(values, width, 1.0, value_means);
        value_offsets.iter_mut().zip(&**value_means).for_each(|(offset, mean)| *offset = -mean);
        // Weights are never negative, so they have no zero point unless bytes are signed.
        let zero = if form.zero == 0 { -128 } else { 0 };
        for span in &self.value_spans {
            let offsets = Some(&value_offsets[span.clone()]);
            let columns = Columns {
                values: &values[span.start..],
                pitch: width,
                depth: count,
                offsets,
                zero,
            };
            rounded_values.round(kernels, columns, span);
        }
    }

    /// Fills the scores of some queries, and takes their softmax.
    fn weigh(&self, job: &Job, head: &Head, starts: &[u32], buffers: &mut Buffers) {
        let Buffers {
            keys,
            queries,
            scores,
            rounded: [rounded_keys, _, rounded_queries, weights],
            ..
        } = buffers;
        let (count, lanes, kernels) = (head.keys.len(), self.lanes, job.kernels);
        kernels.transpose(
            Rows { values: (job.input)(0), starts },
            self.widths[0],
            cells(queries),
            BLOCK,
        );
        for span in pieces(0..starts.len(), self.panel) {
            let left = Rows { values: keys, starts: &self.key_rows };
            let mut product = Product::plain(left, &self.key_taps, &queries[span.start..], BLOCK);
            if let Some(form) = self.narrow {
                let (values, depth) = (product.right, self.widths[0]);
                rounded_queries.round(
                    kernels,
                    Columns { values, pitch: BLOCK, depth, offsets: None, zero: form.zero },
                    &span,
                );
                product = rounded_queries.product(product, rounded_keys, depth, &span);
            }
            kernels.product(
                &product,
                self.target(cells(&mut scores[span.start..]), &self.score_rows[..count], &span),
            );
        }
        let scores = &mut scores[..count.next_multiple_of(ROW_GROUP) * BLOCK];
        scores[count * BLOCK..].fill(f32::NEG_INFINITY);
        for &(key, worth) in &head.repeated {
            scores[key * BLOCK..][..BLOCK].iter_mut().for_each(|score| *score += worth);
        }
        let scores = Scores {
            values: scores,
            pitch: BLOCK,
            vectors: starts.len() / lanes,
            gain: self.scale,
        };
        kernels.softmax_columns(scores, self.narrow.map(|_| [&mut *weights.words, weights.scales]));
    }

    /// Writes the weighted sums of the values to the rows at `places`.
    fn mix(&self, job: &Job, head: &Head, places: &[u32], buffers: &Buffers) {
        let Buffers { values, scores, means, rounded: [_, rounded_values, _, weights], .. } =
            buffers;
        for span in &self.value_spans {
            let left = Rows { values: scores, starts: &self.weight_rows };
            let mut product =
                Product::plain(left, &head.taps, &values[span.start..], self.pitches[1]);
            if self.narrow.is_some() {
                product = rounded_values.product(product, weights, head.keys.len(), span);
                product.bias = Some(&means[1][span.clone()]);
            }
            job.kernels.product(&product, self.target(&job.output[span.start..], places, span));
        }
    }

    fn target<'a>(
        &self,
        cells: &'a Cells,
        pixels: &'a [u32],
        span: &Range<usize>,
    ) -> Destination<'a> {
        Destination { cells, pixels, vectors: span.len() / self.lanes, stride: self.lanes }
    }
}

impl Rounded<'_> {
    /// Where the panel of some columns is among the words.
    fn panel(depth: usize, span: &Range<usize>) -> Range<usize> {
        let rows = depth.next_multiple_of(ROW_GROUP) / 4;
        span.start * rows..span.end * rows
    }

    fn round(&mut self, kernels: &dyn Kernels, columns: Columns, span: &Range<usize>) {
        let words = &mut self.words[Self::panel(columns.depth, span)];
        kernels.quantize_columns(
            columns,
            words,
            [&mut self.scales[span.clone()], &mut self.starts[span.clone()]],
        );
    }

    /// `plain`, with `left` and a panel of this in the place of its matrices.
    fn product<'a>(
        &'a self,
        plain: Product<'a>,
        left: &'a Rounded,
        depth: usize,
        span: &Range<usize>,
    ) -> Product<'a> {
        let (columns, starts) = (&self.scales[span.clone()], &self.starts[span.clone()]);
        Product {
            left: left.words,
            right: &self.words[Self::panel(depth, span)],
            right_stride: span.len(),
            scales: Some(Scales { rows: left.scales, columns, starts }),
            ..plain
        }
    }
}

// SAFETY: each query has a row of the output to itself, and belongs to one part's blocks.
unsafe impl Step for Attention {
    fn needs(&self) -> Needs {
        let kind = if self.narrow.is_some() { "attention int8" } else { "attention" };
        Needs { kind, output: self.output, scratch: self.lengths().iter().sum(), work: self.work }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (mut buffers, mut staged, work) = (self.buffers(scratch), None, job.share(self.work));
        let [first, end] = [work.start, work.end]
            .map(|done| self.blocks.partition_point(|block| block.middle < done));
        for block in &self.blocks[first..end] {
            let head = &self.heads[block.head];
            if staged.replace(block.head) != Some(block.head) {
                self.stage(job, head, &mut buffers);
            }
            self.weigh(job, head, &block.queries, &mut buffers);
            self.mix(job, head, &block.places, &buffers);
        }
    }
}
