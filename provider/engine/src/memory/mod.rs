//! Protection domains, and the regions and windows in them.

mod loans;
#[allow(unsafe_code)]
mod span;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use loans::Borrower;
use span::Span;
pub(crate) use table::{Accessor, Regions};

use crate::error::require;
use crate::sync::{Use, Users};
use crate::{Device, Result};

/// A local or remote key: a random 24-bit index, then a byte that a window's owner may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Key(pub u32);

bitflags::bitflags! {
    /// Rights to a region or window, with the bit values of `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 2;
        const REMOTE_READ = 4;
        const REMOTE_ATOMIC = 8;
        const BIND = 16;
        /// Addresses count from the start of the region or window.
        const ZERO_BASED = 32;
    }
}

impl Access {
    const REMOTE_CHANGE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC);
}

/// Names a protection domain, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PdId(u64);

/// A protection domain: its queue pairs reach its memory, and no other.
#[derive(Clone)]
pub struct Pd {
    device: &'static Device,
    id: PdId,
    users: Arc<Users>,
}

impl Pd {
    pub fn new(device: &'static Device) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { device, id: PdId(NEXT.fetch_add(1, Ordering::Relaxed)), users: Arc::default() }
    }

    /// Registers `length` bytes at `start`, which requests will address from `iova` on.
    ///
    /// # Safety
    ///
    /// Until [`Mr::deregister`] returns, the range must stay mapped, and the engine may read it
    /// and, as `access` allows, write it from any thread.
    #[allow(unsafe_code)]
    pub unsafe fn register(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        self.device.require_own()?;
        let writable = access.contains(Access::LOCAL_WRITE);
        require(
            writable || !access.intersects(Access::REMOTE_CHANGE),
            "remote write and atomic access need local write access too",
        )?;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        require(iova.checked_add(length as u64).is_some(), "the region's addresses wrap")?;
        // SAFETY: the caller's promise lasts until the table drops the span.
        let span = unsafe { Span::new(start, length, writable) }?;
        let key =
            self.device.regions.write().add_region(self.id, self.claim(), span, iova, access)?;
        Ok(Mr { device: self.device, key })
    }

    /// Makes an unbound type 2 memory window.
    pub fn allocate_window(&self) -> Result<Mw> {
        self.device.require_own()?;
        let key = self.device.regions.write().add_window(self.id, self.claim())?;
        Ok(Mw { device: self.device, key })
    }

    /// Ends the domain, unless something is still in it.
    pub fn destroy(&self) -> Result<()> {
        self.users.require_none("the protection domain is still in use")
    }

    pub(crate) fn device(&self) -> &'static Device {
        self.device
    }

    pub(crate) fn id(&self) -> PdId {
        self.id
    }

    pub(crate) fn claim(&self) -> Use {
        self.users.claim()
    }
}

/// A registered memory region.
pub struct Mr {
    device: &'static Device,
    key: Key,
}

impl Mr {
    /// Its local and remote key.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Waits out any access under way, after which the engine never touches the memory.
    /// Refused while a window is bound to the region.
    pub fn deregister(&self) -> Result<()> {
        self.device.require_own()?;
        let borrowers = self.device.regions.write().stop_lending(self.key)?;
        borrowers.recall();
        self.device.regions.write().remove(self.key)
    }
}

/// A type 2 memory window.
pub struct Mw {
    device: &'static Device,
    key: Key,
}

impl Mw {
    /// Its first key.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Unbinds and ends the window.
    pub fn destroy(&self) -> Result<()> {
        self.device.require_own()?;
        self.device.regions.write().remove(self.key)
    }
}
