//! The two-stream bilinear network of Zaki, Shafait and Mian (2017): its graph, and running it.

mod graph;
mod network;

pub(crate) use graph::{Shortening, TwoStreams, branch_name, short_name};
pub(crate) use network::Network;
