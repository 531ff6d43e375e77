//! Writes and reads the ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861) packets we use.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol, Icmpv6Message,
    Icmpv6Packet, Icmpv6Repr, IpProtocol, Ipv6Packet, Ipv6Repr, NdiscNeighborFlags, NdiscRepr,
};

use crate::kernel::{Hop, Notice};
use crate::{IfIndex, Mac};

/// RFC 4861 §7.1: no router has forwarded a packet that arrives with this hop limit.
pub(super) const ON_LINK_HOP_LIMIT: u8 = 255;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// A frame without its Ethernet header, and what goes into that.
pub(super) struct Packet {
    pub(super) to: Mac,
    pub(super) protocol: EthernetProtocol,
    pub(super) bytes: Vec<u8>,
}

/// Makes a notice of a packet that came in on an interface.
pub(super) type Reader = fn(IfIndex, &[u8]) -> Option<Notice>;

/// Asks for `target`'s MAC. There is no such packet if the addresses differ in version.
pub(super) fn probe(ours: Mac, source: IpAddr, target: IpAddr, at: Option<Mac>) -> Option<Packet> {
    match (source, target) {
        (IpAddr::V4(source), IpAddr::V4(target)) => Some(arp_request(ours, source, target, at)),
        (IpAddr::V6(source), IpAddr::V6(target)) => {
            // RFC 4291 §2.7.1: the target listens on a group named by its last 24 bits.
            let group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0)
                | Ipv6Addr::from_bits(target.to_bits() & 0xff_ffff);
            let lladdr = Some(EthernetAddress(ours.0).into());
            let message = NdiscRepr::NeighborSolicit { target_addr: target, lladdr };
            Some(discovery(source, if at.is_some() { target } else { group }, at, message))
        }
        _ => None,
    }
}

/// Says that `address` is at `ours`. A router must say that it is one, or its hosts drop it.
pub(super) fn announcement(ours: Mac, address: IpAddr, router: bool) -> Packet {
    match address {
        IpAddr::V4(address) => arp_request(ours, address, address, None),
        IpAddr::V6(address) => {
            let mut flags = NdiscNeighborFlags::OVERRIDE;
            flags.set(NdiscNeighborFlags::ROUTER, router);
            let lladdr = Some(EthernetAddress(ours.0).into());
            let message = NdiscRepr::NeighborAdvert { flags, target_addr: address, lladdr };
            discovery(address, ALL_NODES, None, message)
        }
    }
}

fn arp_request(ours: Mac, source: Ipv4Addr, target: Ipv4Addr, at: Option<Mac>) -> Packet {
    let request = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr: EthernetAddress(ours.0),
        source_protocol_addr: source,
        target_hardware_addr: EthernetAddress([0; 6]),
        target_protocol_addr: target,
    };
    let mut bytes = vec![0; request.buffer_len()];
    request.emit(&mut ArpPacket::new_unchecked(&mut bytes));
    Packet { to: at.unwrap_or(Mac([0xff; 6])), protocol: EthernetProtocol::Arp, bytes }
}

fn discovery(from: Ipv6Addr, to: Ipv6Addr, at: Option<Mac>, message: NdiscRepr<'_>) -> Packet {
    let message = Icmpv6Repr::Ndisc(message);
    let header = Ipv6Repr {
        src_addr: from,
        dst_addr: to,
        next_header: IpProtocol::Icmpv6,
        payload_len: message.buffer_len(),
        hop_limit: ON_LINK_HOP_LIMIT,
    };
    let mut bytes = vec![0; header.buffer_len() + message.buffer_len()];
    let mut packet = Ipv6Packet::new_unchecked(&mut bytes);
    header.emit(&mut packet);
    let mut payload = Icmpv6Packet::new_unchecked(packet.payload_mut());
    message.emit(&from, &to, &mut payload, &ChecksumCapabilities::default());
    // RFC 2464 §7: a group's MAC ends as its address does.
    let [.., a, b, c, d] = to.octets();
    Packet {
        to: at.unwrap_or(Mac([0x33, 0x33, a, b, c, d])),
        protocol: EthernetProtocol::Ipv6,
        bytes,
    }
}

fn host_mac(bytes: &[u8]) -> Option<Mac> {
    let mac: [u8; 6] = bytes.try_into().ok()?;
    (mac != [0; 6] && EthernetAddress(mac).is_unicast()).then_some(Mac(mac))
}

pub(super) fn read_arp(interface: IfIndex, bytes: &[u8]) -> Option<Notice> {
    let ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr,
        ..
    } = ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()?
    else {
        return None;
    };
    let hop = Hop { interface, address: source_protocol_addr.into() };
    let mac = host_mac(source_hardware_addr.as_bytes())?;
    match operation {
        ArpOperation::Unknown(_) => None,
        _ if source_protocol_addr == target_protocol_addr => Some(Notice::Announcement(hop, mac)),
        ArpOperation::Reply => Some(Notice::Answer(hop, Some(mac))),
        ArpOperation::Request => None,
    }
}

/// Reads an ICMPv6 message whose checksum and hop limit have been checked.
pub(super) fn read_advertisement(interface: IfIndex, bytes: &[u8]) -> Option<Notice> {
    let packet = Icmpv6Packet::new_checked(bytes).ok()?;
    if (packet.msg_type(), packet.msg_code()) != (Icmpv6Message::NeighborAdvert, 0) {
        return None;
    }
    let NdiscRepr::NeighborAdvert { flags, target_addr, lladdr } =
        NdiscRepr::parse(&packet).ok()?
    else {
        return None;
    };
    let hop = Hop { interface, address: target_addr.into() };
    let mac = match lladdr {
        Some(lladdr) => Some(host_mac(lladdr.as_bytes())?),
        None => None,
    };
    if flags.contains(NdiscNeighborFlags::SOLICITED) {
        Some(Notice::Answer(hop, mac))
    } else {
        // RFC 4861 §7.2.5: without the override flag, a known MAC stands.
        mac.filter(|_| flags.contains(NdiscNeighborFlags::OVERRIDE))
            .map(|mac| Notice::Announcement(hop, mac))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK: IfIndex = IfIndex(2);
    const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

    /// An announcement as the sockets deliver it, and what reads it.
    fn announcements(mac: Mac) -> [(Vec<u8>, Reader); 2] {
        let arp = announcement(mac, [192, 0, 2, 1].into(), false).bytes;
        let ipv6 = announcement(mac, "2001:db8::1".parse().unwrap(), false).bytes;
        [(arp, read_arp), (ipv6[40..].to_vec(), read_advertisement)]
    }

    #[test]
    fn only_a_single_hosts_mac_is_believed() {
        for (mac, believed) in [(MAC, true), (Mac([0; 6]), false), (Mac([0xff; 6]), false)] {
            for (bytes, read) in announcements(mac) {
                assert_eq!(read(LINK, &bytes).is_some(), believed, "{mac}");
            }
        }
    }

    #[test]
    fn a_packet_cut_short_announces_nothing() {
        for (bytes, read) in announcements(MAC) {
            (0..bytes.len()).for_each(|end| assert_eq!(read(LINK, &bytes[..end]), None));
        }
    }

    #[test]
    fn no_damage_makes_a_reader_panic_or_believe_a_group_mac() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (intact, read) in announcements(MAC) {
            for _ in 0..100_000 {
                let mut bytes = intact.clone();
                bytes.resize(rng.usize(20..80), rng.u8(0..6));
                for _ in 0..3 {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = if rng.bool() { rng.u8(..) } else { rng.u8(0..6) };
                }
                if let Some(Notice::Announcement(_, mac)) = read(LINK, &bytes) {
                    assert_eq!(mac.0[0] & 1, 0);
                }
            }
        }
    }
}
