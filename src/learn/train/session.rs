//! The two steps of training: the softmax layers alone, then everything.

use std::path::Path;
use std::time::{Duration, Instant};

use burn_tensor::Device;

use super::checkpoint::{Checkpoint, Position};
use super::device::download;
use super::loader::{Draw, Loader, in_order, shuffled};
use super::network::Supervised;
use super::optimizer::{Descent, pace};
use super::{Epoch, TrainOptions};
use crate::dataset::Dataset;
use crate::error::Hint;
use crate::files::{OutputFile, OutputKind};
use crate::heads::best;
use crate::learn::chart::chart;
use crate::model::{GradientRule, TrainSpec};
use crate::{Error, Result, Task};

/// The loss is read after so many steps. In between, the CPU runs ahead of the device.
const STEPS_A_CHECK: usize = 16;
/// A long epoch is saved this often.
const SAVE_EVERY: Duration = Duration::from_secs(300);

/// What stays the same throughout a run.
pub(super) struct Plan<'a> {
    pub network: Supervised,
    pub loader: Loader<'a>,
    pub training: Dataset,
    pub validation: Dataset,
    pub spec: &'a TrainSpec,
    pub options: &'a TrainOptions,
    pub task: Task<'a>,
}

pub(super) struct Session<'a> {
    plan: &'a Plan<'a>,
    streams: Descent,
    heads: Descent,
    pub position: Position,
    /// The streams' weights after the best epoch.
    pub best: Vec<f32>,
    saved: Instant,
}

impl<'a> Session<'a> {
    pub fn new(plan: &'a Plan, start: Checkpoint, device: &Device) -> Self {
        let Checkpoint { position, streams, heads, best } = start;
        let [streams, heads] = [streams, heads].map(|stored| Descent::upload(stored, device));
        Self { plan, streams, heads, position, best, saved: Instant::now() }
    }

    /// Does whatever is left of the run.
    pub fn run(&mut self) -> Result<()> {
        let Plan { training, spec, task, loader, .. } = self.plan;
        let (samples, start) = (training.samples.len(), Instant::now());
        let steps = samples.div_ceil(loader.batch);
        if self.position.epochs.is_empty() {
            task.begin("training the heads", spec.head_epochs * steps);
            for pass in 0..spec.head_epochs {
                (self.position.drawn, self.position.loss) = Default::default();
                self.pass(&shuffled(training, !spec.seed, pass), None)?;
            }
            self.end_epoch(spec.head_epochs * samples, start.elapsed())?;
        }
        let left = (spec.epochs + 1).saturating_sub(self.position.epochs.len()) * steps;
        task.begin("fine-tuning", left.saturating_sub(self.position.drawn / loader.batch));
        for epoch in self.position.epochs.len()..=spec.epochs {
            if epoch - self.position.best() > spec.patience {
                log::info!("stopping early: {} epochs brought no gain", spec.patience);
                break;
            }
            let (draws, start) = (shuffled(training, spec.seed, epoch), Instant::now());
            let draws = &draws[self.position.drawn.min(samples)..];
            self.pass(draws, Some(spec.gradients))?;
            self.end_epoch(draws.len(), start.elapsed())?;
        }
        Ok(())
    }

    /// A step for each batch of `draws`. With no `rule`, the streams are frozen.
    fn pass(&mut self, draws: &[Draw], rule: Option<GradientRule>) -> Result<()> {
        let Plan { network, loader, training, spec, task, .. } = self.plan;
        let (samples, mut unread) = (training.samples.len(), Vec::new());
        loader.each(training, draws, |batch| {
            let position = &mut self.position;
            position.loss.1 += batch.classes.iter().flatten().count();
            let slopes = network.slopes(batch, [&self.streams.values, &self.heads.values], rule)?;
            let (before, after) = (position.drawn, samples.min(position.drawn + loader.batch));
            position.drawn = after;
            let mut factor = 1.0;
            if let Some(gradient) = slopes.streams {
                let within = (before + after) as f32 / (2 * samples) as f32;
                let done = ((position.epochs.len() - 1) as f32 + within) / spec.epochs as f32;
                factor = pace(spec.schedule, done);
                position.steps += 1;
                self.streams.step_streams(gradient, spec, factor, position.steps);
            }
            self.heads.step_heads(slopes.heads, spec, factor);
            task.step();

            unread.push(slopes.loss);
            let due = rule.is_some() && after < samples && self.saved.elapsed() > SAVE_EVERY;
            if due || after == samples || unread.len() == STEPS_A_CHECK {
                for loss in unread.drain(..) {
                    position.loss.0 += finite(download(loss)?[0])?;
                }
            }
            if due { self.save() } else { Ok(()) }
        })
    }

    /// The last branch's mean loss and accuracy on the validation samples.
    fn validate(&self) -> Result<(f32, f32)> {
        let Plan { network, loader, validation, .. } = self.plan;
        let (mut loss, mut right, mut count) = (0.0, 0, 0);
        loader.each(validation, &in_order(validation), |batch| {
            let answers =
                network.answer(batch.inputs, [&self.streams.values, &self.heads.values])?;
            let rows = download(answers.judged)?;
            for (row, class) in rows.chunks(loader.labels.len()).zip(batch.classes) {
                let Some(class) = class else { continue };
                loss -= row[class];
                right += usize::from(best(row) == Some(class));
                count += 1;
            }
            Ok(())
        })?;
        if count == 0 {
            let problem = "every validation sample is blank, has no depth, or has a new label";
            return Err(Error::dataset(&validation.path, problem));
        }
        Ok((finite(loss)? / count as f32, right as f32 / count as f32))
    }

    fn end_epoch(&mut self, images: usize, time: Duration) -> Result<()> {
        let (validation_loss, validation_accuracy) = self.validate()?;
        let ((sum, count), position) = (self.position.loss, &mut self.position);
        let epoch = Epoch {
            epoch: position.epochs.len(),
            training_loss: (count > 0).then(|| sum / count as f32),
            validation_loss,
            validation_accuracy,
            images_per_second: images as f32 / time.as_secs_f32().max(1e-6),
        };
        log::info!("{epoch}");
        position.epochs.push(epoch);
        (position.drawn, position.loss) = Default::default();
        if position.best() == epoch.epoch {
            self.best = download(self.streams.values.clone())?;
        }
        self.save()?;
        self.plan.options.curves.as_deref().map_or(Ok(()), |path| self.draw_curves(path))
    }

    /// Writes a checkpoint, unless the weights are ruined.
    fn save(&mut self) -> Result<()> {
        let (streams, heads) = (self.streams.download()?, self.heads.download()?);
        let (position, best) = (self.position.clone(), self.best.clone());
        let checkpoint = Checkpoint { position, streams, heads, best };
        if !checkpoint.is_finite() {
            return Err(diverged());
        }
        self.saved = Instant::now();
        self.plan.options.checkpoint.as_deref().map_or(Ok(()), |path| checkpoint.write(path))
    }

    fn draw_curves(&self, path: &Path) -> Result<()> {
        let curve = |loss: fn(&Epoch) -> Option<f32>| {
            let point = |epoch: &Epoch| Some([epoch.epoch as f64, loss(epoch)?.into()]);
            self.position.epochs.iter().filter_map(point).collect()
        };
        let lines = [
            ("training", curve(|epoch| epoch.training_loss)),
            ("validation", curve(|epoch| Some(epoch.validation_loss))),
        ];
        let svg = chart(["epoch", "loss of the last branch"], &lines);
        OutputFile::new(path, OutputKind::CURVES).write(svg.as_bytes())
    }
}

fn finite(loss: f32) -> Result<f32> {
    if loss.is_finite() { Ok(loss) } else { Err(diverged()) }
}

fn diverged() -> Error {
    Error::train("the loss or the weights have become NaN or infinite".hint("lower `rate`"))
}
