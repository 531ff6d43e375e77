//! Frames as bytes: parsing what arrives and writing the headers of what leaves.

mod icmp;
mod parse;
mod segment;
mod template;
mod transmit;
mod udp;

pub use icmp::{Notice, NoticeKind};
pub use parse::{Checksum, Packet, ParseError, parse};
pub use segment::{Ecn, Flags, Options, SackBlock, Segment, SeqNumber, Timestamps, Tuple};
pub use template::reset_for;
pub(crate) use template::{Header, Template};
pub(crate) use transmit::Priority;
pub use transmit::Transmit;
pub use udp::{Datagram, Udp, parse_udp};

pub(crate) const ETHERNET_LEN: usize = 14;
pub(crate) const TCP_LEN: usize = 20;
/// The timestamp option with its padding.
pub(crate) const TIMESTAMPS_LEN: usize = 12;
/// Ethernet, IPv6 and TCP with all the options that fit.
pub(crate) const MAX_HEADER_LEN: usize = ETHERNET_LEN + 40 + 60;
/// The most payload in a frame. With its headers it fits one slot of the receive ring.
pub(crate) const MAX_PAYLOAD: usize = 65_280;

/// The version of IP that a flow uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    pub(crate) fn of(tuple: Tuple) -> Self {
        if tuple.local.is_ipv4() && tuple.remote.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(crate) fn header_len(self) -> usize {
        match self {
            Self::V4 => 20,
            Self::V6 => 40,
        }
    }

    /// Where the TCP header starts in a frame of ours.
    pub(crate) fn tcp_start(self) -> usize {
        ETHERNET_LEN + self.header_len()
    }

    /// The MSS that every host and path is expected to take (RFC 9293 §3.7.1).
    pub(crate) fn default_mss(self) -> usize {
        match self {
            Self::V4 => 536,
            Self::V6 => 1220,
        }
    }
}
