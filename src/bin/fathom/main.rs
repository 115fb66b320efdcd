//! The `fathom` command.

mod bench;
mod board;
mod checks;
mod completions;
mod config;
mod console;
mod demo;
mod diagnose;
mod errors;
mod eval;
mod fit;
mod hil;
mod inspect;
mod models;
mod output_files;
mod protocol;
mod record;
mod run;
mod service;
mod table;
mod teach;
mod train;
mod update;
mod view;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use config::{Settings, Shared};
use errors::Failure;

/// RGB-D scene and object recognition for robots
#[derive(Parser)]
#[command(name = "fathom", version, after_help = "Start with: fathom demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Run(run::Run),
    Teach(teach::Teach),
    Forget(teach::Forget),
    Restore(teach::Restore),
    Record(record::Record),
    Fit(fit::Fit),
    Train(train::Train),
    Eval(eval::Eval),
    Protocol(protocol::Protocol),
    Table(table::Table),
    Import(models::Import),
    Export(models::Export),
    Update(update::Update),
    Rollback(update::Rollback),
    Inspect(inspect::Inspect),
    Bench(bench::Bench),
    Doctor(checks::Doctor),
    Soak(checks::Soak),
    Hil(hil::Hil),
    Completions(completions::Completions),
}

impl Cli {
    fn execute(self) -> Result<(), Failure> {
        let device = match &self.command {
            Command::Run(command) => command.device.device,
            Command::Bench(command) => command.device.device,
            Command::Hil(command) => command.device.device,
            _ => None,
        };
        let settings = Settings::new(self.shared, device)?;
        match self.command {
            Command::Demo(command) => command.execute(&settings),
            Command::Run(command) => command.execute(&settings),
            Command::Teach(command) => command.execute(&settings),
            Command::Forget(command) => command.execute(&settings),
            Command::Restore(command) => command.execute(&settings),
            Command::Record(command) => command.execute(&settings),
            Command::Doctor(command) => command.execute(&settings),
            Command::Soak(command) => command.execute(&settings),
            Command::Hil(command) => command.execute(&settings),
            Command::Update(command) => command.execute(&settings),
            Command::Rollback(command) => command.execute(&settings),
            Command::Fit(command) => command.execute(&settings),
            Command::Train(command) => command.execute(&settings),
            Command::Eval(command) => command.execute(&settings),
            Command::Protocol(command) => command.execute(&settings),
            Command::Table(command) => command.execute(&settings),
            Command::Import(command) => command.execute(&settings),
            Command::Export(command) => command.execute(&settings),
            Command::Inspect(command) => command.execute(&settings),
            Command::Bench(command) => command.execute(&settings),
            Command::Completions(command) => command.execute(),
        }
    }
}

fn main() -> ExitCode {
    fathom::spell_hints_with(errors::with_flags);
    let cli = Cli::parse();
    console::start_logging();
    let status = match cli.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) if errors::is_closed_pipe(&failure) => ExitCode::SUCCESS,
        Err(failure) => {
            console::report(&failure);
            service::tell_failure(&failure);
            let wrong_call = errors::kind(&failure) == Some(fathom::ErrorKind::Setting);
            ExitCode::from(if wrong_call { 2 } else { 1 })
        }
    };
    console::finish_logging();
    status
}
