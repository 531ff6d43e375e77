//! Interfaces and their addresses, all from the ranges set aside for documentation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use neigh::Mac;

/// A version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl Family {
    /// Each version.
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];
}

/// An interface on a /24 and a /64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nic {
    /// Its name in its host.
    pub name: &'static str,
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its IPv4 address.
    pub v4: Ipv4Addr,
    /// Its IPv6 address.
    pub v6: Ipv6Addr,
}

impl Nic {
    /// Station number `station` on LAN 0, 1 or 2: 192.0.2/24, 198.51.100/24 or 203.0.113/24, and
    /// `2001:db8:LAN::/64`.
    ///
    /// # Panics
    ///
    /// If there is no such LAN.
    pub const fn new(name: &'static str, lan: u8, station: u8) -> Self {
        let [a, b, c] = [[192, 0, 2], [198, 51, 100], [203, 0, 113]][lan as usize];
        Self {
            name,
            mac: Mac([2, 0, 0, 0, lan, station]),
            v4: Ipv4Addr::new(a, b, c, station),
            v6: Ipv6Addr::new(0x2001, 0xdb8, lan as u16, 0, 0, 0, 0, station as u16),
        }
    }

    /// Its address in one family.
    pub fn address(&self, family: Family) -> IpAddr {
        match family {
            Family::V4 => self.v4.into(),
            Family::V6 => self.v6.into(),
        }
    }

    /// The lines for `ip -batch` that give an existing interface these addresses and start it.
    pub fn configuration(&self) -> String {
        let Self { name, mac, v4, v6 } = self;
        format!(
            "link set {name} address {mac} up\n\
             address add {v4}/24 dev {name}\n\
             address add {v6}/64 dev {name} nodad\n"
        )
    }
}
