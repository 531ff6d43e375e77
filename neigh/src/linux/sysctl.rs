//! The host's settings in `/proc/sys/net`.

use std::net::IpAddr;
use std::str::FromStr;

use crate::EcnPolicy;

/// Whether an interface's setting is on for `ip`'s version. One that cannot be read is off.
pub(super) fn is_on(ip: IpAddr, interface: &str, name: &str) -> bool {
    let version = if ip.is_ipv4() { "ipv4" } else { "ipv6" };
    read::<i32>(&format!("{version}/conf/{interface}/{name}")).is_some_and(|value| value != 0)
}

/// The TTL or hop limit for `ip`'s version, on a route that sets none.
pub(super) fn hop_limit(ip: IpAddr, interface: &str) -> Option<u8> {
    match ip {
        IpAddr::V4(_) => read("ipv4/ip_default_ttl"),
        IpAddr::V6(_) => read(&format!("ipv6/conf/{interface}/hop_limit")),
    }
}

/// `tcp_ecn`, which holds for both versions. Its values from 3 up add Accurate ECN.
pub(super) fn ecn() -> Option<EcnPolicy> {
    Some(match read::<u8>("ipv4/tcp_ecn")? {
        0 => EcnPolicy::Off,
        1 | 3 | 4 => EcnPolicy::Request,
        _ => EcnPolicy::Accept,
    })
}

fn read<T: FromStr>(name: &str) -> Option<T> {
    std::fs::read_to_string(format!("/proc/sys/net/{name}")).ok()?.trim().parse().ok()
}
