//! The socket API's several spellings of one address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use neigh::Flow;

/// A CM id's addresses, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
}

impl Endpoints {
    /// A program that gave an IPv4-mapped address expects mapped addresses back.
    pub(super) fn spelt_like(self, given: SocketAddr) -> Self {
        let spell = |address| match address {
            SocketAddr::V4(v4) if given.is_ipv6() => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            other => other,
        };
        Self { local: self.local.map(spell), remote: self.remote.map(spell) }
    }
}

/// An IPv4-mapped address as IPv4.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// As a destination, the wildcard means this host.
fn loopback_for_wildcard(mut address: SocketAddr, local: Option<IpAddr>) -> SocketAddr {
    if address.ip().is_unspecified() {
        let v4 = address.is_ipv4();
        let loopback = if v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address.set_ip(local.unwrap_or(loopback));
    }
    address
}

/// The flow that a program means by these addresses.
pub(super) fn flow_between(source: Option<SocketAddr>, destination: SocketAddr, tos: u8) -> Flow {
    let source = source.map(canonical);
    let local = source.map(|source| source.ip()).filter(|ip| !ip.is_unspecified());
    let mut remote = loopback_for_wildcard(canonical(destination), local);
    // Either address may name the link.
    if let (Some(SocketAddr::V6(source)), SocketAddr::V6(remote)) = (source, &mut remote)
        && remote.scope_id() == 0
    {
        remote.set_scope_id(source.scope_id());
    }
    Flow { remote, local, local_port: source.map_or(0, |source| source.port()), tos }
}
