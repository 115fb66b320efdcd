//! What this process takes of the machine.

use std::fs;

use serde::{Deserialize, Serialize};

/// What a process holds. Each is 0 where `/proc` does not say.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Resident memory in KiB.
    pub memory_kib: u64,
    /// Open file descriptors.
    pub descriptors: usize,
}

impl Usage {
    /// That of this process, now.
    pub fn now() -> Self {
        Self {
            memory_kib: Self::status_field("/proc/self".as_ref(), "VmRSS:").unwrap_or(0),
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        }
    }

    /// A number from the `status` of a process, given its folder in `/proc`.
    #[doc(hidden)]
    pub fn status_field(process: &std::path::Path, name: &str) -> Option<u64> {
        let status = fs::read_to_string(process.join("status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }
}
