//! Something that names subjects: a model's own head, or one fitted on a folder of examples.

use std::path::Path;
use std::sync::Arc;

use super::taught::Taught;
use crate::dataset::{Dataset, Split};
use crate::engine::Spread;
use crate::frame::{Calibration, Subject};
use crate::model::{Target, is_built_in};
use crate::{Model, ModelOptions, Prediction, Progress, Result};

/// How to open a [`Classifier`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassifierOptions {
    /// How to run its model.
    pub model: ModelOptions,
    /// The model whose embedding a folder's classes are fitted on. The default is `object` for
    /// objects and `scene` for places.
    pub embedding: Option<String>,
    /// Stands in where a folder's images have no calibration of their own.
    pub calibration: Calibration,
}

/// Names scenes or objects. Clones share their model.
#[derive(Clone)]
pub struct Classifier {
    model: Arc<Model>,
    taught: Option<Arc<Taught>>,
}

impl Classifier {
    /// Opens a built-in model, a model file or a folder of examples, to name whole views.
    pub fn scenes(name: &str) -> Result<Self> {
        Self::open(name, Target::Scene, &ClassifierOptions::default(), &())
    }

    /// Opens a model file or a folder of examples, to name objects.
    pub fn objects(name: &str) -> Result<Self> {
        Self::open(name, Target::Object, &ClassifierOptions::default(), &())
    }

    /// As [`Self::scenes`] and [`Self::objects`], with options.
    pub fn open(
        name: &str,
        target: Target,
        options: &ClassifierOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        if name != "sim" && (is_built_in(name) || !Path::new(name).is_dir()) {
            return Self::new(Model::load(name, &options.model)?);
        }
        let dataset = Dataset { fallback: options.calibration, ..Dataset::open(Path::new(name))? };
        let default = if target == Target::Scene { "scene" } else { "object" };
        let model = Model::load(options.embedding.as_deref().unwrap_or(default), &options.model)?;
        Self::teach(model, &dataset.split(Split::Train)?, progress)
    }

    /// Uses a model's own labels.
    pub fn new(model: Model) -> Result<Self> {
        model.require_labels()?;
        Ok(Self { model: Arc::new(model), taught: None })
    }

    /// Fits a head for the classes of `dataset` on a model's embedding.
    pub fn teach(
        model: impl Into<Arc<Model>>,
        dataset: &Dataset,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let model = model.into();
        Ok(Self { taught: Some(Arc::new(Taught::fit(&model, dataset, progress)?)), model })
    }

    /// The model that it runs.
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// The labels that it can give.
    pub fn labels(&self) -> &[String] {
        self.taught.as_ref().map_or(&self.model.metadata().labels, |taught| &taught.labels)
    }

    /// The label of a subject.
    pub fn classify(&self, subject: &Subject, spread: Spread) -> Result<Prediction> {
        match &self.taught {
            Some(taught) => taught.classify(&self.model, subject, spread),
            None => self.model.classify(subject, spread),
        }
    }
}
