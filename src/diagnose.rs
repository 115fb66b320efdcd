//! Timing and checking a machine.

mod bench;
mod doctor;
pub mod hil;
mod soak;

pub use bench::{Timing, bench, bench_frames, profile};
pub use doctor::{Finding, Verdict, doctor};
pub use soak::{Holdings, Pace, Soak, pace, simulated_pipeline, soak_faults, soak_frames};
