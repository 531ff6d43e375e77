//! Turns what the host announces into doubts about what is cached.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use clock::Instant;

use super::carrier::CarrierWatch;
use super::{Cache, Doubt};
use crate::kernel::{Hop, Kernel, Notice};
use crate::{Cause, IfIndex, Interface};

const RELOAD_RETRY: Duration = Duration::from_millis(20);

impl<K: Kernel> Cache<K> {
    /// Takes in a notice. Its effect on flows comes with the next [`Self::process`].
    pub fn notify(&mut self, notice: Notice, now: Instant) {
        self.now = now;
        match notice {
            Notice::Interface(interface) => self.interface_changed(interface),
            Notice::InterfaceGone(index) => self.interface_gone(index),
            Notice::Failover(bond) => self.fail_over(bond),
            Notice::Address(address) => {
                if self.host.add_address(address) {
                    self.doubt = Doubt::Host;
                }
            }
            Notice::AddressGone(address) => {
                if self.host.remove_address(address) {
                    self.doubt = Doubt::Host;
                }
            }
            Notice::InterfacesUnknown => self.reload_or_retry(),
            Notice::Route(prefix) => self.peers.doubt_prefix(prefix),
            Notice::RoutesUnknown => self.doubt = self.doubt.max(Doubt::Routes),
            Notice::Neighbour(hop, entry) => self.neighbours.entry_changed(hop, entry, now),
            Notice::NeighboursUnknown => self.neighbours.reread_all(),
            Notice::Answer(hop, mac) => self.neighbours.answered(hop, mac, now),
            Notice::Announcement(hop, mac) => self.neighbours.announced(hop, mac, now),
        }
    }

    pub(super) fn reload_or_retry(&mut self) {
        self.reload_at = self.reload().err().map(|error| {
            log::warn!("cannot list the interfaces, and will try again: {error}");
            self.now + RELOAD_RETRY
        });
    }

    pub(super) fn reload(&mut self) -> io::Result<()> {
        let (interfaces, addresses) = self.kernel.interfaces()?;
        let mut gone: BTreeSet<_> = self.host.interfaces.keys().copied().collect();
        self.host.replace_addresses(addresses);
        for interface in interfaces {
            gone.remove(&interface.index);
            self.interface_changed(interface);
        }
        gone.into_iter().for_each(|index| self.interface_gone(index));
        self.doubt = Doubt::Host;
        Ok(())
    }

    pub(super) fn look_for_carriers(&mut self) {
        let now = self.now;
        if self.carriers.values().all(|watch| now < watch.next_look) {
            return;
        }
        for interface in self.kernel.links().unwrap_or_default() {
            if interface.up && self.carriers.contains_key(&interface.index) {
                self.interface_changed(interface);
            }
        }
        self.carriers.retain(|_, watch| watch.after_look(now).map(|next| *watch = next).is_some());
    }

    fn interface_changed(&mut self, new: Interface) {
        let index = new.index;
        let old = self.host.interfaces.insert(index, new.clone());
        if old.as_ref() == Some(&new) {
            return;
        }
        // A link takes its IPv4 routes down with it, and nothing announces that.
        self.doubt = Doubt::Host;
        self.members_changed |=
            old.as_ref().and_then(|it| it.master).is_some() != new.master.is_some();
        let Some(old) = old else { return };
        if new.up {
            self.carriers.remove(&index);
        } else if self.flows.any_sends_on(index) {
            self.carriers.insert(index, CarrierWatch::new(self.now));
        }
        let restored =
            new.up && (!old.up || old.carrier_ups != new.carrier_ups || new.arp != old.arp);
        // A router that lost us during a long outage asks again only once a second.
        if (old.mac != new.mac || restored) && !self.flows.is_empty() {
            for address in self.host.addresses_on(index) {
                self.announcements.start(Hop { interface: index, address }, self.now);
            }
        }
        if restored {
            self.announcements.resume(index, self.now);
            self.neighbours.link_restored(index, self.now);
            for id in self.flows.sending(|dst| dst.interface == index) {
                self.flows.interrupt(id, Cause::Restored);
            }
        }
    }

    fn interface_gone(&mut self, index: IfIndex) {
        if let Some(old) = self.host.remove_interface(index) {
            self.doubt = Doubt::Host;
            self.members_changed |= old.master.is_some();
            self.announcements.resume(index, self.now);
        }
    }

    fn fail_over(&mut self, bond: IfIndex) {
        let affected = self.host.stacked_on(bond);
        for id in self.flows.sending(|dst| affected.contains(&dst.interface)) {
            self.flows.interrupt(id, Cause::Failover);
        }
    }
}
