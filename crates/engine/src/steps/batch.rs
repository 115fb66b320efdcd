//! A step for one image, run on each of a batch.

use super::{Job, Needs, Step, share};

pub struct Batch<S> {
    pub step: S,
    pub count: usize,
    /// The length of one image in each input.
    pub lengths: Vec<usize>,
}

// SAFETY: an image is either one part's alone, or shared out by the step within.
unsafe impl<S: Step> Step for Batch<S> {
    fn needs(&self) -> Needs {
        let one = self.step.needs();
        Needs { output: self.count * one.output, work: self.count * one.work, ..one }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        // Each part takes as many whole images as the others, and they share those left over.
        let (whole, length) = (self.count / job.parts * job.parts, job.output.len() / self.count);
        let own = share(whole, job.part, job.parts).map(|image| (image, 0, 1));
        for (image, part, parts) in
            own.chain((whole..self.count).map(|image| (image, job.part, job.parts)))
        {
            let input = |index: usize| &(job.input)(index)[image * self.lengths[index]..];
            let output = &job.output[image * length..][..length];
            self.step
                .run(&Job { kernels: job.kernels, input: &input, output, part, parts }, scratch);
        }
    }
}
