//! Groups the flows that differ only in their ports, and says when to ask the kernel about each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use clock::Instant;
use ipnet::IpNet;

use super::icmp::{LearntMtu, Redirect};
use super::timers::Timers;
use crate::{Flow, FlowId, IfIndex};

/// Linux announces some changes before it makes them, such as the deletion of an IPv4 route.
/// So each question is repeated after this time, and then ever more rarely.
const FIRST_RECHECK: Duration = Duration::from_millis(2);
const RECHECK_GROWTH: u32 = 8;
/// The rechecks end at this pace, which finds what the kernel learns and never announces.
const SWEEP: Duration = Duration::from_secs(5);
/// Sweeps fall on multiples of this, so that many peers cost few wake-ups.
const SWEEP_GRAIN: Duration = Duration::from_secs(1);

/// A flow without its ports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerKey {
    remote: IpAddr,
    pub(super) local: Option<IpAddr>,
    pub(super) scope: Option<IfIndex>,
    tos: u8,
}

impl PeerKey {
    pub(super) fn of(flow: &Flow) -> Self {
        Self { remote: flow.remote.ip(), local: flow.local, scope: flow.scope(), tos: flow.tos }
    }
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) flows: BTreeSet<FlowId>,
    /// The interface on which the local address was last seen.
    pub(super) home: Option<IfIndex>,
    pub(super) absence: Absence,
    pub(super) redirect: Option<Redirect>,
    pub(super) mtu: Option<LearntMtu>,
    /// The flows' routes are in doubt.
    pub(super) stale: bool,
    /// The flows need rebuilding even if their routes hold.
    pub(super) host_changed: bool,
    recheck: Duration,
}

/// Whether the local address is off the host.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Absence {
    #[default]
    Present,
    FinalAt(Instant),
    Reported,
}

pub(super) struct Peers {
    pub(super) table: BTreeMap<PeerKey, Peer>,
    pub(super) timers: Timers<PeerKey>,
    pub(super) queue: VecDeque<PeerKey>,
    epoch: Instant,
}

impl Peers {
    pub(super) fn new(epoch: Instant) -> Self {
        Self { table: BTreeMap::new(), timers: Timers::default(), queue: VecDeque::new(), epoch }
    }

    /// Adds a flow. `home` is where its local address is now.
    pub(super) fn join(&mut self, key: PeerKey, flow: FlowId, home: Option<IfIndex>, now: Instant) {
        // A change may be half made just now, so a new peer is rechecked like any other.
        let recheck = FIRST_RECHECK * RECHECK_GROWTH;
        let peer = self.table.entry(key).or_insert_with(|| {
            self.timers.set(key, now + recheck);
            Peer { home, recheck: recheck * RECHECK_GROWTH, ..Peer::default() }
        });
        peer.flows.insert(flow);
    }

    pub(super) fn leave(&mut self, key: PeerKey, flow: FlowId) {
        let Some(peer) = self.table.get_mut(&key) else { return };
        peer.flows.remove(&flow);
        if peer.flows.is_empty() {
            self.table.remove(&key);
            self.timers.cancel(key);
        }
    }

    /// Doubts the route of each peer inside `prefix`.
    pub(super) fn doubt_prefix(&mut self, prefix: IpNet) {
        let first = PeerKey { remote: prefix.network(), local: None, scope: None, tos: 0 };
        let inside = self.table.range_mut(first..);
        for (key, peer) in inside.take_while(|(key, _)| prefix.contains(&key.remote)) {
            peer.doubt(*key, &mut self.queue);
        }
    }

    pub(super) fn doubt_all(&mut self, host_changed: bool) {
        for (key, peer) in &mut self.table {
            peer.host_changed |= host_changed;
            peer.doubt(*key, &mut self.queue);
        }
    }

    /// The next peer to ask about: those in doubt come before those that are merely due.
    pub(super) fn pop(&mut self, now: Instant) -> Option<PeerKey> {
        while let Some(key) = self.queue.pop_front() {
            if self.table.get(&key).is_some_and(|peer| peer.stale) {
                return Some(key);
            }
        }
        self.timers.pop_due(now)
    }

    /// Notes that the kernel has been asked, and plans the next question.
    pub(super) fn refreshed(&mut self, key: PeerKey, now: Instant) {
        let Some(peer) = self.table.get_mut(&key) else { return };
        let mut at = now + peer.recheck;
        if peer.recheck == SWEEP {
            let excess = (at - self.epoch).as_nanos() % SWEEP_GRAIN.as_nanos();
            at = at - Duration::from_nanos(excess as u64);
        }
        if let Absence::FinalAt(deadline) = peer.absence {
            at = at.min(deadline);
        }
        peer.recheck = SWEEP.min(peer.recheck * RECHECK_GROWTH);
        peer.stale = false;
        peer.host_changed = false;
        self.timers.set(key, at);
    }
}

impl Peer {
    fn doubt(&mut self, key: PeerKey, queue: &mut VecDeque<PeerKey>) {
        self.recheck = FIRST_RECHECK;
        if !std::mem::replace(&mut self.stale, true) {
            queue.push_back(key);
        }
    }
}
