//! A scenario file: what to play, and what to expect.

use std::path::{Path, PathBuf};

use fathom::source::SourceName;
use fathom::source::camera::Fault;
use fathom::{Error, Result, files};
use serde::Deserialize;
use toml::{Table, Value};

use crate::errors;

/// The name and text of each scenario that comes with Fathom.
pub const BUILT_IN: [(&str, &str); 5] = [
    ("smoke", include_str!("../../../../../boards/scenarios/smoke.toml")),
    ("parity", include_str!("../../../../../boards/scenarios/parity.toml")),
    ("faults", include_str!("../../../../../boards/scenarios/faults.toml")),
    ("soak", include_str!("../../../../../boards/scenarios/soak.toml")),
    ("live", include_str!("../../../../../boards/scenarios/live.toml")),
];

/// Every result is kept until the end, so a run is a day at most.
const MAX_SECONDS: f64 = 86_400.0;
const MAX_FRAMES: u64 = 3_000_000;
/// The limits that say nothing about a board when its processor is emulated.
const OF_HARDWARE: [&str; 6] = [
    "min_rate_hz",
    "max_latency_ms",
    "max_recovery_ms",
    "max_memory_mib",
    "max_memory_growth_mib",
    "max_temperature_c",
];

/// A run, and what is expected of it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub(super) name: String,
    /// What its paths are relative to. A built-in one has none.
    #[serde(skip)]
    pub(super) folder: Option<PathBuf>,
    /// The limits that were left out for an emulated target.
    #[serde(skip)]
    pub(super) waived: Vec<&'static str>,
    pub(super) source: String,
    #[serde(default)]
    pub(super) realtime: bool,
    pub(super) frames: Option<u64>,
    pub(super) seconds: Option<f64>,
    #[serde(default = "ten_minutes")]
    pub(super) timeout_s: f64,
    #[serde(default)]
    pub(super) faults: Vec<Injected>,
    #[serde(default)]
    pub(super) prepare: Vec<String>,
    #[serde(default)]
    pub(super) config: Table,
    #[serde(default)]
    pub(super) expect: Expect,
}

fn ten_minutes() -> f64 {
    600.0
}

/// A fault, and how `--fault` spells it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Injected(pub Fault, pub String);

impl TryFrom<String> for Injected {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(Self(text.parse()?, text))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Expect {
    pub min_results: Option<u64>,
    pub min_rate_hz: Option<f64>,
    pub max_latency_ms: Option<Percentiles>,
    pub max_recovery_ms: Option<f64>,
    pub max_memory_mib: Option<f64>,
    pub max_memory_growth_mib: Option<f64>,
    pub max_temperature_c: Option<f64>,
    pub min_restarts: Option<u64>,
    pub max_restarts: Option<u64>,
    pub scene: Option<ExpectedScene>,
    #[serde(default)]
    pub objects: Vec<ExpectedObject>,
    pub parity: Option<Parity>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Percentiles {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

/// The share of results in which something must be seen.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Share(pub f64);

impl Default for Share {
    fn default() -> Self {
        Self(1.0)
    }
}

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (share > 0.0 && share <= 1.0)
            .then_some(Self(share))
            .ok_or("a share is above 0, and 1 at most")
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedScene {
    /// Left out, any label will do.
    pub label: Option<String>,
    #[serde(default)]
    pub share: Share,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedObject {
    pub label: Option<String>,
    pub position_m: Option<[f32; 3]>,
    #[serde(default = "five_centimetres")]
    pub within_m: f32,
    #[serde(default)]
    pub share: Share,
}

fn five_centimetres() -> f32 {
    0.05
}

/// How far a target may be from the workstation. Labels must be the same.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parity {
    pub position_m: f32,
    pub confidence: f32,
}

impl Scenario {
    /// Reads a built-in scenario by name, or else a file. For an `emulated` target its table of
    /// that name is laid over it, and in any case `changes` over that.
    pub fn open(name: &str, emulated: bool, changes: &[Table]) -> Result<Self> {
        let (path, built_in) = (Path::new(name), BUILT_IN.iter().find(|(known, _)| *known == name));
        let fail = |problem: String| errors::input(path, problem.trim_end());
        let text = match built_in {
            Some((_, text)) => text.to_string(),
            None if path.exists() => files::read_text(path)?,
            None => {
                let known = BUILT_IN.map(|(name, _)| name).join(", ");
                return Err(fail(format!("no such file; the built-in scenarios are {known}")));
            }
        };
        let mut table: Table =
            text.parse().map_err(|error: toml::de::Error| fail(error.to_string()))?;
        let overlay = table.remove("emulated").map(Value::try_into::<Table>).transpose();
        let overlay = overlay.map_err(|_| fail("`emulated` must be a table".into()))?;
        let (mut waived, mut layers) = (Vec::new(), changes.to_vec());
        if emulated {
            if let Some(Value::Table(expect)) = table.get_mut("expect") {
                waived.extend(OF_HARDWARE.into_iter().filter(|&key| expect.remove(key).is_some()));
            }
            layers.splice(..0, overlay);
        }
        layers.into_iter().for_each(|layer| lay_over(&mut table, layer));
        waived.retain(|&key| table.get("expect").and_then(|expect| expect.get(key)).is_none());

        let scenario: Self = table.try_into().map_err(|error| fail(error.to_string()))?;
        scenario.check().map_err(fail)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let folder = built_in.is_none().then(|| std::path::absolute(files::folder_of(path)));
        Ok(Self {
            name,
            folder: folder.transpose().map_err(Error::io("read", path))?,
            waived,
            ..scenario
        })
    }

    fn check(&self) -> Result<(), String> {
        let Self { source, frames, seconds, expect, .. } = self;
        let name: SourceName = source.parse().map_err(|error: Error| error.to_string())?;
        let is_live = self.realtime || name.is_live();
        let is_endless = name.is_live() || matches!(name, SourceName::Simulated(_));
        let ends_s = self.faults.iter().map(|Injected(fault, _)| fault.at_s + fault.for_s);
        let within_a_day = |seconds: &f64| *seconds > 0.0 && *seconds <= MAX_SECONDS;
        Err(if !seconds.iter().chain([&self.timeout_s]).all(within_a_day) {
            format!("seconds and timeout_s must be above 0, and {MAX_SECONDS} at most")
        } else if frames.is_some_and(|frames| !(1..=MAX_FRAMES).contains(&frames)) {
            format!("frames must be 1 to {MAX_FRAMES}")
        } else if is_endless && frames.is_none() && seconds.is_none() {
            format!("the source {source} never ends; give frames or seconds")
        } else if ends_s.reduce(f64::max).zip(*seconds).is_some_and(|(end, seconds)| end >= seconds)
        {
            "a fault lasts to the end of the run, which leaves no time to recover".into()
        } else if expect.max_recovery_ms.is_some() && self.faults.is_empty() {
            "max_recovery_ms needs faults".into()
        } else if expect.parity.is_some() && (is_live || seconds.is_some()) {
            "parity needs the same frames on both sides: no live source, realtime or seconds".into()
        } else {
            return Ok(());
        })
    }
}

/// Tables are merged, and any other value replaces what was there.
pub(super) fn lay_over(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => lay_over(below, above),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emulated_target_is_held_to_no_limit_that_was_meant_for_a_board() {
        for (name, _) in BUILT_IN {
            let [board, emulated] = [false, true].map(|e| Scenario::open(name, e, &[]).unwrap());
            assert!(board.waived.is_empty());
            assert!(
                emulated.expect.max_latency_ms.is_none() && emulated.expect.min_rate_hz.is_none()
            );
            assert_eq!(
                emulated.waived.contains(&"max_latency_ms"),
                board.expect.max_latency_ms.is_some()
            );
        }
    }
}
