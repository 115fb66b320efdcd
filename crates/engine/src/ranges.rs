//! The statistics of activations that narrow products are balanced with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tract_onnx::pb::ModelProto;

use super::graph::Graph;
use super::layer::Op;
use super::view::Form;
use super::{Engine, EngineError, EngineOptions, Threads, guarded, patterns};

/// The mean and spread of each channel that narrow arithmetic reads, by ONNX tensor name.
///
/// They only balance the channels against each other. The scale of each pixel is found while the
/// network runs, so input unlike the samples is never clipped.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Ranges(BTreeMap<String, String>);

/// The range of one channel. It is stored as two bytes in hexadecimal: the spread in sixths of an
/// octave up from 2^-26, and the mean in sixteenths of the spread.
#[derive(Clone, Copy)]
pub struct Range {
    pub mean: f32,
    pub spread: f32,
}

impl Range {
    fn encode(mean: f64, deviation: f64) -> [u8; 2] {
        let level = ((deviation.max(mean.abs() / 7.0).log2() + 26.0) * 6.0).round() as u8;
        let spread = f64::from(Self::decode([level, 0]).spread);
        [level, ((16.0 * mean / spread).round() as i8).cast_unsigned()]
    }

    fn decode([level, mean]: [u8; 2]) -> Self {
        let spread = (f32::from(level) / 6.0 - 26.0).exp2();
        Self { mean: f32::from(mean.cast_signed()) / 16.0 * spread, spread }
    }
}

impl Ranges {
    /// Whether there are none, so that no layer can be narrowed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` for a tensor that was not measured with the others, whose reader then stays in f32.
    pub(super) fn of(
        &self,
        tensor: &str,
        channels: usize,
    ) -> Result<Option<Vec<Range>>, EngineError> {
        let text = self.0.get(tensor);
        if text.is_none() && !self.is_empty() {
            return Ok(None);
        }
        let bytes = text
            .and_then(|text| hex::decode(text).ok())
            .filter(|bytes| bytes.len() == 2 * channels);
        let bytes = bytes.ok_or_else(|| EngineError::NoRanges { tensor: tensor.into() })?;
        Ok(Some(bytes.as_chunks().0.iter().copied().map(Range::decode).collect()))
    }
}

/// Measures ranges on a few dozen sets of typical inputs.
pub fn measure_ranges(
    model: &ModelProto,
    samples: &[Vec<Vec<f32>>],
    threads: Threads,
) -> Result<Ranges, EngineError> {
    if samples.is_empty() {
        return Err(EngineError::Input { problem: "ranges need at least one sample".into() });
    }
    let sources = guarded(|| narrow_sources(model))?;
    if sources.is_empty() {
        return Ok(Ranges::default());
    }
    let options =
        EngineOptions { outputs: sources.keys().cloned().collect(), ..Default::default() };
    let engine = Engine::compile(model, &options)?;
    let moments = threads.try_map(samples, |sample| {
        let mut outputs = Vec::new();
        let inputs: Vec<_> = sample.iter().map(Vec::as_slice).collect();
        engine.run(&inputs, &mut outputs, Threads::ONE)?;
        let channels =
            outputs.iter().zip(sources.values()).flat_map(|(values, &form)| moments(values, form));
        Ok::<Vec<_>, EngineError>(channels.collect())
    })?;
    let mut channels = (0..moments[0].len()).map(|channel| {
        let total = |power: usize| moments.iter().map(|sample| sample[channel][power]).sum::<f64>();
        let [mean, square] = [0, 1].map(|power| total(power) / samples.len() as f64);
        Range::encode(mean, (square - mean * mean).max(0.0).sqrt())
    });
    let ranges = sources.into_iter().map(|(name, form)| {
        (name, hex::encode(channels.by_ref().take(form.width).flatten().collect::<Vec<_>>()))
    });
    Ok(Ranges(ranges.collect()))
}

/// The mean of each channel, and that of its squares.
fn moments(values: &[f32], Form { width, inner }: Form) -> Vec<[f64; 2]> {
    let (mut sums, count) = (vec![[0.0; 2]; width], (values.len() / width) as f64);
    for block in values.chunks_exact(width * inner) {
        for ([sum, squares], channel) in sums.iter_mut().zip(block.chunks_exact(inner)) {
            for x in channel.iter().map(|&x| f64::from(x)) {
                (*sum, *squares) = (*sum + x, *squares + x * x);
            }
        }
    }
    sums.into_iter().map(|pair| pair.map(|sum| sum / count)).collect()
}

/// The tensors that a narrow product may read, whichever outputs are asked for.
fn narrow_sources(model: &ModelProto) -> Result<BTreeMap<String, Form>, EngineError> {
    let nodes = model.graph.iter().flat_map(|graph| &graph.node);
    let convs =
        nodes.filter(|node| matches!(&*node.op_type, "Conv" | "ConvTranspose" | "Gemm" | "MatMul"));
    let outputs: Vec<_> = convs.flat_map(|node| node.output.clone()).collect();
    let layers = patterns::find_layers(&mut Graph::new(model, &outputs)?)?;
    let sources = layers.values().filter_map(|layer| match &layer.op {
        Op::Conv(conv) if conv.suits_narrow() => {
            let input = conv.window.input;
            Some((
                conv.source.into(),
                Form {
                    width: input.channels,
                    inner: if conv.is_rows { 1 } else { input.pixels() },
                },
            ))
        }
        _ => None,
    });
    let mut forms = BTreeMap::<String, Option<Form>>::new();
    for (name, form) in sources {
        // One that is read along two axes has no one set of channels.
        forms.entry(name).or_insert(Some(form)).take_if(|known| *known != form);
    }
    Ok(forms.into_iter().filter_map(|(name, form)| Some((name, form?))).collect())
}
