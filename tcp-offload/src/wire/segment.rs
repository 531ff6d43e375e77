//! A parsed TCP segment and the values in it.

use std::net::SocketAddr;

use neigh::Mac;

/// A connection's addresses as we see them, with no IPv6 scope or flow label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuple {
    /// Our end.
    pub local: SocketAddr,
    /// The peer's end.
    pub remote: SocketAddr,
}

impl Tuple {
    /// Makes the tuple that parsed segments carry: IPv4-mapped addresses become IPv4, and scopes go.
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        Self { local: plain(local), remote: plain(remote) }
    }
}

/// A sequence number. It wraps, so it has no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SeqNumber(pub u32);

impl SeqNumber {
    pub(crate) fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes as u32))
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    /// How far this lies after `other`; negative if before.
    pub(crate) fn since(self, other: Self) -> i64 {
        (self.0.wrapping_sub(other.0) as i32).into()
    }
}

bitflags::bitflags! {
    /// The control bits of a TCP header.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const FIN = 0x01;
        const SYN = 0x02;
        const RST = 0x04;
        const PSH = 0x08;
        const ACK = 0x10;
        const URG = 0x20;
        const ECE = 0x40;
        const CWR = 0x80;
    }
}

/// The ECN field of the IP header (RFC 3168 §5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ecn {
    /// The sender does not react to marks.
    #[default]
    NotCapable,
    /// The sender reacts to marks.
    Capable,
    /// A router has marked the packet.
    Congested,
}

/// The timestamp option (RFC 7323 §3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamps {
    /// The sender's clock.
    pub value: u32,
    /// The value that the sender last took from its peer.
    pub echo: u32,
}

/// A run of bytes that arrived out of order, or twice (RFC 2018, RFC 2883).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SackBlock {
    /// The first byte.
    pub start: SeqNumber,
    /// The byte after the last.
    pub end: SeqNumber,
}

/// The TCP options that we understand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The largest segment that the sender takes.
    pub mss: Option<u16>,
    /// The shift of the sender's windows.
    pub window_scale: Option<u8>,
    /// The sender understands SACK.
    pub sack_permitted: bool,
    /// SACK blocks, in the order of the wire.
    pub sack: [Option<SackBlock>; 3],
    /// The timestamp option.
    pub timestamps: Option<Timestamps>,
}

/// A TCP segment that has arrived. Segmentation offload may make it far larger than the MTU.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    /// The connection that it belongs to.
    pub tuple: Tuple,
    /// The Ethernet source.
    pub source_mac: Mac,
    /// The Ethernet destination.
    pub destination_mac: Mac,
    /// The sequence number.
    pub seq: SeqNumber,
    /// The acknowledgement number.
    pub ack: SeqNumber,
    /// The control bits.
    pub flags: Flags,
    /// The window, not yet scaled.
    pub window: u16,
    /// The options.
    pub options: Options,
    /// The IP header's ECN field.
    pub ecn: Ecn,
    /// The data.
    pub payload: &'a [u8],
}

impl Segment<'_> {
    /// Whether it asks for a new connection: SYN without ACK, RST or FIN.
    pub fn is_syn(&self) -> bool {
        self.flags & (Flags::SYN | Flags::ACK | Flags::RST | Flags::FIN) == Flags::SYN
    }

    /// Whether RST is set.
    pub(crate) fn is_reset(&self) -> bool {
        self.flags.contains(Flags::RST)
    }

    /// The sequence numbers that it takes up.
    pub(crate) fn sequence_len(&self) -> u64 {
        let controls = (self.flags & (Flags::SYN | Flags::FIN)).bits().count_ones();
        self.payload.len() as u64 + u64::from(controls)
    }
}
