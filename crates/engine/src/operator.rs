//! A region as a tract operator, and the rewrite that puts such operators into tract's graph.

use std::fmt;

use tract_onnx::pb::NodeProto;
use tract_onnx::tract_hir::internal::*;

use super::graph::Graph;
use super::kernels::Kernels;
use super::program::{Profile, Program};
use super::steps::Packer;
use super::{EngineError, Ranges, builder, fuse, patterns};
use crate::Threads;

/// The operator's name in tract's graph.
const NAME: &str = "FathomRegion";

/// Runs a [`Program`] on tensors in ONNX's layout.
#[derive(Clone)]
pub struct RegionOp {
    program: Arc<Program>,
    outputs: TVec<TVec<usize>>,
}

/// tract's model of a graph, with one operator in place of each region that has kernels.
pub fn rewrite(
    mut graph: Graph,
    kernels: &Arc<dyn Kernels>,
    ranges: Option<&Ranges>,
) -> Result<InferenceModel, EngineError> {
    let layers = patterns::find_layers(&mut graph)?;
    let (regions, others) = fuse::partition(&graph, layers);
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let placeholders = regions.iter().map(|region| NodeProto {
        op_type: NAME.into(),
        input: names(&region.inputs),
        output: names(&region.outputs),
        ..Default::default()
    });
    let mut model = graph.to_tract(placeholders.chain(others.into_iter().cloned()).collect())?;
    let mut packer = Packer::new(kernels.traits(), ranges);
    for region in &regions {
        let program = Arc::new(Program::new(
            builder::build(region, &graph, &**kernels, &mut packer)?,
            kernels.clone(),
        )?);
        let outputs = region.outputs.iter().map(|name| graph.dims[name][..].into()).collect();
        let node = model.node_by_name_mut(region.outputs[0]).map_err(EngineError::graph)?;
        node.op = expand(RegionOp { program, outputs });
    }
    Ok(model)
}

impl RegionOp {
    pub fn run(
        &self,
        inputs: &[&[f32]],
        threads: Threads,
        profile: Option<&mut Profile>,
    ) -> TractResult<TVec<TValue>> {
        let tensors = self.outputs.iter().map(|dims| Tensor::zero::<f32>(dims));
        let mut tensors: TVec<_> = tensors.collect::<TractResult<_>>()?;
        let outputs = tensors.iter_mut().map(|tensor| {
            tensor.to_plain_array_view_mut()?.into_slice().context("a tensor is not contiguous")
        });
        self.program.run(inputs, &mut outputs.collect::<TractResult<TVec<_>>>()?, threads, profile);
        Ok(tensors.into_iter().map(TValue::from).collect())
    }
}

/// The values of an f32 tensor.
pub fn values(tensor: &Tensor) -> TractResult<&[f32]> {
    tensor.to_plain_array_view()?.to_slice().context("a tensor is not contiguous")
}

impl fmt::Debug for RegionOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

impl PartialEq for RegionOp {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.program, &other.program)
    }
}

impl Eq for RegionOp {}

impl Expansion for RegionOp {
    fn name(&self) -> StaticName {
        NAME.into()
    }

    fn nboutputs(&self) -> TractResult<usize> {
        Ok(self.outputs.len())
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        _: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        for (output, dims) in outputs.iter().zip(&self.outputs) {
            solver.equals(&output.datum_type, f32::datum_type())?;
            solver.equals(&output.shape, ShapeFactoid::from(dims.iter()))?;
        }
        Ok(())
    }

    fn wire(
        &self,
        name: &str,
        model: &mut TypedModel,
        inputs: &[OutletId],
    ) -> TractResult<TVec<OutletId>> {
        model.wire_node(name, self.clone(), inputs)
    }
}

impl Op for RegionOp {
    fn name(&self) -> StaticName {
        NAME.into()
    }

    op_as_typed_op!();
}

impl EvalOp for RegionOp {
    op_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let inputs: TVec<_> =
            inputs.iter().map(|tensor| values(tensor)).collect::<TractResult<_>>()?;
        self.run(&inputs, Threads::ONE, None)
    }
}

impl TypedOp for RegionOp {
    as_op!();

    fn output_facts(&self, _: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(self.outputs.iter().map(f32::fact).collect())
    }
}
