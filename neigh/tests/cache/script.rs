//! A fake kernel with one interface and one route, and a cache on it in virtual time.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use clock::Instant;
use uwarp_neigh::kernel::{Address, Alternative, Entry, Hop, IpNet, Kernel, Notice, Probe, Trust};
use uwarp_neigh::{
    Cache, Cause, Dst, Event, Flow, FlowId, IfIndex, Interface, Mac, Mtu, Path, Reason, Route,
};

pub(crate) const ETH: IfIndex = IfIndex(2);
pub(crate) const OURS: IpAddr = on_link(1);
pub(crate) const GATEWAY: IpAddr = on_link(2);
pub(crate) const REMOTE: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7));
/// The dst of a flow to [`REMOTE`] at the start of each script.
pub(crate) const DST: Dst = Dst {
    interface: ETH,
    source: OURS,
    next_hop: GATEWAY,
    source_mac: mac(1),
    next_hop_mac: mac(2),
    mtu: Mtu(1500),
    local: false,
};

pub(crate) const fn on_link(host: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, host))
}

pub(crate) const fn mac(last: u8) -> Mac {
    Mac([2, 0, 0, 0, 0, last])
}

pub(crate) fn hop(address: IpAddr) -> Hop {
    Hop { interface: ETH, address }
}

pub(crate) fn ethernet(index: IfIndex) -> Interface {
    Interface::ethernet(index, &format!("eth{}", index.0), mac(1), Mtu(1500))
}

pub(crate) fn our_address(interface: IfIndex) -> Address {
    Address { interface, net: IpNet::new(OURS, 24).unwrap() }
}

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn changed(flow: FlowId, dst: Dst, cause: Cause) -> Event {
    Event::Changed { flow, path: Path::Ready(dst), cause }
}

pub(crate) fn lost(flow: FlowId, reason: Reason) -> Event {
    Event::Changed { flow, path: Path::Broken(reason), cause: Cause::Lost }
}

#[derive(Default)]
pub(crate) struct Fake {
    /// With none, a listing fails.
    pub(crate) interfaces: Option<Vec<Interface>>,
    pub(crate) gateway: Option<IpAddr>,
    /// The gateways on offer, with their metrics.
    pub(crate) offered: Vec<(IpAddr, u32)>,
    pub(crate) route_mtu: Option<Mtu>,
    pub(crate) entries: BTreeMap<IpAddr, Entry>,
    /// The hosts that answer probes.
    pub(crate) alive: BTreeMap<IpAddr, Mac>,
    pub(crate) questions: usize,
    pub(crate) probes: Vec<(IpAddr, Option<Mac>)>,
    pub(crate) announced: Vec<(IfIndex, Mac, IpAddr)>,
    answers: Vec<Notice>,
}

impl Kernel for Fake {
    fn interfaces(&mut self) -> io::Result<(Vec<Interface>, Vec<Address>)> {
        Ok((self.interfaces.clone().ok_or(io::ErrorKind::Interrupted)?, vec![our_address(ETH)]))
    }

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        self.questions += 1;
        let direct = our_address(ETH).net.contains(&flow.remote.ip());
        let gateway = if direct { None } else { Some(self.gateway.ok_or(Reason::NoRoute)?) };
        let source = flow.local.unwrap_or(OURS);
        Ok(Route { interface: ETH, source, gateway, mtu: self.route_mtu, local: false })
    }

    fn alternatives(&mut self, _: &Flow, routed: &Route) -> Vec<Alternative> {
        let through = |gateway| Route { gateway: Some(gateway), ..*routed };
        self.offered
            .iter()
            .map(|&(it, metric)| Alternative { route: through(it), metric })
            .collect()
    }

    fn ports_matter(&mut self, _: &Flow) -> bool {
        false
    }

    fn neighbour(&mut self, hop: Hop) -> Option<Entry> {
        self.entries.get(&hop.address).copied()
    }

    fn probe(&mut self, _: &Interface, _: IpAddr, target: IpAddr, at: Option<Mac>) -> Probe {
        self.probes.push((target, at));
        let reached = self.alive.get(&target).filter(|mac| at.is_none_or(|at| at == **mac));
        self.answers.extend(reached.map(|mac| Notice::Answer(hop(target), Some(*mac))));
        Probe::Own
    }

    fn announce(&mut self, from: &Interface, address: IpAddr) {
        self.announced.push((from.index, from.mac, address));
    }

    fn accepts_redirects(&mut self, _: &Interface, _: IpAddr) -> bool {
        true
    }
}

pub(crate) struct Script {
    pub(crate) cache: Cache<Fake>,
    pub(crate) now: Instant,
}

impl Script {
    /// Starts with one flow to [`REMOTE`], whose gateway the kernel knows.
    pub(crate) fn new() -> (Self, FlowId) {
        let fake = Fake {
            interfaces: Some(vec![ethernet(ETH)]),
            gateway: Some(GATEWAY),
            entries: [(GATEWAY, Entry { mac: mac(2), trust: Trust::Reachable })].into(),
            alive: [(GATEWAY, mac(2)), (on_link(3), mac(3))].into(),
            ..Fake::default()
        };
        let now = Instant::now();
        let mut script = Self { cache: Cache::new(fake, now).unwrap(), now };
        let id = script.track(REMOTE);
        assert_eq!(script.cache.path(id), Path::Ready(DST));
        (script, id)
    }

    pub(crate) fn kernel(&mut self) -> &mut Fake {
        self.cache.kernel_mut()
    }

    pub(crate) fn track(&mut self, remote: IpAddr) -> FlowId {
        self.cache.track(Flow::to((remote, 7471).into()), self.now)
    }

    /// Delivers a notice, and returns the events that follow with no time passing.
    pub(crate) fn notify(&mut self, notice: Notice) -> Vec<Event> {
        if let Notice::Interface(new) = &notice {
            let listed = self.kernel().interfaces.iter_mut().flatten();
            listed.filter(|old| old.index == new.index).for_each(|old| *old = new.clone());
        }
        self.cache.notify(notice, self.now);
        self.wait(Duration::ZERO)
    }

    pub(crate) fn suspect(&mut self, id: FlowId) -> Vec<Event> {
        self.cache.suspect(id, self.now);
        self.wait(Duration::ZERO)
    }

    /// Lets time pass, calling the cache only when it asks to be called.
    pub(crate) fn wait(&mut self, time: Duration) -> Vec<Event> {
        let (end, mut events) = (self.now + time, Vec::new());
        loop {
            for answer in std::mem::take(&mut self.kernel().answers) {
                self.cache.notify(answer, self.now);
            }
            let Some(at) = self.cache.poll_timeout().filter(|at| *at <= end) else { break };
            self.now = self.now.max(at);
            self.cache.process(self.now);
            events.extend(std::iter::from_fn(|| self.cache.poll_event()));
        }
        self.now = end;
        events
    }
}
