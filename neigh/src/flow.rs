//! The question, which is a flow, and its answer, which is a path.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, io};

use ipnet::IpNet;

use crate::{Dst, IfIndex};

/// What the kernel's routing may look at in a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// The peer. A link-local IPv6 address needs its scope id.
    pub remote: SocketAddr,
    /// Our address. With none, the kernel's first choice is kept for the life of the flow.
    pub local: Option<IpAddr>,
    /// Our port, which rules and ECMP may depend on.
    pub local_port: u16,
    /// The IPv4 TOS byte or IPv6 traffic class. Its ECN bits are ignored.
    pub tos: u8,
}

impl Flow {
    /// A flow to `remote` that leaves the rest open.
    pub fn to(remote: SocketAddr) -> Self {
        Self { remote, local: None, local_port: 0, tos: 0 }
    }

    /// The interface that a link-local flow is confined to.
    pub fn scope(&self) -> Option<IfIndex> {
        let SocketAddr::V6(remote) = self.remote else { return None };
        let confined = is_link_local(self.remote.ip()) || self.local.is_some_and(is_link_local);
        (confined && remote.scope_id() != 0).then_some(IfIndex(remote.scope_id()))
    }

    /// Undoes the other spellings that the socket API allows: mapped and wildcard addresses.
    pub(crate) fn canonical(mut self) -> Self {
        self.remote.set_ip(self.remote.ip().to_canonical());
        self.local = self.local.map(|ip| ip.to_canonical()).filter(|ip| !ip.is_unspecified());
        self.tos &= !0b11;
        self
    }

    /// Refuses a flow that no routing table could help.
    pub(crate) fn check(&self) -> Result<(), Reason> {
        let remote = self.remote.ip();
        if remote.is_unspecified() || remote.is_multicast() {
            Err(Reason::NotUnicast)
        } else if self.local.is_some_and(|local| local.is_ipv4() != remote.is_ipv4()) {
            Err(Reason::MixedFamilies)
        } else if is_link_local(remote) && self.scope().is_none() {
            Err(Reason::NoScope)
        } else {
            Ok(())
        }
    }
}

/// Whether `ip` means something only together with an interface.
pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// Names a tracked flow. It is not reused, so it is harmless once the flow is untracked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId {
    pub(crate) slot: usize,
    pub(crate) serial: u64,
}

impl FlowId {
    /// A small number that no other tracked flow has, for a table. A later flow may get it again.
    pub fn index(self) -> usize {
        self.slot
    }
}

/// Whether a flow can send, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Frames can go.
    Ready(Dst),
    /// There is a route, and its next hop has been asked for its MAC.
    Resolving {
        /// The interface to send on.
        interface: IfIndex,
        /// The flow's source address.
        source: IpAddr,
        /// The neighbour that has yet to answer.
        next_hop: IpAddr,
    },
    /// Frames cannot go. The flow is still watched, and recovers when the fault is repaired.
    Broken(Reason),
}

impl Path {
    /// The dst, if the path is ready.
    pub fn dst(&self) -> Option<Dst> {
        match self {
            Self::Ready(dst) => Some(*dst),
            _ => None,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready(dst) => write!(
                out,
                "from {} ({}) via {} ({}) on interface {}, MTU {}",
                dst.source,
                dst.source_mac,
                dst.next_hop,
                dst.next_hop_mac,
                dst.interface.0,
                dst.mtu.0
            ),
            Self::Resolving { next_hop, .. } => write!(out, "waiting for {next_hop} to answer"),
            Self::Broken(reason) => reason.fmt(out),
        }
    }
}

/// The flows between two networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The network of our address.
    pub local: IpNet,
    /// The network of the peer's.
    pub remote: IpNet,
}

impl Selector {
    /// Whether it takes in the flows between these addresses.
    pub fn covers(&self, local: IpAddr, remote: IpAddr) -> bool {
        self.local.contains(&local) && self.remote.contains(&remote)
    }
}

/// Why there is no path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// No route matches, or a rule says `unreachable`.
    #[error("there is no route")]
    NoRoute,
    /// The route is of type `unreachable`.
    #[error("the route says that the address is unreachable")]
    Unreachable,
    /// The route or a rule is of type `prohibit`.
    #[error("a route or rule prohibits the address")]
    Prohibited,
    /// The route or a rule is of type `blackhole`.
    #[error("the route is a blackhole")]
    Blackhole,
    /// The interface is down or has no carrier.
    #[error("the link is down")]
    LinkDown,
    /// The interface is a tunnel, in a VRF or the like, or the route adds an encapsulation.
    #[error("the interface is neither plain Ethernet nor loopback")]
    NotEthernet,
    /// The local address is on no interface, or has not passed duplicate address detection.
    #[error("the source address is not on this host")]
    SourceNotLocal,
    /// The kernel finds no source address for the peer.
    #[error("this host has no address to send from")]
    NoSource,
    /// The next hop has ignored three seconds of probes.
    #[error("the neighbour does not answer")]
    NoAnswer,
    /// The peer is a wildcard, broadcast or multicast address.
    #[error("the address is not that of a single host")]
    NotUnicast,
    /// One address is IPv4 and the other IPv6.
    #[error("the source and the destination are of different IP versions")]
    MixedFamilies,
    /// A link-local address came with no scope id.
    #[error("a link-local address needs an interface")]
    NoScope,
    /// The [`FlowId`] has been untracked.
    #[error("the flow is not tracked")]
    Untracked,
    /// The question itself failed, with this errno.
    #[error("the route lookup failed: {}", io::Error::from_raw_os_error(*.0))]
    Lookup(i32),
    /// An IPsec policy covers the flow, and frames would bypass it.
    #[error("an IPsec policy covers the addresses")]
    Ipsec,
}

impl Reason {
    /// The errno that a kernel socket gives for the same fault, or the nearest one.
    pub fn errno(self) -> i32 {
        match self {
            Self::NoRoute | Self::NotUnicast => libc::ENETUNREACH,
            Self::Unreachable | Self::NoAnswer => libc::EHOSTUNREACH,
            Self::Prohibited | Self::Ipsec => libc::EACCES,
            Self::Blackhole | Self::NoScope | Self::Untracked => libc::EINVAL,
            Self::LinkDown => libc::ENETDOWN,
            Self::NotEthernet => libc::ENODEV,
            Self::SourceNotLocal | Self::NoSource => libc::EADDRNOTAVAIL,
            Self::MixedFamilies => libc::EAFNOSUPPORT,
            Self::Lookup(errno) => errno,
        }
    }
}
