//! The `fathom` command, called as its users call it.

mod datasets;
mod models;
mod real;
mod running;
mod support;
mod taught;
