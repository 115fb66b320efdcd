//! Where each tensor of a region is, and the copies that bring one into the form that a step reads.

use std::collections::HashMap;

use super::Outcome;
use crate::EngineError;
use crate::graph::{Graph, with_rank};
use crate::kernels::{Kernels, ZEROS, cells};
use crate::program::{Plan, Value};
use crate::steps::{Aligned, Gather, Job, Step, Transpose};
use crate::view::{Distinct, Form, MAX_RUNS, Move, View};

/// A tensor in memory.
#[derive(Clone)]
pub struct Stored {
    pub value: Value,
    pub view: View,
}

/// What a step can do with the runs that it reads through a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// It reads whole vectors.
    Vectors,
    /// It reads no further than a run's end.
    Values,
    /// It takes runs of padding too.
    Padding,
}

pub struct Tensors<'a, 'g> {
    graph: &'a Graph<'g>,
    kernels: &'a dyn Kernels,
    lanes: usize,
    plan: Plan,
    input_lengths: Vec<usize>,
    stored: HashMap<&'g str, Stored>,
    /// The copies that have been made.
    copies: HashMap<(&'g str, Form), Value>,
    /// The entries of all the views' tables.
    listed: usize,
}

impl<'a, 'g> Tensors<'a, 'g> {
    pub fn new(graph: &'a Graph<'g>, inputs: &[&'g str], kernels: &'a dyn Kernels) -> Self {
        let input_lengths: Vec<_> =
            inputs.iter().map(|name| graph.dims[name].iter().product()).collect();
        let given = |(index, &name)| {
            (name, Stored { value: Value::Input(index), view: View::tight(input_lengths[index]) })
        };
        let (stored, plan) =
            (inputs.iter().enumerate().map(given).collect(), Plan::new(inputs.len()));
        Self {
            graph,
            kernels,
            lanes: kernels.traits().lanes,
            plan,
            input_lengths,
            stored,
            copies: HashMap::new(),
            listed: 0,
        }
    }

    /// Adds the steps that write `outputs` as ONNX stores them.
    pub fn finish(mut self, outputs: &[&'g str]) -> Plan {
        for (index, name) in outputs.iter().enumerate() {
            let stored = self.get(name);
            self.flatten(&stored, stored.view.volume());
            self.plan.export_last(index);
        }
        self.plan
    }

    pub fn get(&mut self, name: &'g str) -> Stored {
        let constant = || {
            let values = self.graph.floats(name).unwrap_or_default();
            let value = self.plan.keep(Aligned::padded(values.iter().copied(), self.lanes));
            Stored { value, view: View::tight(values.len()) }
        };
        self.stored.entry(name).or_insert_with(constant).clone()
    }

    pub fn set(&mut self, name: &'g str, stored: Stored) -> Outcome<()> {
        self.listed += stored.view.table_length();
        self.stored.insert(name, stored);
        let problem = || {
            EngineError::graph(format!(
                "it rearranges its tensors in more than {} pieces",
                4 * MAX_RUNS
            ))
        };
        (self.listed <= 4 * MAX_RUNS).then_some(()).ok_or_else(problem)
    }

    /// Adds a step. One that reads only constants is run at once.
    pub fn push(&mut self, step: impl Step + 'static, inputs: Vec<Value>) -> Value {
        self.push_boxed(Box::new(step), inputs)
    }

    fn push_boxed(&mut self, step: Box<dyn Step>, inputs: Vec<Value>) -> Value {
        let constants: Option<Vec<_>> =
            inputs.iter().map(|&input| self.plan.constant(input)).collect();
        let Some(constants) = constants else { return self.plan.push(step, inputs) };
        let (needs, input) = (step.needs(), |index: usize| constants[index]);
        let mut output = Aligned::zeros(needs.output);
        let job = Job {
            kernels: self.kernels,
            input: &input,
            output: cells(&mut output),
            part: 0,
            parts: 1,
        };
        step.run(&job, &mut Aligned::zeros(needs.scratch));
        self.plan.keep(output)
    }

    /// A tensor whose runs along `axis` follow one another, each padded to whole vectors.
    pub fn packed_view(&self, dims: &[usize], axis: usize) -> View {
        View::spaced(
            dims.iter().product(),
            Form::along(dims, axis),
            dims[axis].next_multiple_of(self.lanes),
        )
    }

    /// The axis along which the first of `names` that a step has made lies in runs, or else the last.
    pub fn best_axis(&self, names: &[&str], dims: &[usize]) -> usize {
        let axis_of = |name: &&str| {
            let (own, stored) = (&self.graph.dims[name], self.stored.get(name)?);
            let is_along = |&axis: &usize| {
                own[axis] > 1 && Form::along(own, axis).inner == stored.view.form.inner
            };
            (0..own.len())
                .find(is_along)
                .filter(|_| own.len() == dims.len() && matches!(stored.value, Value::Step(_)))
        };
        let last = || dims.iter().rposition(|&size| size > 1);
        names.iter().find_map(axis_of).or_else(last).unwrap_or(dims.len() - 1)
    }

    /// A tensor as [`Self::packed_view`] has it.
    pub fn packed(&mut self, name: &'g str, axis: usize) -> Outcome<Value> {
        self.packed_as(name, Form::along(&self.graph.dims[name], axis))
    }

    /// A tensor as ONNX stores it.
    pub fn tight(&mut self, name: &'g str) -> Outcome<Value> {
        let Stored { value, view } = self.get(name);
        if view.form.inner == 1 && view.is_spaced(view.form.width) {
            Ok(value)
        } else {
            self.packed_as(name, Form::flat(view.volume()))
        }
    }

    /// The start of each run along `axis`, of a tensor that is broadcast to `dims`.
    pub fn runs(
        &mut self,
        name: &'g str,
        dims: &[usize],
        axis: usize,
        reading: Reading,
    ) -> Outcome<(Value, Vec<u32>)> {
        let (mut own, mut stored) = (with_rank(&self.graph.dims[name], dims.len()), self.get(name));
        let is_repeated = own[axis] != dims[axis];
        if is_repeated {
            let how = Move::of(&own).pick(axis, vec![0; dims[axis]]);
            (stored.view, own) = (stored.view.moved(&how)?, how.dims());
        }
        let form = Form::along(&own, axis);
        let is_usable = |view: &View| match reading {
            Reading::Vectors => form.width.is_multiple_of(self.lanes) && !view.has_zeros(),
            Reading::Values => !view.has_zeros(),
            Reading::Padding => true,
        };
        let (value, mut view) = match stored.view.in_form(form)?.filter(is_usable) {
            Some(view) => (stored.value, view),
            None if is_repeated => (self.pack(stored, form)?, self.packed_view(&own, axis)),
            None => (self.packed_as(name, form)?, self.packed_view(&own, axis)),
        };
        if own != dims {
            let repeated =
                view.moved(&Move::broadcast(&own, dims))?.in_form(Form::along(dims, axis))?;
            view = repeated
                .ok_or_else(|| EngineError::graph(format!("`{name}` cannot be broadcast")))?;
        }
        Ok((value, view.starts()))
    }

    /// The different runs of a tensor along `axis`, packed, unless that is all of them in order.
    pub fn distinct_runs(
        &mut self,
        name: &'g str,
        axis: usize,
    ) -> Outcome<Option<(Value, Distinct<1>)>> {
        let (Stored { value, view }, form) =
            (self.get(name), Form::along(&self.graph.dims[name], axis));
        let pitch = form.width.next_multiple_of(self.lanes);
        let Some(runs) = view.in_form(form)?.filter(|runs| !runs.is_spaced(pitch)) else {
            return Ok(None);
        };
        let rows = Distinct::from_iter(runs.starts().into_iter().map(|start| [start]));
        let form = Form::flat(form.width);
        let value = self.pack(
            Stored { value, view: View::listed(form, rows.starts(0)).taken_from(&runs) },
            form,
        )?;
        Ok(Some((value, rows)))
    }

    fn packed_as(&mut self, name: &'g str, form: Form) -> Outcome<Value> {
        if let Some(&value) = self.copies.get(&(name, form)) {
            return Ok(value);
        }
        let stored = self.get(name);
        let value = self.pack(stored, form)?;
        self.copies.insert((name, form), value);
        Ok(value)
    }

    fn pack(&mut self, stored: Stored, form: Form) -> Outcome<Value> {
        let (Stored { value, view }, Form { width, inner }) = (&stored, form);
        let pitch = width.next_multiple_of(self.lanes);
        let length = view.volume() / width * pitch;
        let held = match *value {
            Value::Input(input) => self.input_lengths[input],
            _ => self.plan.length(*value),
        };
        let whole = view.in_form(form)?;
        if whole
            .as_ref()
            .is_some_and(|runs| runs.is_spaced(pitch) && (width == pitch || !runs.is_cut))
            && held >= length
        {
            return Ok(*value);
        }
        let pieces = || {
            if inner == view.form.inner { view.in_form(view.common_form(form)) } else { Ok(None) }
        };
        if let Some(runs) = whole.map_or_else(pieces, |whole| Ok(Some(whole)))? {
            // The pieces of one run are `inner` apart in a view's order.
            let (starts, run) = (runs.starts(), runs.form.width);
            let runs_in_row = width / run;
            let at = |i: usize| {
                let (row, piece) = (i / runs_in_row, i % runs_in_row);
                starts[(row / inner * runs_in_row + piece) * inner + row % inner]
            };
            let starts = (0..starts.len()).map(at).collect();
            return Ok(self.push(Gather { starts, run, runs_in_row, pitch, length }, vec![*value]));
        }
        if let Some(planes) =
            (inner > 1).then(|| view.in_form(Form::flat(inner))).transpose()?.flatten()
        {
            let padded = |own: &[u32]| [own, &vec![ZEROS; pitch - width]].concat();
            let starts = planes.starts().chunks(width).flat_map(padded).collect();
            return Ok(
                self.push(Transpose { starts, run: inner, height: pitch, length }, vec![*value])
            );
        }
        let value = self.flatten(&stored, view.volume().next_multiple_of(self.lanes));
        self.pack(Stored { value, view: View::tight(view.volume()) }, form)
    }

    /// Copies a tensor in ONNX's order, to the start of `length` values.
    fn flatten(&mut self, Stored { value, view }: &Stored, length: usize) -> Value {
        let (starts, Form { width: run, inner }) = (view.starts(), view.form);
        match inner {
            1 => {
                self.push(Gather { starts, run, runs_in_row: 1, pitch: run, length }, vec![*value])
            }
            height => self.push(Transpose { starts, run, height, length }, vec![*value]),
        }
    }
}
