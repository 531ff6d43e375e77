//! Connecting queue pairs with `ibv_modify_qp` alone, as programs for InfiniBand and RoCE do.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::Result;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::{ibv_qp_attr_mask as Mask, *};

use super::{ALL_ACCESS, End, Qp, Setup, check, context, zeroed};
use crate::ffi;

/// What a program tells its peer of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    pub address: IpAddr,
    pub number: u32,
}

/// The settings that a test may vary.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub access: ibv_access_flags,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self { access: ALL_ACCESS, rnr_retry: 7, min_rnr_timer: 12 }
    }
}

/// The first entry of the GID table that suits, with its index.
fn own_gid(suits: impl Fn(IpAddr) -> bool) -> io::Result<(u8, IpAddr)> {
    let mut gid: ibv_gid = zeroed();
    for index in 0.. {
        check(ffi!(ibv_query_gid(context(), 1, index, &raw mut gid)))?;
        let address = Ipv6Addr::from(ffi!(gid.raw)).to_canonical();
        if suits(address) {
            return Ok((index as u8, address));
        }
    }
    unreachable!("the table has an end")
}

/// The way to `peer` from our first GID of the same kind.
pub fn address_of(peer: IpAddr) -> io::Result<ibv_ah_attr> {
    let kind = |ip| match ip {
        IpAddr::V4(ip) => (true, false, ip.is_loopback()),
        IpAddr::V6(ip) => (false, ip.is_unicast_link_local(), ip.is_loopback()),
    };
    let (sgid_index, _) = own_gid(|own| kind(own) == kind(peer))?;
    let raw = match peer {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let grh = ibv_global_route { dgid: ibv_gid { raw }, sgid_index, hop_limit: 1, ..zeroed() };
    Ok(ibv_ah_attr { grh, is_global: 1, port_num: 1, ..zeroed() })
}

impl Qp {
    /// Its name at the first IPv4 GID.
    pub fn name(&self) -> io::Result<Name> {
        Ok(Name { address: own_gid(|own| own.is_ipv4())?.1, number: self.number() })
    }

    /// Takes it from RESET through INIT and RTR to RTS.
    pub fn connect(&self, peer: Name, settings: Settings) -> io::Result<()> {
        self.connect_by(address_of(peer.address)?, peer.number, settings)
    }

    pub fn connect_by(
        &self,
        ah_attr: ibv_ah_attr,
        number: u32,
        settings: Settings,
    ) -> io::Result<()> {
        let attr = |qp_state| ibv_qp_attr {
            qp_state,
            port_num: 1,
            qp_access_flags: settings.access.0,
            ah_attr,
            dest_qp_num: number,
            path_mtu: ibv_mtu::IBV_MTU_1024,
            max_dest_rd_atomic: 4,
            min_rnr_timer: settings.min_rnr_timer,
            timeout: 14,
            // Soft-RoCE takes 7 for endless.
            retry_cnt: 6,
            rnr_retry: settings.rnr_retry,
            max_rd_atomic: 4,
            ..zeroed()
        };
        let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let responder =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let requester = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        [(IBV_QPS_INIT, init), (IBV_QPS_RTR, path | responder), (IBV_QPS_RTS, retries | requester)]
            .into_iter()
            .try_for_each(|(state, mask)| self.modify(attr(state), mask | Mask::IBV_QP_STATE))
    }
}

impl End {
    /// Makes an end whose reliable queue pair is in RESET.
    pub fn unconnected() -> io::Result<Self> {
        Self::new(Setup { addressed: Some(ibv_qp_type::IBV_QPT_RC), ..Setup::default() })
    }

    /// Names `peer` in this process, and is named by it.
    pub fn pair_with(&self, peer: &Self, settings: [Settings; 2]) -> io::Result<()> {
        self.qp.connect(peer.qp.name()?, settings[0])?;
        peer.qp.connect(self.qp.name()?, settings[1])
    }
}

/// Two ends in this process that have named each other.
pub fn paired() -> Result<(End, End)> {
    paired_with(Settings::default(), Settings::default())
}

pub fn paired_with(first: Settings, second: Settings) -> Result<(End, End)> {
    let (a, b) = (End::unconnected()?, End::unconnected()?);
    a.pair_with(&b, [first, second])?;
    Ok((a, b))
}
