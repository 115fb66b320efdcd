//! Opening a classifier by name, which for a folder of examples means learning them.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::folder::lesson_of;
use super::{TaughtFolder, head};
use crate::dataset::{Dataset, Sample, Split};
use crate::error::Hint;
use crate::frame::Target;
use crate::model::ModelFile;
use crate::recognise::{ClassifierName, ClassifierOptions, Examples, Origin};
use crate::{Classifier, Error, Model, Result, Task, files};

impl Classifier {
    /// Opens a built-in model, a model file or a folder of examples, to name whole views.
    pub fn scenes(name: &str) -> Result<Self> {
        Self::open(&name.into(), Target::Scene, &Default::default(), Task::default())
    }

    /// Opens a model file or a folder of examples, to name objects.
    pub fn objects(name: &str) -> Result<Self> {
        Self::open(&name.into(), Target::Object, &Default::default(), Task::default())
    }

    /// As [`Self::scenes`] and [`Self::objects`], with options.
    pub fn open(
        name: &ClassifierName,
        target: Target,
        options: &ClassifierOptions,
        task: Task,
    ) -> Result<Self> {
        if matches!(name, ClassifierName::BuiltIn(model) if Path::new(model.name()).is_dir()) {
            log::warn!("{name} is the built-in model; the folder of that name is ./{name}");
        }
        let default = if target == Target::Scene { "scene" } else { "object" };
        let embedding = || options.embedding.clone().unwrap_or_else(|| default.into());
        let (model, examples) = match (name.model(), name.path()) {
            (Some(model), _) => (model, None),
            (None, Some(folder)) => (embedding(), Some(Examples::Folder(folder.into()))),
            (None, None) => (embedding(), Some(Examples::Simulated)),
        };
        let (options, opened) = (options.clone(), SystemTime::now());
        open(Arc::new(Origin { model, examples, target, options, opened }), None, task)
    }

    /// Fits a head for the classes of `dataset` on a model's embedding.
    pub fn teach(model: impl Into<Arc<Model>>, dataset: &Dataset, task: Task) -> Result<Self> {
        if dataset.samples.is_empty() {
            return Err(Error::dataset(&dataset.path, "it has no examples"));
        }
        let model = model.into();
        let taught = Some(head::fit(&model, dataset, None, task)?);
        Ok(Self { model, taught, origin: None, model_stamp: None })
    }
}

/// Reads the files of `origin`. With `earlier`, its model and its unchanged classes are kept.
pub(super) fn open(
    origin: Arc<Origin>,
    earlier: Option<&Classifier>,
    task: Task,
) -> Result<Classifier> {
    let dataset = origin.examples.as_ref().map(|own| read(own, &origin, task)).transpose()?;
    let (model_stamp, model) = match earlier {
        Some(earlier) => (earlier.model_stamp, earlier.model.clone()),
        None => (
            origin.model.path().and_then(files::stamp),
            Arc::new(Model::new_on(
                task.threads,
                &ModelFile::named(&origin.model)?,
                &origin.options.model,
            )?),
        ),
    };
    let earlier = earlier.and_then(|earlier| earlier.taught.as_ref());
    let taught = match dataset {
        Some(dataset) => Some(head::fit(&model, &dataset, earlier, task)?),
        None => model.require_labels().map(|()| None)?,
    };
    Ok(Classifier { model, taught, origin: Some(origin), model_stamp })
}

fn read(examples: &Examples, origin: &Origin, task: Task) -> Result<Dataset> {
    let mut dataset = match examples {
        Examples::Simulated => Dataset::simulated_splits(task.threads),
        Examples::Folder(folder) if TaughtFolder::is_empty(folder) => {
            log::info!("{} has no examples yet, so everything is unknown", folder.display());
            return Ok(Dataset::new(folder, Vec::new()));
        }
        Examples::Folder(folder) => Dataset::open_paired(folder, task.threads)?,
    };
    dataset.fallback = origin.options.calibration;
    let dataset = dataset.split(Split::Train)?;
    let is_other_kind = |sample: &Sample| lesson_of(sample).is_some_and(|own| own != origin.target);
    if dataset.samples.iter().any(is_other_kind) {
        let problem = match origin.target {
            Target::Object => "it holds places".hint("those go to `scene`"),
            Target::Scene => "it holds objects".hint("those go to `objects`"),
        };
        return Err(Error::dataset(&dataset.path, problem));
    }
    Ok(dataset)
}
