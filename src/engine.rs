//! Runs an ONNX graph with tract, and with kernels of its own wherever the graph matches them.
//!
//! Loading goes down these modules: `graph` checks and prunes the file, `lift` finds the layers
//! that have kernels, `fuse` gathers them into regions, `steps` packs their weights, `program`
//! plans their memory and threads, and `operator` puts each region into tract's graph.
//! For a GPU, `offload` takes the graph straight from `graph`.

mod fuse;
mod graph;
mod kernels;
mod layer;
mod lift;
mod offload;
mod operator;
mod program;
mod ranges;
mod steps;
#[cfg(test)]
mod tests;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tract_core::runtime::Runtime;
use tract_onnx::pb::ModelProto;
use tract_onnx::prelude::{
    DatumType, InferenceModelExt, IntoRunnable, OutletId, TValue, TVec, Tensor, TractResult,
    TypedModel, TypedRunnableModel,
};

use graph::Graph;
use kernels::Kernels;
use offload::Offloaded;
use operator::{RegionOp, values};
use program::Profile;
pub use ranges::{Ranges, measure_ranges};

/// Why a graph cannot be compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message says what each field is")]
pub enum EngineError {
    /// Neither Fathom nor tract has this operator.
    #[error(
        "node {node} uses the operator {op}, which is not supported; export the network again \
         with standard ONNX operators at opset 17"
    )]
    Unsupported { op: String, node: String },

    /// The graph is damaged, or breaks a limit.
    #[error("the graph cannot be used: {problem}")]
    Graph { problem: String },

    /// A narrow precision was asked for without the ranges that it needs.
    #[error("it has no activation ranges for `{tensor}`; fit it again, or pass --precision f32")]
    NoRanges { tensor: String },

    /// The inputs are not those that the graph takes.
    #[error("wrong input: {problem}")]
    Input { problem: String },

    /// The GPU is absent, or has failed.
    #[error("it cannot run on the GPU, so try --device cpu; {problem}")]
    Gpu { problem: String },
}

impl EngineError {
    fn graph(problem: impl fmt::Display) -> Self {
        Self::Graph { problem: format!("{problem:#}") }
    }
}

/// The arithmetic of a network's matrix products. The narrow ones need [`Ranges`], and a CPU that
/// lacks their instructions computes in f32 all the same.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 32-bit floating point throughout.
    #[default]
    F32,
    /// 16-bit floating point in pointwise convolutions.
    F16,
    /// 8-bit integers in pointwise convolutions.
    Int8,
}

impl Precision {
    /// The fastest precision on this CPU, unless that is f32.
    pub fn narrow() -> Option<Self> {
        Some(Self::of(&**kernels::available().first()?)).filter(|&fastest| fastest != Self::F32)
    }

    /// Whether this CPU has the instructions for it.
    pub fn is_available(self) -> bool {
        self == Self::F32 || kernels::available().iter().any(|kernels| Self::of(&**kernels) == self)
    }

    /// The narrowest that an instruction set has.
    fn of(kernels: &dyn Kernels) -> Self {
        match kernels.traits().narrow {
            Some(narrow) if narrow.size == 1 => Self::Int8,
            Some(_) => Self::F16,
            None => Self::F32,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 => "int8",
        })
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Self::F32, Self::F16, Self::Int8].into_iter().find(|p| p.to_string() == name);
        known.ok_or_else(|| format!("`{name}` is not a precision; choose f32, f16 or int8"))
    }
}

/// What runs a network.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The processor, with the engine's own kernels
    #[default]
    Cpu,
    /// An NVIDIA GPU, in f32; it needs the feature `cuda`
    Cuda,
}

/// How to compile a graph.
#[derive(Clone, Default, Debug)]
pub struct EngineOptions {
    /// The ONNX tensors to compute, in this order. Empty means the graph's own outputs.
    pub outputs: Vec<String>,
    /// The arithmetic to use.
    pub precision: Precision,
    /// What [`measure_ranges`] gave for this graph. Only narrow precisions read it.
    pub ranges: Ranges,
    /// Make no rewrites: run tract as it comes.
    pub plain: bool,
    /// Where it runs. A GPU takes the graph with no rewrites.
    pub device: Device,
}

/// Which threads one run may use. The results are the same, bit for bit.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Spread {
    /// Those of the current rayon pool.
    Pool,
    /// The calling thread alone.
    Serial,
}

/// A compiled graph. Many threads may run it at once.
pub struct Engine {
    plan: Plan,
    inputs: Vec<Input>,
    output_shapes: Vec<Vec<usize>>,
}

enum Plan {
    Here(Arc<TypedRunnableModel>),
    Offloaded(Offloaded),
}

struct Input {
    name: String,
    dims: Vec<usize>,
    /// Regions read an input where the caller has it. If nothing else reads it, tract is handed
    /// this tensor and no copy is made.
    stand_in: Option<TValue>,
}

/// tract panics on some damaged graphs. This makes an error of that.
fn guarded<T>(work: impl FnOnce() -> Result<T, EngineError>) -> Result<T, EngineError> {
    caught(work).unwrap_or_else(|_| Err(EngineError::graph("its nodes do not fit together")))
}

fn caught<T>(work: impl FnOnce() -> T) -> std::thread::Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome
}

thread_local! {
    static CATCHING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether a panic on this thread would become an [`EngineError`]. A panic hook can ask, so as not
/// to print what will be reported anyway.
pub fn is_catching_panics() -> bool {
    CATCHING.get()
}

impl Engine {
    /// Compiles a graph whose inputs are f32 tensors of fixed shape.
    pub fn compile(model: &ModelProto, options: &EngineOptions) -> Result<Self, EngineError> {
        if options.device == Device::Cuda {
            return guarded(|| Self::on_runtime(model, options, offload::cuda()?));
        }
        let available = kernels::available();
        let fitting =
            available.iter().find(|&kernels| Precision::of(&**kernels) == options.precision);
        let kernels = fitting.or(available.first()).cloned();
        guarded(|| Self::with_kernels(model, options, kernels))
    }

    /// The instruction sets that have kernels and that this CPU runs, fastest first.
    pub fn instruction_sets() -> Vec<&'static str> {
        kernels::available().iter().map(|kernels| kernels.traits().name).collect()
    }

    /// Compiles for one of [`Self::instruction_sets`], to see how a lesser CPU would do.
    pub fn compile_for(
        model: &ModelProto,
        options: &EngineOptions,
        instructions: &str,
    ) -> Result<Self, EngineError> {
        let kernels = kernels::available().into_iter().find(|k| k.traits().name == instructions);
        let problem = format!("this CPU has no instruction set `{instructions}`");
        let kernels = kernels.ok_or(EngineError::Input { problem })?;
        guarded(|| Self::with_kernels(model, options, Some(kernels)))
    }

    fn on_runtime(
        model: &ModelProto,
        options: &EngineOptions,
        runtime: &'static dyn Runtime,
    ) -> Result<Self, EngineError> {
        let graph = Graph::new(model, &options.outputs)?;
        let model = graph.to_plain_tract()?.into_typed().map_err(EngineError::graph)?;
        let input = |(name, dims): (&str, _)| Input { name: name.into(), dims, stand_in: None };
        let (inputs, output_shapes) = (graph.inputs.into_iter().map(input), output_shapes(&model)?);
        let plan = Plan::Offloaded(Offloaded::start(runtime, model)?);
        Ok(Self { plan, inputs: inputs.collect(), output_shapes })
    }

    fn with_kernels(
        model: &ModelProto,
        options: &EngineOptions,
        kernels: Option<Arc<dyn Kernels>>,
    ) -> Result<Self, EngineError> {
        let graph = Graph::new(model, &options.outputs)?;
        let inputs = graph.inputs.clone();
        let model = if let Some(kernels) = kernels.filter(|_| !options.plain) {
            log::debug!("compiling for {} in {}", kernels.traits().name, options.precision);
            let is_narrow = options.precision != Precision::F32
                && options.precision == Precision::of(&*kernels);
            let ranges = is_narrow.then_some(&options.ranges);
            operator::rewrite(graph, &kernels, ranges)?
        } else {
            graph.to_plain_tract()?
        };
        let model = model.into_typed().map_err(EngineError::graph)?;
        let output_shapes = output_shapes(&model)?;
        let plan = model.into_optimized().and_then(IntoRunnable::into_runnable);
        let plan = plan.map_err(EngineError::graph)?;

        let model = plan.model();
        let inputs = inputs.into_iter().zip(&model.inputs).map(|((name, dims), outlet)| {
            let mut readers = model.outlet_successors(*outlet).iter();
            let is_direct = readers.all(|reader| model.node(reader.node).op_is::<RegionOp>());
            let stand_in =
                (is_direct && !model.outputs.contains(outlet)).then(|| Tensor::zero::<f32>(&dims));
            let stand_in = stand_in.transpose().map_err(EngineError::graph)?.map(TValue::from);
            Ok(Input { name: name.into(), dims, stand_in })
        });
        let inputs = inputs.collect::<Result<_, _>>()?;
        Ok(Self { plan: Plan::Here(plan), inputs, output_shapes })
    }

    /// Runs the graph on row-major inputs, given in the graph's order.
    pub fn run(
        &self,
        inputs: &[&[f32]],
        outputs: &mut Vec<Vec<f32>>,
        spread: Spread,
    ) -> Result<(), EngineError> {
        self.check(inputs)?;
        let plan = match &self.plan {
            Plan::Here(plan) => plan,
            Plan::Offloaded(plan) => {
                let copies = self.inputs.iter().zip(inputs);
                let copies = copies.map(|(input, given)| Tensor::from_shape(&input.dims, given));
                *outputs =
                    plan.run(copies.collect::<Result<_, _>>().map_err(EngineError::graph)?)?;
                return Ok(());
            }
        };
        let threads = if spread == Spread::Pool { rayon::current_num_threads() } else { 1 };
        let results = self.evaluate(plan, inputs, threads, None)?;
        outputs.resize(results.len(), Vec::new());
        for (output, result) in outputs.iter_mut().zip(results) {
            values(&result).map_err(EngineError::graph)?.clone_into(output);
        }
        Ok(())
    }

    /// The shape of each input.
    pub fn input_shapes(&self) -> Vec<Vec<usize>> {
        self.inputs.iter().map(|input| input.dims.clone()).collect()
    }

    /// The shape of each output.
    pub fn output_shapes(&self) -> Vec<Vec<usize>> {
        self.output_shapes.clone()
    }

    /// Runs the graph on this thread, and gives the time spent in each kind of step, in the order
    /// of first use. The names of tract's own operators start with `tract`. A GPU's run is one step.
    pub fn profile(&self, inputs: &[&[f32]]) -> Result<Vec<(String, Duration)>, EngineError> {
        let Plan::Here(plan) = &self.plan else {
            let start = Instant::now();
            self.run(inputs, &mut Vec::new(), Spread::Serial)?;
            return Ok(vec![("tract on the GPU".into(), start.elapsed())]);
        };
        self.check(inputs)?;
        let (mut steps, mut kinds) = (Profile::new(), Profile::new());
        self.evaluate(plan, inputs, 1, Some(&mut steps))?;
        for (kind, time) in steps {
            match kinds.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, total)) => *total += time,
                None => kinds.push((kind, time)),
            }
        }
        Ok(kinds)
    }

    fn check(&self, inputs: &[&[f32]]) -> Result<(), EngineError> {
        let wrong = self
            .inputs
            .iter()
            .zip(inputs)
            .find(|(input, given)| given.len() != input.dims.iter().product::<usize>());
        let problem = match wrong {
            _ if inputs.len() != self.inputs.len() => {
                format!("the graph takes {} inputs, not {}", self.inputs.len(), inputs.len())
            }
            Some((Input { name, dims, .. }, given)) => {
                format!("`{name}` has the shape {dims:?}, and {} values were given", given.len())
            }
            None => return Ok(()),
        };
        Err(EngineError::Input { problem })
    }

    /// Runs tract's plan, and tells each region about threads and profiling on the way.
    fn evaluate(
        &self,
        plan: &Arc<TypedRunnableModel>,
        inputs: &[&[f32]],
        threads: usize,
        mut profile: Option<&mut Profile>,
    ) -> Result<TVec<TValue>, EngineError> {
        let tensors = self.inputs.iter().zip(inputs).map(|(input, given)| {
            let copy = || Tensor::from_shape(&input.dims, given).map(TValue::from);
            input.stand_in.clone().map_or_else(copy, Ok)
        });
        let sources = &plan.model().inputs;
        let run = || {
            let tensors = tensors.collect::<TractResult<_>>()?;
            plan.spawn()?.run_plan_with_eval(tensors, |context, state, node, tensors| {
                if let Some(region) = node.op_as::<RegionOp>() {
                    let read = |(outlet, tensor): (&OutletId, _)| {
                        let source = sources.iter().position(|source| source == outlet);
                        source.map_or_else(|| values(tensor), |index| Ok(inputs[index]))
                    };
                    let read = node.inputs.iter().zip(tensors.iter().map(|t| &**t)).map(read);
                    let read: TVec<_> = read.collect::<TractResult<_>>()?;
                    return region.run(&read, threads, profile.as_deref_mut());
                }
                let start = Instant::now();
                let results = tract_core::plan::eval(context, state, node, tensors);
                if let Some(profile) = profile.as_mut().filter(|_| !node.inputs.is_empty()) {
                    profile.push((format!("tract {}", node.op.name()), start.elapsed()));
                }
                results
            })
        };
        guarded(|| run().map_err(EngineError::graph))
    }
}

/// The shapes of a model's outputs, once every tensor is known to be within the size limit.
fn output_shapes(model: &TypedModel) -> Result<Vec<Vec<usize>>, EngineError> {
    for node in model.nodes() {
        let mut shapes = node.outputs.iter().filter_map(|output| output.fact.shape.as_concrete());
        if !shapes.all(graph::is_within_limit) {
            let problem = format!("`{}` has more than {} values", node.name, graph::MAX_VALUES);
            return Err(EngineError::graph(problem));
        }
    }
    let shape = |&outlet: &OutletId| {
        let fact = model.outlet_fact(outlet).ok().filter(|fact| fact.datum_type == DatumType::F32);
        let dims = fact.and_then(|fact| fact.shape.as_concrete()).map(<[usize]>::to_vec);
        let name = &model.node(outlet.node).name;
        dims.ok_or_else(|| {
            EngineError::graph(format!("its output `{name}` must be f32, of a fixed size"))
        })
    };
    model.outputs.iter().map(shape).collect()
}
