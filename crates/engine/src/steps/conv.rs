//! Dense convolution as a matrix product. A few lines of input are *staged* at a time (padded,
//! gated, normalised or rounded, as the layer needs), and multiplied by each panel of weights.

use std::ops::Range;
use std::sync::Arc;

use super::super::EngineError;
use super::super::kernels::{Activation, Destination, Product, Rows, Scales, Taps, cells};
use super::super::layer::{self, Window};
use super::norm::NormWeights;
use super::rounding::{Rounding, round_weights};
use super::weights::Panels;
use super::{Aligned, Job, Needs, Packer, Step, Winograd, offsets, pieces};

/// Whether a convolution can run inside the depthwise one that follows it.
pub fn can_expand(conv: &layer::Conv) -> bool {
    !conv.has_residual
        && !conv.is_rows
        && conv.enlarges.is_none()
        && Winograd::side(&conv.window).is_none()
}

/// Whether a convolution is better off reading an input of the graph as it comes, plane by plane.
pub fn reads_planes(conv: &layer::Conv) -> bool {
    conv.window.input.channels <= 4 && !conv.window.is_pointwise()
}

/// The values that one stage should hold, and the results that it should give, to stay in cache.
const STAGED: usize = 1 << 16;

/// The rows that are normalised before they are rounded, while they are in the first-level cache.
const NORMALISED: usize = 8;

/// A product of tokens reads all its weights for each stage, so it stages up to this many bytes.
const STAGED_TOKEN_BYTES: usize = 3 << 17;

/// The fewest tokens that a thread should have, since each thread reads all the weights.
const LEAST_TOKENS: usize = 64;

enum Stage {
    /// Pixels are read where they are.
    Direct,
    /// Pixels are multiplied by the gate.
    Gated,
    /// Pixels are read where they are, and the gate multiplies the weights, which are fewer.
    GatedWeights,
    /// Pixels are rounded, each with a scale of its own.
    Rounded(Rounding),
    /// Whole rows are rounded with one scale, between padding. There are `row` pixels in each.
    RoundedRows {
        rounding: Rounding,
        row: usize,
    },
    Normalised,
    /// Whole rows are copied between zeros, `row` values apart. Each holds one plane of packed
    /// pixels, or a plane for each channel.
    Padded {
        row: usize,
        planes: usize,
    },
}

pub struct Conv {
    window: Window,
    lanes: usize,
    stage: Stage,
    /// With where each pixel of a stage starts.
    norm: Option<(NormWeights, Vec<u32>)>,
    is_rows: bool,
    is_gated: bool,
    has_residual: bool,
    activation: Activation,
    pub(super) panels: Arc<Panels>,
    bias: Aligned,
    /// The output pixels in a line: a row, or for a pointwise convolution one pixel.
    line: usize,
    /// The most lines that are staged at once.
    lines: usize,
    /// Where the window of each staged output pixel starts.
    rows: Vec<u32>,
    taps: Taps,
    pixels: Vec<u32>,
}

/// Input that is ready to be multiplied.
pub(super) struct Staged<'a> {
    values: &'a [f32],
    scales: &'a [f32],
}

impl Conv {
    pub fn new(
        conv: &layer::Conv,
        is_planar: bool,
        packer: &mut Packer,
    ) -> Result<Self, EngineError> {
        let (window, lanes) = (conv.window, packer.traits.lanes);
        let (input, output) = (window.input.pitch(lanes), window.output.pitch(lanes));
        let line = window.stride[0] * window.stride[1] * input * window.output.width;
        let size = packer.narrow(conv)?.map_or(4, |(form, _)| form.size);
        let evenly = |count: usize, most: usize| count.div_ceil(count.div_ceil(most));
        let pixels = match window.is_pointwise() {
            true if conv.is_rows && input * output > STAGED => {
                (STAGED_TOKEN_BYTES / size / input).clamp(104, 264)
            }
            // Each band of rows has its own scale, so no count of threads may change the bands.
            false if size == 1 && window.output.pixels() > 256 => {
                evenly(window.output.height, 8) * window.output.width
            }
            false if size == 1 => window.output.pixels(),
            true => (STAGED / 4 / input.max(output)).next_multiple_of(24).max(96),
            false => (STAGED / line.max(output * window.output.width)).max(4) * window.output.width,
        };
        Self::staging(conv, is_planar, pixels, false, packer)
    }

    /// A convolution that stages the input of up to `pixels` outputs. One that `is_fused` has its
    /// products run by another step.
    pub(super) fn staging(
        conv: &layer::Conv,
        is_planar: bool,
        pixels: usize,
        is_fused: bool,
        packer: &mut Packer,
    ) -> Result<Self, EngineError> {
        let (window, lanes) = (conv.window, packer.traits.lanes);
        let (channels, pitch) = (window.input.channels, window.input.pitch(lanes));
        let line = if window.is_pointwise() { 1 } else { window.output.width };
        let lines = pixels.min(window.output.pixels()) / line;
        let (stage, panels, bias, rows, taps);
        let area = window.kernel[0] * window.kernel[1];
        let spans = [window.span(0, window.output.height), window.span(1, window.output.width)];
        let columns = spans[1].max(window.pad[1] + window.input.width);
        // From the distances between rows and pixels in what is staged, and a pixel's own taps.
        let tables = |steps: [usize; 2], own: Vec<usize>| {
            let at = |[y, x]: [usize; 2], [down, across]: [usize; 2]| {
                y * down * steps[0] + x * across * steps[1]
            };
            let rows = (0..lines * line).map(|i| at([i / line, i % line], window.stride) as u32);
            let places = (0..area)
                .map(|i| at([i / window.kernel[1], i % window.kernel[1]], window.dilation));
            (
                rows.collect(),
                places.flat_map(|place| own.iter().map(move |tap| place + tap)).collect(),
            )
        };
        if let Some((form, ranges)) =
            packer.narrow(conv)?.filter(|_| window.is_pointwise() || !is_fused)
        {
            let (rounded, rounding, shifted) = round_weights(conv, &ranges, lanes, form);
            let (words, row) =
                (pitch * form.size / 4, if window.is_pointwise() { 1 } else { columns });
            (rows, taps) = tables(
                [row * words, words],
                (0..(channels * form.size).div_ceil(4)).step_by(2).collect(),
            );
            (panels, bias) = (Arc::new(rounded), shifted);
            stage = if window.is_pointwise() {
                Stage::Rounded(rounding)
            } else {
                Stage::RoundedRows { rounding, row }
            };
        } else {
            let widest = packer.traits.panel;
            panels = packer.shared(conv, 1, || {
                Panels::new(conv, area * channels, lanes, widest, |_, filter, column| {
                    for (place, column) in column.chunks_exact_mut(channels).enumerate() {
                        let weights = filter[place..].iter().step_by(area);
                        column.iter_mut().zip(weights).for_each(|(slot, weight)| *slot = *weight);
                    }
                })
            });
            bias = Aligned::padded(conv.bias.iter().copied(), lanes);

            let (height, width) = (window.input.height, window.input.width);
            let is_inside = window.pad == [0; 2] && spans[0] <= height && spans[1] <= width;
            // The distances between rows, pixels and channels in what is staged.
            let steps;
            (stage, steps) = match (conv.is_gated, is_planar, is_inside) {
                (true, ..) if window.output.channels < window.output.pixels() && !is_fused => {
                    (Stage::GatedWeights, [pitch, pitch, 1])
                }
                (true, ..) => (Stage::Gated, [pitch, pitch, 1]),
                (_, true, _) => {
                    let row = channels * columns;
                    (Stage::Padded { row, planes: channels }, [row, 1, columns])
                }
                _ if conv.norm.is_some() => (Stage::Normalised, [pitch, pitch, 1]),
                _ if window.is_pointwise() => (Stage::Direct, [pitch, pitch, 1]),
                (.., true) => (Stage::Direct, [width * pitch, pitch, 1]),
                _ => {
                    (Stage::Padded { row: columns * pitch, planes: 1 }, [columns * pitch, pitch, 1])
                }
            };
            (rows, taps) =
                tables([steps[0], steps[1]], (0..channels).map(|c| c * steps[2]).collect());
        }
        Ok(Self {
            window,
            lanes,
            stage,
            norm: conv
                .norm
                .as_ref()
                .map(|norm| (NormWeights::new(norm, lanes), offsets(lines, pitch))),
            is_rows: conv.is_rows,
            is_gated: conv.is_gated,
            has_residual: conv.has_residual,
            activation: packer.activation(conv.activation),
            panels,
            bias,
            line,
            lines,
            rows,
            taps,
            pixels: offsets(lines * line, window.output.pitch(lanes)),
        })
    }

    /// Makes ready the input of some output pixels, which are whole lines.
    pub(super) fn stage<'a>(
        &self,
        job: &'a Job,
        pixels: Range<usize>,
        scratch: &'a mut [f32],
    ) -> Staged<'a> {
        let (window, x) = (&self.window, (job.input)(0));
        let pitch = window.input.pitch(self.lanes);
        let same_pixels = || &x[pixels.start * pitch..pixels.end * pitch];
        let gate = || &(job.input)(1)[..pitch];
        let top = pixels.start / self.line * window.stride[0];
        let normalise = |values: &[f32], out: &mut [f32]| {
            if let Some((norm, starts)) = &self.norm {
                job.kernels.normalise(
                    norm.borrow(),
                    Rows { values, starts: &starts[..values.len() / pitch] },
                    cells(out),
                );
            }
        };
        match &self.stage {
            Stage::Direct | Stage::GatedWeights => {
                let step = if window.is_pointwise() { 1 } else { window.input.width };
                return Staged { values: &x[top * step * pitch..], scales: &[] };
            }
            Stage::Gated => job.kernels.multiply(same_pixels(), gate(), cells(scratch)),
            Stage::Normalised => normalise(same_pixels(), scratch),
            Stage::RoundedRows { rounding, row } => {
                return self.round_rows(job, rounding, *row, pixels, scratch);
            }
            Stage::Rounded(rounding) => {
                let (gated, scratch) = scratch.split_at_mut(pitch);
                let (normal, scratch) = scratch.split_at_mut(NORMALISED * pitch);
                let (values, scales) =
                    scratch.split_at_mut(self.lines * pitch * rounding.size / 4 + 1);
                if self.is_gated {
                    job.kernels.multiply(&rounding.gains, gate(), cells(gated));
                }
                let gains = if self.is_gated { gated } else { &*rounding.gains };
                let (affine, words) = ([gains, &rounding.offsets], pitch * rounding.size / 4);
                let count = if self.norm.is_some() { NORMALISED } else { self.lines };
                for (first, mut x) in (0..).step_by(count).zip(same_pixels().chunks(count * pitch))
                {
                    if self.norm.is_some() {
                        normalise(x, normal);
                        x = &normal[..x.len()];
                    }
                    job.kernels.quantize(
                        x,
                        affine,
                        &mut values[first * words..],
                        &mut scales[first..],
                    );
                }
                return Staged { values, scales };
            }
            &Stage::Padded { row, planes } => {
                let plane = row / planes;
                let pixel =
                    plane / window.span(1, self.line).max(window.pad[1] + window.input.width);
                let (left, length) = (window.pad[1] * pixel, window.input.width * pixel);
                let rows =
                    scratch.chunks_exact_mut(row).take(window.span(0, pixels.len() / self.line));
                for (y, row) in (top..).zip(rows) {
                    let Some(y) = window.input_row(y) else {
                        row.fill(0.0);
                        continue;
                    };
                    for (c, plane) in row.chunks_exact_mut(plane).enumerate() {
                        let source = &x[(c * window.input.height + y) * length..][..length];
                        plane[..left].fill(0.0);
                        plane[left..][..length].copy_from_slice(source);
                        plane[left + length..].fill(0.0);
                    }
                }
            }
        }
        Staged { values: scratch, scales: &[] }
    }

    /// Rounds the rows that some output pixels read. A pixel of padding is rounded like any other,
    /// since each channel is centred.
    fn round_rows<'a>(
        &self,
        job: &Job,
        rounding: &Rounding,
        row: usize,
        pixels: Range<usize>,
        scratch: &'a mut [f32],
    ) -> Staged<'a> {
        let (window, affine) = (&self.window, [&*rounding.gains, &rounding.offsets]);
        let (pitch, top) = (affine[0].len(), pixels.start / self.line * window.stride[0]);
        let (zeros, scratch) = scratch.split_at_mut(pitch);
        let (padding, scratch) = scratch.split_at_mut(pitch);
        let (words, length) = (pitch / 4, window.input.width * pitch);
        let (values, scales) = scratch.split_at_mut(window.span(0, self.lines) * row * words + 1);
        let rows =
            (top..top + window.span(0, pixels.len() / self.line)).map(|y| window.input_row(y));
        let rows = rows.map(|y| y.map_or(&[][..], |y| &(job.input)(0)[y * length..][..length]));
        zeros.fill(0.0);
        let largest = rows
            .clone()
            .chain([&*zeros])
            .map(|x| job.kernels.largest(x, affine))
            .fold(0.0, f32::max);
        let scale = job.kernels.quantize_within(zeros, affine, largest, padding);
        scales[..pixels.len()].fill(scale);
        for (x, out) in rows.zip(values.chunks_exact_mut(row * words)) {
            let (before, rest) = out.split_at_mut(window.pad[1] * words);
            let (inside, after) = rest.split_at_mut(x.len() / 4);
            job.kernels.quantize_within(x, affine, largest, inside);
            for pixel in before.chunks_exact_mut(words).chain(after.chunks_exact_mut(words)) {
                pixel.copy_from_slice(&padding[..words]);
            }
        }
        Staged { values, scales }
    }

    /// The product that gives the channels in `span` from staged input.
    pub(super) fn product<'a>(&'a self, staged: &Staged<'a>, span: &Range<usize>) -> Product<'a> {
        let scales = match &self.stage {
            Stage::Rounded(Rounding { scales, starts, .. })
            | Stage::RoundedRows { rounding: Rounding { scales, starts, .. }, .. } => {
                Some(Scales {
                    rows: staged.scales,
                    columns: &scales[span.clone()],
                    starts: &starts[span.clone()],
                })
            }
            _ => None,
        };
        Product {
            left: staged.values,
            rows: &self.rows,
            taps: &self.taps,
            right: self.panels.panel(span),
            right_stride: span.len(),
            bias: Some(&self.bias[span.clone()]),
            scales,
            residual: None,
            activation: self.activation,
        }
    }
}

// SAFETY: each part writes only its own pixels and channels of the output.
unsafe impl Step for Conv {
    fn needs(&self) -> Needs {
        let (window, pitch) = (&self.window, self.window.input.pitch(self.lanes));
        let output = window.output.packed(self.lanes);
        let work = output * window.input.channels * window.kernel[0] * window.kernel[1];
        let kind = if window.is_pointwise() { "pointwise" } else { "convolution" };
        let (kind, scratch, work) = match self.stage {
            Stage::Direct => (kind, 0, work),
            Stage::GatedWeights => {
                (kind, window.input.channels * window.output.pitch(self.lanes), work)
            }
            Stage::Gated | Stage::Normalised => (kind, self.lines * pitch, work),
            Stage::Rounded(Rounding { size, .. }) => {
                let kind = if size == 1 { "pointwise int8" } else { "pointwise f16" };
                (kind, (1 + NORMALISED) * pitch + 1 + self.lines * (pitch * size / 4 + 1), work / 2)
            }
            Stage::RoundedRows { row, .. } => (
                "convolution int8",
                2 * pitch + window.span(0, self.lines) * row * pitch / 4 + 1 + self.rows.len(),
                work / 3,
            ),
            Stage::Padded { row, .. } => (kind, window.span(0, self.lines) * row, work),
        };
        Needs { kind, output, scratch, work }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (output, spans) = (self.window.output, &self.panels.spans);
        let (count, is_banded) =
            (output.pixels() / self.line, matches!(self.stage, Stage::RoundedRows { .. }));
        let unit = if is_banded { self.lines } else { 1 };
        let groups = match count.div_ceil(unit) {
            bands if is_banded => {
                (1..job.parts).find(|n| (n * bands).is_multiple_of(job.parts)).unwrap_or(job.parts)
            }
            tokens if self.is_rows => (job.parts * LEAST_TOKENS).div_ceil(tokens),
            _ if output.channels > output.pixels() => job.parts,
            _ => 1,
        };
        let [units, panels] = job.share_both(count.div_ceil(unit), spans.len(), groups);
        let lines = units.start * unit..count.min(units.end * unit);
        // A short last stage of tokens would read all the weights for little.
        let even = || {
            lines
                .len()
                .div_ceil(lines.len().div_ceil(self.lines).max(1))
                .next_multiple_of(8)
                .clamp(1, self.lines)
        };
        let staged_lines = if self.is_rows { even() } else { self.lines };
        let (weights, scratch) = match self.stage {
            Stage::GatedWeights => scratch.split_at_mut(self.needs().scratch),
            _ => scratch.split_at_mut(0),
        };
        let depth = self.window.input.channels;
        for span in spans[panels.clone()].iter().take(weights.len()) {
            let (panel, gated) =
                (self.panels.panel(span), cells(&mut weights[span.start * depth..]));
            job.kernels.multiply_rows(panel, span.len(), (job.input)(1), gated);
        }
        // The end of the input was written last, and is the most likely to be in cache.
        for lines in pieces(lines, staged_lines).rev() {
            let pixels = lines.start * self.line..lines.end * self.line;
            let staged = self.stage(job, pixels.clone(), scratch);
            for span in &spans[panels.clone()] {
                let start = pixels.start * output.pitch(self.lanes) + span.start;
                let residual = || &(job.input)(1 + usize::from(self.is_gated))[start..];
                let residual = self.has_residual.then(residual);
                let target = Destination {
                    cells: &job.output[start..],
                    pixels: &self.pixels[..pixels.len()],
                    vectors: span.len() / self.lanes,
                    stride: self.lanes,
                };
                let product = Product { residual, ..self.product(&staged, span) };
                let right =
                    weights.get(span.start * depth..span.end * depth).unwrap_or(product.right);
                job.kernels.product(&Product { right, ..product }, target);
            }
        }
    }
}
