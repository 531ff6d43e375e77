//! The header bytes that all frames of a connection share, and the filling in of the rest.

use std::hint::cold_path;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use neigh::{IfIndex, Mac};
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket, checksum,
};

use super::{
    ETHERNET_LEN, Family, Flags, MAX_HEADER_LEN, Options, Priority, Segment, SeqNumber, TCP_LEN,
    Transmit, Tuple,
};
use crate::Offset;

/// Linux's default.
const HOP_LIMIT: u8 = 64;
const ECT_0: u8 = 0b10;

/// What differs from one frame to the next.
#[derive(Default)]
pub(crate) struct Header {
    pub(crate) seq: SeqNumber,
    pub(crate) ack: SeqNumber,
    pub(crate) flags: Flags,
    pub(crate) window: u16,
    /// SACK blocks never come with the options of a SYN, so all fit.
    pub(crate) options: Options,
    pub(crate) ecn_capable: bool,
    pub(crate) payload: Range<Offset>,
    pub(crate) segment_size: usize,
}

/// Ethernet, IP and TCP headers with zero in every field that varies.
#[derive(Debug)]
pub(crate) struct Template {
    bytes: [u8; MAX_HEADER_LEN],
    family: Family,
    interface: IfIndex,
    priority: Priority,
    /// The checksum of the pseudo-header, without its length.
    pseudo_sum: u16,
    /// The checksum of the IPv4 header as it stands in `bytes`.
    ip_sum: u16,
}

impl Template {
    /// Makes a template that still needs [`set_link`](Self::set_link).
    pub(crate) fn new(tuple: Tuple, tos: u8) -> Self {
        let family = Family::of(tuple);
        let mut bytes = [0; MAX_HEADER_LEN];
        let mut link = EthernetFrame::new_unchecked(&mut bytes[..]);
        let pseudo_sum = match (tuple.local.ip(), tuple.remote.ip()) {
            (IpAddr::V4(local), IpAddr::V4(remote)) => {
                link.set_ethertype(EthernetProtocol::Ipv4);
                let mut ip = Ipv4Packet::new_unchecked(link.payload_mut());
                ip.set_version(4);
                ip.set_header_len(20);
                ip.set_dscp(tos >> 2);
                // RFC 6864 §4.1: a packet that is never fragmented needs no identification.
                ip.set_dont_frag(true);
                ip.set_next_header(IpProtocol::Tcp);
                ip.set_src_addr(local);
                ip.set_dst_addr(remote);
                checksum::pseudo_header_v4(&local, &remote, IpProtocol::Tcp, 0)
            }
            (local, remote) => {
                let (local, remote) = (as_v6(local), as_v6(remote));
                link.set_ethertype(EthernetProtocol::Ipv6);
                let mut ip = Ipv6Packet::new_unchecked(link.payload_mut());
                ip.set_version(6);
                ip.set_traffic_class(tos & !3);
                ip.set_next_header(IpProtocol::Tcp);
                ip.set_src_addr(local);
                ip.set_dst_addr(remote);
                checksum::pseudo_header_v6(&local, &remote, IpProtocol::Tcp, 0)
            }
        };
        let mut tcp = TcpPacket::new_unchecked(&mut bytes[family.tcp_start()..]);
        tcp.set_src_port(tuple.local.port());
        tcp.set_dst_port(tuple.remote.port());
        let (interface, priority) = (IfIndex(0), Priority::of_tos(tos));
        let mut template = Self { bytes, family, interface, priority, pseudo_sum, ip_sum: 0 };
        template.set_hop_limit(None);
        template
    }

    pub(crate) fn set_hop_limit(&mut self, hops: Option<u8>) {
        let ip = &mut self.bytes[ETHERNET_LEN..self.family.tcp_start()];
        let hops = hops.unwrap_or(HOP_LIMIT);
        match self.family {
            Family::V4 => Ipv4Packet::new_unchecked(&mut *ip).set_hop_limit(hops),
            Family::V6 => Ipv6Packet::new_unchecked(&mut *ip).set_hop_limit(hops),
        }
        self.ip_sum = checksum::data(ip);
    }

    pub(crate) fn set_link(&mut self, interface: IfIndex, source: Mac, destination: Mac) {
        self.interface = interface;
        self.bytes[..6].copy_from_slice(&destination.0);
        self.bytes[6..12].copy_from_slice(&source.0);
    }

    #[inline]
    pub(crate) fn fill(&self, header: Header) -> Transmit {
        let mut transmit = Transmit {
            payload: header.payload.clone(),
            segment_size: header.segment_size,
            interface: self.interface,
            family: self.family,
            priority: self.priority,
            header: self.bytes,
            header_len: 0,
        };
        // With the family known, every field is at a constant offset.
        transmit.header_len = match self.family {
            Family::V4 => self.write(Family::V4, &header, &mut transmit.header),
            Family::V6 => self.write(Family::V6, &header, &mut transmit.header),
        };
        transmit
    }

    /// Writes what varies into a copy of the template, and returns the length of the headers.
    #[inline(always)]
    fn write(&self, family: Family, header: &Header, bytes: &mut [u8; MAX_HEADER_LEN]) -> u8 {
        let (ip, tcp) = bytes[ETHERNET_LEN..].split_at_mut(family.header_len());
        let tcp_header_len = TCP_LEN + write_options(&header.options, &mut tcp[TCP_LEN..]);
        let tcp_len =
            tcp_header_len as u16 + (header.payload.end.0 - header.payload.start.0) as u16;
        tcp[4..8].copy_from_slice(&header.seq.0.to_be_bytes());
        tcp[8..12].copy_from_slice(&header.ack.0.to_be_bytes());
        tcp[12] = (tcp_header_len as u8 / 4) << 4;
        tcp[13] = header.flags.bits();
        tcp[14..16].copy_from_slice(&header.window.to_be_bytes());
        tcp[16..18].copy_from_slice(&checksum::combine(&[self.pseudo_sum, tcp_len]).to_be_bytes());

        let ecn = if header.ecn_capable { ECT_0 } else { 0 };
        match family {
            Family::V4 => {
                let total_len = tcp_len + 20;
                let sum = !checksum::combine(&[self.ip_sum, total_len, ecn.into()]);
                ip[1] |= ecn;
                ip[2..4].copy_from_slice(&total_len.to_be_bytes());
                ip[10..12].copy_from_slice(&sum.to_be_bytes());
            }
            Family::V6 => {
                ip[1] |= ecn << 4;
                ip[4..6].copy_from_slice(&tcp_len.to_be_bytes());
            }
        }
        (family.tcp_start() + tcp_header_len) as u8
    }
}

fn as_v6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// Writes each option padded to whole words, and returns the length.
#[inline(always)]
fn write_options(options: &Options, out: &mut [u8]) -> usize {
    const NOP: u8 = 1;
    let mut len = 0;
    let mut put = |word: [u8; 4]| {
        out[len..len + 4].copy_from_slice(&word);
        len += 4;
    };
    if let Some(mss) = options.mss {
        cold_path();
        let [high, low] = mss.to_be_bytes();
        put([2, 4, high, low]);
    }
    if let Some(shift) = options.window_scale {
        cold_path();
        put([NOP, 3, 3, shift]);
    }
    if options.sack_permitted {
        cold_path();
        put([NOP, NOP, 4, 2]);
    }
    if let Some(timestamps) = options.timestamps {
        put([NOP, NOP, 8, 10]);
        put(timestamps.value.to_be_bytes());
        put(timestamps.echo.to_be_bytes());
    }
    if options.sack[0].is_some() {
        cold_path();
        let blocks = options.sack.iter().flatten();
        put([NOP, NOP, 5, 2 + 8 * blocks.clone().count() as u8]);
        for block in blocks {
            put(block.start.0.to_be_bytes());
            put(block.end.0.to_be_bytes());
        }
    }
    len
}

/// The RST that answers a segment for no connection, back the way it came on `interface`. A RST
/// gets no answer (RFC 9293 §3.10.7.1).
pub fn reset_for(segment: &Segment, interface: IfIndex) -> Option<Transmit> {
    if segment.is_reset() {
        return None;
    }
    let header = if segment.flags.contains(Flags::ACK) {
        Header { seq: segment.ack, flags: Flags::RST, ..Header::default() }
    } else {
        let ack = segment.seq.plus(segment.sequence_len());
        Header { ack, flags: Flags::RST | Flags::ACK, ..Header::default() }
    };
    let mut template = Template::new(segment.tuple, 0);
    template.set_link(interface, segment.destination_mac, segment.source_mac);
    Some(template.fill(header))
}
