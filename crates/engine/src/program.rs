//! A region's steps in order, with a place in one arena planned for each value.
//!
//! The steps that depend on one input alone form that input's *stream*. Streams run side by side,
//! and the steps that join them run afterwards. Threads that are left over share each step.

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tract_onnx::prelude::TVec;

use super::kernels::{Cells, Kernels, cells};
use super::steps::{Aligned, Job, Needs, Step};
use super::{EngineError, Threads};

/// The time spent in each kind of step.
pub type Profile = Vec<(String, Duration)>;

/// The least [`Needs::work`] that pays for handing a part to another thread.
const LEAST_PART: usize = 400_000;

/// Something that a step reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    /// An input of the region, as ONNX stores it.
    Input(usize),
    /// The output of a step.
    Step(usize),
    Constant(usize),
}

struct Planned {
    step: Box<dyn Step>,
    needs: Needs,
    inputs: Vec<Value>,
    /// The input that it depends on, or the number of inputs if it joins several.
    stream: usize,
    /// Where its output is when streams run in turn, and when they run side by side.
    places: [Range<usize>; 2],
    /// The output of the region that it writes instead.
    export: Option<usize>,
}

/// A region's steps, before their memory is planned.
pub struct Plan {
    steps: Vec<Planned>,
    constants: Vec<Aligned>,
    /// The number that stands for the join of the streams.
    join: usize,
}

impl Plan {
    pub fn new(inputs: usize) -> Self {
        Self { steps: Vec::new(), constants: Vec::new(), join: inputs }
    }

    pub fn push(&mut self, step: Box<dyn Step>, inputs: Vec<Value>) -> Value {
        let streams = inputs.iter().filter_map(|&input| match input {
            Value::Input(input) => Some(input),
            Value::Step(step) => Some(self.steps[step].stream),
            Value::Constant(_) => None,
        });
        let stream = streams.reduce(|a, b| if a == b { a } else { self.join }).unwrap_or(self.join);
        let (needs, places) = (step.needs(), [0..0, 0..0]);
        self.steps.push(Planned { step, needs, inputs, stream, places, export: None });
        Value::Step(self.steps.len() - 1)
    }

    /// Has the last step, which no other may read, write this output of the region.
    pub fn export_last(&mut self, output: usize) {
        self.steps.iter_mut().last().into_iter().for_each(|step| step.export = Some(output));
    }

    pub fn keep(&mut self, constant: Aligned) -> Value {
        self.constants.push(constant);
        Value::Constant(self.constants.len() - 1)
    }

    pub fn constant(&self, value: Value) -> Option<&[f32]> {
        if let Value::Constant(index) = value { Some(&self.constants[index]) } else { None }
    }

    /// The length of a step's output or of a constant.
    pub fn length(&self, value: Value) -> usize {
        match value {
            Value::Step(step) => self.steps[step].needs.output,
            _ => self.constant(value).map_or(0, <[f32]>::len),
        }
    }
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
    constants: Vec<Aligned>,
    arena: usize,
    scratch: usize,
    spare: Mutex<Vec<Memory>>,
}

/// Gives each step's output the lowest free place in the arena, and returns the arena's length.
/// No place overlaps that of a value which is still to be read. Streams that run side by side
/// have parts of the arena to themselves, and streams that run in turn reuse memory that is in cache.
fn plan_arena(steps: &mut [Planned], streams: usize, side_by_side: bool) -> usize {
    let mut last_read = vec![0; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &input in &step.inputs {
            if let Value::Step(input) = input {
                let read = if steps[input].stream == step.stream { index } else { usize::MAX };
                last_read[input] = read.max(last_read[input]);
            }
        }
    }

    let (mut end, mut live) = (0, Vec::<(Range<usize>, usize)>::new());
    for stream in 0..streams {
        let base = if side_by_side { end } else { 0 };
        live.retain(|&(_, last_read)| last_read == usize::MAX && !side_by_side);
        for (index, step) in steps
            .iter_mut()
            .enumerate()
            .filter(|(_, step)| step.stream == stream && step.export.is_none())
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
    outputs: &'a [&'a Cells],
    /// Which of each step's places is in use.
    plan: usize,
}

// SAFETY: threads that run at once never touch a cell that another writes. Streams have parts of
// the arena to themselves, and the parts of a step write apart from each other (which `Step` requires).
unsafe impl Sync for Arena<'_> {}

impl<'a> Arena<'a> {
    fn cells(&self, step: &Planned) -> &'a Cells {
        step.export.map_or_else(
            || &self.cells[step.places[self.plan].clone()],
            |output| self.outputs[output],
        )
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
    pub fn new(plan: Plan, kernels: Arc<dyn Kernels>) -> Result<Self, EngineError> {
        let Plan { mut steps, mut constants, join } = plan;
        // Those that were only rearranged into others are let go of.
        let read: HashSet<_> = steps.iter().flat_map(|step| &step.inputs).collect();
        for (_, constant) in constants
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| !read.contains(&Value::Constant(*index)))
        {
            *constant = Aligned::zeros(0);
        }
        let [in_turn, side_by_side] =
            [false, true].map(|how| plan_arena(&mut steps, join + 1, how));
        let arena = in_turn.max(side_by_side);
        let scratch = steps.iter().map(|step| step.needs.scratch).max().unwrap_or(0);
        if arena.max(scratch) > 2 * super::graph::MAX_VALUES {
            return Err(EngineError::graph("its activations need more than 2 GB"));
        }
        let streams = (0..join).filter(|&n| steps.iter().any(|step| step.stream == n)).collect();
        Ok(Self {
            kernels,
            steps,
            streams,
            join,
            constants,
            arena,
            scratch,
            spare: Mutex::default(),
        })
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
        let outputs: TVec<_> = outputs.iter_mut().map(|output| cells(output)).collect();
        let arena = Arena { cells: cells(&mut memory.arena), outputs: &outputs, plan };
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
                    Value::Constant(index) => &self.constants[index],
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
