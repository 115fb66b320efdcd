//! `fathom hil`.

use std::path::PathBuf;

use clap::Args;
use toml::Table;

use crate::Failure;
use crate::config::{DeviceArg, Settings};
use crate::console::print;
use crate::diagnose::hil::{self, BUILT_IN, Machine, Scenario};
use crate::output_files::output_files;
use crate::watch::stop_on_signals;

/// Test this machine, an emulated ARM processor or a board against scenarios
#[derive(Args)]
#[command(after_help = "Examples:
  fathom hil                                             # the smoke test, here
  fathom hil all --target ssh://me@robot --junit hil.xml
  fathom hil parity --target qemu:cortex-a76
  fathom hil soak --set seconds=3600")]
pub struct Hil {
    /// smoke, parity, faults, soak, live, all of those, or a file
    #[arg(default_value = "smoke", value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// Where to play them
    #[arg(long, default_value = "local", value_name = "local|qemu[:CPU]|ssh://[USER@]HOST[:PORT]")]
    target: String,
    /// The target's fathom [default: this one; dist/aarch64/fathom for qemu; fathom over SSH]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// A configuration file for ssh, in place of your own
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// The target is an emulator, so hold it to no board's times
    #[arg(long)]
    emulated: bool,
    /// Change a key of each scenario, as a line of TOML; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = str::parse::<Table>)]
    set: Vec<Table>,
    /// Also write the outcome as JUnit XML
    #[arg(long, value_name = "FILE.xml")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    pub device: DeviceArg,
}

impl Hil {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let own = std::env::current_exe()?;
        let mut outputs = output_files(settings);
        outputs.protect(&self.program).protect(&self.ssh_config).protect(&self.scenarios);
        let target = Machine::parse(&self.target, &own, self.program.as_deref())?
            .with_ssh_config(self.ssh_config)
            .with_emulation(self.emulated);
        let changes = [vec![settings.for_a_scenario()?], self.set].concat();
        let names = self.scenarios.iter().flat_map(|name| match name.as_str() {
            "all" => BUILT_IN.map(|(name, _)| name).to_vec(),
            name => vec![name],
        });
        let open = |name| Ok((name, Scenario::open(name, target.is_emulated(), &changes)?));
        let scenarios = names.map(open).collect::<fathom::Result<Vec<_>>>()?;
        outputs.protect(scenarios.iter().flat_map(|(_, scenario)| scenario.inputs()));
        let report = self.junit.map(|path| outputs.claim(&path, hil::JUNIT)).transpose()?;

        let (stop, mut outcomes) = (stop_on_signals()?, Vec::new());
        for (name, scenario) in scenarios.iter().take_while(|_| !stop.is_requested()) {
            log::info!("playing {name} on {target}");
            let outcome = hil::play(scenario, &target, &own, &stop);
            let mut line = serde_json::json!(outcome);
            line["passed"] = outcome.passed().into();
            // A reader that has gone must not turn a failure into the clean exit of a closed pipe.
            let _ = if settings.json { print(line) } else { print(&outcome) };
            outcomes.push(outcome);
        }
        if let Some(report) = report {
            report.write(hil::junit(&outcomes)?.as_bytes())?;
        }
        match scenarios.len() - outcomes.iter().filter(|outcome| outcome.passed()).count() {
            0 => Ok(()),
            failed => Err(format!("{failed} of {} scenarios did not pass", scenarios.len()).into()),
        }
    }
}
