//! `fathom completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::console::print;
use crate::{Cli, Failure};

/// Print the script with which a shell completes commands and flags
#[derive(Args)]
#[command(after_help = "Examples:
  fathom completions bash > ~/.local/share/bash-completion/completions/fathom
  fathom completions fish > ~/.config/fish/completions/fathom.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fathom", &mut script);
        Ok(print(String::from_utf8(script)?.trim_end())?)
    }
}
