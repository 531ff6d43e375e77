//! Finds the MAC of each next hop in use, and keeps it true.
//!
//! The kernel's table is one source and our own probes are another. The newer word wins, except
//! that an administrator's entry always does. We never write to the kernel's table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clock::Instant;

use super::host::Host;
use super::timers::Timers;
use crate::kernel::{Entry, Hop, Kernel, Probe, Trust};
use crate::{Cause, FlowId, IfIndex, Mac};

/// How long a confirmed MAC goes unquestioned, and how long an unused one is kept.
const FRESH_FOR: Duration = Duration::from_secs(20);
/// The pause after a probe starts here and doubles, so that one lost frame costs little.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The pause once the neighbour counts as silent.
const SILENT_PAUSE: Duration = Duration::from_secs(1);
/// A neighbour that we have lost is sought harder for this long, since connections wait for it.
const LOST_FOR: Duration = Duration::from_secs(70);
/// The pause in that time. It grows with the table, to keep all our probes near 1,000 a second.
const LOST_PAUSE: Duration = Duration::from_millis(40);
/// An answer that took more probes than this ends a gap in which data was lost too.
const PROBES_OF_A_GAP: u32 = 5;
/// A neighbour that ignores probes for this long is silent. The kernel waits as long.
const PATIENCE: Duration = Duration::from_secs(3);
/// Doubt alone prompts no more than one probe in this time.
const DOUBT_PAUSE: Duration = Duration::from_millis(40);
/// A routine check bothers the whole link only after this many unicast probes.
const UNICAST_PROBES: u32 = 3;

/// What a flow can know of its next hop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    At(Mac),
    Resolving,
    Silent,
}

/// A run of probes that has had no answer yet.
struct Search {
    since: Instant,
    sent: u32,
    /// Nothing speaks against the MAC that we have.
    routine: bool,
}

impl Search {
    fn new(routine: bool, now: Instant) -> Self {
        Self { since: now, sent: 0, routine }
    }
}

#[derive(Default)]
struct Neighbour {
    mac: Option<Mac>,
    /// When it last stopped answering, until it answers again.
    lost_at: Option<Instant>,
    /// The kernel's last word, by which its news is told from its repetitions.
    entry: Option<Entry>,
    search: Option<Search>,
    last_doubt: Option<Instant>,
    /// The flows through this neighbour.
    users: BTreeSet<FlowId>,
    /// The users that have waited out a search. A newcomer gets a wait of its own.
    disappointed: BTreeSet<FlowId>,
}

impl Neighbour {
    fn is_fixed(&self) -> bool {
        self.entry.is_some_and(|entry| entry.trust == Trust::Fixed)
    }
}

#[derive(Default)]
pub(super) struct Neighbours {
    table: BTreeMap<Hop, Neighbour>,
    pub(super) timers: Timers<Hop>,
    /// Neighbours whose kernel entry may have changed unseen.
    pub(super) unread: BTreeSet<Hop>,
    /// Neighbours whose users need to look again, with a cause if they must resend regardless.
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
        let neighbour = self.table.entry(hop).or_default();
        neighbour.users.insert(flow);
        let alone = neighbour.users.len() == 1;
        if !known {
            neighbour.entry = kernel.neighbour(hop);
            neighbour.mac = neighbour.entry.map(|entry| entry.mac);
            match neighbour.entry {
                Some(Entry { trust: Trust::Reachable | Trust::Fixed, .. }) => {
                    self.timers.set(hop, now + FRESH_FOR);
                }
                _ => self.doubt(hop, now),
            }
        } else if neighbour.mac.is_none() {
            if neighbour.disappointed.len() + 1 == neighbour.users.len() {
                neighbour.search = None;
            }
            self.doubt(hop, now);
        }
        alone
    }

    /// Removes a user. The entry stays until its timer, for the next connection's sake.
    pub(super) fn leave(&mut self, hop: Hop, flow: FlowId) {
        if let Some(neighbour) = self.table.get_mut(&hop) {
            neighbour.users.remove(&flow);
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

    /// Has the whole link asked for this neighbour, soon. Its MAC stays in use meanwhile.
    pub(super) fn doubt(&mut self, hop: Hop, now: Instant) {
        let Some(neighbour) = self.table.get_mut(&hop).filter(|it| !it.is_fixed()) else { return };
        neighbour.search.get_or_insert(Search::new(false, now)).routine = false;
        let at = match neighbour.last_doubt {
            Some(last) if last > now => last,
            Some(last) => now.max(last + DOUBT_PAUSE),
            None => now,
        };
        neighbour.last_doubt = Some(at);
        self.timers.hasten(hop, at);
    }

    /// The link is back, and may lead somewhere else: every search starts anew.
    pub(super) fn link_restored(&mut self, interface: IfIndex, now: Instant) {
        for (hop, neighbour) in &mut self.table {
            if hop.interface == interface && !neighbour.is_fixed() {
                neighbour.search = Some(Search::new(false, now));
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
        if let Some(mac) = mac.or(neighbour.mac.filter(|_| search.routine)) {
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
        } else if search.is_some_and(|search| search.sent > PROBES_OF_A_GAP) {
            self.changed.insert(hop, Some(Cause::Restored));
        }
        neighbour.lost_at = None;
        neighbour.disappointed.clear();
        self.timers.set(hop, now + FRESH_FOR);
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
        let Some(neighbour) = self.table.get_mut(&hop).filter(|it| !it.users.is_empty()) else {
            self.table.remove(&hop);
            return self.timers.cancel(hop);
        };
        let interface = host.interfaces.get(&hop.interface);
        let Some(interface) = interface.filter(|it| it.arp && !neighbour.is_fixed()) else {
            neighbour.search = None;
            return self.timers.set(hop, now + FRESH_FOR);
        };
        let search = neighbour.search.get_or_insert(Search::new(true, now));
        let at = neighbour.mac.filter(|_| search.routine && search.sent < UNICAST_PROBES);
        let sender = host.probe_source(hop).map(|ip| kernel.probe(interface, ip, hop.address, at));
        let mut pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << search.sent.min(8)));
        search.sent = search.sent.saturating_add(1);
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
        } else if neighbour.lost_at.is_some_and(|at| now < at + LOST_FOR) {
            pause = pause.min(lost_pause);
        }
        self.timers.set(hop, now + pause);
    }
}
