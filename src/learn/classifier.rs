//! Something that names subjects: a model's own head, or one fitted on a folder of examples.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::taught::Taught;
use crate::dataset::{Dataset, Sample, Split, TaughtFolder};
use crate::engine::Spread;
use crate::frame::{Calibration, Subject};
use crate::model::{Target, is_built_in};
use crate::{Error, Model, ModelOptions, Prediction, Progress, Result, files};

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
///
/// ```
/// use fathom::dataset::Dataset;
/// use fathom::engine::Spread;
/// use fathom::frame::Subject;
/// use fathom::source::sim::{Kind, Sim};
/// use fathom::{Classifier, Model};
///
/// let examples = Dataset::simulated(&[Kind::Mug, Kind::Bottle], 6, 70);
/// let objects = Classifier::teach(Model::load("object", &Default::default())?, &examples, &())?;
///
/// let (frame, truths) = Sim::alone(Kind::Mug, 5).render(0);
/// let subject = Subject::new(&frame, truths[0].rect, Some(&truths[0].mask))?;
/// assert_eq!(objects.classify(&subject, Spread::Pool)?.label.as_deref(), Some("mug"));
/// # Ok::<(), fathom::Error>(())
/// ```
#[derive(Clone)]
pub struct Classifier {
    model: Arc<Model>,
    taught: Option<Arc<Taught>>,
    origin: Option<Arc<Origin>>,
    /// The stamp of the model's file when it was read.
    model_stamp: Option<[i64; 6]>,
}

/// Where a classifier was opened from, so that it can be opened again.
pub(crate) struct Origin {
    /// The built-in name or the path of its model.
    model: String,
    folder: Option<PathBuf>,
    target: Target,
    options: ClassifierOptions,
    /// When it was first read.
    pub opened: SystemTime,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.as_deref().unwrap_or(Path::new(&self.model)).display().fmt(f)
    }
}

impl Origin {
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref().filter(|folder| *folder != Path::new("sim"))
    }

    pub fn model_file(&self) -> Option<&Path> {
        (!is_built_in(&self.model)).then(|| Path::new(&self.model))
    }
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
        let is_folder = name == "sim" || (!is_built_in(name) && Path::new(name).is_dir());
        let default = if target == Target::Scene { "scene" } else { "object" };
        if is_built_in(name) && Path::new(name).is_dir() {
            log::warn!("{name} is the built-in model; the folder of that name is ./{name}");
        }
        let model = if is_folder { options.embedding.as_deref().unwrap_or(default) } else { name };
        let folder = is_folder.then(|| name.into());
        let origin = Origin {
            model: model.into(),
            folder,
            target,
            options: options.clone(),
            opened: SystemTime::now(),
        };
        Self::from_origin(Arc::new(origin), None, progress)
    }

    /// Reads the files again. With `earlier`, its model and its unchanged classes are kept.
    pub(crate) fn from_origin(
        origin: Arc<Origin>,
        earlier: Option<&Self>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let examples = |folder: &Path| {
            if TaughtFolder::is_empty(folder) {
                log::info!("{} has no examples yet, so everything is unknown", folder.display());
                return Ok(Dataset::new(folder, Vec::new()));
            }
            Dataset { fallback: origin.options.calibration, ..Dataset::open_taught(folder)? }
                .split(Split::Train)
        };
        let dataset = origin.folder.as_deref().map(examples).transpose()?;
        let is_other_kind =
            |sample: &Sample| sample.lesson().is_some_and(|own| own != origin.target);
        if let Some(dataset) = dataset.as_ref().filter(|set| set.samples.iter().any(is_other_kind))
        {
            let problem = match origin.target {
                Target::Object => "it holds places, which go to --scene",
                Target::Scene => "it holds objects, which go to --objects",
            };
            return Err(Error::dataset(&dataset.path, problem));
        }
        let (model_stamp, model) = match earlier {
            Some(earlier) => (earlier.model_stamp, earlier.model.clone()),
            None => (
                origin.model_file().and_then(files::stamp),
                Arc::new(Model::load(&origin.model, &origin.options.model)?),
            ),
        };
        let earlier = earlier.and_then(|earlier| earlier.taught.as_ref());
        let taught = match dataset {
            Some(dataset) => Some(Taught::fit(&model, &dataset, earlier, progress)?),
            None => model.require_labels().map(|()| None)?,
        };
        Ok(Self { model, taught, origin: Some(origin), model_stamp })
    }

    /// Uses a model's own labels.
    pub fn new(model: Model) -> Result<Self> {
        model.require_labels()?;
        Ok(Self { model: Arc::new(model), taught: None, origin: None, model_stamp: None })
    }

    /// Fits a head for the classes of `dataset` on a model's embedding.
    pub fn teach(
        model: impl Into<Arc<Model>>,
        dataset: &Dataset,
        progress: &dyn Progress,
    ) -> Result<Self> {
        if dataset.samples.is_empty() {
            return Err(Error::dataset(&dataset.path, "it has no examples"));
        }
        let model = model.into();
        let taught = Some(Taught::fit(&model, dataset, None, progress)?);
        Ok(Self { model, taught, origin: None, model_stamp: None })
    }

    pub(crate) fn origin(&self) -> Option<&Arc<Origin>> {
        self.origin.as_ref()
    }

    pub(crate) fn model_stamp(&self) -> Option<[i64; 6]> {
        self.model_stamp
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
    pub fn classify(&self, subject: &Subject, spread: Spread) -> Result<Prediction> {
        match &self.taught {
            Some(taught) => taught.classify(&self.model, subject, spread),
            None => self.model.classify(subject, spread),
        }
    }
}
