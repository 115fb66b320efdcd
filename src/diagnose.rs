//! Timing and checking a machine.

mod bench;

pub use bench::{Timing, bench, bench_frames, profile};
