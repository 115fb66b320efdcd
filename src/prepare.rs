//! A subject becomes a network's inputs, exactly as its model file says.

mod color;
mod depth;
mod encode;
mod framing;

pub(crate) use color::is_alive;
use framing::Framing;

use crate::frame::{Rect, Subject};
use crate::model::{InputSpec, Layout};
use crate::{Result, Threads};

/// A network's inputs, and the buffers that making them reuses.
#[derive(Default)]
pub(crate) struct Prepared {
    /// The planes of colour, then those of depth.
    planes: Vec<f32>,
    /// The part of the frame that was used, and its place in the inputs.
    pub placement: [Rect; 2],
    color: color::Buffers,
    depth: depth::Buffers,
}

impl Prepared {
    /// Fills the inputs from `subject`. Returns `false` where one that the network reads is dead:
    /// colour that is black or blank, or depth with next to nothing measured.
    pub fn fill(&mut self, spec: &InputSpec, subject: &Subject, threads: Threads) -> Result<bool> {
        let area = spec.width * spec.height;
        self.planes.resize((3 + spec.depth.mean.len()) * area, 0.0);
        let (color_planes, depth_planes) = self.planes.split_at_mut(3 * area);
        let Some(framing) = Framing::new(spec, subject)? else { return Ok(false) };
        self.placement = [framing.from, framing.to];
        let color = || match spec.layout {
            Layout::Depth => Ok(true),
            _ => self.color.fill(spec, subject.frame(), &framing, color_planes),
        };
        let depth = || match spec.layout {
            Layout::Color => Ok(true),
            _ => self.depth.fill(spec, subject.frame(), &framing, depth_planes),
        };
        let (depth, color) = threads.join(depth, color);
        Ok(color? & depth?)
    }

    /// The inputs, in the graph's order.
    pub fn inputs(&self, spec: &InputSpec) -> Vec<&[f32]> {
        let (color, depth) = self.planes.split_at(3 * spec.width * spec.height);
        match spec.layout {
            Layout::Both => vec![color, depth],
            Layout::Color => vec![color],
            Layout::Depth => vec![depth],
            Layout::Stacked => vec![&self.planes],
        }
    }
}

fn resize_failed(error: impl std::fmt::Display) -> crate::Error {
    crate::Error::frame(format!("it cannot be resized: {error}"))
}

#[cfg(test)]
mod tests;
