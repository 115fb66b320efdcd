//! The `fathom` command, called as its users call it.

mod boards;
mod calibration;
mod camera;
mod datasets;
mod downloads;
mod forgetting;
mod fuzz;
mod hil;
mod importing;
mod inputs;
mod limits;
mod measuring;
mod models;
mod outputs;
mod real;
mod recordings;
mod running;
mod sparse;
mod support;
mod taught;
mod teaching;
mod threads;
mod tracking;
mod training;
mod updates;
mod viewer;
