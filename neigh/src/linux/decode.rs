//! Reads rtnetlink messages.
//!
//! Answers about routes are parsed whole. From everything that can arrive unasked, only the few
//! attributes that matter are picked: that allocates nothing in a storm, and an attribute that a
//! newer kernel has changed cannot cost us the message.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_core::{NetlinkBuffer, NlasIterator};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType, RouteVia,
};

use crate::kernel::{Address, Entry, Hop, Notice, Trust};
use crate::{EcnPolicy, Flow, IfIndex, Interface, Mac, Medium, Metrics, Mtu, Reason, Route};

// From <linux/if_link.h>, <linux/fib_rules.h> and <linux/rtnetlink.h>; libc lacks them.
const IFLA_GSO_IPV4_MAX_SIZE: u16 = 63;
const IFLA_IPVLAN_MODE: u16 = 1;
const IPVLAN_MODE_L3S: u16 = 2;
const IFLA_EVENT_BONDING_FAILOVER: u32 = 3;
const FRA_SUPPRESS_IFGROUP: u16 = 13;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
const RTAX_CWND: u32 = 7;
const RTAX_RTO_MIN: u32 = 13;
const RTAX_FEATURE_ECN: u32 = 1;

/// The messages in a datagram.
pub(super) fn messages(mut rest: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let length =
            NetlinkBuffer::new_checked(Some(rest).filter(|it| !it.is_empty())?).ok()?.length();
        let message = rest.get(..length as usize)?;
        rest = rest.get(message.len().next_multiple_of(4)..).unwrap_or_default();
        Some(NetlinkBuffer::new(message))
    })
}

/// The value of the first attribute of this kind.
pub(super) fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(attributes).map_while(Result::ok).find(|it| it.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(4..length)
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn ip(family: u8, bytes: &[u8]) -> Option<IpAddr> {
    match i32::from(family) {
        libc::AF_INET => <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from),
        libc::AF_INET6 => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
        _ => None,
    }
}

/// Passes on what a multicast message means to the cache.
pub(super) fn notices(kind: u16, body: &[u8], out: &mut Vec<Notice>) {
    match kind {
        libc::RTM_NEWLINK => {
            if let Some((interface, failover)) = interface(body) {
                let failover = failover.then_some(Notice::Failover(interface.index));
                out.extend([Notice::Interface(interface)].into_iter().chain(failover));
            }
        }
        libc::RTM_DELLINK => {
            out.extend(interface(body).map(|(it, _)| Notice::InterfaceGone(it.index)))
        }
        libc::RTM_NEWADDR | libc::RTM_DELADDR => {
            out.extend(address(body).map(|found| match found {
                (address, true) if kind == libc::RTM_NEWADDR => Notice::Address(address),
                (address, _) => Notice::AddressGone(address),
            }))
        }
        libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
            out.extend(neighbour(body).map(|(hop, entry)| {
                Notice::Neighbour(hop, entry.filter(|_| kind == libc::RTM_NEWNEIGH))
            }))
        }
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            out.push(prefix(body).map_or(Notice::RoutesUnknown, Notice::Route));
        }
        libc::RTM_GETNEIGH => {}
        // We subscribe to nothing else but rules and nexthop objects.
        _ => out.push(Notice::RoutesUnknown),
    }
}

/// Reads an `ifinfomsg`, and whether it tells of a bond's failover.
pub(super) fn interface(body: &[u8]) -> Option<(Interface, bool)> {
    let (header, attributes) = body.split_first_chunk::<16>()?;
    // A bridge tells of its ports in messages of the same type, under its own family.
    if i32::from(header[0]) != libc::AF_UNSPEC {
        return None;
    }
    let get = |kind| attribute(attributes, kind);
    let number = |kind| u32_at(get(kind)?, 0);
    let flags = u32_at(header, 8)?;
    let has = |flag: i32| flags & flag.cast_unsigned() != 0;
    let name = get(libc::IFLA_IFNAME)?.split(|byte| *byte == 0).next()?;
    let info = |kind| attribute(get(libc::IFLA_LINKINFO)?, kind);
    let in_vrf = vrf(body).is_some();
    // Such a device gets its packets only after they have been routed, so no frame of it is seen.
    let is_l3s = info(libc::IFLA_INFO_KIND) == Some(b"ipvlan\0")
        && info(libc::IFLA_INFO_DATA).and_then(|it| u16_at(attribute(it, IFLA_IPVLAN_MODE)?, 0))
            == Some(IPVLAN_MODE_L3S);
    let interface = Interface {
        index: IfIndex(u32_at(header, 4)?),
        name: String::from_utf8_lossy(name).into_owned(),
        medium: match u16_at(header, 2)? {
            libc::ARPHRD_ETHER if !in_vrf && !is_l3s => Medium::Ethernet,
            libc::ARPHRD_LOOPBACK => Medium::Loopback,
            _ => Medium::Other,
        },
        mac: Mac(get(libc::IFLA_ADDRESS).and_then(|it| it.try_into().ok()).unwrap_or_default()),
        mtu: Mtu(number(libc::IFLA_MTU)?),
        up: has(libc::IFF_UP) && has(libc::IFF_LOWER_UP),
        carrier_ups: number(libc::IFLA_CARRIER_UP_COUNT).unwrap_or(0),
        arp: !has(libc::IFF_NOARP),
        // A VRF is a master too, but takes no frames from its members.
        master: number(libc::IFLA_MASTER).filter(|_| !in_vrf).map(IfIndex),
        parent: number(libc::IFLA_LINK)
            .filter(|_| get(libc::IFLA_LINK_NETNSID).is_none())
            .map(IfIndex),
    };
    Some((interface, number(libc::IFLA_EVENT) == Some(IFLA_EVENT_BONDING_FAILOVER)))
}

/// Reads from an `ifinfomsg` the VRF that the interface is, or is a member of.
pub(super) fn vrf(body: &[u8]) -> Option<IfIndex> {
    let get = |kind| attribute(body.get(16..)?, kind);
    let is_vrf = |kind| Some(attribute(get(libc::IFLA_LINKINFO)?, kind)? == b"vrf\0");
    match (is_vrf(libc::IFLA_INFO_KIND), is_vrf(libc::IFLA_INFO_SLAVE_KIND)) {
        (Some(true), _) => u32_at(body, 4).map(IfIndex),
        (_, Some(true)) => u32_at(get(libc::IFLA_MASTER)?, 0).map(IfIndex),
        _ => None,
    }
}

/// Reads from an `ifinfomsg` the limits on segmentation offload for `ip`'s version: the bytes in a
/// frame, and the segments.
pub(super) fn gso_limits(body: &[u8], ip: IpAddr) -> [Option<u32>; 2] {
    let number = |kind| u32_at(attribute(body.get(16..)?, kind)?, 0);
    // IPv4 has had a limit of its own since Linux 6.3.
    let ipv4_size = number(IFLA_GSO_IPV4_MAX_SIZE).filter(|_| ip.is_ipv4());
    [ipv4_size.or(number(libc::IFLA_GSO_MAX_SIZE)), number(libc::IFLA_GSO_MAX_SEGS)]
}

/// Reads an `ifaddrmsg`, and whether the address may be used yet.
pub(super) fn address(body: &[u8]) -> Option<(Address, bool)> {
    let (header @ &[family, prefix, flags, ..], attributes) = body.split_first_chunk::<8>()?;
    // Where there are both, `IFA_ADDRESS` is the far end of a point-to-point link.
    let ours =
        attribute(attributes, libc::IFA_LOCAL).or_else(|| attribute(attributes, libc::IFA_ADDRESS));
    let net = IpNet::new(ip(family, ours?)?, prefix).ok()?;
    let has = |flag| u32::from(flags) & flag != 0;
    let unproven = has(libc::IFA_F_TENTATIVE) && !has(libc::IFA_F_OPTIMISTIC | libc::IFA_F_NODAD);
    let usable = !unproven && !has(libc::IFA_F_DADFAILED);
    Some((Address { interface: IfIndex(u32_at(header, 4)?), net }, usable))
}

/// Reads an `ndmsg`.
pub(super) fn neighbour(body: &[u8]) -> Option<(Hop, Option<Entry>)> {
    let (header, attributes) = body.split_first_chunk::<12>()?;
    if header[10] & libc::NTF_PROXY != 0 {
        return None;
    }
    let address = ip(header[0], attribute(attributes, libc::NDA_DST)?)?;
    let state = u16_at(header, 8)?;
    let trusts = [
        (libc::NUD_PERMANENT | libc::NUD_NOARP, Trust::Fixed),
        (libc::NUD_REACHABLE, Trust::Reachable),
        (libc::NUD_STALE | libc::NUD_DELAY | libc::NUD_PROBE, Trust::Stale),
    ];
    let trust = trusts.into_iter().find(|(states, _)| state & states != 0);
    let mac = attribute(attributes, libc::NDA_LLADDR).and_then(|it| it.try_into().ok());
    let entry = mac.zip(trust).map(|(mac, (_, trust))| Entry { mac: Mac(mac), trust });
    Some((Hop { interface: IfIndex(u32_at(header, 4)?), address }, entry))
}

/// Reads the destination of an `rtmsg`.
pub(super) fn prefix(body: &[u8]) -> Option<IpNet> {
    let (&[family, length, ..], attributes) = body.split_first_chunk::<12>()?;
    let address = match attribute(attributes, libc::RTA_DST) {
        Some(bytes) => ip(family, bytes)?,
        None if i32::from(family) == libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        None => Ipv6Addr::UNSPECIFIED.into(),
    };
    IpNet::new(address, length).ok()
}

/// What policy rules look at, besides a flow's addresses and TOS.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Two flows may be treated differently for their ports.
    pub(super) see_ports: bool,
    /// A route may be passed over for the interface that it leads to.
    pub(super) see_interfaces: bool,
}

/// Reads a `fib_rule_hdr`.
pub(super) fn rule(body: &[u8]) -> Rules {
    let has = |kind| attribute(body.get(12..).unwrap_or_default(), kind).is_some();
    let see_interfaces = has(FRA_SUPPRESS_IFGROUP);
    // ECMP may have picked the interface by port.
    let see_ports = has(FRA_SPORT_RANGE) || has(FRA_DPORT_RANGE) || see_interfaces;
    Rules { see_ports, see_interfaces }
}

/// Reads the answer to `RTM_GETROUTE`.
pub(super) fn route(answer: &RouteMessage, flow: &Flow) -> Result<Route, Reason> {
    let local = match answer.header.kind {
        RouteType::Unicast => false,
        RouteType::Local => true,
        _ => return Err(Reason::NotUnicast),
    };
    let plain = |address: &RouteAddress| match address {
        RouteAddress::Inet(ip) => Some(IpAddr::from(*ip)),
        RouteAddress::Inet6(ip) => Some(IpAddr::from(*ip)),
        _ => None,
    };
    let (mut interface, mut source, mut gateway, mut mtu) = (None, flow.local, None, None);
    for attribute in &answer.attributes {
        match attribute {
            RouteAttribute::Oif(index) => interface = Some(IfIndex(*index)),
            RouteAttribute::PrefSource(address) => source = source.or(plain(address)),
            RouteAttribute::Gateway(address) => gateway = plain(address),
            RouteAttribute::Via(RouteVia::Inet6(ip)) => gateway = Some(IpAddr::from(*ip)),
            RouteAttribute::Metrics(metrics) => {
                mtu = metrics.iter().find_map(|metric| match metric {
                    RouteMetric::Mtu(mtu @ 1..) => Some(Mtu(*mtu)),
                    _ => None,
                });
            }
            RouteAttribute::EncapType(_) => return Err(Reason::NotEthernet),
            _ => {}
        }
    }
    let interface = interface.ok_or(Reason::NoRoute)?;
    let source = source.filter(|ip| !ip.is_unspecified()).ok_or(Reason::NoSource)?;
    Ok(Route { interface, source, gateway, mtu, local })
}

/// Reads the metrics in the answer to `RTM_GETROUTE`. Zero stands for none.
pub(super) fn route_metrics(answer: &RouteMessage) -> Metrics {
    let all = answer.attributes.iter().flat_map(|attribute| match attribute {
        RouteAttribute::Metrics(all) => all.as_slice(),
        _ => &[],
    });
    // Linux heeds some metrics only if they are locked.
    let locked = |metric: u32| {
        all.clone().any(|it| matches!(it, RouteMetric::Lock(bits) if bits & 1 << metric != 0))
    };
    let mut metrics = Metrics::default();
    for metric in all.clone() {
        match *metric {
            RouteMetric::Hoplimit(hops @ 1..) => metrics.hop_limit = hops.try_into().ok(),
            RouteMetric::Advmss(bytes @ 1..) => metrics.advertised_mss = Some(bytes),
            RouteMetric::Window(bytes @ 1..) => metrics.receive_window = Some(bytes),
            RouteMetric::InitCwnd(count @ 1..) => metrics.initial_cwnd = Some(count),
            RouteMetric::Cwnd(count @ 1..) if locked(RTAX_CWND) => metrics.max_cwnd = Some(count),
            RouteMetric::RtoMin(millis @ 1..) if locked(RTAX_RTO_MIN) => {
                metrics.min_rto = Some(Duration::from_millis(millis.into()));
            }
            RouteMetric::Features(bits) if bits & RTAX_FEATURE_ECN != 0 => {
                metrics.ecn = Some(EcnPolicy::Request);
            }
            _ => {}
        }
    }
    metrics
}
