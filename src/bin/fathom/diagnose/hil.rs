//! Hardware-in-the-loop tests: a scenario is played by `fathom run` on a target, and judged here.
//!
//! The target is only ever seen from outside, through what that command prints. Every time is the
//! target's own, so the link to it adds nothing to a figure.

mod judge;
mod machine;
mod objects;
mod report;
mod scenario;
mod stage;
mod transcript;

use std::path::Path;
use std::time::Instant;

use fathom::Result;
use fathom::source::Stop;
pub use machine::Machine;
pub use report::{Check, Figures, JUNIT, Outcome, junit};
pub use scenario::{BUILT_IN, Scenario};
use stage::Stage;
use transcript::Transcript;

/// Plays `scenario` on `target`. `workstation` is this machine's own `fathom`, which prepares the
/// scenario's files and gives the results that parity is judged by. What goes wrong on the way is
/// a failed check.
pub fn play(scenario: &Scenario, target: &Machine, workstation: &Path, stop: &Stop) -> Outcome {
    let (start, mut outcome) = (Instant::now(), Outcome::new(scenario, target));
    let mut attempt = || -> Result<()> {
        let (here, stage) = (Machine::local(workstation), Stage::new(scenario, workstation)?);
        let seat = target.seat(&stage, &stage.config)?;
        outcome.machine = seat.describe()?;
        let transcript = Transcript::take(&seat, &stage, scenario, stop)?;
        drop(seat);
        let reference = || {
            let seat = here.seat(&stage, &stage.config_for_the_workstation())?;
            Transcript::take(&seat, &stage, scenario, stop)
        };
        let reference = scenario.expect.parity.is_some().then(reference).transpose()?;
        outcome.figures = Figures::of(&transcript);
        outcome.checks = judge::judge(scenario, &transcript, &outcome.figures, reference.as_ref());
        outcome.log = Vec::from(transcript.log).join("\n");
        Ok(())
    };
    if let Err(error) = attempt() {
        outcome.checks.push(Check::new("runs", false, error));
    }
    outcome.seconds = start.elapsed().as_secs_f64();
    outcome
}
