//! A board's temperature, and the rate that it allows.

use std::fs::read_to_string;
use std::path::PathBuf;

use fathom::runtime::Heat;
use serde::{Deserialize, Serialize};

/// A limit holds until the board is this much cooler than where it began.
const COOLING_C: f32 = 5.0;
/// Frames further apart than a second are classified afresh, which would make more heat.
const RATES_HZ: std::ops::RangeInclusive<f32> = 2.0..=1000.0;
/// A sensor that is off reads -256, and a broken one anything.
const CREDIBLE_C: std::ops::Range<f32> = -100.0..200.0;

/// Which temperatures to watch, and what to do about them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thermal {
    /// Where the kernel lists its thermal zones.
    pub folder: PathBuf,
    /// The types of the zones to read. The hottest counts.
    pub zones: Vec<String>,
    /// The lowest rate among those that apply is taken.
    pub limits: Vec<Limit>,
}

/// Above a temperature, at most so many results a second.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Limit {
    pub above_c: f32,
    pub rate_hz: f32,
}

impl Default for Thermal {
    fn default() -> Self {
        Self { folder: "/sys/class/thermal".into(), zones: Vec::new(), limits: Vec::new() }
    }
}

impl Thermal {
    /// What to tell the user where [`Thermometer::find`] finds nothing.
    pub fn why_unwatched(&self) -> String {
        let mut present: Vec<_> = self.present().map(|(kind, _)| kind).collect();
        present.sort();
        present.dedup();
        format!(
            "heat is not watched: this machine has the thermal zones {present:?}, and the board's \
             profile names {:?}",
            self.zones
        )
    }

    /// The type and the folder of each zone that the machine has.
    fn present(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let zones = self.folder.read_dir().into_iter().flatten().flatten().map(|zone| zone.path());
        // Fans and other cooling devices are listed here too.
        let zones = zones.filter(|zone| !zone.join("cur_state").exists());
        zones.filter_map(|zone| Some((read_to_string(zone.join("type")).ok()?.trim().into(), zone)))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let sound = |l: &Limit| CREDIBLE_C.contains(&l.above_c) && RATES_HZ.contains(&l.rate_hz);
        match self.limits.iter().all(sound) {
            true => Ok(()),
            false => Err(format!(
                "each thermal limit needs above_c in {CREDIBLE_C:?} and rate_hz in {RATES_HZ:?}"
            )),
        }
    }
}

/// Reads a board's zones. A read can hang, so keep it off any thread that matters.
pub struct Thermometer {
    sensors: Vec<PathBuf>,
    /// Each limit, and whether it applies.
    limits: Vec<(Limit, bool)>,
    /// Whether no zone answered the last time.
    is_blind: bool,
}

impl Thermometer {
    /// `None` where the machine has none of the zones.
    pub fn find(thermal: &Thermal) -> Option<Self> {
        let zones = thermal.present().filter(|(kind, _)| thermal.zones.contains(kind));
        let sensors: Vec<_> = zones.map(|(_, zone)| zone.join("temp")).collect();
        let limits = thermal.limits.iter().map(|&limit| (limit, false)).collect();
        (!sensors.is_empty()).then_some(Self { sensors, limits, is_blind: false })
    }

    /// The heat now. Where no zone answers, the limits stay as they were.
    pub fn read(&mut self) -> Heat {
        let millidegrees = |sensor| read_to_string(sensor).ok()?.trim().parse::<f32>().ok();
        let degrees = self.sensors.iter().filter_map(millidegrees).map(|milli| milli / 1e3);
        let temperature_c = degrees.filter(|degrees| CREDIBLE_C.contains(degrees)).reduce(f32::max);
        if !std::mem::replace(&mut self.is_blind, temperature_c.is_none()) && self.is_blind {
            log::warn!("heat is not watched: no thermal zone gives a temperature");
        }
        if let Some(degrees) = temperature_c {
            for (limit, applies) in &mut self.limits {
                *applies = degrees > limit.above_c - if *applies { COOLING_C } else { 0.0 };
            }
        }
        let rates = self.limits.iter().filter(|(_, applies)| *applies).map(|(l, _)| l.rate_hz);
        let mut heat = Heat::default();
        (heat.temperature_c, heat.rate_limit_hz) = (temperature_c, rates.reduce(f32::min));
        heat
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::board::Board;

    #[test]
    fn limits_follow_the_hottest_named_zone_and_lift_only_once_it_has_cooled() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            fathom::files::write_with_folders(&folder.path().join(name), text.as_bytes()).unwrap()
        };
        let thermal =
            Thermal { folder: folder.path().into(), ..Board::open("nano").unwrap().thermal };
        // A Nano's power chip always says 100.
        write("thermal_zone0/type", "PMIC-Die\n");
        write("thermal_zone0/temp", "100000\n");
        assert!(Thermometer::find(&thermal).is_none());
        assert!(thermal.why_unwatched().contains(r#"has the thermal zones ["PMIC-Die"]"#));
        write("thermal_zone1/type", "CPU-therm\n");
        write("thermal_zone2/type", "GPU-therm\n");
        write("thermal_zone2/temp", "-256000\n");
        let mut thermometer = Thermometer::find(&thermal).unwrap();
        let steps = [
            ("84000", None),
            ("86000", Some(8.0)),
            ("81000", Some(8.0)),
            ("93000", Some(3.0)),
            ("no number", Some(3.0)),
            ("88000", Some(3.0)),
            ("86500", Some(8.0)),
            ("79000", None),
        ];
        let limit = |(reading, _)| {
            write("thermal_zone1/temp", reading);
            (reading, thermometer.read().rate_limit_hz)
        };
        assert_eq!(steps.map(limit), steps);
    }
}
