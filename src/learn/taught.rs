//! A head fitted on a small folder's embeddings.

use super::features::Examples;
use crate::classify::{FeatureStore, Linear, ridge, softmax};
use crate::dataset::Dataset;
use crate::engine::Spread;
use crate::frame::Subject;
use crate::model::AugmentSpec;
use crate::{Model, Prediction, Progress, Result};

pub(super) struct Taught {
    pub labels: Vec<String>,
    head: Linear,
}

impl Taught {
    pub fn fit(model: &Model, dataset: &Dataset, progress: &dyn Progress) -> Result<Self> {
        let examples = Examples::new(dataset)?;
        let augment = AugmentSpec { views: 2, ..Default::default() };
        let (mut rows, mut all) = (Vec::new(), Vec::new());
        examples.each_view(
            usize::MAX,
            (&augment, &model.metadata().input),
            ("learning the examples", progress),
            |subject| Ok(model.answer(subject, Spread::Serial)?.map(|answer| answer.embedding)),
            |row, embedding| {
                rows.push(row);
                all.push(embedding);
                Ok(())
            },
        )?;
        examples.check_rows(&rows)?;
        let mut features = FeatureStore::new(all[0].len());
        all.iter().try_for_each(|row| features.push(row))?;
        let (mut head, held_out) = ridge(&mut features, &rows, examples.labels.len(), 0.1, &())?;
        head.scale(held_out.gain());
        Ok(Self { labels: examples.labels, head })
    }

    pub fn classify(&self, model: &Model, subject: &Subject, spread: Spread) -> Result<Prediction> {
        let Some(answer) = model.answer(subject, spread)? else { return Ok(Prediction::default()) };

        Ok(Prediction::of(&self.labels, &softmax(&self.head.apply(&answer.embedding), 1.0), 0.0))
    }
}
