//! The host's interfaces and addresses, which are few enough to mirror.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::flow::is_link_local;
use crate::kernel::{Address, Hop};
use crate::{IfIndex, Interface, Medium};

#[derive(Default)]
pub(super) struct Host {
    pub(super) interfaces: BTreeMap<IfIndex, Interface>,
    /// The address, its interface and its prefix length.
    addresses: BTreeSet<(IpAddr, IfIndex, u8)>,
}

fn key(address: Address) -> (IpAddr, IfIndex, u8) {
    (address.net.addr(), address.interface, address.net.prefix_len())
}

impl Host {
    /// Returns whether the address is new.
    pub(super) fn add_address(&mut self, address: Address) -> bool {
        self.addresses.insert(key(address))
    }

    /// Returns whether the address was known.
    pub(super) fn remove_address(&mut self, address: Address) -> bool {
        self.addresses.remove(&key(address))
    }

    pub(super) fn replace_addresses(&mut self, addresses: Vec<Address>) {
        self.addresses = addresses.into_iter().map(key).collect();
    }

    pub(super) fn remove_interface(&mut self, index: IfIndex) -> Option<Interface> {
        self.addresses.retain(|(_, interface, _)| *interface != index);
        self.interfaces.remove(&index)
    }

    /// The interfaces that hold `ip`. The scope counts only if that is link-local.
    pub(super) fn homes(
        &self,
        ip: IpAddr,
        scope: Option<IfIndex>,
    ) -> impl Iterator<Item = IfIndex> {
        let scope = scope.filter(|_| is_link_local(ip));
        // All of 127/8 is ours, though the interface lists only 127.0.0.1.
        let loopback = ip.is_loopback().then(|| self.loopback()).flatten();
        self.addresses
            .range((ip, IfIndex(0), 0)..=(ip, IfIndex(u32::MAX), u8::MAX))
            .map(|(_, interface, _)| *interface)
            .filter(move |interface| scope.is_none_or(|scope| scope == *interface))
            .chain(loopback)
    }

    fn loopback(&self) -> Option<IfIndex> {
        let found = self.interfaces.values().find(|it| it.medium == Medium::Loopback && it.up);
        found.map(|interface| interface.index)
    }

    pub(super) fn addresses_on(&self, index: IfIndex) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter(move |(_, on, _)| *on == index).map(|(ip, ..)| *ip)
    }

    /// The address of ours that a neighbour is the most likely to answer.
    pub(super) fn probe_source(&self, hop: Hop) -> Option<IpAddr> {
        let usable = self.addresses.iter().filter(|(ip, interface, _)| {
            ip.is_ipv4() == hop.address.is_ipv4()
                && !ip.is_loopback()
                && (*interface == hop.interface || !is_link_local(*ip))
        });
        let best = usable.min_by_key(|(ip, interface, prefix)| {
            let same_subnet = IpNet::new(*ip, *prefix).is_ok_and(|net| net.contains(&hop.address));
            (*interface != hop.interface, !same_subnet)
        });
        best.map(|(ip, ..)| *ip)
    }

    /// `base` and every interface whose frames pass through it.
    pub(super) fn stacked_on(&self, base: IfIndex) -> BTreeSet<IfIndex> {
        let mut found = BTreeSet::new();
        let mut to_visit = vec![base];
        while let Some(index) = to_visit.pop() {
            if found.insert(index) {
                to_visit.extend(self.interfaces.get(&index).and_then(|it| it.master));
                let children = self.interfaces.values().filter(|it| it.parent == Some(index));
                to_visit.extend(children.map(|it| it.index));
            }
        }
        found
    }
}
