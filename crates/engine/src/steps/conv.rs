//! Dense convolution as a matrix product. A few lines of input are *staged* at a time (padded,
//! gated or rounded, as the layer needs), and multiplied by each panel of weights.

use std::ops::Range;
use std::sync::Arc;

use super::super::EngineError;
use super::super::kernels::{Activation, Destination, Product, Scales, Taps, cells};
use super::super::layer::{self, Window};
use super::weights::{Panels, Rounding, round_weights};
use super::{Aligned, Job, Needs, Packer, Step, Winograd, offsets, pieces};

/// Whether a convolution can run inside the depthwise one that follows it.
pub fn can_expand(conv: &layer::Conv) -> bool {
    !conv.has_residual && Winograd::side(&conv.window).is_none()
}

/// Whether a convolution is better off reading an input of the graph as it comes, plane by plane.
pub fn reads_planes(conv: &layer::Conv) -> bool {
    conv.window.input.channels <= 4 && !conv.window.is_pointwise()
}

/// The values that one stage should hold, and the results that it should give, to stay in cache.
const STAGED: usize = 1 << 16;

enum Stage {
    /// Pixels are read where they are.
    Direct,
    /// Pixels are multiplied by the gate.
    Gated,
    /// Pixels are read where they are, and the gate multiplies the weights, which are fewer.
    GatedWeights,
    Rounded(Rounding),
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
        let pixels = match window.is_pointwise() {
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
        if let Some((form, ranges)) = packer.narrow(conv)? {
            let rounded = round_weights(conv, &ranges, lanes, form);
            (panels, stage, bias) = (Arc::new(rounded.0), Stage::Rounded(rounded.1), rounded.2);
            (rows, taps) = (
                offsets(lines, pitch * form.size / 4),
                (0..(channels * form.size).div_ceil(4)).step_by(2).collect(),
            );
        } else {
            let (area, widest) = (window.kernel[0] * window.kernel[1], packer.traits.panel);
            panels = packer.shared(conv, 1, || {
                let size = [area * channels, window.output.channels];
                Panels::new(size, lanes, widest, |output, column| {
                    let filter = conv.filter(output);
                    for (place, column) in column.chunks_exact_mut(channels).enumerate() {
                        let weights = filter[place..].iter().step_by(area);
                        column.iter_mut().zip(weights).for_each(|(slot, weight)| *slot = *weight);
                    }
                })
            });
            bias = Aligned::padded(conv.bias.iter().copied(), lanes);

            let (height, width) = (window.input.height, window.input.width);
            let spans = [window.span(0, window.output.height), window.span(1, window.output.width)];
            let is_inside = window.pad == [0; 2] && spans[0] <= height && spans[1] <= width;
            let columns = spans[1].max(window.pad[1] + width);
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
                _ if window.is_pointwise() => (Stage::Direct, [pitch, pitch, 1]),
                (.., true) => (Stage::Direct, [width * pitch, pitch, 1]),
                _ => {
                    (Stage::Padded { row: columns * pitch, planes: 1 }, [columns * pitch, pitch, 1])
                }
            };
            let at = |[y, x]: [usize; 2], [down, across]: [usize; 2]| {
                y * down * steps[0] + x * across * steps[1]
            };
            rows =
                (0..lines * line).map(|i| at([i / line, i % line], window.stride) as u32).collect();
            let places = (0..area)
                .map(|i| at([i / window.kernel[1], i % window.kernel[1]], window.dilation));
            taps =
                places.flat_map(|place| (0..channels).map(move |c| place + c * steps[2])).collect();
        }
        Ok(Self {
            window,
            lanes,
            stage,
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
        match &self.stage {
            Stage::Direct | Stage::GatedWeights => {
                let step = if window.is_pointwise() { 1 } else { window.input.width };
                return Staged { values: &x[top * step * pitch..], scales: &[] };
            }
            Stage::Gated => job.kernels.multiply(same_pixels(), gate(), cells(scratch)),
            Stage::Rounded(rounding) => {
                let (gated, scratch) = scratch.split_at_mut(pitch);
                let (values, scales) =
                    scratch.split_at_mut(self.lines * pitch * rounding.size / 4 + 1);
                if self.is_gated {
                    job.kernels.multiply(&rounding.gains, gate(), cells(gated));
                }
                let gains = if self.is_gated { gated } else { &*rounding.gains };
                job.kernels.quantize(same_pixels(), [gains, &rounding.offsets], values, scales);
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

    /// The product that gives the channels in `span` from staged input.
    pub(super) fn product<'a>(&'a self, staged: &Staged<'a>, span: &Range<usize>) -> Product<'a> {
        let scales = match &self.stage {
            Stage::Rounded(Rounding { scales, starts, .. }) => Some(Scales {
                rows: staged.scales,
                columns: &scales[span.clone()],
                starts: &starts[span.clone()],
            }),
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
            Stage::Gated => (kind, self.lines * pitch, work),
            Stage::Rounded(Rounding { size, .. }) => {
                let kind = if size == 1 { "pointwise int8" } else { "pointwise f16" };
                (kind, pitch + 1 + self.lines * (pitch * size / 4 + 1), work / 2)
            }
            Stage::Padded { row, .. } => (kind, window.span(0, self.lines) * row, work),
        };
        Needs { kind, output, scratch, work }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (output, spans) = (self.window.output, &self.panels.spans);
        let prefers_panels = output.channels > output.pixels();
        let [lines, panels] =
            job.share_both(output.pixels() / self.line, spans.len(), prefers_panels);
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
        for lines in pieces(lines, self.lines).rev() {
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
