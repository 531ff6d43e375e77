//! Where the connection manager of a RoCE adapter differs from iWARP's.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use control::Adapter;
use engine::{Device, Endpoints};

use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::ucma::*;
use crate::gids;
use crate::query::PORT;

const HOP_LIMIT: u8 = 64;

/// InfiniBand's reasons for a rejection, which stand where iWARP has an errno.
pub(super) const NO_LISTENER: i32 = 8;
pub(super) const REJECTED_BY_PROGRAM: i32 = 28;

/// Whether the device reports itself as one.
pub(super) fn is_reported() -> bool {
    Device::latest().is_some_and(|device| device.adapter() == Adapter::Roce)
}

/// The TCP port that carries an RDMA port, and also the other way round.
///
/// A program may take the same number in both spaces, so each range swaps its halves. Privileged
/// ports stay privileged, and a service's port stays clear of the ephemeral ones and the slots.
pub(super) fn counterpart(port: u16) -> u16 {
    const RANGES: [Range<u32>; 4] = [2..1024, 1024..32768, 32768..61440, 61440..65536];
    let port = u32::from(port);
    let swap = |range: &Range<u32>| {
        let length = range.end - range.start;
        range.start + (port - range.start + length / 2) % length
    };
    RANGES.iter().find(|range| range.contains(&port)).map_or(port, swap) as u16
}

fn gid(address: Option<SocketAddr>) -> Ipv6Addr {
    match address.map(|address| address.ip()) {
        Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
        Some(IpAddr::V6(ip)) => ip,
        None => Ipv6Addr::UNSPECIFIED,
    }
}

pub(super) fn path(Endpoints { local, remote }: Endpoints) -> ib_user_path_rec {
    ib_user_path_rec {
        dgid: gid(remote).octets(),
        sgid: gid(local).octets(),
        reversible: 1,
        mtu: IBV_MTU_1024,
        pkey: u16::MAX,
        hop_limit: HOP_LIMIT,
        numb_path: 1,
        ..Zeroed::zeroed()
    }
}

pub(super) fn address(Endpoints { local, remote }: Endpoints) -> ib_uverbs_ah_attr {
    let grh = ib_uverbs_global_route {
        dgid: gid(remote).octets(),
        sgid_index: gids::index_of(gid(local)).unwrap_or(0),
        hop_limit: HOP_LIMIT,
        ..Zeroed::zeroed()
    };
    ib_uverbs_ah_attr { grh, is_global: 1, port_num: PORT, ..Zeroed::zeroed() }
}

#[cfg(test)]
mod tests {
    use super::counterpart;

    #[test]
    fn ports_pair_off_with_others_of_their_kind() {
        assert_eq!([0, 6379, 7174, 18515].map(counterpart), [0, 22251, 23046, 2643]);
        for port in 2..=u16::MAX {
            let other = counterpart(port);
            assert!(other != port && counterpart(other) == port && (other < 1024) == (port < 1024));
        }
    }
}
