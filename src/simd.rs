//! Choosing vector instructions at run time for plain loops.

/// Runs `work` compiled for the widest vectors that this CPU has. What it calls must be inlined.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _ => work())
}
