//! The port's GID table: the addresses of the process's network namespace, as sysfs shows them.
//!
//! libibverbs asks no provider for a GID, and the runtime directory is shared by all namespaces,
//! so the table's files are made up as they are opened.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::panic::catch_unwind;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use control::GID_TABLE_LENGTH;
use neigh::{IfIndex, Interface, Medium};

use crate::fail;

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
        addresses.retain(|(_, interface)| interface.medium != Medium::Other);
        // Most programs take the first entry, so those that a peer can reach come first.
        addresses.sort_by_key(|(address, interface)| {
            let link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
            let on_loopback = interface.medium == Medium::Loopback;
            (
                !interface.up,
                address.is_loopback(),
                link_local,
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

/// One of the table's files, with its index.
#[derive(Clone, Copy)]
pub(crate) enum Attribute {
    Gid(u8),
    Type(u8),
    Interface(u8),
}

impl Attribute {
    /// `path` starts at the port's directory.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        let (directory, index) = str::from_utf8(path).ok()?.rsplit_once('/')?;
        let index = index.parse().ok().filter(|index| *index < GID_TABLE_LENGTH)?;
        match directory {
            "gids" => Some(Self::Gid(index)),
            "gid_attrs/types" => Some(Self::Type(index)),
            "gid_attrs/ndevs" => Some(Self::Interface(index)),
            _ => None,
        }
    }

    /// An empty entry has a GID of zeros and, as in the kernel, `EINVAL` for its other files.
    fn text(self) -> io::Result<String> {
        let filled = |index| known(index)?.ok_or(io::Error::from_raw_os_error(libc::EINVAL));
        match self {
            Self::Gid(index) => {
                let gid = Table::refreshed()?.get(index).map_or(Ipv6Addr::UNSPECIFIED, Entry::gid);
                Ok(gid.segments().map(|group| format!("{group:04x}")).join(":"))
            }
            // It is the one type whose GIDs are IP addresses.
            Self::Type(index) => filled(index).map(|_| "RoCE v2".to_owned()),
            Self::Interface(index) => filled(index).map(|entry| entry.name.clone()),
        }
    }

    fn snapshot(self) -> io::Result<File> {
        let text = self.text()?;
        // SAFETY: the name is a C string, and nobody else knows of the new descriptor.
        let mut file = match unsafe { libc::memfd_create(c"uwarp-gid".as_ptr(), libc::MFD_CLOEXEC) }
        {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        writeln!(file, "{text}").and_then(|()| file.rewind()).map(|()| file)
    }

    /// Returns a descriptor on the file's present text, or -1 with `errno` set.
    #[cold]
    pub(crate) fn open(self) -> c_int {
        match shielded(|| self.snapshot()) {
            Ok(file) => file.into_raw_fd(),
            Err(error) => fail(error.raw_os_error().unwrap_or(libc::EIO)),
        }
    }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs `work` so that neither a panic nor a cancellation unwinds out of it.
fn shielded<T>(work: impl FnOnce() -> io::Result<T> + std::panic::UnwindSafe) -> io::Result<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: `state` has room for the old state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let outcome = catch_unwind(work).unwrap_or(Err(io::ErrorKind::Other.into()));
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    outcome
}

/// Gives the provider the GID at `index`. Returns its interface's number, or 0 for an empty entry.
#[unsafe(no_mangle)]
extern "C" fn uwarp_gid(index: u8, gid: &mut [u8; 16]) -> u32 {
    let Ok(Some(entry)) = shielded(|| known(index)) else { return 0 };
    *gid = entry.gid().octets();
    entry.interface.0
}
