//! Everything that a sender needs to put a flow's packets on the wire.

use std::fmt;
use std::net::IpAddr;

/// The kernel's number for a network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IfIndex(pub u32);

/// An Ethernet address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

/// The size of the largest IP packet that a path carries, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mtu(pub u32);

/// Where a flow's frames go. It is replaced whole, never field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dst {
    /// The interface to send on.
    pub interface: IfIndex,
    /// The flow's source address: the one given, or the kernel's choice.
    pub source: IpAddr,
    /// The gateway, or the peer itself when it is on the link.
    pub next_hop: IpAddr,
    /// The Ethernet source.
    pub source_mac: Mac,
    /// The Ethernet destination.
    pub next_hop_mac: Mac,
    /// The least of the interface's, the route's and the learnt MTU.
    pub mtu: Mtu,
    /// The peer is this host, so frames go to the loopback interface.
    pub local: bool,
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
