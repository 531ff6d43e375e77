//! Keeps a [`Failover`] for each flow in trouble, and feeds it the tables' offer and the probes' news.

use std::collections::BTreeMap;

use clock::Instant;

use super::failover::Failover;
use super::host::Host;
use super::neighbours::{Liveness, Neighbours};
use super::offer::{Offer, gateway_of};
use super::timers::Timers;
use crate::kernel::{Alternative, Hop, Kernel};
use crate::{Dst, Explanation, Flow, FlowId, Medium, Route, Trial};

/// The route that a flow takes, and the one that it tries meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub(super) route: Route,
    pub(super) trial: Option<Route>,
    /// Why `route` is new, unless the kernel's answer is.
    pub(super) why: Option<Explanation>,
    /// The kernel was asked for the alternatives.
    pub(super) asked: bool,
}

/// What a selection draws on.
pub(super) struct Sources<'a, K> {
    pub(super) kernel: &'a mut K,
    pub(super) host: &'a Host,
    pub(super) neighbours: &'a mut Neighbours,
    pub(super) now: Instant,
}

struct Record {
    failover: Failover,
    /// The kernel's alternatives, or `None` if it has to be asked.
    offered: Option<Vec<Alternative>>,
    /// The neighbours that count this flow among their watchers.
    watched: Vec<Hop>,
    /// The dst of the trial that is under way.
    trying: Option<Dst>,
}

#[derive(Default)]
pub(super) struct Gateways {
    table: BTreeMap<FlowId, Record>,
    pub(super) timers: Timers<FlowId>,
    /// The trials that the user has yet to hear of.
    trials: BTreeMap<FlowId, Trial>,
}

impl Gateways {
    /// The failover of a flow for which the kernel names `first`.
    pub(super) fn failover(&mut self, id: FlowId, flow: Flow, first: Hop) -> &mut Failover {
        &mut self.table.entry(id).or_insert_with(|| Record::new(flow, first)).failover
    }

    pub(super) fn avoided(&self, id: FlowId) -> Option<Hop> {
        self.table.get(&id)?.failover.avoided()
    }

    pub(super) fn trying(&self, id: FlowId) -> Option<Dst> {
        self.table.get(&id)?.trying
    }

    /// Takes in that the peer has answered. Returns whether the flow needs rebuilding.
    pub(super) fn confirmed(&mut self, id: FlowId, now: Instant) -> bool {
        let Some(record) = self.table.get_mut(&id) else { return false };
        let busy = record.failover.confirmed(now) || !record.watched.is_empty();
        if !busy && record.failover.is_idle() {
            self.table.remove(&id);
        }
        busy
    }

    /// Has the flow's alternatives asked for again. Returns whether it had any in hand.
    pub(super) fn doubt(&mut self, id: FlowId) -> bool {
        self.table.get_mut(&id).is_some_and(|record| record.offered.take().is_some())
    }

    pub(super) fn forget(&mut self, id: FlowId, neighbours: &mut Neighbours) {
        if let Some(record) = self.table.remove(&id) {
            record.watched.into_iter().for_each(|hop| neighbours.unwatch(hop, id));
            self.timers.cancel(id);
            self.trials.remove(&id);
        }
    }

    /// Picks the route for a flow to which the kernel gives `routed`.
    pub(super) fn select(
        &mut self,
        id: FlowId,
        flow: &Flow,
        routed: Route,
        sources: Sources<impl Kernel>,
    ) -> Selection {
        let Sources { kernel, host, neighbours, now } = sources;
        let mut selection = Selection { route: routed, trial: None, why: None, asked: false };
        let Some(first) = gateway_of(&routed) else {
            self.forget(id, neighbours);
            return selection;
        };
        if !self.table.contains_key(&id) && liveness(first, host, neighbours) != Liveness::Dead {
            return selection;
        }
        let record = self.table.entry(id).or_insert_with(|| Record::new(*flow, first));
        if record.failover.avoided().is_none() {
            record.failover.follow(first, |_| true);
        }
        if record.needs_all(host, neighbours) || record.failover.avoided().is_some() {
            selection.asked = record.offered.is_none();
            record.offered.get_or_insert_with(|| kernel.alternatives(flow, &routed));
        } else {
            record.offered = None;
        }
        let offer = Offer::new(routed, record.offered.as_deref().unwrap_or_default());

        record.failover.follow(first, |hop| offer.route_by(hop).is_some());
        for hop in record.of_interest(&offer, host, neighbours) {
            if !record.watched.contains(&hop) {
                neighbours.watch(hop, id, kernel, now);
                record.watched.push(hop);
            }
        }
        record.failover.decide(&offer.states(|hop| liveness(hop, host, neighbours)), now);
        let wanted = record.of_interest(&offer, host, neighbours);
        let unwanted = record.watched.extract_if(.., |hop| !wanted.contains(hop));
        unwanted.for_each(|hop| neighbours.unwatch(hop, id));
        match record.failover.deadline(now) {
            Some(at) => self.timers.set(id, at),
            None => self.timers.cancel(id),
        }

        selection.route = offer.route_by(record.failover.gateway()).unwrap_or(routed);
        selection.trial = record.failover.trial().and_then(|hop| offer.route_by(hop));
        selection.why = record.failover.news.take();
        selection
    }

    /// Notes the dst that a flow should try. One that ends a trial goes back to `own`.
    pub(super) fn set_trial(&mut self, id: FlowId, trial: Option<Dst>, own: Option<Dst>) {
        let Some(record) = self.table.get_mut(&id) else { return };
        if std::mem::replace(&mut record.trying, trial) != trial {
            let tentative = trial.is_some();
            self.trials.extend(trial.or(own).map(|dst| (id, Trial { flow: id, dst, tentative })));
        }
    }

    /// The user is about to hear of a new path, which ends any trial.
    pub(super) fn path_changed(&mut self, id: FlowId) {
        if let Some(record) = self.table.get_mut(&id) {
            record.failover.restart();
            record.trying = None;
            self.trials.remove(&id);
        }
    }

    pub(super) fn poll_trial(&mut self) -> Option<Trial> {
        self.trials.pop_first().map(|(_, trial)| trial)
    }
}

impl Record {
    fn new(flow: Flow, first: Hop) -> Self {
        let failover = Failover::new(flow, first);
        Self { failover, offered: None, watched: Vec::new(), trying: None }
    }

    /// Whether the flow is looking for another gateway.
    fn needs_all(&self, host: &Host, neighbours: &Neighbours) -> bool {
        self.failover.is_searching()
            || liveness(self.failover.gateway(), host, neighbours) == Liveness::Dead
    }

    /// The gateways to keep probing.
    fn of_interest(&self, offer: &Offer, host: &Host, neighbours: &Neighbours) -> Vec<Hop> {
        match self.failover.avoided() {
            _ if offer.gateways().len() == 1 => Vec::new(),
            _ if self.needs_all(host, neighbours) => offer.gateways().collect(),
            // A new flow can take the detour at once, since its gateway is known to answer.
            Some(avoided) => vec![avoided, self.failover.gateway()],
            None => Vec::new(),
        }
    }
}

fn liveness(hop: Hop, host: &Host, neighbours: &Neighbours) -> Liveness {
    match host.interfaces.get(&hop.interface) {
        Some(link) if link.medium == Medium::Other => Liveness::Unknown,
        Some(link) if link.up && !link.arp => Liveness::Alive,
        Some(link) if link.up => neighbours.liveness(hop),
        _ => Liveness::Dead,
    }
}
