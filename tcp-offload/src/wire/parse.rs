//! Turns an Ethernet frame into a TCP segment or an ICMP notice.

use std::net::{IpAddr, SocketAddr};

use neigh::Mac;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, Ipv6Packet, TcpOption, TcpPacket,
    checksum,
};

use super::{
    Ecn, Flags, Notice, Options, SackBlock, Segment, SeqNumber, TCP_LEN, Timestamps, Tuple, icmp,
};

/// Whether a frame's TCP or ICMP checksum has to be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// The kernel or the NIC vouches for the frame, whose checksum may be unfinished.
    Trusted,
    /// Nobody has checked it.
    Verify,
}

/// What a frame holds.
#[derive(Clone, Copy, Debug)]
pub enum Packet<'a> {
    /// A TCP segment.
    Tcp(Segment<'a>),
    /// An ICMP or ICMPv6 message about a segment that we sent.
    Icmp(Notice),
}

/// Why a frame is of no use to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// The named header is cut short or contradicts itself.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// The named checksum is wrong.
    #[error("wrong {0} checksum")]
    Checksum(&'static str),
    /// An address that no connection can have, such as a multicast one.
    #[error("an address is not unicast")]
    Address,
    /// An IP fragment. TCP avoids them, and we do not reassemble.
    #[error("IP fragment")]
    Fragment,
    /// Neither TCP nor an ICMP error about TCP.
    #[error("neither TCP nor an ICMP error about TCP")]
    Unrelated,
}

/// An IP packet of either version.
pub(super) struct IpPacket<'a> {
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) hop_limit: u8,
    pub(super) payload: &'a [u8],
    protocol_number: u8,
    ecn: u8,
}

/// Parses a frame, from its Ethernet header on.
#[inline]
pub fn parse(frame: &[u8], checksum: Checksum) -> Result<Packet<'_>, ParseError> {
    let link = ethernet(frame)?;
    // Code that serves both families at once takes their addresses apart byte by byte.
    match link.ethertype() {
        EthernetProtocol::Ipv4 => transport(frame, &ipv4(link.payload())?, checksum),
        EthernetProtocol::Ipv6 => transport(frame, &ipv6(link.payload())?, checksum),
        _ => Err(ParseError::Unrelated),
    }
}

/// The rare cases parse the frame again, so that `ip` can stay in registers.
#[inline(always)]
fn transport<'a>(
    frame: &[u8],
    ip: &IpPacket<'a>,
    checksum: Checksum,
) -> Result<Packet<'a>, ParseError> {
    if ip.protocol_number != u8::from(IpProtocol::Tcp) {
        return notice(frame, checksum).map(Packet::Icmp);
    }
    if checksum == Checksum::Verify {
        verify_tcp(frame)?;
    }
    tcp(&ethernet(frame)?, ip).map(Packet::Tcp)
}

#[inline(never)]
fn verify_tcp(frame: &[u8]) -> Result<(), ParseError> {
    ip_packet(frame)?.1.verify(Checksum::Verify, "TCP")
}

#[cold]
fn notice(frame: &[u8], checksum: Checksum) -> Result<Notice, ParseError> {
    let (_, ip) = ip_packet(frame)?;
    if !ip.is_icmp() {
        return Err(ParseError::Unrelated);
    }
    ip.verify(checksum, "ICMP")?;
    icmp::parse(&ip)
}

#[inline(always)]
fn ethernet(frame: &[u8]) -> Result<EthernetFrame<&[u8]>, ParseError> {
    EthernetFrame::new_checked(frame).map_err(|_| ParseError::Malformed("Ethernet header"))
}

pub(super) fn ip_packet(frame: &[u8]) -> Result<(EthernetFrame<&[u8]>, IpPacket<'_>), ParseError> {
    let link = ethernet(frame)?;
    let ip = match link.ethertype() {
        EthernetProtocol::Ipv4 => ipv4(link.payload())?,
        EthernetProtocol::Ipv6 => ipv6(link.payload())?,
        _ => return Err(ParseError::Unrelated),
    };
    Ok((link, ip))
}

#[inline(always)]
pub(super) fn is_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !(v4.is_unspecified() || v4.is_multicast() || v4.is_broadcast()),
        IpAddr::V6(v6) => {
            !(v6.is_unspecified() || v6.is_multicast() || v6.to_ipv4_mapped().is_some())
        }
    }
}

#[inline(always)]
fn ipv4(bytes: &[u8]) -> Result<IpPacket<'_>, ParseError> {
    const MALFORMED: ParseError = ParseError::Malformed("IPv4 header");
    let ip = Ipv4Packet::new_unchecked(bytes);
    if bytes.len() < 20 || ip.version() != 4 || ip.header_len() < 20 {
        return Err(MALFORMED);
    }
    let payload = payload(bytes, ip.header_len().into(), ip.total_len().into()).ok_or(MALFORMED)?;
    // Offloads vouch for the transport checksum only.
    if !is_intact(&bytes[..ip.header_len().into()]) {
        return Err(ParseError::Checksum("IPv4"));
    }
    if ip.more_frags() || ip.frag_offset() != 0 {
        return Err(ParseError::Fragment);
    }
    IpPacket {
        source: ip.src_addr().into(),
        destination: ip.dst_addr().into(),
        hop_limit: ip.hop_limit(),
        payload,
        protocol_number: bytes[9],
        ecn: ip.ecn(),
    }
    .if_unicast()
}

/// Sums an IPv4 header a word at a time, in either byte order (RFC 1071 §2).
#[inline(always)]
fn is_intact(header: &[u8]) -> bool {
    let add = |sum, word: &[u8; 4]| sum + u64::from(u32::from_ne_bytes(*word));
    let sum = |sum, bytes: &[u8]| bytes.as_chunks().0.iter().fold(sum, add);
    let (fixed, options) = header.split_at(20);
    let fixed = sum(0, fixed);
    if options.is_empty() { fixed } else { sum(fixed, options) }.is_multiple_of(0xffff)
}

#[inline(always)]
fn ipv6(bytes: &[u8]) -> Result<IpPacket<'_>, ParseError> {
    const MALFORMED: ParseError = ParseError::Malformed("IPv6 header");
    let ip = Ipv6Packet::new_checked(bytes).map_err(|_| MALFORMED)?;
    if ip.version() != 6 {
        return Err(MALFORMED);
    }
    let mut payload = payload(bytes, ip.header_len(), ip.total_len()).ok_or(MALFORMED)?;
    let mut protocol_number = bytes[6];
    // Linux puts a hop-by-hop header in each BIG TCP packet, to hold its length (RFC 2675).
    if protocol_number == u8::from(IpProtocol::HopByHop) {
        let &[next, units] = payload.first_chunk().ok_or(MALFORMED)?;
        payload = payload.get((usize::from(units) + 1) * 8..).ok_or(MALFORMED)?;
        protocol_number = next;
    }
    IpPacket {
        source: ip.src_addr().into(),
        destination: ip.dst_addr().into(),
        hop_limit: ip.hop_limit(),
        payload,
        protocol_number,
        ecn: ip.traffic_class() & 3,
    }
    .if_unicast()
}

/// Linux leaves the length field zero in an offloaded packet that is too large for it.
fn payload(packet: &[u8], header_len: usize, total_len: usize) -> Option<&[u8]> {
    let oversized = total_len <= header_len && packet.len() > usize::from(u16::MAX);
    packet.get(header_len..if oversized { packet.len() } else { total_len })
}

impl IpPacket<'_> {
    #[inline(always)]
    fn if_unicast(self) -> Result<Self, ParseError> {
        let is_valid = is_unicast(self.source) && is_unicast(self.destination);
        if is_valid { Ok(self) } else { Err(ParseError::Address) }
    }

    pub(super) fn protocol(&self) -> IpProtocol {
        self.protocol_number.into()
    }

    pub(super) fn is_icmp(&self) -> bool {
        self.protocol() == if self.source.is_ipv4() { IpProtocol::Icmp } else { IpProtocol::Icmpv6 }
    }

    /// Checks the payload's checksum if need be. `name` is its protocol.
    pub(super) fn verify(&self, checksum: Checksum, name: &'static str) -> Result<(), ParseError> {
        let good = checksum == Checksum::Trusted || self.payload_is_intact();
        if good { Ok(()) } else { Err(ParseError::Checksum(name)) }
    }

    fn payload_is_intact(&self) -> bool {
        // Only an offload makes a larger packet, and then it vouches for it.
        let Ok(len) = u16::try_from(self.payload.len()) else { return false };
        let (source, destination) = (self.source.into(), self.destination.into());
        let pseudo_header = match self.protocol() {
            IpProtocol::Icmp => 0,
            protocol => checksum::pseudo_header(&source, &destination, protocol, len.into()),
        };
        checksum::combine(&[pseudo_header, checksum::data(self.payload)]) == !0
    }
}

#[inline(always)]
fn tcp<'a>(link: &EthernetFrame<&[u8]>, ip: &IpPacket<'a>) -> Result<Segment<'a>, ParseError> {
    const MALFORMED: ParseError = ParseError::Malformed("TCP header");
    let (fixed, rest) = ip.payload.split_first_chunk::<TCP_LEN>().ok_or(MALFORMED)?;
    let tcp = TcpPacket::new_unchecked(fixed);
    let options_len = usize::from(tcp.header_len()).checked_sub(TCP_LEN).ok_or(MALFORMED)?;
    let (option_bytes, payload) = rest.split_at_checked(options_len).ok_or(MALFORMED)?;
    if tcp.src_port() == 0 || tcp.dst_port() == 0 {
        return Err(MALFORMED);
    }
    Ok(Segment {
        tuple: Tuple {
            local: SocketAddr::new(ip.destination, tcp.dst_port()),
            remote: SocketAddr::new(ip.source, tcp.src_port()),
        },
        source_mac: Mac(link.src_addr().0),
        destination_mac: Mac(link.dst_addr().0),
        seq: SeqNumber(tcp.seq_number().0 as u32),
        ack: SeqNumber(tcp.ack_number().0 as u32),
        flags: Flags::from_bits_retain(fixed[13]),
        window: tcp.window_len(),
        options: options(option_bytes)?,
        ecn: match ip.ecn {
            0 => Ecn::NotCapable,
            3 => Ecn::Congested,
            _ => Ecn::Capable,
        },
        payload,
    })
}

#[inline(always)]
fn options(bytes: &[u8]) -> Result<Options, ParseError> {
    // Nearly every segment has just the layout of RFC 7323 appendix A.
    if let ([[1, 1, 8, 10], value, echo], []) = bytes.as_chunks() {
        let (value, echo) = (u32::from_be_bytes(*value), u32::from_be_bytes(*echo));
        return Ok(Options { timestamps: Some(Timestamps { value, echo }), ..Options::default() });
    }
    any_options(bytes)
}

#[cold]
fn any_options(mut bytes: &[u8]) -> Result<Options, ParseError> {
    let mut options = Options::default();
    while !bytes.is_empty() {
        let (rest, option) =
            TcpOption::parse(bytes).map_err(|_| ParseError::Malformed("TCP option"))?;
        match option {
            TcpOption::EndOfList => break,
            TcpOption::MaxSegmentSize(mss) => options.mss = Some(mss),
            TcpOption::WindowScale(shift) => options.window_scale = Some(shift),
            TcpOption::SackPermitted => options.sack_permitted = true,
            TcpOption::SackRange(blocks) => {
                let block =
                    |(start, end)| SackBlock { start: SeqNumber(start), end: SeqNumber(end) };
                options.sack = blocks.map(|edges| edges.map(block));
            }
            TcpOption::TimeStamp { tsval, tsecr } => {
                options.timestamps = Some(Timestamps { value: tsval, echo: tsecr });
            }
            TcpOption::NoOperation | TcpOption::Unknown { .. } => {}
        }
        bytes = rest;
    }
    Ok(options)
}
