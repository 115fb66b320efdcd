//! What can go wrong, and turning tract's panics into that.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a graph cannot be compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message says what each field is")]
pub enum EngineError {
    /// Neither Fathom nor tract has this operator.
    #[error("node {node} uses the operator {op}, which is not supported")]
    Unsupported { op: String, node: String },

    /// The graph is damaged, or breaks a limit.
    #[error("the graph cannot be used: {problem}")]
    Graph { problem: String },

    /// A narrow precision was asked for without the ranges that it needs.
    #[error("it has no activation ranges for `{tensor}`")]
    NoRanges { tensor: String },

    /// The inputs are not those that the graph takes.
    #[error("wrong input: {problem}")]
    Input { problem: String },

    /// The GPU is absent, or has failed.
    #[error("it cannot run on the GPU: {problem}")]
    Gpu { problem: String },
}

impl EngineError {
    pub(crate) fn graph(problem: impl fmt::Display) -> Self {
        Self::Graph { problem: format!("{problem:#}") }
    }
}

/// tract panics on some damaged graphs. This makes an error of that.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, EngineError>) -> Result<T, EngineError> {
    caught(work).unwrap_or_else(|_| Err(EngineError::graph("its nodes do not fit together")))
}

pub(crate) fn caught<T>(work: impl FnOnce() -> T) -> std::thread::Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome
}

thread_local! {
    static CATCHING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether a panic on this thread would become an [`EngineError`]. A panic hook can ask, so as not
/// to print what will be reported anyway.
pub fn is_catching_panics() -> bool {
    CATCHING.get()
}

/// What a caught panic said.
pub fn panic_text(panic: &(dyn std::any::Any + Send)) -> Option<&str> {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied())
}
