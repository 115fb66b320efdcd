//! The choices in compiling a graph.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Ranges;
use crate::kernels::{self, Kernels};

/// The arithmetic of a network's matrix products. The narrow ones need the ranges of its activations, and a CPU that
/// lacks their instructions computes in f32 all the same.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 32-bit floating point throughout.
    #[default]
    F32,
    /// 16-bit floating point in pointwise convolutions and matrix products.
    F16,
    /// 8-bit integers in convolutions, matrix products and attention.
    Int8,
}

impl Precision {
    /// The fastest precision on this CPU, unless that is f32.
    pub fn narrow() -> Option<Self> {
        Some(Self::of(&**kernels::available().first()?)).filter(|&fastest| fastest != Self::F32)
    }

    /// Whether this CPU has the instructions for it.
    pub fn is_available(self) -> bool {
        self == Self::F32 || kernels::available().iter().any(|kernels| Self::of(&**kernels) == self)
    }

    /// The narrowest that an instruction set has.
    pub(crate) fn of(kernels: &dyn Kernels) -> Self {
        match kernels.traits().narrow {
            Some(narrow) if narrow.size == 1 => Self::Int8,
            Some(_) => Self::F16,
            None => Self::F32,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 => "int8",
        })
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = [Self::F32, Self::F16, Self::Int8].into_iter().find(|p| p.to_string() == name);
        known.ok_or_else(|| format!("`{name}` is not a precision; choose f32, f16 or int8"))
    }
}

/// What runs a network.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The processor, with the engine's own kernels.
    #[default]
    Cpu,
    /// An NVIDIA GPU, in f32; it needs the feature `cuda`.
    Cuda,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            _ => Err(format!("`{name}` is not a device; choose cpu or cuda")),
        }
    }
}

/// How to compile a graph.
#[derive(Clone, Default, Debug)]
pub struct EngineOptions {
    /// The ONNX tensors to compute, in this order. Empty means the graph's own outputs.
    pub outputs: Vec<String>,
    /// The arithmetic to use.
    pub precision: Precision,
    /// What [`measure_ranges`](crate::measure_ranges) gave for this graph. Only narrow precisions read it.
    pub ranges: Ranges,
    /// Make no rewrites: run tract as it comes.
    pub plain: bool,
    /// Where it runs. A GPU takes the graph with no rewrites.
    pub device: Device,
}
