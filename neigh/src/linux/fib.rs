//! Reads the entries of routing tables, and the nexthop objects that they may name.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::NetlinkSerializable;

use super::decode::{attribute, ip, prefix, u16_at, u32_at};
use crate::kernel::Hop;
use crate::{IfIndex, Mtu};

// From <linux/rtnetlink.h> and <linux/nexthop.h>; libc lacks them.
const RTM_GETNEXTHOP: u16 = 106;
const RTA_VIA: u16 = 18;
const RTA_PREF: u16 = 20;
const RTA_ENCAP_TYPE: u16 = 21;
const RTA_NH_ID: u16 = 30;
const RTAX_MTU: u16 = 2;
const RTNH_F_DEAD: u8 = 1;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP_TYPE: u16 = 7;

/// A routing table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Table {
    pub(super) ipv6: bool,
    pub(super) id: u32,
}

/// One route of a table.
#[derive(Clone)]
pub(super) struct FibEntry {
    pub(super) table: Table,
    pub(super) prefix: IpNet,
    /// The sources that an IPv6 route is confined to.
    pub(super) from: Option<IpNet>,
    pub(super) tos: u8,
    pub(super) metric: u32,
    /// An IPv6 router's preference, from -1 to 1 (RFC 4191 §2.1).
    pub(super) preference: i8,
    /// It forwards, unlike a `blackhole`, `unreachable` or `throw` route.
    pub(super) unicast: bool,
    pub(super) mtu: Option<Mtu>,
    pub(super) nexthop: Nexthop,
}

/// Where a route leads.
#[derive(Clone)]
pub(super) enum Nexthop {
    /// Those of its gateways that take plain Ethernet frames.
    Gateways(Vec<Hop>),
    Objects(Vec<NexthopId>),
}

/// The number of a nexthop object. As a message, it asks for that object.
#[derive(Clone, Copy)]
pub(super) struct NexthopId(u32);

impl NetlinkSerializable for NexthopId {
    fn message_type(&self) -> u16 {
        RTM_GETNEXTHOP
    }

    fn buffer_len(&self) -> usize {
        16
    }

    /// An `nhmsg` of zeros, and one attribute.
    fn serialize(&self, buffer: &mut [u8]) {
        let (length, kind, id) = (8u16.to_ne_bytes(), NHA_ID.to_ne_bytes(), self.0.to_ne_bytes());
        buffer.copy_from_slice(&[&[0; 8][..], &length, &kind, &id].concat());
    }
}

/// Reads an `rtmsg`, unless it is a cached exception or has expired.
pub(super) fn entry(body: &[u8]) -> Option<FibEntry> {
    let (header @ &[family, _, from_length, tos, table, _, _, kind, ..], attributes) =
        body.split_first_chunk::<12>()?;
    let get = |kind| attribute(attributes, kind);
    let number = |kind| u32_at(get(kind)?, 0);
    let flags = u32_at(header, 8)?;
    let expires_in = get(libc::RTA_CACHEINFO).and_then(|info| u32_at(info, 8));
    if flags & libc::RTM_F_CLONED != 0 || expires_in.is_some_and(|it| it.cast_signed() < 0) {
        return None;
    }
    let nexthop = match (number(RTA_NH_ID), get(libc::RTA_MULTIPATH)) {
        (Some(id), _) => Nexthop::Objects(vec![NexthopId(id)]),
        (_, Some(list)) => Nexthop::Gateways(members(family, list)),
        _ => {
            let hop = number(libc::RTA_OIF).and_then(|it| hop(family, it, flags as u8, attributes));
            Nexthop::Gateways(hop.into_iter().collect())
        }
    };
    let prefix = prefix(body)?.trunc();
    let mtu = get(libc::RTA_METRICS).and_then(|it| u32_at(attribute(it, RTAX_MTU)?, 0));
    Some(FibEntry {
        table: Table {
            ipv6: prefix.addr().is_ipv6(),
            id: number(libc::RTA_TABLE).unwrap_or(table.into()),
        },
        prefix,
        from: get(libc::RTA_SRC).and_then(|it| IpNet::new(ip(family, it)?, from_length).ok()),
        tos,
        metric: number(libc::RTA_PRIORITY).unwrap_or(0),
        preference: match get(RTA_PREF) {
            Some([1]) => 1,
            Some([3]) => -1,
            _ => 0,
        },
        unicast: kind == libc::RTN_UNICAST,
        mtu: mtu.filter(|mtu| *mtu > 0).map(Mtu),
        nexthop,
    })
}

/// Reads a list of `rtnexthop`.
fn members(family: u8, mut rest: &[u8]) -> Vec<Hop> {
    let mut hops = Vec::new();
    while let Some(length) = u16_at(rest, 0).map(usize::from)
        && let Some((header, attributes)) =
            rest.get(..length).and_then(<[u8]>::split_first_chunk::<8>)
    {
        hops.extend(u32_at(header, 4).and_then(|index| hop(family, index, header[2], attributes)));
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    hops
}

fn hop(family: u8, interface: u32, flags: u8, attributes: &[u8]) -> Option<Hop> {
    let get = |kind| attribute(attributes, kind);
    let via = || -> Option<IpAddr> {
        let via = get(RTA_VIA)?;
        ip(u16_at(via, 0)?.try_into().ok()?, via.get(2..)?)
    };
    let address = get(libc::RTA_GATEWAY).and_then(|it| ip(family, it)).or_else(via)?;
    let usable = flags & RTNH_F_DEAD == 0 && get(RTA_ENCAP_TYPE).is_none();
    usable.then_some(Hop { interface: IfIndex(interface), address })
}

/// Reads an `nhmsg`, unless it has no gateway or adds an encapsulation.
pub(super) fn nexthop(body: &[u8]) -> Option<Nexthop> {
    let (&[family, ..], attributes) = body.split_first_chunk::<8>()?;
    let get = |kind| attribute(attributes, kind);
    if let Some(group) = get(NHA_GROUP) {
        let ids = group.chunks_exact(8).filter_map(|member| u32_at(member, 0));
        return Some(Nexthop::Objects(ids.map(NexthopId).collect()));
    }
    let interface = IfIndex(u32_at(get(NHA_OIF)?, 0)?);
    let hop = Hop { interface, address: ip(family, get(NHA_GATEWAY)?)? };
    get(NHA_ENCAP_TYPE).is_none().then(|| Nexthop::Gateways(vec![hop]))
}
