//! The socket options that the DDS library has no setting for.
//!
//! The library does not show its sockets, and other threads may be opening their own. So it is told
//! to give its sockets a buffer size that no other socket of this process has, and that marks them.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::sync::{Mutex, PoisonError};

use filedescriptor::FileDescriptor;
use nix::sys::socket::{SockType, getsockopt, setsockopt, sockopt};
use ros2_client::dds::rustdds::{DomainParticipant, DomainParticipantBuilder};

use super::failed;
use crate::error::Hint;
use crate::{Error, Result};

/// Room for a few 1280x720 frames, which come as bursts of datagrams.
const BUFFER_BYTES: usize = 8 << 20;
/// The first size that is tried as a mark: one that nobody would choose, and that every kernel's
/// default limit allows.
const FIRST_MARK_BYTES: usize = 100_003;

/// Two nodes that joined at once would choose the same mark.
static JOINING: Mutex<()> = Mutex::new(());

/// Builds a participant, and adjusts its sockets and no others.
///
/// Told to use loopback, the library still listens on every address and would answer another
/// machine. Binding its sockets to the device makes the kernel keep both directions on this one.
pub(super) fn join(
    builder: DomainParticipantBuilder,
    loopback_only: bool,
) -> Result<DomainParticipant> {
    let refused = |cause: &dyn std::fmt::Display| {
        Error::ros(format!("localhost only is asked for, and cannot be ensured: {cause}").hint(
            "it needs /proc, and Linux 5.7 or CAP_NET_RAW; or run every node in one network \
             namespace and unset the variable",
        ))
    };
    let build = |bytes| {
        let builder = builder.socket_receive_buffer_size(bytes).socket_send_buffer_size(bytes);
        builder.build().map_err(failed("join the ROS 2 domain"))
    };
    let _alone = JOINING.lock().unwrap_or_else(PoisonError::into_inner);
    let others = match datagram_sockets() {
        Ok(others) => others,
        Err(cause) if loopback_only => return Err(refused(&cause)),
        Err(_) => return build(BUFFER_BYTES),
    };
    let mut mark = FIRST_MARK_BYTES;
    while others.iter().any(|other| other.buffer_bytes.contains(&mark)) {
        mark += 1;
    }
    let participant = build(mark)?;
    let mut own = datagram_sockets().map_err(Error::system("list this process's sockets"))?;
    own.retain(|socket| socket.buffer_bytes.contains(&mark));
    // Those that listen have the mark on one buffer, and those that send on the other.
    let is_found = |side: usize| own.iter().any(|socket| socket.buffer_bytes[side] == mark);
    if loopback_only && !(is_found(0) && is_found(1)) {
        return Err(refused(&format!("net.core.rmem_max or wmem_max is below {mark}")));
    }
    for Socket { borrowed, .. } in &own {
        let socket: &FileDescriptor = borrowed;
        if loopback_only {
            setsockopt(socket, sockopt::BindToDevice, &"lo".into()).map_err(|e| refused(&e))?;
        }
        // Only a privileged process may pass net.core.rmem_max.
        let _ = setsockopt(socket, sockopt::RcvBufForce, &BUFFER_BYTES)
            .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &BUFFER_BYTES));
        let _ = setsockopt(socket, sockopt::SndBuf, &BUFFER_BYTES);
    }
    Ok(participant)
}

struct Socket {
    /// Neither closed nor copied: a copy would hold its owner's port, and closing one of a file
    /// would release its owner's locks.
    borrowed: ManuallyDrop<FileDescriptor>,
    /// The sizes that were asked for, to receive and to send.
    buffer_bytes: [usize; 2],
}

impl Socket {
    fn read(number: RawFd) -> Option<Self> {
        let borrowed = ManuallyDrop::new(FileDescriptor::new(number));
        getsockopt(&*borrowed, sockopt::SockType)
            .ok()
            .filter(|&kind| kind == SockType::Datagram)?;
        let receive = getsockopt(&*borrowed, sockopt::RcvBuf).ok()?;
        let send = getsockopt(&*borrowed, sockopt::SndBuf).ok()?;
        // Linux doubles what is asked for.
        Some(Self { borrowed, buffer_bytes: [receive / 2, send / 2] })
    }
}

fn datagram_sockets() -> io::Result<Vec<Socket>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.collect::<io::Result<Vec<_>>>()?;
    let numbers = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter_map(Socket::read).collect())
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, UdpSocket};
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use nix::sched::{CloneFlags, unshare};

    use super::*;

    fn options(socket: &impl std::os::fd::AsFd) -> (bool, usize, usize) {
        let device = getsockopt(socket, sockopt::BindToDevice).unwrap();
        let receive = getsockopt(socket, sockopt::RcvBuf).unwrap();
        (device == "lo", receive, getsockopt(socket, sockopt::SndBuf).unwrap())
    }

    #[test]
    #[ignore = "needs root and `ip`, for a network namespace with only loopback"]
    fn all_of_dds_is_bound_to_loopback_and_nothing_of_the_host_program() {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let up = std::process::Command::new("ip")
            .args("link set lo up multicast on".split(' '))
            .status();
        assert!(up.unwrap().success());
        let open = || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
        let lookalike = open();
        setsockopt(&lookalike, sockopt::RcvBuf, &FIRST_MARK_BYTES).unwrap();
        let (plain, marked, joined) =
            (options(&open()), options(&lookalike), AtomicBool::new(false));
        let node = || {
            let builder =
                DomainParticipantBuilder::new(0).with_only_networks([Ipv4Addr::LOCALHOST]);
            join(builder, true)
        };
        let (nodes, hosts) = std::thread::scope(|scope| {
            let host = scope.spawn(|| {
                let mut sockets = std::collections::VecDeque::new();
                while !joined.load(Relaxed) {
                    sockets.push_back(open());
                    if sockets.len() > 300 {
                        assert_eq!(options(&sockets.pop_front().unwrap()), plain);
                    }
                }
                sockets
            });
            let nodes = [(); 4].map(|()| scope.spawn(node)).map(|thread| thread.join());
            joined.store(true, Relaxed);
            (nodes.map(|node| node.unwrap().unwrap()), host.join().unwrap())
        });
        assert!(!hosts.is_empty() && hosts.iter().all(|socket| options(socket) == plain));
        assert_eq!(options(&lookalike), marked);
        drop((hosts, lookalike));
        let own = datagram_sockets().unwrap();
        // Each node has four sockets that listen, and at least one that sends.
        assert!(own.len() >= 5 * nodes.len());
        for (is_bound, receive, _) in own.iter().map(|socket| options(&*socket.borrowed)) {
            assert!(is_bound && receive > marked.1);
        }
    }
}
