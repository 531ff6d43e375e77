//! UDP, for the few datagrams that a connection manager exchanges beside its TCP.

use std::net::{IpAddr, SocketAddr};

use neigh::Mac;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, IpRepr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use super::parse::ip_packet;
use super::{Checksum, ETHERNET_LEN, NoticeKind, ParseError, Tuple, icmp};

/// A UDP datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// Its addresses as we see them, whichever way it goes.
    pub tuple: Tuple,
    /// The data.
    pub payload: &'a [u8],
}

/// What a frame says about UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Udp<'a> {
    /// A datagram has arrived.
    Datagram {
        /// The datagram.
        datagram: Datagram<'a>,
        /// The Ethernet source.
        source_mac: Mac,
        /// The Ethernet destination.
        destination_mac: Mac,
    },
    /// ICMP says that one from this host was not delivered. It may quote only part of the payload.
    Undelivered(Datagram<'a>),
}

/// Parses a frame that [`parse`](super::parse) found [unrelated](ParseError::Unrelated) to TCP.
pub fn parse_udp(frame: &[u8], checksum: Checksum) -> Result<Udp<'_>, ParseError> {
    const MALFORMED: ParseError = ParseError::Malformed("UDP header");
    let (link, ip) = ip_packet(frame)?;
    if ip.is_icmp() {
        ip.verify(checksum, "ICMP")?;
        let (kind, quote) = icmp::error(&ip)?;
        if kind != NoticeKind::Unreachable || quote.protocol != IpProtocol::Udp {
            return Err(ParseError::Unrelated);
        }
        return Ok(Udp::Undelivered(Datagram { tuple: quote.tuple, payload: quote.rest }));
    }
    if ip.protocol() != IpProtocol::Udp {
        return Err(ParseError::Unrelated);
    }
    let udp = UdpPacket::new_checked(ip.payload).map_err(|_| MALFORMED)?;
    // RFC 768: over IPv4 the sender may leave the checksum out.
    if udp.checksum() != 0 || ip.source.is_ipv6() {
        ip.verify(checksum, "UDP")?;
    }
    let tuple = Tuple {
        local: SocketAddr::new(ip.destination, udp.dst_port()),
        remote: SocketAddr::new(ip.source, udp.src_port()),
    };
    Ok(Udp::Datagram {
        datagram: Datagram { tuple, payload: udp.payload() },
        source_mac: Mac(link.src_addr().0),
        destination_mac: Mac(link.dst_addr().0),
    })
}

impl Datagram<'_> {
    /// The whole frame that takes it to the remote end. There is none if the two addresses are of
    /// different families, or the payload is too long for a packet.
    pub fn frame(&self, source: Mac, destination: Mac, hop_limit: u8) -> Option<Vec<u8>> {
        let Tuple { local, remote } = self.tuple;
        let ethertype = match (local.ip(), remote.ip()) {
            (IpAddr::V4(_), IpAddr::V4(_)) => EthernetProtocol::Ipv4,
            (IpAddr::V6(_), IpAddr::V6(_)) => EthernetProtocol::Ipv6,
            _ => return None,
        };
        let (from, to, length) = (local.ip().into(), remote.ip().into(), self.payload.len());
        let ip = IpRepr::new(from, to, IpProtocol::Udp, UDP_HEADER_LEN + length, hop_limit);
        let packet_len = u16::try_from(ip.buffer_len()).ok()?;

        let mut frame = vec![0; ETHERNET_LEN + usize::from(packet_len)];
        frame[..12].copy_from_slice([destination.0, source.0].as_flattened());
        let mut link = EthernetFrame::new_unchecked(&mut frame);
        link.set_ethertype(ethertype);
        let sums = ChecksumCapabilities::default();
        ip.emit(link.payload_mut(), &sums);
        let mut udp = UdpPacket::new_unchecked(&mut link.payload_mut()[ip.header_len()..]);
        let fill = |room: &mut [u8]| room.copy_from_slice(self.payload);
        let ports = UdpRepr { src_port: local.port(), dst_port: remote.port() };
        ports.emit(&mut udp, &from, &to, length, fill, &sums);
        Some(frame)
    }
}
