//! The real kernel: netlink for its tables, and raw sockets for ARP and neighbour discovery.

mod alternatives;
mod decode;
mod feed;
mod fib;
mod inbox;
mod ipsec;
mod netlink;
mod packets;
mod prober;
mod recent;
mod sysctl;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use clock::Instant;

use self::alternatives::Alternatives;
use self::decode::Rules;
pub(crate) use self::inbox::Inbox;
use self::ipsec::Ipsec;
use self::netlink::Netlink;
use self::prober::Prober;
use self::recent::{Answer, RecentAnswers};
use crate::kernel::{Address, Alternative, Entry, Hop, Kernel, Notice, Probe};
use crate::{Flow, IfIndex, Interface, Mac, Metrics, Reason, Route, Selector};

/// The usable addresses in the calling thread's network namespace, each with its interface. It
/// asks the kernel once, and follows nothing.
pub fn local_addresses() -> io::Result<Vec<(IpAddr, Interface)>> {
    let mut netlink = Netlink::open()?;
    let interfaces: HashMap<_, _> =
        netlink.interfaces()?.into_iter().map(|it| (it.index, it)).collect();
    let located =
        |address: Address| Some((address.net.addr(), interfaces.get(&address.interface)?.clone()));
    Ok(netlink.addresses()?.into_iter().filter_map(located).collect())
}

pub(crate) struct Linux {
    netlink: Netlink,
    /// There is none without `CAP_NET_RAW`.
    prober: Option<Prober>,
    /// There is none without `CAP_NET_ADMIN`.
    ipsec: Option<Ipsec>,
    /// What the policy rules look at, if that is known.
    rules: Option<Rules>,
    alternatives: Alternatives,
    recent: RecentAnswers,
}

impl Linux {
    pub(crate) fn open() -> io::Result<Self> {
        let prober = match Prober::open() {
            Ok(prober) => Some(prober),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            Err(error) => return Err(error),
        };
        Ok(Self {
            netlink: Netlink::open()?,
            prober,
            ipsec: Ipsec::open().ok(),
            rules: None,
            alternatives: Alternatives::default(),
            recent: RecentAnswers::default(),
        })
    }

    /// Forgets what a notice makes stale.
    fn note(&mut self, notice: &Notice) {
        self.recent.forget();
        match notice {
            Notice::RoutesUnknown => {
                self.rules = None;
                self.ipsec.iter_mut().for_each(|ipsec| ipsec.is_stale = true);
                self.alternatives.forget();
            }
            // These take IPv4 routes with them unannounced.
            Notice::Interface(_)
            | Notice::InterfaceGone(_)
            | Notice::AddressGone(_)
            | Notice::InterfacesUnknown => self.alternatives.forget(),
            Notice::Route(prefix) => self.alternatives.route_changed(*prefix),
            _ => {}
        }
    }

    /// Asks the kernel for a route, unless an answer of a moment ago must hold for this flow too.
    fn look_up(&mut self, flow: &Flow) -> Result<(Route, Metrics), Reason> {
        let now = Instant::on_host();
        let mut answer = self
            .recent
            .take(flow, now)
            .unwrap_or_else(|| Answer::new(*flow, self.netlink.route(flow), now));
        let is_apart = answer.flow != *flow
            && *answer.ports_matter.get_or_insert_with(|| self.ports_matter(flow));
        let route = if is_apart { self.netlink.route(flow) } else { answer.route };
        self.recent.keep(answer);
        route
    }

    fn rules(&mut self) -> Rules {
        self.rules = self.rules.or_else(|| self.netlink.rules().ok());
        self.rules.unwrap_or(Rules { see_ports: true, see_interfaces: true })
    }

    pub(crate) fn ipsec_selectors(&mut self) -> Option<&[Selector]> {
        self.ipsec.as_mut().map(Ipsec::selectors)
    }

    pub(crate) fn vrf(&mut self, interface: IfIndex) -> Option<IfIndex> {
        self.netlink.vrf(interface)
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let probers = self.prober.iter().flat_map(Prober::descriptors);
        probers.chain(self.ipsec.iter().map(Ipsec::as_fd)).chain([self.netlink.as_fd()])
    }
}

impl Kernel for Linux {
    fn interfaces(&mut self) -> io::Result<(Vec<Interface>, Vec<Address>)> {
        Ok((self.netlink.interfaces()?, self.netlink.addresses()?))
    }

    fn links(&mut self) -> io::Result<Vec<Interface>> {
        self.netlink.interfaces()
    }

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        self.route_with_metrics(flow).map(|(route, _)| route)
    }

    fn route_with_metrics(&mut self, flow: &Flow) -> Result<(Route, Metrics), Reason> {
        let route @ (Route { source, local, .. }, _) = self.look_up(flow)?;
        let selectors = self.ipsec_selectors().unwrap_or_default();
        if !local && selectors.iter().any(|it| it.covers(source, flow.remote.ip())) {
            return Err(Reason::Ipsec);
        }
        Ok(self.alternatives.steady(&mut self.netlink, flow, route))
    }

    fn alternatives(&mut self, flow: &Flow, routed: &Route) -> Vec<Alternative> {
        let mut routes = self.alternatives.list(&mut self.netlink, flow, routed);
        if flow.scope().is_some() || self.rules().see_interfaces {
            routes.retain(|it| it.route.interface == routed.interface);
        }
        routes
    }

    fn default_metrics(&mut self, on: &Interface, ip: IpAddr) -> Metrics {
        let (hop_limit, ecn) = (sysctl::hop_limit(ip, &on.name), sysctl::ecn());
        Metrics { hop_limit, ecn, ..self.netlink.gso_limits(on.index, ip) }
    }

    fn ports_matter(&mut self, flow: &Flow) -> bool {
        self.rules().see_ports || self.netlink.is_multipath(flow)
    }

    fn neighbour(&mut self, hop: Hop) -> Option<Entry> {
        self.netlink.neighbour(hop)
    }

    fn probe(
        &mut self,
        from: &Interface,
        source: IpAddr,
        target: IpAddr,
        at: Option<Mac>,
    ) -> Probe {
        let (sender, result) = match (&self.prober, packets::probe(from.mac, source, target, at)) {
            (Some(prober), Some(packet)) => (Probe::Own, prober.send(from.index, &packet)),
            _ => (Probe::Delegated, prober::prompt_kernel(from.index, target)),
        };
        if let Err(error) = result {
            log::debug!("cannot probe {target} on {}: {error}", from.name);
        }
        sender
    }

    fn announce(&mut self, from: &Interface, address: IpAddr) {
        let Some(prober) = &self.prober else { return };
        let router = sysctl::is_on(address, &from.name, "forwarding");
        let packet = packets::announcement(from.mac, address, router);
        if let Err(error) = prober.send(from.index, &packet) {
            log::debug!("cannot announce {address} on {}: {error}", from.name);
        }
    }

    fn accepts_redirects(&mut self, on: &Interface, remote: IpAddr) -> bool {
        let here = sysctl::is_on(remote, &on.name, "accept_redirects");
        let everywhere = || sysctl::is_on(remote, "all", "accept_redirects");
        match (remote, sysctl::is_on(remote, &on.name, "forwarding")) {
            (IpAddr::V4(_), true) => here && everywhere(),
            (IpAddr::V4(_), false) => here || everywhere(),
            (IpAddr::V6(_), forwarding) => here && !forwarding,
        }
    }
}
