//! Turns a region's layers into steps. `tensors` keeps track of where each tensor is.

mod tensors;

use tensors::{Reading, Stored, Tensors};

use super::EngineError;
use super::fuse::Region;
use super::graph::Graph;
use super::kernels::{Activation, Combination, Kernels};
use super::layer::{Conv, Layer, Op, Pooling, Shape, Window};
use super::program::{Plan, Value};
use super::steps::{self, Packer, Step};
use super::view::{Distinct, Form, Move, View};

type Outcome<T> = Result<T, EngineError>;

/// The steps that give a region's outputs from its inputs.
pub fn build<'g>(
    region: &Region<'g>,
    graph: &Graph<'g>,
    kernels: &dyn Kernels,
    packer: &mut Packer,
) -> Outcome<Plan> {
    let lanes = packer.traits.lanes;
    let mut builder =
        Builder { tensors: Tensors::new(graph, &region.inputs, kernels), graph, packer, lanes };
    for layer in &region.layers {
        builder.add(layer)?;
    }
    Ok(builder.tensors.finish(&region.outputs))
}

struct Builder<'a, 'g, 'r> {
    tensors: Tensors<'a, 'g>,
    graph: &'a Graph<'g>,
    packer: &'a mut Packer<'r>,
    lanes: usize,
}

impl<'g> Builder<'_, 'g, '_> {
    fn add(&mut self, layer: &Layer<'g>) -> Outcome<()> {
        let (graph, lanes, x) = (self.graph, self.lanes, layer.inputs[0]);
        let dims = &graph.dims[layer.output][..];
        let (value, axis) = match &layer.op {
            Op::Conv(conv) => return self.conv(layer, conv),
            &Op::Attention { scale } => return self.attention(layer, scale),
            Op::Reshape => {
                let same = self.tensors.get(x);
                return self.tensors.set(layer.output, same);
            }
            Op::Move(how) => {
                let Stored { value, view } = self.tensors.get(x);
                return self.tensors.set(layer.output, Stored { value, view: view.moved(how)? });
            }
            &Op::Bilinear(shapes) => {
                let inputs = self.images(layer, false)?;
                let roots = self.tensors.push(steps::Outer::new(shapes, self.packer), inputs);
                let value = self.tensors.push(steps::Normalise { shapes, lanes }, vec![roots]);
                return self
                    .tensors
                    .set(layer.output, Stored { value, view: View::tight(dims.iter().product()) });
            }
            &Op::Mean { input, axis, row_sums } => {
                let (packed, count) = (self.tensors.packed(x, axis)?, graph.dims[x][0]);
                let step = steps::Mean { shape: input, lanes, row_sums };
                let value = self.on_each(step, count, vec![packed], vec![input.packed(lanes)]);
                let view = View::spaced(
                    count * input.channels,
                    Form::flat(input.channels),
                    input.pitch(lanes),
                );
                return self.tensors.set(layer.output, Stored { value, view });
            }
            Op::Depthwise { expand, conv, row_sums } => {
                let expand = expand.as_deref().map(|expand| (expand, self.reads_planes(x, expand)));
                let (shape, is_planar) =
                    expand.map_or((conv.window.input, false), |(own, is)| (own.window.input, is));
                let step = steps::Depthwise::new(conv, expand, *row_sums, self.packer)?;
                (self.on_images(layer, step, &[shape], is_planar)?, 1)
            }
            &Op::Pool(window, pooling) => (self.pool(layer, window, pooling)?, 1),
            &Op::Lrn(lrn, shape) => (
                self.on_images(layer, steps::Normalisation { lrn, shape, lanes }, &[shape], false)?,
                1,
            ),
            &Op::Activate(activation) => return self.map(layer, Combination::Add, activation),
            &Op::Combine(how, activation) => return self.map(layer, how, activation),
            Op::Gate => return self.map(layer, Combination::Multiply, Activation::Identity),
            Op::Norm(norm, activation) => {
                let (value, starts) = self.tensors.runs(x, dims, norm.axis, Reading::Vectors)?;
                let rows = Distinct::from_iter(starts.into_iter().map(|start| [start]));
                let step = steps::Norm::new(
                    norm,
                    rows.starts(0),
                    self.packer.activation(*activation),
                    lanes,
                );
                let value = self.tensors.push(step, vec![value]);
                return self.set_rows(layer, value, &rows, norm.axis);
            }
            &Op::Softmax(axis) => {
                let (value, starts) = self.tensors.runs(x, dims, axis, Reading::Values)?;
                (
                    self.tensors
                        .push(steps::Softmax { starts, width: dims[axis], lanes }, vec![value]),
                    axis,
                )
            }
            Op::Product => (self.product(layer)?, dims.len() - 1),
            &Op::Concat(along) => self.concat(layer, along)?,
        };
        let view = self.tensors.packed_view(dims, axis);
        self.tensors.set(layer.output, Stored { value, view })
    }

    /// Notes that `value` has the layer's result for each different run along `axis`.
    fn set_rows<const N: usize>(
        &mut self,
        layer: &Layer<'g>,
        value: Value,
        rows: &Distinct<N>,
        axis: usize,
    ) -> Outcome<()> {
        let form = Form::along(&self.graph.dims[layer.output], axis);
        let view = rows.view(form, form.width.next_multiple_of(self.lanes));
        self.tensors.set(layer.output, Stored { value, view })
    }

    /// Whether `conv` is to read the image `x` plane by plane, as that is how it is stored.
    fn reads_planes(&mut self, x: &'g str, conv: &Conv) -> bool {
        steps::reads_planes(conv) && self.tensors.get(x).view.form.inner == 1
    }

    fn images(&mut self, layer: &Layer<'g>, is_planar: bool) -> Outcome<Vec<Value>> {
        let image = |(index, &name)| match index {
            0 if is_planar => self.tensors.tight(name),
            _ => self.tensors.packed(name, 1),
        };
        layer.inputs.iter().enumerate().map(image).collect()
    }

    /// Adds a step that takes one image of each of `shapes`, for each in the layer's batch.
    fn on_images(
        &mut self,
        layer: &Layer<'g>,
        step: impl Step + 'static,
        shapes: &[Shape],
        is_planar: bool,
    ) -> Outcome<Value> {
        let (inputs, count) = (self.images(layer, is_planar)?, self.graph.dims[layer.output][0]);
        let mut lengths: Vec<_> = shapes.iter().map(|shape| shape.packed(self.lanes)).collect();
        if is_planar {
            lengths[0] = shapes[0].packed(1);
        }
        Ok(self.on_each(step, count, inputs, lengths))
    }

    fn on_each(
        &mut self,
        step: impl Step + 'static,
        count: usize,
        inputs: Vec<Value>,
        lengths: Vec<usize>,
    ) -> Value {
        match count {
            1 => self.tensors.push(step, inputs),
            _ => self.tensors.push(steps::Batch { step, count, lengths }, inputs),
        }
    }

    fn conv(&mut self, layer: &Layer<'g>, conv: &Conv<'g>) -> Outcome<()> {
        let (dims, channels) = (&self.graph.dims[layer.output], conv.window.output.channels);
        let mut whole = self.graph.dims[layer.inputs[0]].clone();
        let axis = if conv.is_rows { whole.len() - 1 } else { 1 };
        if conv.enlarges.is_none() {
            whole.clone_from(dims);
        }
        whole[axis] = channels;
        let Stored { value, view } = match conv.window.is_pointwise() && !conv.is_gated {
            true => self.pointwise(layer, conv, &whole, axis)?,
            false => Stored {
                value: self.windowed(layer, conv)?,
                view: self.tensors.packed_view(&whole, axis),
            },
        };
        if let Some([rows, columns]) = conv.enlarges {
            let squares = Move::of(&[dims[0], rows, columns, dims[1], whole[2], whole[3]]);
            let view = view.moved(&squares.permute(&[0, 3, 4, 1, 5, 2]))?;
            return self.tensors.set(layer.output, Stored { value, view });
        } else if let [_] = conv.filters[..] {
            return self.tensors.set(layer.output, Stored { value, view });
        }
        let mut first = 0;
        conv.filters.iter().try_for_each(|filters| {
            let columns = first..first + filters.outputs;
            first = columns.end;
            let view = view.moved(&Move::of(&whole).pick(axis, columns))?;
            self.tensors.set(filters.tensor.unwrap_or(layer.output), Stored { value, view })
        })
    }

    /// One product for all the pixels or tokens of a batch, whose result has the dimensions `dims`.
    fn pointwise(
        &mut self,
        layer: &Layer<'g>,
        conv: &Conv<'g>,
        dims: &[usize],
        axis: usize,
    ) -> Outcome<Stored> {
        let distinct = if conv.has_residual {
            None
        } else {
            self.tensors.distinct_runs(layer.inputs[0], axis)?
        };
        let (inputs, height, view) = match distinct {
            Some((value, rows)) => (
                vec![value],
                rows.rows.len(),
                rows.view(Form::along(dims, axis), conv.window.output.pitch(self.lanes)),
            ),
            None => {
                let inputs = layer.inputs.iter().map(|name| self.tensors.packed(name, axis));
                let height = dims.iter().product::<usize>() / dims[axis];
                (inputs.collect::<Outcome<_>>()?, height, self.tensors.packed_view(dims, axis))
            }
        };
        let window = Window::pointwise(Shape { height, width: 1, ..conv.window.input }, dims[axis]);
        let conv = &Conv { window, ..conv.clone() };
        let value = match steps::Dense::suits(conv) {
            true => self.tensors.push(steps::Dense::new(conv, self.packer), inputs),
            false => self.tensors.push(steps::Conv::new(conv, false, self.packer)?, inputs),
        };
        Ok(Stored { value, view })
    }

    fn windowed(&mut self, layer: &Layer<'g>, conv: &Conv<'g>) -> Outcome<Value> {
        let (is_planar, shapes) =
            (self.reads_planes(layer.inputs[0], conv), [conv.window.input, conv.window.output]);
        if let Some(side) = steps::Winograd::side(&conv.window)
            && !self.packer.outruns_winograd(conv)?
        {
            let step = steps::Winograd::new(conv, side, self.packer);
            return self.on_images(layer, step, &shapes, false);
        }
        let step = steps::Conv::new(conv, is_planar, self.packer)?;
        self.on_images(layer, step, &shapes, is_planar)
    }

    fn pool(&mut self, layer: &Layer<'g>, window: Window, pooling: Pooling) -> Outcome<Value> {
        let (x, lanes, Window { input, output, kernel, stride, .. }) =
            (layer.inputs[0], self.lanes, window);
        let is_inside = window.pad == [0; 2]
            && window.span(0, output.height) <= input.height
            && window.span(1, output.width) <= input.width;
        if pooling != Pooling::Max || (kernel, stride) != ([2; 2], [2; 2]) || !is_inside {
            return self.on_images(layer, steps::Pool { window, pooling, lanes }, &[input], false);
        }
        // This reads tokens where they are, as pooled queries need.
        let dims = &self.graph.dims[x];
        let (value, starts) = self.tensors.runs(x, dims, 1, Reading::Vectors)?;
        let view = View::listed(Form::along(dims, 1), starts);
        let corner = |corner: usize| {
            let every_other = |first: usize, count| (first..).step_by(2).take(count);
            let how = Move::of(dims)
                .pick(2, every_other(corner / 2, output.height))
                .pick(3, every_other(corner % 2, output.width));
            let corners = view.moved(&how)?.in_form(Form::along(&how.dims(), 1))?;
            Ok(corners.map(|own| own.starts()).unwrap_or_default())
        };
        let starts = (0..4).map(corner).collect::<Outcome<_>>()?;
        let step =
            steps::Map::new(starts, input.channels, Combination::Max, Activation::Identity, lanes);
        Ok(self.tensors.push(step, vec![value; 4]))
    }

    fn map(&mut self, layer: &Layer<'g>, how: Combination, activation: Activation) -> Outcome<()> {
        let dims = &self.graph.dims[layer.output];
        let is_gate = |name: &&str| {
            !self.graph.is_constant(name) && self.graph.dims[name].last() != dims.last()
        };
        let axis = if dims.len() == 4 && layer.inputs.iter().any(is_gate) {
            1
        } else {
            self.tensors.best_axis(&layer.inputs, dims)
        };
        let operands =
            layer.inputs.iter().map(|name| self.tensors.runs(name, dims, axis, Reading::Vectors));
        let (inputs, starts): (Vec<_>, Vec<_>) = operands.collect::<Outcome<_>>()?;
        let pairs = starts[0].iter().zip(&starts[starts.len() - 1]);
        let rows = Distinct::from_iter(pairs.map(|(&first, &last)| [first, last]));
        let starts = (0..inputs.len()).map(|operand| rows.starts(operand)).collect();
        let step = steps::Map::new(
            starts,
            dims[axis],
            how,
            self.packer.activation(activation),
            self.lanes,
        );
        let value = self.tensors.push(step, inputs);
        self.set_rows(layer, value, &rows, axis)
    }

    fn concat(&mut self, layer: &Layer<'g>, along: usize) -> Outcome<(Value, usize)> {
        let (all, dims) = (&self.graph.dims, &self.graph.dims[layer.output]);
        let axis = self.tensors.best_axis(&layer.inputs, dims);
        let inputs = layer
            .inputs
            .iter()
            .map(|name| self.tensors.packed(name, axis))
            .collect::<Outcome<_>>()?;
        // Runs are joined end to end, or else whole blocks of them are.
        let rows = (0..dims.len())
            .filter(|&own| own != axis && (axis == along || own < along))
            .map(|own| dims[own])
            .product();
        let width = |name: &&str| {
            let (runs, run) =
                (all[name].iter().product::<usize>() / all[name][axis], all[name][axis]);
            if axis == along { run } else { runs / rows * run.next_multiple_of(self.lanes) }
        };
        let step = steps::Concat {
            widths: layer.inputs.iter().map(width).collect(),
            rows,
            lanes: self.lanes,
        };
        Ok((self.tensors.push(step, inputs), axis))
    }

    /// The rows or the columns of a batch of matrices, repeated as the layer's output has them.
    fn matrices(
        &mut self,
        layer: &Layer<'g>,
        input: usize,
        are_columns: bool,
        reading: Reading,
    ) -> Outcome<(Value, Vec<u32>)> {
        let (name, dims) = (layer.inputs[input], &self.graph.dims[layer.output]);
        let own = &self.graph.dims[name];
        let dims = [&dims[..dims.len() - 2], &own[own.len() - 2..]].concat();
        self.tensors.runs(name, &dims, dims.len() - 1 - usize::from(are_columns), reading)
    }

    /// The length of a row of one of the layer's inputs.
    fn width(&self, layer: &Layer<'g>, input: usize) -> usize {
        self.graph.dims[layer.inputs[input]].last().copied().unwrap_or(1)
    }

    fn product(&mut self, layer: &Layer<'g>) -> Outcome<Value> {
        let (left, rows) = self.matrices(layer, 0, false, Reading::Values)?;
        let (right, columns) = self.matrices(layer, 1, true, Reading::Padding)?;
        let dims = &self.graph.dims[layer.output];
        let size = [dims[dims.len() - 2], self.width(layer, 0), self.width(layer, 1)];
        Ok(self
            .tensors
            .push(steps::MatMul::new(rows, &columns, size, self.packer), vec![left, right]))
    }

    fn attention(&mut self, layer: &Layer<'g>, scale: f32) -> Outcome<()> {
        let [queries, keys, values] =
            [0, 1, 2].map(|input| self.matrices(layer, input, input == 1, Reading::Padding));
        let (queries, keys, values, dims) =
            (queries?, keys?, values?, &self.graph.dims[layer.output]);
        let (heads, widths) =
            (dims[..dims.len() - 2].iter().product(), [0, 2].map(|input| self.width(layer, input)));
        let (step, places) =
            steps::Attention::new([queries.1, keys.1, values.1], heads, widths, scale, self.packer);
        let value = self.tensors.push(step, vec![queries.0, keys.0, values.0]);
        self.tensors
            .set(layer.output, Stored { value, view: View::listed(Form::flat(widths[1]), places) })
    }
}
