//! The one way to a path, whatever prompted it: ask for the route, add the neighbour, compare.

use std::time::Duration;

use super::flows::Answer;
use super::gateways::{Selection, Sources};
use super::neighbours::{Liveness, Status};
use super::peers::{Absence, PeerKey};
use super::{Cache, QUESTION_COST};
use crate::kernel::{Hop, Kernel};
use crate::{
    Cause, Dst, Event, Explanation, Flow, FlowId, Interface, Mac, Medium, Metrics, Mtu, Path,
    Reason, Route,
};

/// An address that is away for less than this is taken to be on the move.
const GONE_AFTER: Duration = Duration::from_secs(10);
/// The loopback interface's MTU is one more than an IPv4 header can state.
const LARGEST_PACKET: Mtu = Mtu(65_535);

/// A path that lacks only the next hop's MAC.
struct Plan {
    dst: Dst,
    redirected: bool,
    /// With ARP off, the kernel sends to the interface's own MAC unless it has an entry.
    arp: bool,
}

pub(super) fn next_hop_of(dst: &Dst) -> Hop {
    Hop { interface: dst.interface, address: dst.next_hop }
}

impl<K: Kernel> Cache<K> {
    /// Asks the kernel about a canonical flow.
    pub(super) fn ask(&mut self, flow: &Flow) -> Answer {
        flow.check()?;
        self.spent += QUESTION_COST;
        let answer = self.kernel.route_with_metrics(flow);
        match flow.local {
            // Whatever the kernel says to these, it does not say why.
            Some(ip) if self.host.homes(ip, flow.scope()).next().is_none() => {
                Err(Reason::SourceNotLocal)
            }
            Some(ip) if ip.is_loopback() && !answer.is_ok_and(|(route, _)| route.local) => {
                Err(Reason::NoRoute)
            }
            _ => answer.map(|(route, metrics)| (route, self.metrics.share(metrics))),
        }
    }

    pub(super) fn join_peer(&mut self, id: FlowId, flow: &Flow) {
        let home = flow.local.and_then(|ip| self.host.homes(ip, flow.scope()).next());
        self.peers.join(PeerKey::of(flow), id, home, self.now);
    }

    /// Renews the routes of a peer's flows, with one answer for all if that is sound.
    pub(super) fn refresh_peer(&mut self, key: PeerKey) {
        self.follow_source(key);
        let Some(peer) = self.peers.table.get_mut(&key) else { return };
        let rebuild_all = peer.expire(self.now) | peer.host_changed;
        let sample = peer.flows.first().filter(|_| peer.flows.len() > 1);
        let sample = sample.and_then(|id| self.flows.get(*id)).map(|tracked| tracked.flow);
        let shared = sample.filter(|flow| !self.kernel.ports_matter(flow)).map(|it| self.ask(&it));
        self.spent += QUESTION_COST;
        for &id in self.peers.table.get(&key).into_iter().flat_map(|peer| &peer.flows) {
            let Some(tracked) = self.flows.get_mut(id) else { continue };
            if self.gateways.doubt(id) || rebuild_all || shared.is_none() || tracked.route != shared
            {
                tracked.route.clone_from(&shared);
                self.flows.enqueue(id);
            }
        }
        self.peers.refreshed(key, self.now);
    }

    /// Notices that a peer's local address has moved, or has left for good.
    fn follow_source(&mut self, key: PeerKey) {
        let (Some(address), Some(peer)) = (key.local, self.peers.table.get_mut(&key)) else {
            return;
        };
        // While the address is on two interfaces, the old one remains its home unless it is down.
        let is_down = |index| self.host.interfaces.get(&index).is_none_or(|it| !it.up);
        let homes = self.host.homes(address, key.scope);
        let home = homes.min_by_key(|it| (is_down(*it), Some(*it) != peer.home));
        match (home, peer.absence) {
            (Some(interface), absence) => {
                peer.absence = Absence::Present;
                let moved = peer.home.replace(interface).is_some_and(|old| old != interface);
                // An address that was away missed the announcement of any new MAC meanwhile.
                if moved || absence != Absence::Present {
                    self.announcements.start(Hop { interface, address }, self.now);
                }
                if moved {
                    peer.flows.iter().for_each(|id| self.flows.interrupt(*id, Cause::AddressMoved));
                }
            }
            (None, Absence::Present) => peer.absence = Absence::FinalAt(self.now + GONE_AFTER),
            (None, Absence::FinalAt(deadline)) if deadline <= self.now => {
                peer.absence = Absence::Reported;
                self.events.extend(peer.flows.iter().copied().map(Event::SourceGone));
            }
            (None, _) => {}
        }
    }

    /// Builds a flow's path anew. Returns the cause if the user should hear of it.
    pub(super) fn rebuild(&mut self, id: FlowId) -> Option<Cause> {
        let route = self.route_of(id)?.map(|(route, metrics)| (route, *metrics));
        let tracked = self.flows.get(id)?;
        let flow = tracked.flow;
        let selection = route.map(|(route, _)| self.select_gateway(id, &flow, route));
        let moved = self.move_to(id, &flow, selection.map(|it| it.route));
        let retuned = route.is_ok_and(|(_, metrics)| self.update_metrics(id, metrics));
        let cause = moved.or(retuned.then_some(Cause::Route));
        let selection = selection.ok();
        if cause.is_some() {
            let why = moved.map_or(Some(Explanation::Metrics), |_| selection?.why);
            self.flows.get_mut(id)?.why = why;
            self.gateways.path_changed(id);
        } else {
            let trial = selection.and_then(|it| self.trial_dst(&flow, it.trial?));
            self.gateways.set_trial(id, trial, self.path(id).dst());
        }
        cause
    }

    fn select_gateway(&mut self, id: FlowId, flow: &Flow, routed: Route) -> Selection {
        let Self { kernel, host, neighbours, now, .. } = self;
        let sources = Sources { kernel, host, neighbours, now: *now };
        let selection = self.gateways.select(id, flow, routed, sources);
        self.spent += usize::from(selection.asked) * QUESTION_COST;
        selection
    }

    fn trial_dst(&self, flow: &Flow, route: Route) -> Option<Dst> {
        let Plan { dst, arp, .. } = self.plan(flow, route).ok()?;
        let mac = self.neighbours.mac(next_hop_of(&dst));
        Some(Dst { next_hop_mac: mac.or((!arp).then_some(dst.source_mac))?, ..dst })
    }

    /// Gives a flow the path that this route leads to.
    fn move_to(&mut self, id: FlowId, flow: &Flow, route: Result<Route, Reason>) -> Option<Cause> {
        let old = self.path(id);
        let plan = route.and_then(|route| self.plan(flow, route));
        let status = self.use_neighbour(id, plan.as_ref().ok().map(|plan| &plan.dst));
        let redirect = plan.as_ref().ok().filter(|it| it.redirected).map(|it| next_hop_of(&it.dst));
        if redirect.is_some_and(|hop| self.neighbours.liveness(hop) == Liveness::Dead) {
            self.amend_peer(flow, |peer| peer.redirect = None);
            return None;
        }
        let redirected = redirect.is_some();
        let path = match (plan, status) {
            (Err(reason), _) => Path::Broken(reason),
            (Ok(Plan { dst, .. }), None) => Path::Ready(dst),
            (Ok(Plan { dst, .. }), Some(Status::At(next_hop_mac))) => {
                Path::Ready(Dst { next_hop_mac, ..dst })
            }
            (Ok(Plan { dst, arp: false, .. }), _) => {
                Path::Ready(Dst { next_hop_mac: dst.source_mac, ..dst })
            }
            (Ok(_), Some(Status::Silent)) => Path::Broken(Reason::NoAnswer),
            // The gateway that redirected us still forwards, so it serves until the new one answers.
            (Ok(_), _) if redirected && old.dst().is_some() => return None,
            (Ok(Plan { dst: Dst { interface, source, next_hop, .. }, .. }), _) => {
                Path::Resolving { interface, source, next_hop }
            }
        };
        self.flows.get_mut(id)?.update(path, redirected)
    }

    /// Gives a flow its route's metrics, over the defaults of the interface that it now uses.
    /// Returns whether a ready path had others.
    fn update_metrics(&mut self, id: FlowId, own: Metrics) -> bool {
        let Some(tracked) = self.flows.get_mut(id) else { return false };
        let (interface, source) = match tracked.path {
            Path::Ready(Dst { interface, source, .. })
            | Path::Resolving { interface, source, .. } => (interface, source),
            Path::Broken(_) => return false,
        };
        let new =
            own.or(self.defaults.get(interface, source, &mut self.kernel, &self.host, self.now));
        let differs = *tracked.metrics != new;
        if differs {
            tracked.metrics = self.metrics.share(new);
        }
        differs && tracked.path.dst().is_some()
    }

    /// A tracked flow's route, from the kernel if the cached one is in doubt.
    fn route_of(&mut self, id: FlowId) -> Option<Answer> {
        let mut flow = self.flows.get(id)?.flow;
        let key = PeerKey::of(&flow);
        if self.peers.table.get(&key)?.stale {
            self.refresh_peer(key);
        }
        let mut route = self.flows.get(id)?.route.clone().unwrap_or_else(|| self.ask(&flow));
        if let (None, &Ok((Route { source, .. }, _))) = (flow.local, &route) {
            // Like `connect`, keep the chosen source and ask again, since a rule may match it.
            self.peers.leave(key, id);
            flow.local = Some(source);
            self.join_peer(id, &flow);
            route = self.ask(&flow);
        }
        let tracked = self.flows.get_mut(id)?;
        tracked.flow = flow;
        tracked.route = Some(route.clone());
        Some(route)
    }

    fn plan(&self, flow: &Flow, route: Route) -> Result<Plan, Reason> {
        let interface = self.usable_interface(&route)?;
        let address = route.gateway.unwrap_or(flow.remote.ip());
        let routed = Hop { interface: route.interface, address };
        let peer = self.peers.table.get(&PeerKey::of(flow)).ok_or(Reason::Untracked)?;
        let redirect = peer.redirected(routed);
        let hop = redirect.unwrap_or(routed);
        let limits = [route.mtu, peer.learnt_mtu(hop), Some(LARGEST_PACKET)];
        let dst = Dst {
            interface: hop.interface,
            source: route.source,
            next_hop: hop.address,
            source_mac: interface.mac,
            next_hop_mac: Mac::default(),
            mtu: limits.into_iter().flatten().fold(interface.mtu, Mtu::min),
            local: route.local,
        };
        Ok(Plan { dst, redirected: redirect.is_some(), arp: interface.arp })
    }

    pub(super) fn usable_interface(&self, route: &Route) -> Result<&Interface, Reason> {
        let interface = self.host.interfaces.get(&route.interface).ok_or(Reason::LinkDown)?;
        match interface.medium {
            Medium::Other => Err(Reason::NotEthernet),
            _ if !interface.up => Err(Reason::LinkDown),
            Medium::Loopback if !route.local => Err(Reason::Unreachable),
            _ => Ok(interface),
        }
    }

    /// Makes the flow a user of the neighbour that `dst` needs, if any, and of no other.
    fn use_neighbour(&mut self, id: FlowId, dst: Option<&Dst>) -> Option<Status> {
        let hop = dst.filter(|dst| !dst.local).map(next_hop_of);
        let old = std::mem::replace(&mut self.flows.get_mut(id)?.hop, hop);
        if old != hop {
            if let Some(old) = old {
                self.neighbours.leave(old, id);
            }
            if self.neighbours.join(hop?, id, &mut self.kernel, self.now) {
                self.spent += 2 * QUESTION_COST;
                self.neighbours.expedite(hop?, &mut self.kernel, &self.host, self.now);
            }
            if self.flows.get(id)?.monitored {
                self.neighbours.monitor(hop?, id, self.now);
            }
        }
        Some(self.neighbours.status(hop?, id))
    }
}
