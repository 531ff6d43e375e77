//! The two TCPs that can carry a connection, and the choice between them.

use std::fmt;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

/// The TCP under an iWARP stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// uwarp's own, on a packet socket.
    #[default]
    Own,
    /// The kernel's, on an ordinary socket.
    Kernel,
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(if *self == Self::Own { "own" } else { "kernel" })
    }
}

/// Why a connection is on a kernel socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fallback {
    /// The user chose it.
    #[error("UWARP_TRANSPORT is kernel")]
    Setting,
    /// The process may not open a raw socket.
    #[error("the process lacks CAP_NET_RAW")]
    Privilege,
    /// It may, but the kernel or a sandbox gives it no packet socket.
    #[error("the process cannot have a packet socket")]
    NoPacketSocket,
    /// All its sockets are bound to a device, as under `ip vrf exec`.
    #[error("the process runs in a VRF")]
    Vrf,
    /// The path is through a tunnel, a VRF or ipvlan `l3s`, or adds an encapsulation.
    #[error("the path is not plain Ethernet")]
    Path,
    /// Frames would bypass the policy.
    #[error("an IPsec policy covers the addresses")]
    Ipsec,
}

impl Fallback {
    /// What keeps this process from its own TCP on every path, if anything does.
    pub fn of_process(wanted: Option<Transport>) -> Option<Self> {
        if wanted == Some(Transport::Kernel) {
            return Some(Self::Setting);
        }
        // A raw IP socket needs the same privilege as a packet socket, and is quicker to close.
        let (raw, flags) = (Some(ipproto::RAW), SocketFlags::CLOEXEC);
        let probe = socket_with(AddressFamily::INET, SocketType::RAW, flags, raw);
        if let Err(Errno::PERM | Errno::ACCESS) = probe {
            return Some(Self::Privilege);
        }
        Self::runs_in_vrf().then_some(Self::Vrf)
    }

    /// Whether this process's routes are those of a VRF, which netlink does not take into account.
    pub fn runs_in_vrf() -> bool {
        let probe = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
        probe.is_ok_and(|socket| matches!(SockRef::from(&socket).device(), Ok(Some(_))))
    }
}
