//! Builds frames with pnet, which shares no code with the parser under test.

use std::net::IpAddr;

use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols};
use pnet::packet::ipv4::{self, MutableIpv4Packet};
use pnet::packet::ipv6::MutableIpv6Packet;
use pnet::packet::tcp::MutableTcpPacket;
use pnet::util;
use uwarp_tcp_offload::{Flags, Tuple};

use crate::common::{OUR_MAC, PEER_MAC};

/// An Ethernet frame to us. The checksum of the TCP, UDP or ICMP payload is filled in.
pub(crate) fn frame(
    from: IpAddr,
    to: IpAddr,
    protocol: IpNextHeaderProtocol,
    payload: &[u8],
) -> Vec<u8> {
    let word = match protocol {
        IpNextHeaderProtocols::Tcp => 8,
        IpNextHeaderProtocols::Udp => 3,
        _ => 1,
    };
    let (ethertype, header, sum) = match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let mut header = vec![0; 20];
            let mut ip = MutableIpv4Packet::new(&mut header).unwrap();
            ip.set_version(4);
            ip.set_header_length(5);
            ip.set_total_length(20 + payload.len() as u16);
            ip.set_ttl(255);
            ip.set_next_level_protocol(protocol);
            ip.set_source(from);
            ip.set_destination(to);
            ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
            let sum = match protocol {
                IpNextHeaderProtocols::Icmp => util::checksum(payload, word),
                _ => util::ipv4_checksum(payload, word, &[], &from, &to, protocol),
            };
            ([0x08, 0x00], header, sum)
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let mut header = vec![0; 40];
            let mut ip = MutableIpv6Packet::new(&mut header).unwrap();
            ip.set_version(6);
            ip.set_payload_length(payload.len() as u16);
            ip.set_hop_limit(255);
            ip.set_next_header(protocol);
            ip.set_source(from);
            ip.set_destination(to);
            ([0x86, 0xdd], header, util::ipv6_checksum(payload, word, &[], &from, &to, protocol))
        }
        _ => panic!("mixed families"),
    };
    let (before, after) = (&payload[..2 * word], &payload[2 * word + 2..]);
    [&OUR_MAC.0[..], &PEER_MAC.0, &ethertype, &header, before, &sum.to_be_bytes(), after].concat()
}

/// A TCP segment from the remote end of a tuple.
#[derive(Default)]
pub(crate) struct Tcp<'a> {
    pub(crate) seq: u32,
    pub(crate) ack: u32,
    pub(crate) flags: Flags,
    pub(crate) window: u16,
    pub(crate) options: Vec<u8>,
    pub(crate) payload: &'a [u8],
}

impl Tcp<'_> {
    pub(crate) fn frame(&self, tuple: Tuple) -> Vec<u8> {
        let mut bytes = [&[0; 20], &self.options[..]].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let words = bytes.len() / 4;
        let mut tcp = MutableTcpPacket::new(&mut bytes).unwrap();
        tcp.set_source(tuple.remote.port());
        tcp.set_destination(tuple.local.port());
        tcp.set_sequence(self.seq);
        tcp.set_acknowledgement(self.ack);
        tcp.set_data_offset(words as u8);
        tcp.set_flags(self.flags.bits());
        tcp.set_window(self.window);
        bytes.extend(self.payload);
        frame(tuple.remote.ip(), tuple.local.ip(), IpNextHeaderProtocols::Tcp, &bytes)
    }
}

/// A UDP datagram from the remote end of a tuple.
pub(crate) fn udp(tuple: Tuple, payload: &[u8]) -> Vec<u8> {
    let header = [tuple.remote.port(), tuple.local.port(), 8 + payload.len() as u16, 0];
    let bytes = [header.map(u16::to_be_bytes).as_flattened(), payload].concat();
    frame(tuple.remote.ip(), tuple.local.ip(), IpNextHeaderProtocols::Udp, &bytes)
}

/// Puts a hop-by-hop header with these options into an IPv6 frame.
pub(crate) fn with_hop_by_hop(frame: &[u8], options: &[u8]) -> Vec<u8> {
    let header = [&[frame[20], (options.len() / 8) as u8], options].concat();
    let mut frame = [&frame[..54], &header, &frame[54..]].concat();
    let mut ip = MutableIpv6Packet::new(&mut frame[14..]).unwrap();
    ip.set_next_header(IpNextHeaderProtocols::Hopopt);
    ip.set_payload_length(ip.get_payload_length() + header.len() as u16);
    frame
}
