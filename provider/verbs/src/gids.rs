//! The port's GID table, which the preload library keeps, and the addresses that refer to it.

use std::net::Ipv6Addr;

use engine::AddressVector;

use crate::abi::queues::ibv_ah_attr;
use crate::boundary::{Result, explained};

/// The GID at `index`, and its interface's number.
fn entry(index: u8) -> Option<(Ipv6Addr, u32)> {
    type Lookup = extern "C" fn(u8, &mut [u8; 16]) -> u32;
    // SAFETY: that is its prototype.
    let lookup: Option<Lookup> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"uwarp_gid".as_ptr())) };
    let mut gid = [0; 16];
    let interface = lookup?(index, &mut gid);
    (interface != 0).then_some((gid.into(), interface))
}

pub(crate) fn index_of(gid: Ipv6Addr) -> Option<u8> {
    (0..control::GID_TABLE_LENGTH).find(|&index| entry(index).is_some_and(|it| it.0 == gid))
}

/// An address, for the log.
pub(crate) fn describe(attr: &ibv_ah_attr) -> String {
    match attr.is_global {
        0 => format!("is_global=0 dlid={}", attr.dlid),
        _ => format!("dgid={} sgid_index={}", Ipv6Addr::from(attr.grh.dgid), attr.grh.sgid_index),
    }
}

/// The hop limit is left to the host: programs give 1, which would stop at a router.
pub(crate) fn address_vector(attr: &ibv_ah_attr) -> Result<AddressVector> {
    let (destination, index) = (Ipv6Addr::from(attr.grh.dgid), attr.grh.sgid_index);
    if attr.is_global == 0 || destination.is_unspecified() {
        return Err(explained!(
            libc::EINVAL,
            "the peer's address has no GID: pass a GID index at both ends, \
             such as -g 0 to ibv_rc_pingpong or -x 0 to perftest"
        ));
    }
    let (source, interface) = entry(index).ok_or_else(|| {
        explained!(libc::EINVAL, "GID index {index} is empty: pass one that `ibv_devinfo -v` lists")
    })?;
    Ok(AddressVector::new(source, interface, destination, attr.grh.traffic_class)?)
}
