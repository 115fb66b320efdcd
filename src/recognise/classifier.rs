//! Something that names subjects: a model's own head, or one fitted on a folder of examples.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::{Model, ModelOptions, Prediction, TaughtHead};
use crate::dataset::Sample;
use crate::frame::{Calibration, Subject, Target};
use crate::model::ModelName;
use crate::{Result, Threads};

/// How to open a [`Classifier`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassifierOptions {
    /// How to run its model.
    pub model: ModelOptions,
    /// The model whose embedding a folder's classes are fitted on. The default is `object` for
    /// objects and `scene` for places.
    pub embedding: Option<ModelName>,
    /// Stands in where a folder's images have no calibration of their own.
    pub calibration: Calibration,
}

/// Names scenes or objects. Clones share their model.
///
/// ```
/// use fathom::dataset::Dataset;
/// use fathom::frame::Subject;
/// use fathom::source::sim::{Kind, Sim};
/// use fathom::{Classifier, Model, Task, Threads};
///
/// let threads = Threads::CURRENT_POOL;
/// let examples = Dataset::simulated(&[Kind::Mug, Kind::Bottle], 6, 70, threads);
/// let model = Model::load("object", &Default::default())?;
/// let objects = Classifier::teach(model, &examples, Task::on(threads))?;
///
/// let (frame, truths) = Sim::alone(Kind::Mug, 5).render(0);
/// let subject = Subject::new(&frame, truths[0].rect, Some(&truths[0].mask))?;
/// assert_eq!(objects.classify(&subject, threads)?.label.as_deref(), Some("mug"));
/// # Ok::<(), fathom::Error>(())
/// ```
#[derive(Clone)]
pub struct Classifier {
    pub(crate) model: Arc<Model>,
    pub(crate) taught: Option<Arc<TaughtHead>>,
    pub(crate) origin: Option<Arc<Origin>>,
    /// The stamp of the model's file when it was read.
    pub(crate) model_stamp: Option<[i64; 6]>,
}

/// Where a classifier was opened from, so that it can be opened again.
pub(crate) struct Origin {
    pub model: ModelName,
    pub examples: Option<Examples>,
    pub target: Target,
    pub options: ClassifierOptions,
    /// When it was first read.
    pub opened: SystemTime,
}

/// What a taught head is fitted on.
pub(crate) enum Examples {
    Folder(PathBuf),
    Simulated,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.folder() {
            Some(folder) => folder.display().fmt(f),
            None => self.model.fmt(f),
        }
    }
}

impl Origin {
    pub fn folder(&self) -> Option<&Path> {
        if let Some(Examples::Folder(folder)) = &self.examples { Some(folder) } else { None }
    }
}

// The constructors that may have a folder of examples to learn are in `teach/open.rs`.
impl Classifier {
    /// Uses a model's own labels.
    pub fn new(model: Model) -> Result<Self> {
        model.require_labels()?;
        Ok(Self { model: Arc::new(model), taught: None, origin: None, model_stamp: None })
    }

    /// Whether it is a clone of `other`, or was opened again and found unchanged.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let taught = |classifier: &Self| classifier.taught.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.model, &other.model) && taught(self) == taught(other)
    }

    /// How many examples a taught label has, and a few of them.
    pub(crate) fn examples(&self, label: &str) -> Option<(usize, &[Sample])> {
        let taught = self.taught.as_ref()?;
        let class =
            &taught.classes[taught.labels.binary_search_by(|own| own[..].cmp(label)).ok()?];
        Some((class.views, &class.previews))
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
    pub fn classify(&self, subject: &Subject, threads: Threads) -> Result<Prediction> {
        match &self.taught {
            Some(taught) => taught.classify(&self.model, subject, threads),
            None => self.model.classify(subject, threads),
        }
    }
}
