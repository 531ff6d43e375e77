//! Finds the MAC of each next hop in use, and keeps it true.
//!
//! The kernel's table is one source and our own probes are another. The newer word wins, except
//! that an administrator's entry always does. We never write to the kernel's table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clock::Instant;

use super::host::Host;
use super::search::Search;
use super::timers::Timers;
use crate::kernel::{Entry, Hop, Kernel, Probe, Trust};
use crate::{Cause, FlowId, IfIndex, Mac};

/// How long a confirmed MAC goes unquestioned, and how long an unused one is kept.
const FRESH_FOR: Duration = Duration::from_secs(20);
/// The same for a neighbour that is monitored, or a gateway that a flow may want to move to.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// The pause once the neighbour counts as silent.
const SILENT_PAUSE: Duration = Duration::from_secs(1);
/// A neighbour that we have lost is sought harder for this long, since connections wait for it.
const LOST_FOR: Duration = Duration::from_secs(70);
/// The pause in that time. It grows with the table, to keep all our probes near 1,000 a second.
const LOST_PAUSE: Duration = Duration::from_millis(40);
/// A neighbour that ignores probes for this long is silent. The kernel waits as long.
const PATIENCE: Duration = Duration::from_secs(3);
/// Doubt alone prompts no more than one probe in this time.
const DOUBT_PAUSE: Duration = Duration::from_millis(40);
/// Stalls prompt searches at that pace too, but may run so far ahead of it.
const STALL_BURST: Duration = Duration::from_millis(200);
/// A neighbour that has answered before is dead after this silence, though no flow has stalled.
const DEAD_AFTER: Duration = Duration::from_secs(1);
/// The same for one that has never answered, or that no flow would have to leave.
const ABSENT_AFTER: Duration = Duration::from_millis(250);

/// What a flow can know of its next hop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    At(Mac),
    Resolving,
    Silent,
}

/// Whether a neighbour answers probes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Liveness {
    #[default]
    Unknown,
    Alive,
    Dead,
}

#[derive(Default)]
struct Neighbour {
    mac: Option<Mac>,
    /// When it last stopped answering, until it answers again.
    lost_at: Option<Instant>,
    /// The kernel's last word, by which its news is told from its repetitions.
    entry: Option<Entry>,
    search: Option<Search>,
    liveness: Liveness,
    last_doubt: Option<Instant>,
    /// When the searches that stalls have prompted would end, at one for each [`DOUBT_PAUSE`].
    stalls_paced_to: Option<Instant>,
    /// The flows through this neighbour.
    users: BTreeSet<FlowId>,
    /// The users that have waited out a search. A newcomer gets a wait of its own.
    disappointed: BTreeSet<FlowId>,
    /// The flows that need to know its liveness.
    watchers: BTreeSet<FlowId>,
    /// The users that have no traffic to judge it by.
    monitors: BTreeSet<FlowId>,
}

impl Neighbour {
    fn is_fixed(&self) -> bool {
        self.entry.is_some_and(|entry| entry.trust == Trust::Fixed)
    }

    fn is_wanted(&self) -> bool {
        !self.users.is_empty() || !self.watchers.is_empty()
    }

    /// Turns the search to the whole link, and returns when the next probe may go.
    fn doubt(&mut self, now: Instant) -> Instant {
        self.search.get_or_insert(Search::routine(now)).doubt();
        let at = match self.last_doubt {
            Some(last) if last > now => last,
            Some(last) => now.max(last + DOUBT_PAUSE),
            None => now,
        };
        *self.last_doubt.insert(at)
    }
}

#[derive(Default)]
pub(super) struct Neighbours {
    table: BTreeMap<Hop, Neighbour>,
    pub(super) timers: Timers<Hop>,
    /// Neighbours whose kernel entry may have changed unseen.
    pub(super) unread: BTreeSet<Hop>,
    /// Neighbours whose flows need to look again, with a cause if users must resend regardless.
    pub(super) changed: BTreeMap<Hop, Option<Cause>>,
}

impl Neighbours {
    /// Adds a user. Returns whether it is the only one, and so may have made a probe due.
    pub(super) fn join(
        &mut self,
        hop: Hop,
        flow: FlowId,
        kernel: &mut impl Kernel,
        now: Instant,
    ) -> bool {
        let known = self.table.contains_key(&hop);
        let neighbour = self.find(hop, kernel, now);
        neighbour.users.insert(flow);
        let alone = neighbour.users.len() == 1;
        if known && neighbour.mac.is_none() {
            if neighbour.disappointed.len() + 1 == neighbour.users.len() {
                neighbour.search = None;
            }
            self.doubt(hop, now);
        }
        alone
    }

    /// A neighbour's record, which starts from the kernel's entry.
    fn find(&mut self, hop: Hop, kernel: &mut impl Kernel, now: Instant) -> &mut Neighbour {
        self.table.entry(hop).or_insert_with(|| {
            let entry = kernel.neighbour(hop);
            let mut new = Neighbour { entry, mac: entry.map(|it| it.mac), ..Neighbour::default() };
            if entry.is_some_and(|entry| entry.trust != Trust::Stale) {
                new.liveness = Liveness::Alive;
                self.timers.set(hop, now + FRESH_FOR);
            } else {
                self.timers.set(hop, new.doubt(now));
            }
            new
        })
    }

    /// Keeps probing a gateway for a flow that may move to it, or back to it.
    pub(super) fn watch(&mut self, hop: Hop, flow: FlowId, kernel: &mut impl Kernel, now: Instant) {
        let neighbour = self.find(hop, kernel, now);
        neighbour.watchers.insert(flow);
        if neighbour.watchers.len() == 1 && neighbour.search.is_none() && !neighbour.is_fixed() {
            // Its last answer may be 20 s old, and whatever hit one gateway may have hit this one.
            neighbour.liveness = Liveness::Unknown;
            self.timers.set(hop, now);
        }
    }

    /// Keeps probing a neighbour for one of its users.
    pub(super) fn monitor(&mut self, hop: Hop, flow: FlowId, now: Instant) {
        if let Some(neighbour) = self.table.get_mut(&hop) {
            neighbour.monitors.insert(flow);
            self.timers.hasten(hop, now + WATCH_INTERVAL);
        }
    }

    pub(super) fn unwatch(&mut self, hop: Hop, flow: FlowId) {
        if let Some(neighbour) = self.table.get_mut(&hop) {
            neighbour.watchers.remove(&flow);
        }
    }

    pub(super) fn liveness(&self, hop: Hop) -> Liveness {
        self.table.get(&hop).map_or(Liveness::Unknown, |neighbour| neighbour.liveness)
    }

    pub(super) fn mac(&self, hop: Hop) -> Option<Mac> {
        self.table.get(&hop)?.mac
    }

    /// Removes a user. The entry stays until its timer, for the next connection's sake.
    pub(super) fn leave(&mut self, hop: Hop, flow: FlowId) {
        if let Some(neighbour) = self.table.get_mut(&hop) {
            neighbour.users.remove(&flow);
            neighbour.monitors.remove(&flow);
            neighbour.disappointed.remove(&flow);
        }
    }

    pub(super) fn status(&self, hop: Hop, flow: FlowId) -> Status {
        match self.table.get(&hop) {
            Some(Neighbour { mac: Some(mac), .. }) => Status::At(*mac),
            Some(neighbour) if neighbour.disappointed.contains(&flow) => Status::Silent,
            _ => Status::Resolving,
        }
    }

    pub(super) fn users(&self, hop: Hop) -> impl Iterator<Item = FlowId> {
        self.table.get(&hop).into_iter().flat_map(|neighbour| neighbour.users.iter().copied())
    }

    pub(super) fn watchers(&self, hop: Hop) -> impl Iterator<Item = FlowId> {
        self.table.get(&hop).into_iter().flat_map(|neighbour| neighbour.watchers.iter().copied())
    }

    /// Has the whole link asked for this neighbour, soon. Its MAC stays in use meanwhile.
    pub(super) fn doubt(&mut self, hop: Hop, now: Instant) {
        if let Some(neighbour) = self.table.get_mut(&hop).filter(|it| !it.is_fixed()) {
            self.timers.hasten(hop, neighbour.doubt(now));
        }
    }

    /// A flow through this neighbour has stalled: finds out quickly whether it is still there.
    pub(super) fn stalled(&mut self, hop: Hop, round_trip: Duration, now: Instant) {
        let Some(neighbour) = self.table.get_mut(&hop).filter(|it| !it.is_fixed()) else { return };
        let paced = neighbour.stalls_paced_to.map_or(now, |at| at.max(now));
        if neighbour.search.is_none() {
            neighbour.stalls_paced_to = Some(paced + DOUBT_PAUSE);
        }
        if neighbour.search.get_or_insert(Search::routine(now)).urge(round_trip) {
            self.timers.hasten(hop, now + (paced - now).saturating_sub(STALL_BURST));
        }
    }

    /// A flow's frames have got through this neighbour.
    pub(super) fn forwarded(&mut self, hop: Hop) {
        if let Some(search) = self.table.get_mut(&hop).and_then(|it| it.search.as_mut()) {
            search.relax();
        }
    }

    /// The link is back, and may lead somewhere else: every search starts anew.
    pub(super) fn link_restored(&mut self, interface: IfIndex, now: Instant) {
        for (hop, neighbour) in &mut self.table {
            if hop.interface == interface && !neighbour.is_fixed() {
                neighbour.search.insert(Search::routine(now)).doubt();
                neighbour.liveness = Liveness::Unknown;
                self.timers.set(*hop, now);
            }
        }
    }

    pub(super) fn reread_all(&mut self) {
        self.unread.extend(self.table.keys());
    }

    /// Takes in the kernel's entry.
    pub(super) fn entry_changed(&mut self, hop: Hop, entry: Option<Entry>, now: Instant) {
        let Some(neighbour) = self.table.get_mut(&hop) else { return };
        let old = std::mem::replace(&mut neighbour.entry, entry);
        let Some(entry) = entry else {
            if old.is_some() {
                // This is news and no mere doubt, so an earlier doubt must not hold the probe back.
                neighbour.last_doubt = None;
                self.doubt(hop, now);
            }
            return;
        };
        let news = old.is_none_or(|old| old.mac != entry.mac);
        let newly_reachable = entry.trust == Trust::Reachable && old != Some(entry);
        let agrees = neighbour.mac.is_none_or(|mac| mac == entry.mac);
        if news || entry.trust == Trust::Fixed || (newly_reachable && agrees) {
            self.confirm(hop, entry.mac, now);
        } else if newly_reachable {
            // The kernel vouches for a MAC that our own probe replaced. Let the neighbour say.
            self.doubt(hop, now);
        }
    }

    /// Takes in an answer. Only the first counts, or two NICs of one host would take turns.
    pub(super) fn answered(&mut self, hop: Hop, mac: Option<Mac>, now: Instant) {
        let Some(neighbour) = self.table.get(&hop) else { return };
        let Some(search) = &neighbour.search else { return };
        if let Some(mac) = mac.or(neighbour.mac.filter(|_| search.has_unicast())) {
            self.confirm(hop, mac, now);
        }
    }

    pub(super) fn announced(&mut self, hop: Hop, mac: Mac, now: Instant) {
        if self.table.get(&hop).is_some_and(|neighbour| !neighbour.is_fixed()) {
            self.confirm(hop, mac, now);
        }
    }

    fn confirm(&mut self, hop: Hop, mac: Mac, now: Instant) {
        let Some(neighbour) = self.table.get_mut(&hop) else { return };
        let search = neighbour.search.take();
        if neighbour.mac.replace(mac) != Some(mac) {
            self.changed.insert(hop, None);
        } else if search.is_some_and(|search| search.spans_a_gap(now)) {
            self.changed.insert(hop, Some(Cause::Restored));
        }
        let revived =
            std::mem::replace(&mut neighbour.liveness, Liveness::Alive) != Liveness::Alive;
        if revived && !neighbour.watchers.is_empty() {
            self.changed.entry(hop).or_default();
        }
        neighbour.lost_at = None;
        neighbour.disappointed.clear();
        let watched = !neighbour.watchers.is_empty() || !neighbour.monitors.is_empty();
        self.timers.set(hop, now + if watched { WATCH_INTERVAL } else { FRESH_FOR });
    }

    /// Handles one due timer or unread entry. Returns whether there was one.
    pub(super) fn step(&mut self, kernel: &mut impl Kernel, host: &Host, now: Instant) -> bool {
        if let Some(hop) = self.timers.pop_due(now) {
            self.probe(hop, kernel, host, now);
        } else if let Some(hop) = self.unread.pop_first() {
            self.entry_changed(hop, kernel.neighbour(hop), now);
        } else {
            return false;
        }
        true
    }

    /// Sends this neighbour's probe if it is due, ahead of all other work.
    pub(super) fn expedite(
        &mut self,
        hop: Hop,
        kernel: &mut impl Kernel,
        host: &Host,
        now: Instant,
    ) {
        if self.timers.is_due(hop, now) {
            self.probe(hop, kernel, host, now);
        }
    }

    fn probe(&mut self, hop: Hop, kernel: &mut impl Kernel, host: &Host, now: Instant) {
        let lost_pause =
            Duration::from_millis(self.table.len() as u64).clamp(LOST_PAUSE, SILENT_PAUSE);
        let Some(neighbour) = self.table.get_mut(&hop).filter(|it| it.is_wanted()) else {
            self.table.remove(&hop);
            return self.timers.cancel(hop);
        };
        let interface = host.interfaces.get(&hop.interface);
        let Some(interface) = interface.filter(|it| it.arp && !neighbour.is_fixed()) else {
            neighbour.search = None;
            return self.timers.set(hop, now + FRESH_FOR);
        };
        let search = neighbour.search.get_or_insert(Search::routine(now));
        let at = neighbour.mac.filter(|_| search.is_next_unicast());
        let sender = host.probe_source(hop).map(|ip| kernel.probe(interface, ip, hop.address, at));
        let in_use = !neighbour.users.is_empty();
        let trusted = in_use && neighbour.liveness == Liveness::Alive;
        let dead = match sender {
            Some(Probe::Delegated) => now >= search.since + DEAD_AFTER,
            _ => search.has_failed(if trusted { DEAD_AFTER } else { ABSENT_AFTER }, now),
        };
        if dead && std::mem::replace(&mut neighbour.liveness, Liveness::Dead) != Liveness::Dead {
            self.changed.entry(hop).or_default();
        }
        let mut pause = search.count_probe();
        if neighbour.mac.is_some() {
            neighbour.lost_at = Some(search.since);
        }
        if now >= search.since + PATIENCE {
            pause = SILENT_PAUSE;
            neighbour.mac = None;
            if neighbour.disappointed.len() != neighbour.users.len() {
                neighbour.disappointed.clone_from(&neighbour.users);
                self.changed.insert(hop, None);
            }
        }
        if sender == Some(Probe::Delegated) {
            // The kernel paces its own probes, and says when an entry fails.
            pause = SILENT_PAUSE;
            if let Some(entry) = kernel.neighbour(hop) {
                neighbour.entry = Some(entry);
                return self.confirm(hop, entry.mac, now);
            }
        } else if in_use && neighbour.lost_at.is_some_and(|at| now < at + LOST_FOR) {
            pause = pause.min(lost_pause);
        }
        self.timers.set(hop, now + pause);
    }
}
