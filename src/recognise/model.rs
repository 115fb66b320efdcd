//! A model that is compiled for this machine and has passed its known-answer test.

mod known_answer;

use std::time::Duration;

use fathom_engine::{Device, EngineOptions, Precision};

use super::Prediction;
use super::sparse_method::SparseMethod;
use crate::error::Hint;
use crate::frame::Subject;
use crate::model::{EMBEDDING, Metadata, MethodKind, ModelFile, SCORES};
use crate::recognise::{Answer, Method, Network, Tensor};
use crate::{Error, Result, Threads};

/// How to run a model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// The arithmetic. By default it is the fastest that this CPU has and the model allows.
    pub precision: Option<Precision>,
    /// Takes the place of this CPU's fastest arithmetic, for models that allow a narrow one.
    pub preferred: Option<Precision>,
    /// What runs the network.
    pub device: Device,
}

/// A model, ready to run. Many threads may use it at once.
pub struct Model {
    name: String,
    checksum: String,
    metadata: Metadata,
    precision: Precision,
    device: Device,
    method: Box<dyn Method>,
}

impl Model {
    /// Loads a built-in model by name, or a model file.
    pub fn load(name: &str, options: &ModelOptions) -> Result<Self> {
        Self::new(&ModelFile::open(name)?, options)
    }

    /// Compiles a model, and checks that it gives the answer stored in it. Narrow arithmetic that
    /// this CPU lacks, or that misses the answer, gives way to f32.
    pub fn new(file: &ModelFile, options: &ModelOptions) -> Result<Self> {
        Self::new_on(Threads::CURRENT_POOL, file, options)
    }

    /// As [`Self::new`], checking the answer on `threads`.
    pub fn new_on(threads: Threads, file: &ModelFile, options: &ModelOptions) -> Result<Self> {
        let narrow = options.preferred.or_else(Precision::narrow);
        let narrow = narrow.filter(|&narrow| file.metadata.allows(narrow));
        let wanted = match (options.device, options.precision) {
            (Device::Cpu, given) => given.or(narrow).unwrap_or_default(),
            (Device::Cuda, _) if file.metadata.method == MethodKind::Sparse => {
                return Err(Error::model(
                    &file.name,
                    "a sparse model runs only on the CPU".hint("pass `device = cpu`"),
                ));
            }
            (Device::Cuda, None | Some(Precision::F32)) => Precision::F32,
            (Device::Cuda, Some(narrow)) => {
                return Err(Error::setting("precision", format!("CUDA runs f32, not {narrow}")));
            }
        };
        let model = Self::compile(file, wanted, options.device)?;
        if options.precision.is_some_and(|given| given != model.precision) {
            let lacks = if wanted.is_available() {
                "it has no layers"
            } else {
                "this CPU has no instructions"
            };
            log::warn!("{} runs in f32, since {lacks} for {wanted}", file.name);
        }
        match known_answer::check(&model, threads) {
            Err(narrow) if model.precision != Precision::F32 => {
                let exact = Self::compile(file, Precision::F32, options.device)?;
                known_answer::check(&exact, threads)?;
                log::warn!("{narrow}");
                Ok(exact)
            }
            checked => checked.map(|()| model),
        }
    }

    /// Compiles in `wanted` where both the CPU and the model can, and otherwise in f32.
    fn compile(file: &ModelFile, wanted: Precision, device: Device) -> Result<Self> {
        let ModelFile { name, metadata, onnx, checksum } = file;
        let can_narrow = metadata.method != MethodKind::Sparse && !metadata.ranges.is_empty();
        let precision = if can_narrow && wanted.is_available() { wanted } else { Precision::F32 };
        let scores = (!metadata.labels.is_empty()).then_some(SCORES);
        let embedding = (metadata.embedding_length() > 0).then_some(EMBEDDING);
        let outputs = scores.into_iter().chain(embedding).map(String::from).collect();
        let ranges = metadata.ranges.clone();
        let options = EngineOptions { outputs, precision, ranges, device, ..Default::default() };
        let method: Box<dyn Method> = match metadata.method {
            MethodKind::Sparse => Box::new(SparseMethod::new(file)?),
            _ => Box::new(Network::new(name, onnx, &metadata.input, &options)?),
        };
        let (name, checksum, metadata) = (name.clone(), checksum.clone(), metadata.clone());
        Ok(Self { name, checksum, metadata, precision, device, method })
    }

    /// Runs a finished model in f32, and stores what it answers for later loads to check. Narrow
    /// arithmetic that misses that answer is no longer its default.
    pub(crate) fn seal(file: &mut ModelFile) -> Result<()> {
        let exact = Self::compile(file, Precision::F32, Device::Cpu)?;
        file.metadata.known_answer = known_answer::take(&exact, Threads::ONE)?;
        if let Some(narrow) = Precision::narrow().filter(|&narrow| file.metadata.allows(narrow))
            && known_answer::check(&Self::compile(file, narrow, Device::Cpu)?, Threads::ONE)
                .is_err()
        {
            file.metadata.allow_down_to(Precision::F32);
        }
        Ok(())
    }

    /// The built-in name or path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The checksum of its file.
    pub fn checksum(&self) -> &str {
        &self.checksum
    }

    /// What its file says about it.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The arithmetic in use.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The scores and embedding of a subject, or `None` where the input is dead.
    pub fn answer(&self, subject: &Subject, threads: Threads) -> Result<Option<Answer>> {
        let answer = self.method.answer(subject, threads)?;
        let finite =
            |answer: &Answer| answer.scores.iter().chain(&answer.embedding).all(|v| v.is_finite());
        match answer {
            Some(answer) if answer.scores.len() != self.metadata.labels.len() => {
                let (scores, labels) = (answer.scores.len(), self.metadata.labels.len());
                let problem = format!("it gives {scores} scores for {labels} labels")
                    .hint("list one label a score");
                Err(Error::model(&self.name, problem))
            }
            answer => Ok(answer.filter(finite)),
        }
    }

    /// The label of a subject.
    pub fn classify(&self, subject: &Subject, threads: Threads) -> Result<Prediction> {
        let Metadata { labels, rejection_threshold, .. } = &self.metadata;
        let answer = self.answer(subject, threads)?.unwrap_or_default();
        Ok(Prediction::of(labels, &answer.scores, *rejection_threshold))
    }

    /// What the graph is fed for a subject, for checking another runtime against this one.
    pub fn inputs(&self, subject: &Subject) -> Result<Vec<Tensor>> {
        self.method.inputs(subject)
    }

    /// The time of each kind of step for a subject, on this thread.
    pub fn profile(&self, subject: &Subject) -> Result<Vec<(String, Duration)>> {
        self.method.profile(subject)
    }

    /// Refuses a model that has no labels to give.
    pub(crate) fn require_labels(&self) -> Result<()> {
        if self.metadata.labels.is_empty() {
            let problem = "it is an embedding, with no classes"
                .hint("name a folder of examples or a fitted model");
            return Err(Error::model(&self.name, problem));
        }
        Ok(())
    }
}
