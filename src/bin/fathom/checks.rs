//! `fathom doctor` and `fathom soak`.

use clap::Args;
use fathom::output::plain;
use serde_json::json;

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};
use crate::diagnose::{self, Soak as Outcome, Verdict};

const FRAMES: usize = 100_000;

/// Diagnose this machine and its cameras: board, heat, library, permissions and USB link
#[derive(Args)]
#[command(after_help = "Example:\n  fathom doctor --json")]
pub struct Doctor {}

impl Doctor {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let findings =
            diagnose::doctor(&settings.profile, &settings.camera, settings.threads().count());
        let ready = findings.iter().all(|finding| finding.verdict != Verdict::Problem);
        if settings.json {
            let board = &settings.profile;
            let report = json!({"camera_ready": ready, "board": board, "findings": findings});
            return Ok(print(report)?);
        }
        for finding in &findings {
            let verdict = format!("{:?}", finding.verdict).to_lowercase();
            print(format_args!("{verdict:8}{:12}{}", finding.check, plain(&finding.detail)))?;
        }
        Ok(())
    }
}

/// Run for a long time on simulated frames, and check for leaks or recovery from faults
#[derive(Args)]
#[command(after_help = "Examples:\n  fathom soak --frames 100000\n  fathom soak --faults 1000")]
pub struct Soak {
    /// Inject so many camera faults, in place of running frames flat out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    faults: Option<u32>,
    /// Chooses the faults' times
    #[arg(long, default_value = "0", requires = "faults")]
    seed: u64,
}

impl Soak {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let outcome = match self.faults {
            Some(count) => {
                // Every fault would be logged as the trouble that it is.
                log::set_max_level(log::LevelFilter::Error);
                diagnose::soak_faults(
                    &settings.camera,
                    count as usize,
                    self.seed,
                    settings.task(&Bar),
                )?
            }
            None => diagnose::soak_frames(
                settings.simulated_pipeline()?,
                settings.frames.unwrap_or(FRAMES) as u64,
                settings.task(&Bar),
            )?,
        };
        let Outcome { passed, results, faults, recovery_ms, bad_stamps, before, after, .. } =
            outcome;
        if settings.json {
            print(serde_json::to_string(&outcome)?)?;
        } else {
            print(format_args!(
                "{results} results; memory {} to {} KiB, descriptors {} to {}, children {} to {}",
                before.memory_kib,
                after.memory_kib,
                before.descriptors,
                after.descriptors,
                before.children,
                after.children
            ))?;
            if faults > 0 {
                let (median, worst) = (recovery_ms.p50, recovery_ms.max);
                print(format_args!(
                    "{faults} faults; recovery {median:.0} ms, {worst:.0} at worst; {bad_stamps} bad stamps"
                ))?;
            }
        }
        if passed {
            Ok(())
        } else {
            Err("the soak failed: something leaked, or recovery took over 2 s".into())
        }
    }
}
