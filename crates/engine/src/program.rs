//! A region's steps in order, with a place in one arena planned for each value.
//!
//! The steps that depend on one input alone form that input's *stream*. Streams run side by side,
//! and the steps that join them run afterwards. Threads that are left over share each step.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tract_onnx::prelude::TVec;

use super::fuse::Region;
use super::kernels::{Cells, Kernels, cells};
use super::layer::{Layer, Op, Shape};
use super::steps::{self, Aligned, Job, Needs, Packer, Step};
use super::{EngineError, Threads};

/// The time spent in each kind of step.
pub type Profile = Vec<(String, Duration)>;

/// The least [`Needs::work`] that pays for handing a part to another thread.
const LEAST_PART: usize = 400_000;

/// Something that a step reads.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// An input of the region, stored plane by plane.
    Input(usize),
    /// The output of a step.
    Step(usize),
}

struct Planned {
    step: Box<dyn Step>,
    needs: Needs,
    inputs: Vec<Value>,
    /// The input that it depends on, or the number of inputs if it joins several.
    stream: usize,
    /// Where its output is when streams run in turn, and when they run side by side.
    places: [Range<usize>; 2],
}

/// The memory of one run: the arena, and for each stream the scratch of each of its threads.
struct Memory {
    arena: Aligned,
    scratch: Vec<Aligned>,
}

pub struct Program {
    kernels: Arc<dyn Kernels>,
    steps: Vec<Planned>,
    /// The streams that have any steps, and the number that stands for their join.
    streams: Vec<usize>,
    join: usize,
    outputs: Vec<(Value, Shape)>,
    arena: usize,
    scratch: usize,
    spare: Mutex<Vec<Memory>>,
}

/// Turns layers into steps.
struct Builder<'a, 'g, 'r> {
    packer: &'a mut Packer<'r>,
    dims: &'a HashMap<&'g str, Vec<usize>>,
    inputs: &'a [&'g str],
    steps: Vec<Planned>,
    /// Each tensor in its packed form.
    packed: HashMap<&'g str, Value>,
}

impl<'g> Builder<'_, 'g, '_> {
    fn push(&mut self, step: impl Step + 'static, inputs: Vec<Value>) -> Value {
        let streams = inputs.iter().map(|&input| match input {
            Value::Input(input) => input,
            Value::Step(step) => self.steps[step].stream,
        });
        let join = self.inputs.len();
        let stream = streams.reduce(|a, b| if a == b { a } else { join }).unwrap_or(join);
        let needs = step.needs();
        self.steps.push(Planned {
            step: Box::new(step),
            needs,
            inputs,
            stream,
            places: [0..0, 0..0],
        });
        Value::Step(self.steps.len() - 1)
    }

    fn planar(&self, name: &str) -> Option<Value> {
        self.inputs.iter().position(|&input| input == name).map(Value::Input)
    }

    fn packed(&mut self, name: &'g str) -> Value {
        if let (None, Some(input)) = (self.packed.get(name), self.planar(name)) {
            let (shape, lanes) = (Shape::of(&self.dims[name]), self.packer.traits.lanes);
            let is_packed = shape.pixels() == 1 && shape.channels.is_multiple_of(lanes);
            let packed = if is_packed {
                input
            } else {
                self.push(steps::Pack { shape, lanes }, vec![input])
            };
            self.packed.insert(name, packed);
        }
        self.packed[name]
    }

    /// Pads each row of a matrix to whole vectors, or takes that padding out.
    fn respace(&mut self, matrix: Value, shape: Shape, pads: bool) -> Value {
        let lanes = self.packer.traits.lanes;
        let (tight, padded) = (shape.channels, shape.pitch(lanes));
        let (from, to) = if pads { (tight, padded) } else { (padded, tight) };
        if from == to {
            matrix
        } else {
            self.push(steps::Respace { shape, from, to, lanes }, vec![matrix])
        }
    }

    /// Adds a layer's steps, and returns its output.
    fn add(&mut self, layer: &Layer<'g>) -> Result<Value, EngineError> {
        let (shape, lanes) = (Shape::of(&self.dims[layer.output]), self.packer.traits.lanes);
        let planar = self.planar(layer.inputs[0]).filter(|_| match &layer.op {
            Op::Conv(conv) => steps::reads_planes(conv),
            Op::Depthwise { expand: Some(conv), .. } => steps::reads_planes(conv),
            _ => false,
        });
        let packed = layer.inputs.iter().skip(planar.iter().len());
        let packed = packed.map(|name| self.packed(name));
        let inputs: Vec<_> = planar.into_iter().chain(packed).collect();
        macro_rules! push {
            ($step:expr) => {{
                let step = $step;
                self.push(step, inputs)
            }};
        }
        Ok(match &layer.op {
            Op::Conv(conv) if steps::Dense::suits(conv) => {
                push!(steps::Dense::new(conv, self.packer))
            }
            Op::Conv(conv) if conv.window.output != shape => {
                let shapes = [conv.window.input, conv.window.output];
                let inputs = inputs
                    .into_iter()
                    .zip(shapes)
                    .map(|(x, shape)| self.respace(x, shape, true))
                    .collect();
                let step = steps::Conv::new(conv, false, self.packer)?;
                let padded = self.push(step, inputs);
                self.respace(padded, conv.window.output, false)
            }
            Op::Conv(conv) => match steps::Winograd::side(&conv.window) {
                Some(side) => push!(steps::Winograd::new(conv, side, self.packer)),
                None => push!(steps::Conv::new(conv, planar.is_some(), self.packer)?),
            },
            Op::Depthwise { expand, conv, row_sums } => {
                let expand = expand.as_deref().map(|expand| (expand, planar.is_some()));
                push!(steps::Depthwise::new(conv, expand, *row_sums, self.packer)?)
            }
            &Op::Mean { input, row_sums } => push!(steps::Mean { shape: input, lanes, row_sums }),
            &Op::Pool(window, pooling) => push!(steps::Pool { window, pooling, lanes }),
            &Op::Lrn(lrn) => push!(steps::Normalisation { lrn, shape, lanes }),
            Op::Activate(_) | Op::Add(_) | Op::Gate => {
                push!(steps::Map::new(&layer.op, shape, self.packer))
            }
            Op::Concat(channels) => {
                push!(steps::Concat { channels: channels.clone(), output: shape, lanes })
            }
            &Op::Bilinear(shapes) => {
                let roots = push!(steps::Outer::new(shapes, self.packer));
                self.push(steps::Normalise { shapes, lanes }, vec![roots])
            }
            &Op::Reshape(from) if from == shape => self.packed(layer.inputs[0]),
            &Op::Reshape(from) => push!(steps::Unpack { shape: from, lanes }),
        })
    }
}

/// Gives each step's output the lowest free place in the arena, and returns the arena's length.
/// No place overlaps that of a value which is still to be read. Streams that run side by side
/// have parts of the arena to themselves, and streams that run in turn reuse memory that is in cache.
fn plan_arena(
    steps: &mut [Planned],
    streams: usize,
    outputs: &[(Value, Shape)],
    side_by_side: bool,
) -> usize {
    let mut last_read = vec![0; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &input in &step.inputs {
            if let Value::Step(input) = input {
                let read = if steps[input].stream == step.stream { index } else { usize::MAX };
                last_read[input] = read.max(last_read[input]);
            }
        }
    }
    for &(output, _) in outputs {
        if let Value::Step(step) = output {
            last_read[step] = usize::MAX;
        }
    }

    let (mut end, mut live) = (0, Vec::<(Range<usize>, usize)>::new());
    for stream in 0..streams {
        let base = if side_by_side { end } else { 0 };
        live.retain(|&(_, last_read)| last_read == usize::MAX && !side_by_side);
        for (index, step) in steps.iter_mut().enumerate().filter(|(_, step)| step.stream == stream)
        {
            live.retain(|&(_, last_read)| last_read >= index);
            let (length, mut start, mut before) = (step.needs.output, base, 0);
            while live.get(before).is_some_and(|(place, _)| place.start < start + length) {
                (start, before) = (live[before].0.end.next_multiple_of(16), before + 1);
            }
            step.places[usize::from(side_by_side)] = start..start + length;
            live.insert(before, (start..start + length, last_read[index]));
            end = end.max((start + length).next_multiple_of(16));
        }
    }
    end
}

/// The arena while a program runs.
#[derive(Clone, Copy)]
struct Arena<'a> {
    cells: &'a Cells,
    /// Which of each step's places is in use.
    plan: usize,
}

// SAFETY: threads that run at once never touch a cell that another writes. Streams have parts of
// the arena to themselves, and the parts of a step write apart from each other (which `Step` requires).
unsafe impl Sync for Arena<'_> {}

impl<'a> Arena<'a> {
    fn cells(&self, step: &Planned) -> &'a Cells {
        &self.cells[step.places[self.plan].clone()]
    }

    /// # Safety
    /// Nothing may write to the step's place while the result is in use.
    unsafe fn read(&self, step: &Planned) -> &'a [f32] {
        let cells: *const [Cell<f32>] = self.cells(step);
        // SAFETY: a cell is laid out as its value, and the caller rules out writes.
        unsafe { &*(cells as *const [f32]) }
    }
}

impl Program {
    pub fn new<'g>(
        region: &Region<'g>,
        dims: &HashMap<&'g str, Vec<usize>>,
        kernels: Arc<dyn Kernels>,
        packer: &mut Packer,
    ) -> Result<Self, EngineError> {
        let (inputs, join) = (&region.inputs, region.inputs.len());
        let mut builder =
            Builder { packer, dims, inputs, steps: Vec::new(), packed: HashMap::new() };
        for layer in &region.layers {
            let output = builder.add(layer)?;
            builder.packed.insert(layer.output, output);
        }
        let Builder { mut steps, packed, .. } = builder;
        let outputs = region.outputs.iter().map(|name| (packed[name], Shape::of(&dims[name])));
        let outputs: Vec<_> = outputs.collect();
        let [in_turn, side_by_side] =
            [false, true].map(|how| plan_arena(&mut steps, join + 1, &outputs, how));
        let arena = in_turn.max(side_by_side);
        let scratch = steps.iter().map(|step| step.needs.scratch).max().unwrap_or(0);
        if arena.max(scratch) > 2 * super::graph::MAX_VALUES {
            return Err(EngineError::graph("its activations need more than 2 GB"));
        }
        let streams = (0..join).filter(|&n| steps.iter().any(|step| step.stream == n)).collect();
        Ok(Self { kernels, steps, streams, join, outputs, arena, scratch, spare: Mutex::default() })
    }

    /// A profile needs one thread.
    pub fn run(
        &self,
        inputs: &[&[f32]],
        outputs: &mut [&mut [f32]],
        threads: Threads,
        mut profile: Option<&mut Profile>,
    ) {
        let count = threads.count();
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let memory = spare().pop();
        let mut memory =
            memory.unwrap_or_else(|| Memory { arena: Aligned::zeros(self.arena), scratch: vec![] });
        let each = count.div_ceil(self.streams.len().max(1));
        let slots = if count == 1 { 1 } else { count.max(each * self.streams.len()) };
        while memory.scratch.len() < slots {
            memory.scratch.push(Aligned::zeros(self.scratch));
        }
        let (plan, scratch) = (usize::from(count > 1), &mut memory.scratch[..slots]);
        let arena = Arena { cells: cells(&mut memory.arena), plan };
        if count == 1 {
            for &stream in self.streams.iter().chain([&self.join]) {
                self.run_stream(stream, inputs, &arena, (threads, scratch), profile.as_deref_mut());
            }
        } else {
            // A caller from outside the pool moves into it once, not at every step.
            threads.run(|| {
                let mut shares: TVec<_> = scratch.chunks_mut(each).zip(&self.streams).collect();
                threads.for_each(&mut shares, |_, (scratch, stream)| {
                    self.run_stream(**stream, inputs, &arena, (threads, scratch), None)
                });
                drop(shares);
                self.run_stream(self.join, inputs, &arena, (threads, &mut scratch[..count]), None);
            });
        }
        for (&(value, shape), output) in self.outputs.iter().zip(outputs) {
            let packed = match value {
                Value::Input(input) => inputs[input],
                Value::Step(step) => &memory.arena[self.steps[step].places[plan].clone()],
            };
            steps::unpack(shape, self.kernels.traits().lanes, packed, cells(output));
        }
        spare().push(memory);
    }

    /// Runs a stream's steps, each on as many threads as there are scratch buffers.
    fn run_stream(
        &self,
        stream: usize,
        inputs: &[&[f32]],
        arena: &Arena,
        (threads, scratch): (Threads, &mut [Aligned]),
        mut profile: Option<&mut Profile>,
    ) {
        for step in self.steps.iter().filter(|step| step.stream == stream) {
            let parts = (step.needs.work / LEAST_PART).clamp(1, scratch.len());
            let run = |part, scratch: &mut Aligned| {
                let input = |index: usize| match step.inputs[index] {
                    Value::Input(input) => inputs[input],
                    // SAFETY: that step has finished, and its place is kept until this one has.
                    Value::Step(step) => unsafe { arena.read(&self.steps[step]) },
                };
                let (kernels, output) = (&*self.kernels, arena.cells(step));
                step.step.run(&Job { kernels, input: &input, output, part, parts }, scratch);
            };
            let start = profile.is_some().then(Instant::now);
            threads.for_each(&mut scratch[..parts], run);
            if let (Some(profile), Some(start)) = (&mut profile, start) {
                let time = start.elapsed();
                profile.push((step.needs.kind.into(), time));
            }
        }
    }
}
