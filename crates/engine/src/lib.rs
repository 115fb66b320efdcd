//! Runs an ONNX graph with tract, and with kernels of its own wherever the graph matches them.
//!
//! Loading goes down these modules: `graph` checks and prunes the file, `patterns` finds the layers
//! that have kernels, `fuse` gathers them into regions, `builder` makes `steps` of them,
//! following each tensor with a `view`, `program` plans their memory and threads, and `operator`
//! puts each region into tract's graph.
//! For a GPU, `offload` takes the graph straight from `graph`.

mod builder;
#[cfg(test)]
mod engine_tests;
mod error;
mod fuse;
mod graph;
mod kernels;
mod layer;
mod offload;
mod operator;
mod options;
mod patterns;
mod program;
mod ranges;
mod steps;
mod threads;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use error::{EngineError, is_catching_panics, panic_text};
use error::{caught, guarded};
use graph::Graph;
use kernels::Kernels;
use offload::Offloaded;
use operator::{RegionOp, values};
pub use options::{Device, EngineOptions, Precision};
use program::Profile;
pub use ranges::{Ranges, measure_ranges};
pub use threads::Threads;
use tract_core::runtime::Runtime;
use tract_onnx::pb::ModelProto;
use tract_onnx::prelude::{
    DatumType, InferenceModelExt, IntoRunnable, OutletId, TValue, TVec, Tensor, TractResult,
    TypedModel, TypedRunnableModel,
};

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
        threads: Threads,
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
            self.run(inputs, &mut Vec::new(), Threads::ONE)?;
            return Ok(vec![("tract on the GPU".into(), start.elapsed())]);
        };
        self.check(inputs)?;
        let (mut steps, mut kinds) = (Profile::new(), Profile::new());
        self.evaluate(plan, inputs, Threads::ONE, Some(&mut steps))?;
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
        threads: Threads,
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
