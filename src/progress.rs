//! How long work reports where it is.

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
