//! What a recording at the client says about its transfer. uwarp's own counters play no part.

use std::fmt;
use std::time::{Duration, SystemTime};

use lab::{Frame, Mac};
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket, TcpSeqNumber,
};

use crate::style::STRONG;

/// An Ethernet header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    destination: Mac,
    source: Mac,
    ethertype: u16,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { destination, source, ethertype } = self;
        write!(f, "to {STRONG}{destination}{STRONG:#}  from {source}  type {ethertype:#06x}")
    }
}

#[derive(Default)]
pub(super) struct Trace {
    /// The headers that the client sent, without repeats.
    headers: Vec<Header>,
    /// When the server acknowledged something new.
    progress: Vec<SystemTime>,
    /// How many frames the recording lacks.
    pub(super) missed: u32,
}

impl Trace {
    /// Reads frames of one TCP connection over IPv4.
    pub(super) fn read(frames: &[Frame], client: Mac) -> Self {
        let mut trace = Self::default();
        let mut highest = None;
        for frame in frames {
            trace.missed = frame.missed;
            let Some((header, ack)) = parse(&frame.bytes) else { continue };
            if header.source == client {
                trace.headers.push(header);
            } else if highest.is_none_or(|highest| ack > highest) {
                highest = Some(ack);
                trace.progress.push(frame.time);
            }
        }
        trace.headers.dedup();
        trace
    }

    /// Gives `None` unless they differ.
    pub(super) fn first_and_last_header(&self) -> Option<(Header, Header)> {
        Some((*self.headers.first()?, *self.headers.last()?)).filter(|(first, last)| first != last)
    }

    /// The longest waits for progress that ended before `change`, and after it.
    pub(super) fn longest_pauses(&self, change: SystemTime) -> Option<(Duration, Duration)> {
        let longest = |after: bool| {
            (self.progress.array_windows())
                .filter(|[_, end]| (*end >= change) == after)
                .filter_map(|[start, end]| end.duration_since(*start).ok())
                .max()
        };
        Some((longest(false)?, longest(true)?))
    }
}

/// The payload is cut off, which the checked views of IP and TCP would refuse.
fn parse(bytes: &[u8]) -> Option<(Header, TcpSeqNumber)> {
    const SHORTEST_HEADER: usize = 20;
    let frame = EthernetFrame::new_checked(bytes).ok()?;
    let ip = Ipv4Packet::new_unchecked(frame.payload().get(..SHORTEST_HEADER)?);
    if frame.ethertype() != EthernetProtocol::Ipv4 || ip.next_header() != IpProtocol::Tcp {
        return None;
    }
    let tcp = frame.payload().get(usize::from(ip.header_len())..)?.get(..SHORTEST_HEADER)?;
    let header = Header {
        destination: Mac(frame.dst_addr().0),
        source: Mac(frame.src_addr().0),
        ethertype: frame.ethertype().into(),
    };
    Some((header, TcpPacket::new_unchecked(tcp).ack_number()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: Mac = Mac([2, 0, 0, 0, 0, 1]);

    fn at(ms: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
    }

    fn ack(ms: u64, number: u32) -> Frame {
        let mut bytes = vec![0; 54];
        bytes[12..15].copy_from_slice(&[0x08, 0x00, 0x45]);
        bytes[23] = IpProtocol::Tcp.into();
        bytes[42..46].copy_from_slice(&number.to_be_bytes());
        Frame { time: at(ms), bytes, length: 54, missed: 0 }
    }

    #[test]
    fn a_stall_spans_the_change_and_duplicate_acks_do_not_end_it() {
        let frames =
            [ack(0, u32::MAX - 1), ack(2, u32::MAX), ack(9, u32::MAX), ack(32, 5), ack(33, 6)];
        let pauses = Trace::read(&frames, CLIENT).longest_pauses(at(5));
        assert_eq!(pauses, Some((Duration::from_millis(2), Duration::from_millis(30))));
    }
}
