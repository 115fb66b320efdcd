//! What long work is given: its threads, and where to report its progress.

use crate::Threads;

/// Receives the progress of long work. `()` ignores it.
pub trait Progress: Sync {
    /// A stage of `steps` steps begins, and the one before it is over.
    fn begin(&self, stage: &str, steps: usize);
    /// One more step is done.
    fn step(&self);
}

impl Progress for () {
    fn begin(&self, _: &str, _: usize) {}
    fn step(&self) {}
}

/// The means for one piece of long work, such as learning a folder or fitting a model.
///
/// By default it uses the current `rayon` pool, and reports to nobody.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Task<'a> {
    /// The threads that the work may use.
    pub threads: Threads<'a>,
    /// Who hears how far it is.
    pub progress: &'a dyn Progress,
}

impl Default for Task<'_> {
    fn default() -> Self {
        Self::on(Threads::CURRENT_POOL)
    }
}

impl<'a> Task<'a> {
    /// Work on these threads, which reports to nobody.
    pub fn on(threads: Threads<'a>) -> Self {
        Self { threads, progress: &() }
    }

    /// The same, reporting to `progress`.
    pub fn reporting_to(self, progress: &'a dyn Progress) -> Self {
        Self { progress, ..self }
    }

    /// Reports that a stage of `steps` steps begins.
    pub fn begin(&self, stage: &str, steps: usize) {
        self.progress.begin(stage, steps);
    }

    /// Reports that one more step is done.
    pub fn step(&self) {
        self.progress.step();
    }
}
