//! Tells a link where our addresses are, which Linux does not do unless `arp_notify` is set.

use std::collections::BTreeMap;
use std::time::Duration;

use clock::Instant;

use super::host::Host;
use super::timers::Timers;
use crate::kernel::{Hop, Kernel};
use crate::{IfIndex, Medium};

/// Nothing acknowledges an announcement, so it is repeated after each of these pauses.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

#[derive(Default)]
pub(super) struct Announcements {
    /// How many have gone out. An entry with no timer waits for its link to come up.
    sent: BTreeMap<Hop, usize>,
    pub(super) timers: Timers<Hop>,
}

impl Announcements {
    pub(super) fn start(&mut self, ours: Hop, now: Instant) {
        self.sent.insert(ours, 0);
        self.timers.set(ours, now);
    }

    /// Sends what waited for this interface, or drops it if the interface is gone.
    pub(super) fn resume(&mut self, interface: IfIndex, now: Instant) {
        for ours in self.sent.keys().filter(|ours| ours.interface == interface) {
            self.timers.hasten(*ours, now);
        }
    }

    /// Handles one due timer. Returns whether there was one.
    pub(super) fn step(&mut self, kernel: &mut impl Kernel, host: &Host, now: Instant) -> bool {
        let Some(ours) = self.timers.pop_due(now) else { return false };
        let sent = self.sent.remove(&ours).unwrap_or(0);
        let still_there = host.homes(ours.address, None).any(|home| home == ours.interface);
        let interface = host.interfaces.get(&ours.interface);
        match interface.filter(|it| still_there && it.medium == Medium::Ethernet && it.arp) {
            Some(interface) if interface.up => {
                kernel.announce(interface, ours.address);
                if let Some(pause) = PAUSES.get(sent) {
                    self.sent.insert(ours, sent + 1);
                    self.timers.set(ours, now + *pause);
                }
            }
            Some(_) => _ = self.sent.insert(ours, sent),
            None => {}
        }
        true
    }
}
