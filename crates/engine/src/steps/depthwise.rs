//! Depthwise convolution, fused with the convolution that expands its input.
//!
//! The expanded image is the largest in a mobile network, and is never stored: a few of its rows at
//! a time go into a ring in cache, one ring for each vector of channels.

use std::ops::Range;

use super::super::EngineError;
use super::super::kernels::{Activation, DepthwiseRows, Destination, cells, tile_for};
use super::super::layer::{self, Window};
use super::weights::panel_spans;
use super::{Aligned, Conv, Job, Needs, Packer, Step, offsets, pieces};

/// The values that the rings of one panel should hold.
const RINGS: usize = 24 << 10;

pub struct Depthwise {
    window: Window,
    lanes: usize,
    expand: Option<Conv>,
    spans: Vec<Range<usize>>,
    weights: Aligned,
    activation: Activation,
    row_sums: bool,
    /// The rows of output that are made at a time.
    band: usize,
    /// The values in one ring.
    ring: usize,
    /// Where each row of the padded input is in a ring, and each pixel of the input.
    ring_rows: Vec<Option<u32>>,
    ring_pixels: Vec<u32>,
    pixels: Vec<u32>,
}

impl Depthwise {
    pub fn new(
        conv: &layer::Conv,
        expand: Option<(&layer::Conv, bool)>,
        row_sums: bool,
        packer: &mut Packer,
    ) -> Result<Self, EngineError> {
        let (window, lanes, widest) = (conv.window, packer.traits.lanes, packer.traits.panel);
        let (input, output) = (window.input, window.output);
        let row = window.span(1, output.width).max(window.pad[1] + input.width) * lanes;
        let rows_for = |band| window.span(0, band).min(input.height);
        let fits = |&band: &usize| rows_for(band) * row * widest <= RINGS;
        let band = (1..=output.height).rev().find(fits).unwrap_or(1);
        let band = output.height.div_ceil(output.height.div_ceil(band));
        let rows = rows_for(band);
        let expand = expand.map(|(expand, is_planar)| {
            Conv::staging(expand, is_planar, rows * input.width, true, packer)
        });
        let expand = expand.transpose()?;

        let area = window.kernel[0] * window.kernel[1];
        let mut weights = Aligned::zeros(input.pitch(lanes) * (1 + area));
        for (c, filter) in conv.matrix().chunks_exact(area).enumerate() {
            let slots =
                weights[c / lanes * lanes * (1 + area) + c % lanes..].iter_mut().step_by(lanes);
            slots.zip([&conv.bias[c]].into_iter().chain(filter)).for_each(|(slot, w)| *slot = *w);
        }
        let ring_row = |y: usize| y % rows * row;
        let ring_pixel = |i| ring_row(i / input.width) + (window.pad[1] + i % input.width) * lanes;
        let padded_rows = (0..window.span(0, output.height)).map(|y| window.input_row(y));
        Ok(Self {
            window,
            lanes,
            spans: match &expand {
                Some(expand) => expand.panels.spans.clone(),
                None => panel_spans(input.channels, lanes, widest),
            },
            expand,
            weights,
            activation: packer.activation(conv.activation),
            row_sums,
            band,
            ring: rows * row,
            ring_rows: padded_rows.map(|y| y.map(|y| ring_row(y) as u32)).collect(),
            ring_pixels: (0..input.pixels()).map(|i| ring_pixel(i) as u32).collect(),
            pixels: offsets(band * output.width, output.pitch(lanes)),
        })
    }

    /// With more than one band, rows stay in their rings from one to the next. Otherwise every
    /// panel can use the same few rings.
    fn keeps_rings(&self) -> bool {
        self.band < self.window.output.height
    }

    /// The length of all the rings.
    fn rings(&self) -> usize {
        let vectors = self.spans.iter().map(|span| span.len() / self.lanes);
        self.ring * if self.keeps_rings() { vectors.sum() } else { vectors.max().unwrap_or(0) }
    }
}

// SAFETY: each part writes only its own rows and channels of the output.
unsafe impl Step for Depthwise {
    fn needs(&self) -> Needs {
        let (output, expand) = (self.window.output, self.expand.as_ref().map(Step::needs));
        let sums = if self.row_sums { output.height * output.pitch(self.lanes) } else { 0 };
        let work = output.packed(self.lanes) * (self.window.kernel[0] * self.window.kernel[1] + 8);
        Needs {
            kind: if expand.is_some() { "expand and depthwise" } else { "depthwise" },
            output: output.packed(self.lanes) + sums,
            scratch: self.rings() + expand.as_ref().map_or(0, |expand| expand.scratch),
            work: work + expand.map_or(0, |expand| expand.work),
        }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let Self { window, lanes, ring, .. } = *self;
        let (input, output, pitch) = (window.input, window.output, window.output.pitch(lanes));
        let [rows, panels] = job.share_both(
            output.height,
            self.spans.len(),
            if output.height < 28 { job.parts } else { 1 },
        );
        let (rings, scratch) = scratch.split_at_mut(self.rings());
        rings.fill(0.0);
        let input_row = |padded: usize| padded.saturating_sub(window.pad[0]).min(input.height);
        let (tile, mut filled) = (tile_for(output.width), 0);
        for rows in pieces(rows, self.band) {
            let top = rows.start * window.stride[0];
            let first = input_row(top).max(filled);
            filled = input_row(top + window.span(0, rows.len()));
            let fresh = first * input.width..filled * input.width;
            let ring_pixels = &self.ring_pixels[fresh.clone()];
            let expand = self.expand.as_ref().filter(|_| !fresh.is_empty());
            let staged = expand.map(|expand| (expand, expand.stage(job, fresh.clone(), scratch)));
            for span in &self.spans[panels.clone()] {
                let vectors = span.len() / lanes;
                let rings =
                    &mut rings[if self.keeps_rings() { span.start / lanes * ring } else { 0 }..];
                let target =
                    Destination { cells: cells(rings), pixels: ring_pixels, vectors, stride: ring };
                match &staged {
                    Some((expand, staged)) => {
                        job.kernels.product(&expand.product(staged, span), target)
                    }
                    None if fresh.is_empty() => {}
                    None => job.kernels.scatter(
                        &(job.input)(0)[fresh.start * pitch + span.start..],
                        pitch,
                        target,
                    ),
                }

                let sums = || &job.output[(output.pixels() + rows.start) * pitch + span.start..];
                let depthwise = DepthwiseRows {
                    input: rings,
                    plane: ring,
                    rows: &self.ring_rows[top..],
                    width: output.width,
                    tile,
                    pitch,
                    kernel: window.kernel,
                    stride: window.stride,
                    dilation: window.dilation,
                    weights: &self.weights
                        [span.start * (1 + window.kernel[0] * window.kernel[1])..],
                    activation: self.activation,
                    sums: self.row_sums.then(sums),
                };
                let cells = &job.output[rows.start * output.width * pitch + span.start..];
                let pixels = &self.pixels[..rows.len() * output.width];
                job.kernels
                    .depthwise(&depthwise, Destination { cells, pixels, vectors, stride: lanes });
            }
        }
    }
}
