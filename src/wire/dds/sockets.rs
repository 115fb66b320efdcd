//! The socket options that the DDS library has no setting for.

use std::collections::HashMap;
use std::io;
use std::os::fd::RawFd;
use std::path::PathBuf;

use filedescriptor::FileDescriptor;
use nix::sys::socket::{SockType, SockaddrIn, getsockname, getsockopt, setsockopt, sockopt};

use crate::{Error, Result};

/// Room for a few 1280x720 frames, which come as bursts of datagrams.
const RECEIVE_BYTES: usize = 8 << 20;

/// Runs `open`, and adjusts the UDP sockets that appear meanwhile.
///
/// Told to use loopback, the library still listens on every address and would answer another
/// machine. Binding its sockets to the device makes the kernel keep both directions on this one.
pub(super) fn adjusted<T>(loopback_only: bool, open: impl FnOnce() -> T) -> Result<T> {
    let refused = |cause: &dyn std::fmt::Display| Error::Ros {
        problem: format!(
            "localhost only is asked for, and cannot be ensured: {cause}. It needs /proc, and Linux \
             5.7 or CAP_NET_RAW; or run every node in one network namespace and unset the variable"
        ),
    };
    let list = || match descriptors() {
        Err(cause) if loopback_only => Err(refused(&cause)),
        listed => Ok(listed.unwrap_or_default()),
    };
    let (before, opened) = (list()?, open());
    for (number, target) in list()? {
        if before.get(&number) == Some(&target) || !target.to_string_lossy().starts_with("socket:")
        {
            continue;
        }
        let socket = match FileDescriptor::dup(&number) {
            Ok(socket) => socket,
            // Unless it has been closed since.
            Err(cause) if loopback_only && list()?.get(&number) == Some(&target) => {
                return Err(refused(&cause));
            }
            Err(_) => continue,
        };
        if getsockopt(&socket, sockopt::SockType) != Ok(SockType::Datagram)
            || getsockname::<SockaddrIn>(number).is_err()
        {
            continue;
        }
        // Only a privileged process may pass net.core.rmem_max.
        let _ = setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BYTES);
        if loopback_only {
            setsockopt(&socket, sockopt::BindToDevice, &"lo".into()).map_err(|e| refused(&e))?;
        }
    }
    Ok(opened)
}

/// This process's open files, and what each is.
fn descriptors() -> io::Result<HashMap<RawFd, PathBuf>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let read = |entry: std::fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse().ok()?, entry.path().read_link().ok()?))
    };
    Ok(entries.filter_map(read).collect())
}
