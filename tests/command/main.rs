//! The `fathom` command, called as its users call it.

mod camera;
mod datasets;
mod measuring;
mod models;
mod real;
mod recordings;
mod running;
mod support;
mod taught;
mod training;
mod tracking;
