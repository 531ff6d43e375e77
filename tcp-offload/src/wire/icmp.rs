//! ICMP and ICMPv6 messages that quote one of our segments.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use neigh::Mtu;
use smoltcp::wire::{Icmpv4Message, Icmpv6Message, IpProtocol, Ipv4Packet, Ipv6Packet};

use super::parse::{IpPacket, is_unicast};
use super::{ParseError, SeqNumber, Tuple};

const MALFORMED: ParseError = ParseError::Malformed("ICMP message");

/// What a router says about a segment. Anyone can forge one: check it with
/// [`Connection::is_in_flight`](crate::Connection::is_in_flight), and check that a redirect comes
/// from the current gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The connection of the quoted segment.
    pub tuple: Tuple,
    /// The sequence number of the quoted segment.
    pub seq: SeqNumber,
    /// Who sent the notice.
    pub from: IpAddr,
    /// What it says.
    pub kind: NoticeKind,
}

/// What a [`Notice`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// The path carries only packets of this size. It is never below 576, or 1280 for IPv6.
    TooBig(Mtu),
    /// There is a better first hop.
    Redirect {
        /// The new next hop, which may be the peer itself.
        gateway: IpAddr,
    },
    /// The segment could not be delivered.
    Unreachable,
}

/// The start of the packet that an ICMP error is about.
pub(super) struct Quote<'a> {
    pub(super) protocol: IpProtocol,
    pub(super) tuple: Tuple,
    /// The word after the ports.
    word: u32,
    /// What follows those eight bytes, which are all that an error has to quote.
    pub(super) rest: &'a [u8],
}

pub(super) fn parse(ip: &IpPacket) -> Result<Notice, ParseError> {
    let (kind, quote) = error(ip)?;
    if quote.protocol != IpProtocol::Tcp {
        return Err(ParseError::Unrelated);
    }
    Ok(Notice { tuple: quote.tuple, seq: SeqNumber(quote.word), from: ip.source, kind })
}

/// Reads an error about a packet that came from the address to which the error went.
pub(super) fn error<'a>(ip: &IpPacket<'a>) -> Result<(NoticeKind, Quote<'a>), ParseError> {
    let (&[kind, code, _, _, word @ ..], body) =
        ip.payload.split_first_chunk::<8>().ok_or(MALFORMED)?;
    let (kind, quote) = match ip.source {
        IpAddr::V4(_) => (kind_v4(kind.into(), code, word)?, quoted_v4(body)?),
        IpAddr::V6(from) => match kind.into() {
            Icmpv6Message::DstUnreachable | Icmpv6Message::TimeExceeded => {
                (NoticeKind::Unreachable, quoted_v6(body)?)
            }
            // RFC 8201 §4: no IPv6 link is smaller, so a lower figure is false.
            Icmpv6Message::PktTooBig => match u32::from_be_bytes(word) {
                ..1280 => return Err(MALFORMED),
                mtu => (NoticeKind::TooBig(Mtu(mtu)), quoted_v6(body)?),
            },
            // RFC 4861 §8.1: only a router on our own link may redirect.
            Icmpv6Message::Redirect => {
                if ip.hop_limit != 255 || code != 0 || !from.is_unicast_link_local() {
                    return Err(MALFORMED);
                }
                redirect_v6(body)?
            }
            _ => return Err(ParseError::Unrelated),
        },
    };
    let ours = quote.tuple.local.ip() == ip.destination;
    if ours { Ok((kind, quote)) } else { Err(ParseError::Unrelated) }
}

fn kind_v4(message: Icmpv4Message, code: u8, word: [u8; 4]) -> Result<NoticeKind, ParseError> {
    const FRAGMENTATION_NEEDED: u8 = 4;
    let gateway = Ipv4Addr::from(word).into();
    match (message, code) {
        // A router from before RFC 1191 reports zero, and a forger wants tiny segments.
        (Icmpv4Message::DstUnreachable, FRAGMENTATION_NEEDED) => {
            Ok(NoticeKind::TooBig(Mtu((u32::from_be_bytes(word) & 0xffff).max(576))))
        }
        (Icmpv4Message::DstUnreachable | Icmpv4Message::TimeExceeded, _) => {
            Ok(NoticeKind::Unreachable)
        }
        (Icmpv4Message::Redirect, 0..=3) if is_unicast(gateway) => {
            Ok(NoticeKind::Redirect { gateway })
        }
        _ => Err(ParseError::Unrelated),
    }
}

fn redirect_v6(body: &[u8]) -> Result<(NoticeKind, Quote<'_>), ParseError> {
    const REDIRECTED_HEADER: u8 = 4;
    let (&target, rest) = body.split_first_chunk::<16>().ok_or(MALFORMED)?;
    let (&destination, mut options) = rest.split_first_chunk::<16>().ok_or(MALFORMED)?;
    let (target, destination) = (Ipv6Addr::from(target), Ipv6Addr::from(destination));
    if destination.is_multicast() || !(target.is_unicast_link_local() || target == destination) {
        return Err(MALFORMED);
    }
    let mut quote = None;
    while let [kind, units, ..] = *options {
        let (option, rest) = options.split_at_checked(usize::from(units) * 8).ok_or(MALFORMED)?;
        let content = option.get(8..).ok_or(MALFORMED)?;
        if kind == REDIRECTED_HEADER {
            quote = Some(content);
        }
        options = rest;
    }
    let kind = NoticeKind::Redirect { gateway: target.into() };
    let quote = quoted_v6(quote.ok_or(ParseError::Unrelated)?)?;
    if quote.tuple.remote.ip() == destination { Ok((kind, quote)) } else { Err(MALFORMED) }
}

// A quote is cut short, so its length fields say nothing.
fn quoted_v4(quote: &[u8]) -> Result<Quote<'_>, ParseError> {
    let ip = Ipv4Packet::new_unchecked(quote.get(..20).ok_or(MALFORMED)?);
    if ip.version() != 4 || ip.header_len() < 20 {
        return Err(MALFORMED);
    }
    if ip.frag_offset() != 0 {
        return Err(ParseError::Unrelated);
    }
    let payload = quote.get(ip.header_len().into()..).ok_or(MALFORMED)?;
    quoted(ip.next_header(), [ip.src_addr().into(), ip.dst_addr().into()], payload)
}

fn quoted_v6(quote: &[u8]) -> Result<Quote<'_>, ParseError> {
    let (header, payload) = quote.split_at_checked(40).ok_or(MALFORMED)?;
    let ip = Ipv6Packet::new_unchecked(header);
    if ip.version() != 6 {
        return Err(ParseError::Unrelated);
    }
    quoted(ip.next_header(), [ip.src_addr().into(), ip.dst_addr().into()], payload)
}

fn quoted(
    protocol: IpProtocol,
    [local, remote]: [IpAddr; 2],
    payload: &[u8],
) -> Result<Quote<'_>, ParseError> {
    if !matches!(protocol, IpProtocol::Tcp | IpProtocol::Udp) {
        return Err(ParseError::Unrelated);
    }
    let (&[a, b, c, d, word @ ..], rest) = payload.split_first_chunk::<8>().ok_or(MALFORMED)?;
    let tuple = Tuple {
        local: SocketAddr::new(local, u16::from_be_bytes([a, b])),
        remote: SocketAddr::new(remote, u16::from_be_bytes([c, d])),
    };
    Ok(Quote { protocol, tuple, word: u32::from_be_bytes(word), rest })
}
