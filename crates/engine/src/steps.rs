//! The steps of a program: layers with their weights packed and their tiles planned.

mod attention;
mod batch;
mod bilinear;
mod concat;
mod conv;
mod dense;
mod depthwise;
mod elementwise;
mod layout;
mod lrn;
mod matmul;
mod norm;
mod pool;
mod rounding;
mod weights;
mod winograd;

use std::ops::Range;

pub use attention::Attention;
pub use batch::Batch;
pub use bilinear::{LEAST_NORM, Normalise, Outer};
pub use concat::Concat;
pub use conv::{Conv, can_expand, reads_planes};
pub use dense::Dense;
pub use depthwise::Depthwise;
pub use elementwise::Map;
pub use layout::{Gather, Transpose};
pub use lrn::Normalisation;
pub use matmul::MatMul;
pub use norm::{Norm, Softmax};
pub use pool::{Mean, Pool};
pub use weights::{Aligned, Packer};
pub use winograd::Winograd;

use super::kernels::{Activation, Cells, Destination, Kernels};

/// Reads some values and writes one, in parts that can run at the same time.
///
/// # Safety
/// The parts of one run share the output's cells across threads. So [`Step::run`] must neither
/// write nor read a cell of the output that another part of the same run writes.
pub unsafe trait Step: Send + Sync {
    fn needs(&self) -> Needs;

    /// Writes this job's part of the output, and nothing of any other part.
    fn run(&self, job: &Job, scratch: &mut [f32]);
}

/// What a step asks of the program that holds it.
pub struct Needs {
    /// Its name in a profile.
    pub kind: &'static str,
    /// The length of its output.
    pub output: usize,
    /// The working memory of each part.
    pub scratch: usize,
    /// Roughly the multiply-adds that would take as long as it does.
    pub work: usize,
}

/// One part of one run of a step.
pub struct Job<'a> {
    pub kernels: &'a dyn Kernels,
    pub input: &'a dyn Fn(usize) -> &'a [f32],
    pub output: &'a Cells,
    pub part: usize,
    pub parts: usize,
}

impl Job<'_> {
    /// This part's share of `count` things.
    fn share(&self, count: usize) -> Range<usize> {
        share(count, self.part, self.parts)
    }

    /// Has the last part zero the padding that follows `length` values of output.
    fn clear_from(&self, length: usize) {
        if self.part + 1 == self.parts {
            self.output[length..].iter().for_each(|padding| padding.set(0.0));
        }
    }

    /// This part's share of an image's rows and of its panels of channels. The panels are cut into
    /// `wanted` groups or more, as far as they divide evenly.
    fn share_both(&self, rows: usize, panels: usize, wanted: usize) -> [Range<usize>; 2] {
        let is_even = |groups: usize| 6 * panels >= 5 * panels.next_multiple_of(groups);
        let choices = || (1..=self.parts).filter(|&n| self.parts.is_multiple_of(n) && is_even(n));
        let groups =
            choices().find(|&n| n >= wanted).or_else(|| choices().next_back()).unwrap_or(1);
        [
            share(rows, self.part / groups, self.parts / groups),
            share(panels, self.part % groups, groups),
        ]
    }
}

/// The needs of a step whose time goes into memory.
fn moves(kind: &'static str, output: usize, values_read: usize) -> Needs {
    Needs { kind, output, scratch: 0, work: 8 * values_read }
}

/// Applies an activation to a run of whole vectors, given the offsets of its first few.
fn activate(job: &Job, activation: Activation, values: &Cells, vectors: &[u32]) {
    let lanes = job.kernels.traits().lanes;
    for cells in values.chunks(vectors.len() * lanes).filter(|_| activation != Activation::Identity)
    {
        let pixels = &vectors[..cells.len() / lanes];
        job.kernels.activate(activation, Destination { cells, pixels, vectors: 1, stride: lanes });
    }
}

fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    count * part / parts..count * (part + 1) / parts
}

/// Cuts a range into pieces of `size`, and what is left.
fn pieces(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// The offsets of `count` things that are `step` apart.
fn offsets(count: usize, step: usize) -> Vec<u32> {
    (0..count).map(|index| (index * step) as u32).collect()
}
