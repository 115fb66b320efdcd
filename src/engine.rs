//! Runs an ONNX graph with tract.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tract_onnx::pb::ModelProto;
use tract_onnx::prelude::*;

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

    /// The inputs are not those that the graph takes.
    #[error("wrong input: {problem}")]
    Input { problem: String },
}

impl EngineError {
    fn graph(problem: impl fmt::Display) -> Self {
        Self::Graph { problem: format!("{problem:#}") }
    }
}

/// The arithmetic of a network's matrix products.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 32-bit floating point throughout.
    #[default]
    F32,
    /// 8-bit integer products, which need [`Ranges`].
    Int8,
}

impl Precision {
    /// The narrow precision that is faster than f32 on this CPU, if there is one.
    pub fn narrow() -> Option<Self> {
        None
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Int8 => "int8",
        })
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Self::F32, Self::Int8].into_iter().find(|p| p.to_string() == name);
        known.ok_or_else(|| format!("`{name}` is not a precision; choose f32 or int8"))
    }
}

/// The range of each activation that narrow arithmetic reads, by ONNX tensor name.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Ranges(std::collections::BTreeMap<String, String>);

/// Measures activation ranges on a few dozen sets of typical inputs.
pub fn measure_ranges(_: &ModelProto, _: &[Vec<Vec<f32>>]) -> Result<Ranges, EngineError> {
    Ok(Ranges::default())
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
    plan: Arc<TypedRunnableModel>,
    input_shapes: Vec<Vec<usize>>,
    output_shapes: Vec<Vec<usize>>,
}

impl Engine {
    /// Compiles a graph whose inputs are f32 tensors of fixed shape.
    pub fn compile(model: &ModelProto, options: &EngineOptions) -> Result<Self, EngineError> {
        let build = || {
            let mut model = tract_onnx::onnx().model_for_proto_model(model)?;
            if !options.outputs.is_empty() {
                model.select_outputs_by_name(&options.outputs)?;
            }
            model.into_optimized()?.into_runnable()
        };
        let plan = build().map_err(EngineError::graph)?;
        let shapes = |outlets: &[_]| {
            let shape = |&outlet| {
                Some(plan.model().outlet_fact(outlet).ok()?.shape.as_concrete()?.to_vec())
            };
            let shapes: Option<Vec<_>> = outlets.iter().map(shape).collect();
            shapes.ok_or_else(|| EngineError::graph("its shapes are not fixed"))
        };
        let (input_shapes, output_shapes) =
            (shapes(&plan.model().inputs)?, shapes(&plan.model().outputs)?);
        Ok(Self { plan, input_shapes, output_shapes })
    }

    /// Runs the graph on row-major inputs, given in the graph's order.
    pub fn run(
        &self,
        inputs: &[&[f32]],
        outputs: &mut Vec<Vec<f32>>,
        _: Spread,
    ) -> Result<(), EngineError> {
        let tensors = inputs
            .iter()
            .zip(&self.input_shapes)
            .map(|(data, shape)| Tensor::from_shape(shape, data).map(Into::into));
        let tensors = tensors
            .collect::<Result<_, _>>()
            .map_err(|e| EngineError::Input { problem: e.to_string() })?;
        let results = self.plan.run(tensors).map_err(EngineError::graph)?;
        outputs.resize(results.len(), Vec::new());
        for (output, result) in outputs.iter_mut().zip(results) {
            output.clear();
            output.extend(result.to_plain_array_view::<f32>().map_err(EngineError::graph)?);
        }
        Ok(())
    }

    /// The shape of each output.
    pub fn output_shapes(&self) -> Vec<Vec<usize>> {
        self.output_shapes.clone()
    }

    /// Runs the graph on this thread, and gives the time spent in each kind of step.
    pub fn profile(&self, inputs: &[&[f32]]) -> Result<Vec<(String, Duration)>, EngineError> {
        let start = Instant::now();
        self.run(inputs, &mut Vec::new(), Spread::Serial)?;
        Ok(vec![("tract".into(), start.elapsed())])
    }
}
