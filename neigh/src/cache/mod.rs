//! The cache itself, which reads no clock and opens no socket.
//!
//! A notice only casts doubt. [`Cache::process`] then asks the kernel again, builds each doubted
//! path anew and compares it with the old one. All tables are ordered, so a run can be repeated.

#![forbid(unsafe_code)]

mod announcements;
mod carrier;
mod defaults;
mod failover;
mod flows;
mod gateways;
mod host;
mod icmp;
mod neighbours;
mod notices;
mod offer;
mod peers;
mod resolve;
mod search;
mod shared_metrics;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clock::Instant;

use self::announcements::Announcements;
use self::carrier::CarrierWatch;
use self::defaults::Defaults;
use self::flows::Flows;
use self::gateways::Gateways;
use self::host::Host;
use self::neighbours::Neighbours;
use self::offer::{Offer, gateway_of};
use self::peers::{PeerKey, Peers};
use self::shared_metrics::SharedMetrics;
use crate::flow::is_link_local;
use crate::kernel::Kernel;
use crate::{
    Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Medium, Metrics, Path,
    Reason, Route, Trial,
};

/// The work that one call of [`Cache::process`] may do, counted in flows rebuilt.
const BUDGET: usize = 1024;
/// What a question to the kernel or a probe counts as.
const QUESTION_COST: usize = 16;
/// Longer ones are cut to this, which keeps time arithmetic in range.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(10);

/// What is in doubt for every flow. It is spread once, however many notices raised it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Nothing,
    Routes,
    /// The interfaces or addresses, and with them the routes.
    Host,
}

/// The paths of a set of flows, kept true from a [`Kernel`]'s answers and notices.
///
/// Pass each notice to [`notify`](Self::notify), call [`process`](Self::process) at
/// [`poll_timeout`](Self::poll_timeout), and after it drain [`poll_event`](Self::poll_event).
pub struct Cache<K> {
    kernel: K,
    host: Host,
    flows: Flows,
    peers: Peers,
    neighbours: Neighbours,
    gateways: Gateways,
    announcements: Announcements,
    defaults: Defaults,
    metrics: SharedMetrics,
    doubt: Doubt,
    members_changed: bool,
    reload_at: Option<Instant>,
    /// The interfaces that have lately gone down under a flow.
    carriers: BTreeMap<IfIndex, CarrierWatch>,
    /// Events other than changes of path.
    events: VecDeque<Event>,
    /// The latest time that we were told.
    now: Instant,
    /// How much of [`BUDGET`] is used.
    spent: usize,
}

impl<K: Kernel> Cache<K> {
    /// Makes an empty cache, and reads the host's interfaces.
    pub fn new(kernel: K, now: Instant) -> io::Result<Self> {
        let mut cache = Self {
            kernel,
            host: Host::default(),
            flows: Flows::default(),
            peers: Peers::new(now),
            neighbours: Neighbours::default(),
            gateways: Gateways::default(),
            announcements: Announcements::default(),
            defaults: Defaults::default(),
            metrics: SharedMetrics::default(),
            doubt: Doubt::Nothing,
            members_changed: false,
            reload_at: None,
            carriers: BTreeMap::new(),
            events: VecDeque::new(),
            now,
            spent: 0,
        };
        cache.reload()?;
        cache.doubt = Doubt::Nothing;
        cache.members_changed = false;
        Ok(cache)
    }

    /// The kernel that the cache was made with.
    pub fn kernel(&self) -> &K {
        &self.kernel
    }

    /// The kernel that the cache was made with.
    pub fn kernel_mut(&mut self) -> &mut K {
        &mut self.kernel
    }

    /// Starts to follow a flow. Its first [`path`](Self::path) is there at once, with no event.
    pub fn track(&mut self, flow: Flow, now: Instant) -> FlowId {
        self.now = now;
        self.renew_defaults(defaults::FRESH);
        let flow = flow.canonical();
        let id = self.flows.insert(flow, self.metrics.share(Metrics::default()));
        self.join_peer(id, &flow);
        self.rebuild(id);
        id
    }

    /// Stops following a flow, and drops its pending events.
    pub fn untrack(&mut self, id: FlowId) {
        let Some(tracked) = self.flows.remove(id) else { return };
        self.peers.leave(PeerKey::of(&tracked.flow), id);
        self.gateways.forget(id, &mut self.neighbours);
        if let Some(hop) = tracked.hop {
            self.neighbours.leave(hop, id);
        }
    }

    /// A flow's path, as of the last [`process`](Self::process).
    pub fn path(&self, id: FlowId) -> Path {
        self.flows.get(id).map_or(Path::Broken(Reason::Untracked), |tracked| tracked.path)
    }

    /// The metrics that go with a flow's [`path`](Self::path). A change in them raises the same
    /// event. One that Linux does not announce, as to a sysctl, is found within five seconds.
    pub fn metrics(&self, id: FlowId) -> Metrics {
        self.flows.get(id).map(|tracked| *tracked.metrics).unwrap_or_default()
    }

    /// Asks for a flow's route and source address once. It tracks nothing and sends nothing.
    pub fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        let flow = flow.canonical();
        let (mut route, _) = self.ask(&flow)?;
        if flow.local.is_none() {
            (route, _) = self.ask(&Flow { local: Some(route.source), ..flow })?;
        }
        self.usable_interface(&route)?;
        Ok(route)
    }

    /// Says that a flow's frames may not be arriving: it retransmits, or its peer's frames come
    /// from a new MAC.
    ///
    /// The link is asked for the next hop at once, or within 40 ms if it has just been asked. Only
    /// the answer changes anything, and an administrator's entry is not questioned.
    pub fn suspect(&mut self, id: FlowId, now: Instant) {
        self.now = now;
        if let Some(hop) = self.flows.get(id).and_then(|tracked| tracked.hop) {
            self.neighbours.doubt(hop, now);
            self.neighbours.expedite(hop, &mut self.kernel, &self.host, now);
        }
    }

    /// Takes in what a flow's transport knows. A user of this must heed
    /// [`poll_trial`](Self::poll_trial).
    ///
    /// A stall has the next hop probed at once. The flow leaves a gateway that ignores the probes
    /// if another answers, and one that answers them only if trials show that it is to blame.
    pub fn feedback(&mut self, id: FlowId, feedback: Feedback, now: Instant) {
        self.now = now;
        let Some(tracked) = self.flows.get(id) else { return };
        let Some(hop) = tracked.hop else { return };
        let decide = match feedback {
            Feedback::Suspect => return self.suspect(id, now),
            Feedback::Stalled { round_trip } => {
                let round_trip = round_trip.min(LONGEST_ROUND_TRIP);
                self.neighbours.stalled(hop, round_trip, now);
                self.neighbours.expedite(hop, &mut self.kernel, &self.host, now);
                let first = tracked.routed().as_ref().and_then(gateway_of);
                first.is_some_and(|first| {
                    self.gateways.failover(id, tracked.flow, first).stalled(round_trip, now)
                })
            }
            Feedback::Confirmed => {
                if self.gateways.trying(id).is_none() {
                    self.neighbours.forwarded(hop);
                }
                self.gateways.confirmed(id, now)
            }
        };
        if decide {
            self.flows.enqueue(id);
        }
    }

    /// Has a flow's next hop checked twice a second, for a user who has no traffic to judge it by.
    pub fn monitor(&mut self, id: FlowId, now: Instant) {
        self.now = now;
        let Some(tracked) = self.flows.get_mut(id) else { return };
        tracked.monitored = true;
        if let Some(hop) = tracked.hop {
            self.neighbours.monitor(hop, id, now);
        }
    }

    /// Whether the tables offer a flow a gateway besides the kernel's choice.
    pub fn has_other_gateways(&mut self, id: FlowId) -> bool {
        let Some(tracked) = self.flows.get(id) else { return false };
        let Some(routed) = tracked.routed() else { return false };
        let alternatives = self.kernel.alternatives(&tracked.flow, &routed);
        routed.gateway.is_some() && Offer::new(routed, &alternatives).gateways().len() > 1
    }

    /// Says in full why a flow's latest [`Event::Changed`] came, given that event's cause.
    pub fn explain(&self, id: FlowId, cause: Cause) -> Explanation {
        let why = self.flows.get(id).and_then(|tracked| tracked.why);
        why.filter(|_| cause == Cause::Route).unwrap_or(Explanation::Plain(cause))
    }

    /// The interface that holds `address`, if that is ours and flows can use it. The interface
    /// need not be up. The port is ignored, and a link-local address needs its scope id.
    pub fn serves(&self, address: SocketAddr) -> Result<&Interface, Reason> {
        let flow = Flow::to(address).canonical();
        let (ip, scope) = (flow.remote.ip(), flow.scope());
        if is_link_local(ip) && scope.is_none() {
            return Err(Reason::NoScope);
        }
        let homes = self.host.homes(ip, scope).filter_map(|index| self.interface(index));
        match homes.min_by_key(|interface| interface.medium == Medium::Other) {
            Some(interface) if interface.medium == Medium::Other => Err(Reason::NotEthernet),
            Some(interface) => Ok(interface),
            None => Err(Reason::SourceNotLocal),
        }
    }

    /// The usable addresses of an interface.
    pub fn addresses_on(&self, index: IfIndex) -> impl Iterator<Item = IpAddr> {
        self.host.addresses_on(index)
    }

    /// An interface, by its number.
    pub fn interface(&self, index: IfIndex) -> Option<&Interface> {
        self.host.interfaces.get(&index)
    }

    /// All interfaces, in order of number.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.host.interfaces.values()
    }

    /// The members of bonds and bridges, whose frames a packet socket sees again on the master.
    pub fn members(&self) -> impl Iterator<Item = IfIndex> {
        self.interfaces().filter(|it| it.master.is_some()).map(|it| it.index)
    }

    /// Does a bounded share of the work that is due.
    pub fn process(&mut self, now: Instant) {
        self.now = now;
        self.spent = 0;
        if self.reload_at.is_some_and(|at| at <= now) {
            self.reload_or_retry();
        }
        self.look_for_carriers();
        if std::mem::take(&mut self.members_changed) {
            self.events.push_back(Event::Interfaces);
        }
        match std::mem::replace(&mut self.doubt, Doubt::Nothing) {
            Doubt::Nothing => {}
            doubt => self.peers.doubt_all(doubt == Doubt::Host),
        }
        // Probes get half of the budget at most, so that dead neighbours delay no live one.
        while self.spent < BUDGET / 2
            && (self.announcements.step(&mut self.kernel, &self.host, now)
                || self.neighbours.step(&mut self.kernel, &self.host, now))
        {
            self.spent += QUESTION_COST;
        }
        while let Some((hop, gap)) = self.neighbours.changed.pop_first() {
            self.neighbours.users(hop).for_each(|id| match gap {
                Some(cause) => self.flows.interrupt(id, cause),
                None => self.flows.enqueue(id),
            });
            self.neighbours.watchers(hop).for_each(|id| self.flows.enqueue(id));
        }
        while let Some(id) = self.gateways.timers.pop_due(now) {
            self.flows.enqueue(id);
        }
        while self.spent < BUDGET {
            self.spent += 1;
            if let Some(id) = self.flows.dequeue() {
                if let Some(cause) = self.rebuild(id) {
                    self.flows.report(id, cause);
                }
            } else if let Some(key) = self.peers.pop(now) {
                self.refresh_peer(key);
            } else {
                break;
            }
        }
        // Reading them may have to wait for the kernel, which must not hold up a change of path.
        if !self.flows.has_news() && !self.flows.is_empty() {
            self.renew_defaults(defaults::STALE);
        }
    }

    fn renew_defaults(&mut self, age: Duration) {
        for interface in self.defaults.renew(age, &mut self.kernel, &self.host, self.now) {
            for id in self.flows.sending(|dst| dst.interface == interface) {
                self.flows.enqueue(id);
            }
        }
    }

    /// When [`process`](Self::process) is next needed. While work remains, that is the latest time
    /// passed in. Any call that takes `&mut self` may bring it forward.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let busy = self.doubt != Doubt::Nothing
            || self.members_changed
            || self.flows.has_queue()
            || !self.peers.queue.is_empty()
            || !self.neighbours.changed.is_empty()
            || !self.neighbours.unread.is_empty();
        let deadlines = [
            busy.then_some(self.now),
            self.reload_at,
            self.carriers.values().map(|watch| watch.next_look).min(),
            self.peers.timers.next(),
            self.neighbours.timers.next(),
            self.gateways.timers.next(),
            self.announcements.timers.next(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// The next event. Only [`process`](Self::process) makes them.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.flows.poll_change().or_else(|| {
            std::iter::from_fn(|| self.events.pop_front()).find(
                |event| !matches!(event, Event::SourceGone(id) if self.flows.get(*id).is_none()),
            )
        })
    }

    /// The next trial. Only [`process`](Self::process) makes them. Drain the events first.
    pub fn poll_trial(&mut self) -> Option<Trial> {
        self.gateways.poll_trial()
    }
}
