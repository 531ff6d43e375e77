//! The port's GID table: the addresses of the process's network namespace.

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use control::GID_TABLE_LENGTH;
use neigh::{IfIndex, Interface, Medium};

use crate::shield::shielded;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    address: IpAddr,
    interface: IfIndex,
    name: String,
}

impl Entry {
    fn gid(&self) -> Ipv6Addr {
        match self.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        }
    }
}

#[derive(Clone, Default, PartialEq)]
struct Table([Option<Entry>; GID_TABLE_LENGTH as usize]);

/// The table as it was last shown. One that is replaced is leaked, so that readers need no lock,
/// which a fork could catch held.
static SHOWN: AtomicPtr<Table> = AtomicPtr::new(null_mut());

impl Table {
    /// The table for these addresses. Programs hold on to indexes, so no entry moves.
    fn updated(&self, mut addresses: Vec<(IpAddr, Interface)>) -> Self {
        // Most programs take the first entry, so those that a peer can reach come first.
        addresses.sort_by_key(|(address, interface)| {
            let link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
            let on_loopback = interface.medium == Medium::Loopback;
            (
                !interface.up,
                address.is_loopback(),
                link_local,
                interface.medium == Medium::Other,
                address.is_ipv6(),
                on_loopback,
                interface.index,
            )
        });
        let entry =
            |(address, Interface { index, name, .. })| Entry { address, interface: index, name };
        let present: Vec<_> = addresses.into_iter().map(entry).collect();
        let kept = self.0.clone().map(|old| old.filter(|old| present.contains(old)));
        let mut new = present.into_iter().filter(|it| !kept.iter().flatten().any(|old| old == it));
        Self(kept.clone().map(|old| old.or_else(|| new.next())))
    }

    fn shown() -> Option<&'static Self> {
        // SAFETY: a table that has been stored is never freed or changed.
        unsafe { SHOWN.load(Ordering::Acquire).as_ref() }
    }

    fn refreshed() -> io::Result<&'static Self> {
        loop {
            let old = Self::shown();
            let new = old.unwrap_or(&Self::default()).updated(neigh::local_addresses()?);
            if let Some(same) = old.filter(|old| **old == new) {
                return Ok(same);
            }
            let old = old.map_or(null_mut(), |old| std::ptr::from_ref(old).cast_mut());
            let new = Box::leak(Box::new(new));
            if SHOWN.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                return Ok(new);
            }
        }
    }

    fn get(&self, index: u8) -> Option<&Entry> {
        self.0.get(usize::from(index))?.as_ref()
    }
}

/// The entry that the program has seen at `index`, or else the one that is there now.
fn known(index: u8) -> io::Result<Option<&'static Entry>> {
    match Table::shown().and_then(|table| table.get(index)) {
        None => Ok(Table::refreshed()?.get(index)),
        seen => Ok(seen),
    }
}

/// The GID at `index` as the table now is, which is all zeros for an empty entry.
pub(crate) fn gid(index: u8) -> io::Result<Ipv6Addr> {
    Ok(Table::refreshed()?.get(index).map_or(Ipv6Addr::UNSPECIFIED, Entry::gid))
}

/// The name of an entry's interface. As in the kernel, an empty entry gives `EINVAL`.
pub(crate) fn interface(index: u8) -> io::Result<&'static str> {
    Ok(&known(index)?.ok_or(io::Error::from_raw_os_error(libc::EINVAL))?.name)
}

/// Gives the provider the GID at `index`. Returns its interface's number, or 0 for an empty entry.
#[unsafe(no_mangle)]
extern "C" fn uwarp_gid(index: u8, gid: &mut [u8; 16]) -> u32 {
    let Ok(Some(entry)) = shielded(|| known(index)) else { return 0 };
    *gid = entry.gid().octets();
    entry.interface.0
}
