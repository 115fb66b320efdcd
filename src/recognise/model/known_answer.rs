//! The known-answer test: one fixed frame, through preprocessing and the graph.

use fathom_engine::{Device, Precision};

use super::Model;
use crate::error::Hint;
use crate::frame::{Calibration, ColorImage, DepthImage, DepthScale, Frame, Intrinsics};
use crate::model::{KnownAnswer, MethodKind};
use crate::{Error, Result, Threads};

const VALUES: usize = 128;

/// The greatest error, as a share of the stored values' norm. Scores may differ by as much.
/// `docs/model-file.md` has the measured errors that these are set from.
fn tolerance(model: &Model) -> f32 {
    match (model.metadata.method, model.device, model.precision) {
        // Coding stops at a tolerance, and where it stops depends on the width of the vectors.
        (MethodKind::Sparse, ..) => 0.1,
        // A GPU's f32 products may keep as few bits as f16 has.
        (_, Device::Cuda, _) => 0.02,
        // Missing this one refuses the model, so it is far above the worst seen, 0.00008.
        (.., Precision::F32) => 0.005,
        // Missing these only costs speed, so they are close to the worst seen at 224 pixels.
        (.., Precision::F16) => 0.02,
        (.., Precision::Int8) => 0.08,
    }
}

/// A patterned ball before a tiled, sloping wall, with some holes. It is part of the model format,
/// so it never changes, and it is made of integers alone.
fn test_frame() -> Result<Frame> {
    let dome = |x: usize, y: usize| {
        (60 * 60usize).checked_sub(x.abs_diff(160).pow(2) + y.abs_diff(120).pow(2))
    };
    let wave = |t: usize, period: usize| (t % period).abs_diff(period / 2) * 128 / period;
    let color = ColorImage::from_fn(320, 240, |x, y| {
        let (grain, tile) = ((x * x + y * 7 + x * y) % 13, (x / 53 + y / 41) % 3 * 30);
        let levels = match dome(x, y) {
            Some(rise) => [110 + rise / 40, 50 + wave(x + y, 34), 40 + wave(y, 22)],
            None => [60 + tile + y / 4, 70 + tile + wave(x, 180), 130 - x / 5 + tile],
        };
        levels.map(|level| (level + grain) as u8).into()
    });
    let depth = DepthImage::from_fn(320, 240, |x, y| match dome(x, y) {
        _ if (x / 6 * 7 + y / 5 * 3) % 29 == 0 => 0,
        Some(rise) => (900 - (rise * 9).isqrt() + x / 8 + y / 5) as u16,
        None => (2400 + 2 * x - 3 * y + x / 53 % 2 * 90) as u16,
    });
    let intrinsics = Some(Intrinsics::new(300.0, 300.0, 159.5, 119.5)?);
    Frame::new(color, depth, Calibration { intrinsics, depth_scale: Some(DepthScale::MILLIMETRES) })
}

/// What `model` answers now.
pub(super) fn take(model: &Model, threads: Threads) -> Result<KnownAnswer> {
    let answer = model.answer(&(&test_frame()?).into(), threads)?;
    let problem = "its outputs are not finite".hint("check its weights and the recipe's [input]");
    let answer = answer.ok_or_else(|| Error::model(&model.name, problem))?;
    let mut values = answer.embedding;
    if values.is_empty() {
        values = answer.scores.iter().map(|score| score.max(1e-6).ln()).collect();
        let mean = values.iter().sum::<f32>() / values.len() as f32;
        values.iter_mut().for_each(|value| *value -= mean);
    }
    let spaced = values.iter().step_by(values.len().div_ceil(VALUES).max(1));
    let scores = answer.scores.into_iter().take(VALUES).collect();
    Ok(KnownAnswer { values: spaced.copied().collect(), scores })
}

pub(super) fn check(model: &Model, threads: Threads) -> Result<()> {
    let (stored, found) = (&model.metadata.known_answer, take(model, threads)?);
    let distance = |a: &[f32], b: &[f32]| match a.len() == b.len() {
        true => a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt(),
        false => f32::INFINITY,
    };
    let norm = stored.values.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-3);
    let error = (distance(&stored.values, &found.values) / norm)
        .max(distance(&stored.scores, &found.scores));
    let (precision, allowed) = (model.precision, tolerance(model));
    log::debug!("{} is {error:.1e} from its known answer in {precision}", model.name);
    if error <= allowed {
        return Ok(());
    }
    let remedy = match (model.device, precision) {
        (Device::Cuda, _) => "that was on the GPU, so try `device = cpu`",
        (Device::Cpu, Precision::F32) => "remake the model",
        (Device::Cpu, _) => "f32 takes its place",
    };
    let problem = format!(
        "it fails its known-answer test in {precision} (error {error:.3}, allowed \
                 {allowed})"
    )
    .hint(remedy);
    Err(Error::model(&model.name, problem))
}
