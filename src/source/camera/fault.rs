//! Faults that the capture program can be told to have.

use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::error::problem;
use crate::{Error, Result};

/// Something that goes wrong with cameras.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    /// The camera is unplugged.
    Off,
    /// The same frame comes again and again.
    Stuck,
    /// Depth repeats its last image while colour goes on.
    DepthStuck,
    /// Colour repeats its last image while depth goes on.
    ColorStuck,
    /// Colour is stamped half a second after its depth.
    Skewed,
    /// The driver blocks for good.
    Hung,
    /// The capture program dies.
    Crashed,
    /// Its reports make no sense.
    Garbage,
    /// One frame in eight comes.
    Slow,
    /// Frames come in bursts.
    Intermittent,
    /// Frames are half the size.
    Resolution,
    /// The camera's clock wraps to 0.
    Wrap,
    /// The camera's clock jumps an hour ahead, and back at the end.
    Jump,
}

impl FaultKind {
    /// Every kind.
    pub const ALL: [Self; 13] = [
        Self::Off,
        Self::Stuck,
        Self::DepthStuck,
        Self::ColorStuck,
        Self::Skewed,
        Self::Hung,
        Self::Crashed,
        Self::Garbage,
        Self::Slow,
        Self::Intermittent,
        Self::Resolution,
        Self::Wrap,
        Self::Jump,
    ];
}

/// A fault, and when it lasts, counted from when the source was opened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// When it starts.
    pub at_s: f64,
    /// How long it lasts.
    pub for_s: f64,
}

impl Fault {
    /// A fault that starts at `at_s`, and lasts for `for_s` seconds.
    pub fn new(kind: FaultKind, at_s: f64, for_s: f64) -> Self {
        Self { kind, at_s, for_s }
    }
}

impl FromStr for Fault {
    type Err = Error;

    /// Reads `KIND@START+SECONDS`, such as `hung@2+1.5`.
    fn from_str(text: &str) -> Result<Self> {
        let form = || Error::setting("fault", format!("{text:?} is not KIND@START+SECONDS"));
        let (kind, times) = text.split_once('@').ok_or_else(form)?;
        let (at, lasting) = times.split_once('+').ok_or_else(form)?;
        let seconds =
            |text: &str| text.parse().ok().filter(|s| (0.0..1e9).contains(s)).ok_or_else(form);
        let kind = FaultKind::deserialize(kind.into_deserializer());
        let kind =
            kind.map_err(|error: serde::de::value::Error| Error::setting("fault", problem(error)))?;
        Ok(Self { kind, at_s: seconds(at)?, for_s: seconds(lasting)? })
    }
}
