//! A frame that is ready to send, and its segmentation in software.

use std::ops::Range;

use neigh::IfIndex;
use smoltcp::wire::{IpAddress, Ipv4Packet, Ipv6Packet, TcpPacket};

use super::{ETHERNET_LEN, Family, Flags, MAX_HEADER_LEN};
use crate::{Offset, SeqNumber};

/// Linux's packet priorities, which choose a qdisc's band, a NIC's queue and a VLAN tag's PCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Priority {
    #[default]
    BestEffort = 0,
    Bulk = 2,
    InteractiveBulk = 4,
    Interactive = 6,
}

impl Priority {
    /// The one that `IP_TOS` gives a socket, by RFC 1349's bits for low delay and high throughput.
    pub(super) fn of_tos(tos: u8) -> Self {
        match (tos & 0x10 != 0, tos & 0x08 != 0) {
            (false, false) => Self::BestEffort,
            (false, true) => Self::Bulk,
            (true, true) => Self::InteractiveBulk,
            (true, false) => Self::Interactive,
        }
    }
}

/// The headers of one frame, and the bytes of the stream that follow them.
#[derive(Clone, Debug)]
pub struct Transmit {
    /// The bytes to put after the headers. It is empty for a control segment.
    pub payload: Range<Offset>,
    /// A longer payload is split every so many bytes on its way to the wire.
    pub segment_size: usize,
    /// The interface to send on.
    pub interface: IfIndex,
    pub(crate) family: Family,
    pub(crate) priority: Priority,
    pub(super) header: [u8; MAX_HEADER_LEN],
    pub(super) header_len: u8,
}

impl Transmit {
    /// The Ethernet, IP and TCP headers. The TCP checksum covers only the pseudo-header, as
    /// checksum offload expects, so parse them as [`Trusted`](crate::Checksum::Trusted).
    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.header[..self.header_len.into()]
    }

    /// The length of [`payload`](Self::payload).
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.payload.end.0.saturating_sub(self.payload.start.0) as usize
    }

    pub(crate) fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.header[self.family.tcp_start() + 13])
    }

    pub(crate) fn seq(&self) -> SeqNumber {
        let tcp = TcpPacket::new_unchecked(&self.header[self.family.tcp_start()..]);
        SeqNumber(tcp.seq_number().0 as u32)
    }

    /// Does in software what the offloads do: gives the frames as they are on the wire, each of
    /// one segment and with full checksums.
    pub fn wire_frames<'a>(&'a self, payload: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + 'a {
        let size = self.segment_size.max(1);
        (0..payload.len().max(1)).step_by(size).map(move |start| {
            let end = payload.len().min(start.saturating_add(size));
            self.wire_frame(&payload[start..end], start, end == payload.len())
        })
    }

    fn wire_frame(&self, piece: &[u8], start: usize, last: bool) -> Vec<u8> {
        let mut frame = [self.header(), piece].concat();
        let (ip, tcp) = frame[ETHERNET_LEN..].split_at_mut(self.family.header_len());
        let (source, destination): (IpAddress, IpAddress) = match self.family {
            Family::V4 => {
                let mut ip = Ipv4Packet::new_unchecked(ip);
                ip.set_total_len((20 + tcp.len()) as u16);
                ip.fill_checksum();
                (ip.src_addr().into(), ip.dst_addr().into())
            }
            Family::V6 => {
                let mut ip = Ipv6Packet::new_unchecked(ip);
                ip.set_payload_len(tcp.len() as u16);
                (ip.src_addr().into(), ip.dst_addr().into())
            }
        };
        let mut tcp = TcpPacket::new_unchecked(tcp);
        tcp.set_seq_number(tcp.seq_number() + start);
        tcp.set_cwr(tcp.cwr() && start == 0);
        tcp.set_psh(tcp.psh() && last);
        tcp.fill_checksum(&source, &destination);
        frame
    }
}
