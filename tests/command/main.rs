//! The `fathom` command, called as its users call it.

mod datasets;
mod measuring;
mod models;
mod real;
mod running;
mod support;
mod taught;
mod training;
