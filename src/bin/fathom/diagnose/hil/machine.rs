//! Where a scenario is played, and how a command gets there.

use std::fmt;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fathom::{Error, ErrorKind, Result, files};
use toml::Table;

use super::scenario::lay_over;
use super::stage::Stage;
use crate::errors;

pub(super) const CONFIG: &str = "hil.toml";
const CROSS_BUILT: &str = "dist/aarch64/fathom";
/// Where Debian and Ubuntu keep the ARM C library.
const CROSS_LIBRARIES: &str = "/usr/aarch64-linux-gnu";
const SSH_OPTIONS: [&str; 3] = ["BatchMode=yes", "ConnectTimeout=60", "ServerAliveInterval=20"];

/// This machine, an emulated ARM processor, or a machine behind SSH.
#[derive(Clone, Debug)]
pub struct Machine {
    way: Way,
    program: String,
    emulated: bool,
}

#[derive(Clone, Debug)]
enum Way {
    Local,
    Qemu { cpu: String },
    Ssh { address: String, config: Option<PathBuf> },
}

impl Machine {
    /// This machine, with `program` as its `fathom`.
    pub fn local(program: &Path) -> Self {
        Self { way: Way::Local, program: program.to_string_lossy().into(), emulated: false }
    }

    /// Reads `local`, `qemu[:CPU]` or `ssh://[USER@]HOST[:PORT]`. `program` is the target's
    /// `fathom`: by default `own`, `dist/aarch64/fathom`, and the one on its path.
    pub fn parse(name: &str, own: &Path, program: Option<&Path>) -> Result<Self> {
        let present = |default: &Path| {
            let program = program.unwrap_or(default);
            program.canonicalize().map(|path| Self::local(&path)).map_err(|cause| {
                let remedy =
                    "`boards/build generic` makes the ARM program, and --program names another";
                errors::input(program, format!("{cause}; {remedy}"))
            })
        };
        match name.split_once(':').unwrap_or((name, "")) {
            ("local", "") => present(own),
            ("qemu", cpu) => {
                let cpu = if cpu.is_empty() { "cortex-a57" } else { cpu }.into();
                Ok(Self {
                    way: Way::Qemu { cpu },
                    emulated: true,
                    ..present(CROSS_BUILT.as_ref())?
                })
            }
            ("ssh", host) if host.len() > 2 && host.starts_with("//") => Ok(Self {
                way: Way::Ssh { address: name.into(), config: None },
                ..Self::local(program.unwrap_or("fathom".as_ref()))
            }),
            _ => {
                let known = "local, qemu[:CPU] or ssh://[USER@]HOST[:PORT]";
                Err(errors::setting("target", format!("{name:?} is not {known}")))
            }
        }
    }

    /// Has `ssh` read this file in place of the user's own configuration.
    pub fn with_ssh_config(mut self, file: Option<PathBuf>) -> Self {
        if let Way::Ssh { config, .. } = &mut self.way {
            *config = file;
        }
        self
    }

    /// Marks a target as emulated, such as a guest behind SSH. One under qemu always is.
    pub fn with_emulation(self, emulated: bool) -> Self {
        Self { emulated: self.emulated || emulated, ..self }
    }

    /// Whether its times are an emulator's, and so no board's.
    pub fn is_emulated(&self) -> bool {
        self.emulated
    }

    pub(super) fn failed(&self, problem: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Other, format_args!("{self}: {problem}"))
    }

    /// A shell on the target that runs `script`. It does not get the terminal's Ctrl-C.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        if let Way::Ssh { address, config } = &self.way {
            command = Command::new("ssh");
            command.args(config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()]));
            command.args(SSH_OPTIONS.into_iter().flat_map(|option| ["-o", option]));
            command.args(["-T", address, &quoted(["sh", "-c", script])]);
        } else {
            command.args(["-c", script]);
        }
        command.process_group(0);
        command
    }

    /// The start of a command line that runs `program` on the target.
    fn launch(&self, program: &str) -> String {
        let Way::Qemu { cpu } = &self.way else { return quoted([program]) };
        let libraries = std::env::var("QEMU_LD_PREFIX").unwrap_or(CROSS_LIBRARIES.into());
        quoted(["qemu-aarch64", "-cpu", cpu, "-L", &libraries, program])
    }

    /// Puts the stage, with `config`, where the target can read it.
    pub(super) fn seat(&self, stage: &Stage, config: &Table) -> Result<Seat<'_>> {
        let (folder, mut config) = (stage.folder.path(), config.clone());
        if let Way::Qemu { .. } = self.way {
            // An emulated program cannot start another by itself.
            let capture = Path::new(&self.program).with_file_name("fathom-capture");
            let script =
                format!("#!/bin/sh\nexec {} \"$@\"\n", self.launch(&capture.to_string_lossy()));
            let wrapper = folder.join("hil-capture");
            files::write(&wrapper, script.as_bytes())?;
            fs::set_permissions(&wrapper, Permissions::from_mode(0o755))
                .map_err(Error::io("write", &wrapper))?;
            lay_over(&mut config, toml::toml! { camera.capture_program = "hil-capture" });
        }
        files::write(&folder.join(CONFIG), config.to_string().as_bytes())?;
        let folder = match self.way {
            Way::Ssh { .. } => self.upload(folder).map_err(|problem| self.failed(problem))?,
            _ => folder.to_string_lossy().into(),
        };
        Ok(Seat { target: self, folder })
    }

    /// Copies a folder, and what its links lead to, into a new temporary one on the target.
    fn upload(&self, folder: &Path) -> Result<String, String> {
        let mut pack = Command::new("tar");
        pack.args(["-chf", "-", "."]).current_dir(folder).stdout(Stdio::piped());
        let mut pack = pack.spawn().map_err(|cause| format!("cannot start tar: {cause}"))?;
        let unpack = r#"d=$(mktemp -d) || exit; tar -xmof - -C "$d" && printf '\n%s' "$d" || { rm -r "$d"; exit 1; }"#;
        let packed = pack.stdout.take().map_or_else(Stdio::null, Stdio::from);
        let said = finish(self.shell(unpack).stdin(packed));
        let packed = pack.wait().is_ok_and(|status| status.success());
        if said.is_ok() && !packed {
            return Err("some of the scenario's files cannot be read".into());
        }
        // A login script may have printed something first.
        let there = said?.lines().last().filter(|line| line.starts_with('/')).map(String::from);
        there.ok_or_else(|| "it did not make a temporary folder".into())
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.way {
            Way::Local => f.write_str("local"),
            Way::Qemu { cpu } => write!(f, "qemu:{cpu}"),
            Way::Ssh { address, .. } => f.write_str(address),
        }
    }
}

/// A stage that a target can read. Dropping it removes any copy that was made.
pub(super) struct Seat<'a> {
    pub target: &'a Machine,
    folder: String,
}

impl Seat<'_> {
    fn line<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        let program = self.target.launch(&self.target.program);
        format!("{program} {} --json --config {CONFIG}", quoted(arguments))
    }

    /// `fathom` with `arguments`. When the shell's input closes it is stopped, and then killed, so
    /// that nothing stays on a target after its link or its tester has gone.
    pub fn until_input_closes<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        self.target.shell(&format!(
            "cd {} || exit; exec 3<&0; {} </dev/null 3<&- & run=$!
             (read -r _ <&3; kill $run; sleep 30; kill -9 $run) >/dev/null 2>&1 & watch=$!
             wait $run; status=$?; kill $watch 2>/dev/null; exit $status",
            quoted([self.folder.as_str()]),
            self.line(arguments)
        ))
    }

    /// What `fathom doctor` says of the board and the processor.
    pub fn describe(&self) -> Result<String> {
        let script = format!("cd {} && {}", quoted([self.folder.as_str()]), self.line(["doctor"]));
        let said =
            finish(&mut self.target.shell(&script)).map_err(|why| self.target.failed(why))?;
        let report: serde_json::Value =
            serde_json::from_str(said.lines().last().unwrap_or_default()).map_err(|_| {
                self.target.failed(format!("{} is not Fathom", self.target.program))
            })?;
        let parts = [&report["board"]["title"], &report["findings"][0]["detail"]];
        Ok(parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": "))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Way::Ssh { .. } = self.target.way
            && let Err(why) = finish(&mut self.target.shell(&quoted(["rm", "-rf", &self.folder])))
        {
            log::warn!("{} stays on {}: {why}", self.folder, self.target);
        }
    }
}

fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

/// The standard output of a command that succeeds, or what it complained of.
pub(super) fn finish(command: &mut Command) -> Result<String, String> {
    let output = command.output();
    let output =
        output.map_err(|cause| format!("cannot start {:?}: {cause}", command.get_program()))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(format!("{} ({})", said.trim().trim_start_matches("error: "), output.status))
        }
    }
}
