//! A board's temperature, as it bears on a run.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How hot a board is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Heat {
    /// That of the hottest zone, where any can be read.
    pub temperature_c: Option<f32>,
    /// The most results a second that the heat allows, while it is too hot.
    pub rate_limit_hz: Option<f32>,
}

impl fmt::Display for Heat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.temperature_c {
            Some(degrees) => write!(f, "the board is at {degrees:.0} °C")?,
            None => write!(f, "the board's temperature cannot be read")?,
        }
        self.rate_limit_hz.map_or(Ok(()), |hz| write!(f, ", so the rate is held to {hz} Hz"))
    }
}
