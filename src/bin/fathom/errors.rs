//! The command's own errors, and the library's as a user of the command should read them.

use std::fmt::Display;
use std::path::Path;

use fathom::{Error, ErrorKind};

/// Whatever stops a command.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The settings that the library's hints name, and their flags.
const FLAGS: [(&str, &str); 16] = [
    ("batch", "--batch"),
    ("box", "--box"),
    ("depth_scale", "--depth-scale"),
    ("device", "--device"),
    ("embedding", "--embedding"),
    ("intrinsics", "--intrinsics"),
    ("objects", "--objects"),
    ("precision", "--precision"),
    ("rate", "--rate"),
    ("restart", "--restart"),
    ("scene", "--scene"),
    ("splits", "--splits"),
    ("topics.color", "--color-topic"),
    ("topics.depth", "--depth-topic"),
    ("trust_calibration", "--trust-calibration"),
    ("view", "--view"),
];

/// A wrong call.
pub fn setting(name: &str, problem: impl Display) -> Error {
    Error::new(ErrorKind::Setting, format_args!("{name}: {problem}"))
}

pub fn input(path: &Path, problem: impl Display) -> Error {
    Error::new(ErrorKind::Input, format_args!("{}: {problem}", path.display()))
}

pub fn kind(failure: &Failure) -> Option<ErrorKind> {
    failure.downcast_ref().map(Error::kind)
}

/// What the operating system said, if it was the cause.
pub fn io_kind(failure: &(dyn std::error::Error + 'static)) -> Option<std::io::ErrorKind> {
    let cause = failure.downcast_ref::<std::io::Error>();
    cause.or_else(|| failure.source()?.downcast_ref()).map(std::io::Error::kind)
}

/// Whether the reader of standard output has gone, which is how `| head` ends a command.
pub fn is_closed_pipe(failure: &Failure) -> bool {
    matches!(kind(failure), None | Some(ErrorKind::System))
        && io_kind(&**failure) == Some(std::io::ErrorKind::BrokenPipe)
}

/// A hint, with flags for the settings that it names.
pub fn with_flags(hint: &str) -> String {
    let parts: Vec<_> = hint.split('`').collect();
    let spell = |(index, &part): (usize, &&str)| {
        let (name, value) = part.split_once(" =").unwrap_or((part, ""));
        match FLAGS.iter().find(|(setting, _)| *setting == name) {
            _ if index % 2 == 0 => part.into(),
            _ if index + 1 == parts.len() => format!("`{part}"),
            Some((_, flag)) => format!("{flag}{value}"),
            None => format!("`{part}`"),
        }
    };
    parts.iter().enumerate().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn only_settings_become_flags_and_each_flag_exists() {
        assert_eq!(
            with_flags("pass `depth_scale = 1000` or `view`, run `fathom fit` in a`scene"),
            "pass --depth-scale 1000 or --view, run `fathom fit` in a`scene"
        );
        let cli = crate::Cli::command();
        let arguments = cli.get_subcommands().chain([&cli]).flat_map(|own| own.get_arguments());
        let known: Vec<_> = arguments.filter_map(|argument| argument.get_long()).collect();
        assert!(FLAGS.iter().all(|(_, flag)| known.contains(&&flag[2..])));
    }
}
