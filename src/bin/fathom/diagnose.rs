//! Timing and checking a machine.

mod bench;
mod doctor;
pub mod hil;
mod soak;

pub use bench::{bench, bench_frames, profile};
pub use doctor::{Verdict, doctor};
pub use soak::{Soak, simulated_pipeline, soak_faults, soak_frames, throughput};
