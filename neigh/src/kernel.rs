//! What a [`Cache`](crate::Cache) asks of its host, and what the host tells it.

use std::io;
use std::net::IpAddr;

pub use ipnet::IpNet;

use crate::{Flow, IfIndex, Mac, Metrics, Mtu, Reason};

/// The host's network stack. Every method answers at once.
pub trait Kernel {
    /// Lists the interfaces and their usable addresses.
    fn interfaces(&mut self) -> io::Result<(Vec<Interface>, Vec<Address>)>;

    /// Lists the interfaces alone, which is cheaper on a host with many addresses.
    fn links(&mut self) -> io::Result<Vec<Interface>> {
        Ok(self.interfaces()?.0)
    }

    /// Routes a flow as the host would route a TCP socket.
    fn route(&mut self, flow: &Flow) -> Result<Route, Reason>;

    /// The same, with the metrics that are set on the route.
    fn route_with_metrics(&mut self, flow: &Flow) -> Result<(Route, Metrics), Reason> {
        Ok((self.route(flow)?, Metrics::default()))
    }

    /// The metrics that routes on this interface inherit, for `_ip`'s version.
    fn default_metrics(&mut self, _on: &Interface, _ip: IpAddr) -> Metrics {
        Metrics::default()
    }

    /// The routes through other gateways that the host's tables offer this very flow, best first,
    /// for when the gateway of `routed` is dead. The list may hold `routed` too.
    fn alternatives(&mut self, flow: &Flow, routed: &Route) -> Vec<Alternative> {
        let _ = (flow, routed);
        Vec::new()
    }

    /// Whether a flow that differs only in its ports could get another route. If in doubt, yes.
    fn ports_matter(&mut self, flow: &Flow) -> bool;

    /// Reads the host's entry for a neighbour, if it has one that holds a MAC.
    fn neighbour(&mut self, hop: Hop) -> Option<Entry>;

    /// Asks a neighbour for its MAC, from our address `source`, by unicast if `at` is given.
    fn probe(&mut self, from: &Interface, source: IpAddr, target: IpAddr, at: Option<Mac>)
    -> Probe;

    /// Tells the link that `address` is at this interface's MAC.
    fn announce(&mut self, from: &Interface, address: IpAddr);

    /// Whether the host is set to follow redirects about `remote`'s IP version on this interface.
    fn accepts_redirects(&mut self, on: &Interface, remote: IpAddr) -> bool;
}

/// Who sent a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// We did, and an answer comes as [`Notice::Answer`].
    Own,
    /// The host was prompted to, and only its table shows the result.
    Delegated,
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its number.
    pub index: IfIndex,
    /// Its name.
    pub name: String,
    /// What it carries.
    pub medium: Medium,
    /// Its MAC, or zeros if it has none.
    pub mac: Mac,
    /// Its MTU.
    pub mtu: Mtu,
    /// It is up and has a carrier.
    pub up: bool,
    /// How often the carrier has come up, which betrays a gap too short to be announced.
    pub carrier_ups: u32,
    /// ARP and neighbour discovery are on.
    pub arp: bool,
    /// The bond or bridge that it is a member of.
    pub master: Option<IfIndex>,
    /// The interface that it is stacked on, as a VLAN or macvlan is.
    pub parent: Option<IfIndex>,
}

impl Interface {
    /// A plain Ethernet interface that is up.
    pub fn ethernet(index: IfIndex, name: &str, mac: Mac, mtu: Mtu) -> Self {
        let (name, medium) = (name.to_owned(), Medium::Ethernet);
        Self {
            index,
            name,
            medium,
            mac,
            mtu,
            up: true,
            carrier_ups: 0,
            arp: true,
            master: None,
            parent: None,
        }
    }
}

/// The kind of frame that an interface carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Ethernet frames.
    Ethernet,
    /// Ethernet frames that come straight back.
    Loopback,
    /// Anything else, and Ethernet that only the kernel's stack can use: a VRF's, or ipvlan `l3s`.
    Other,
}

/// One of the host's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The interface that it is on.
    pub interface: IfIndex,
    /// The address, with the length of its subnet's prefix.
    pub net: IpNet,
}

/// The kernel's route for a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The interface to send on; the loopback interface if the peer is this host.
    pub interface: IfIndex,
    /// The flow's local address, or else the kernel's choice.
    pub source: IpAddr,
    /// The gateway, unless the peer is on the link. An IPv4 flow may have an IPv6 gateway.
    pub gateway: Option<IpAddr>,
    /// An MTU that was set on the route or that the kernel has learnt.
    pub mtu: Option<Mtu>,
    /// The peer is this host.
    pub local: bool,
}

/// A route that a flow may take when its gateway is dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alternative {
    /// The route.
    pub route: Route,
    /// It is chosen only while no gateway with a lower metric answers.
    pub metric: u32,
}

/// A neighbour's name: an address on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hop {
    /// The link.
    pub interface: IfIndex,
    /// The neighbour's address.
    pub address: IpAddr,
}

/// An entry of the host's neighbour table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The neighbour's MAC.
    pub mac: Mac,
    /// How far it can be trusted.
    pub trust: Trust,
}

/// How sure the host is of a neighbour's MAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// It was right once: `STALE`, `DELAY` or `PROBE`.
    Stale,
    /// It was right a moment ago: `REACHABLE`.
    Reachable,
    /// It is not for us to question: `PERMANENT` or `NOARP`.
    Fixed,
}

/// Something that happened on the host or its links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An interface appeared or changed.
    Interface(Interface),
    /// An interface went, and its addresses with it.
    InterfaceGone(IfIndex),
    /// A bond took another member.
    Failover(IfIndex),
    /// An address became usable.
    Address(Address),
    /// An address stopped being usable.
    AddressGone(Address),
    /// Notices about interfaces and addresses were lost.
    InterfacesUnknown,
    /// A route to this prefix was added, replaced or deleted.
    Route(IpNet),
    /// Any route may differ: a rule or nexthop object changed, or notices were lost.
    RoutesUnknown,
    /// A neighbour's entry changed. It is `None` if it was deleted or holds no MAC.
    Neighbour(Hop, Option<Entry>),
    /// Notices about neighbours were lost.
    NeighboursUnknown,
    /// A neighbour answered a probe. The answer to a unicast one may leave the MAC out.
    Answer(Hop, Option<Mac>),
    /// A neighbour announced its MAC unasked.
    Announcement(Hop, Mac),
}
