//! Protection domains, and the regions and windows in them.

use std::fmt;
use std::sync::Arc;

use crate::device::Device;
use crate::error::{Result, require};
use crate::memory::{Access, Key, PdId, Span};
use crate::runtime::{Hold, Item, Listing};
use crate::sync::{Use, Users};

/// A protection domain: its queue pairs reach its memory, and no other.
#[derive(Clone)]
pub struct Pd {
    runtime: Hold,
    id: PdId,
    users: Arc<Users>,
    _listing: Arc<Listing>,
}

impl Pd {
    pub fn new(device: &Device) -> Self {
        let (runtime, id) = (device.runtime(), PdId::unique());
        let _listing = Listing::new(&runtime, id.0, Item::Domain);
        Self { runtime, id, users: Arc::default(), _listing }
    }

    /// Registers `length` bytes at `start`, which requests will address from `iova` on.
    ///
    /// # Safety
    ///
    /// Until [`Mr::deregister`] returns, the range must stay mapped unless it is on demand, and the
    /// engine may read it and, as `access` allows, write it from any thread.
    #[allow(unsafe_code)]
    pub unsafe fn register(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        self.runtime.require_own()?;
        let iova = check(length, Some(iova), access)?.unwrap_or(iova);
        // SAFETY: the caller's promise lasts until the table drops the span.
        let span = unsafe { Span::new(start, length, access) }?;
        let key =
            self.runtime.regions.write().add_region(self.id, self.claim(), span, iova, access)?;
        Ok(Mr { runtime: self.runtime.clone(), key })
    }

    /// Makes an unbound type 2 memory window.
    pub fn allocate_window(&self) -> Result<Mw> {
        self.runtime.require_own()?;
        let key = self.runtime.regions.write().add_window(self.id, self.claim())?;
        Ok(Mw { runtime: self.runtime.clone(), key })
    }

    /// Ends the domain, unless something is still in it.
    pub fn destroy(&self) -> Result<()> {
        self.users.require_none(
            "it is still in use: first destroy its queues, regions, windows and address handles",
        )
    }

    pub(super) fn runtime(&self) -> &Hold {
        &self.runtime
    }

    pub(super) fn id(&self) -> PdId {
        self.id
    }

    pub(super) fn claim(&self) -> Use {
        self.users.claim()
    }
}

/// Refuses a region that makes no sense, and returns its first address if that is given.
fn check(length: usize, iova: Option<u64>, access: Access) -> Result<Option<u64>> {
    require(
        access.contains(Access::LOCAL_WRITE) || !access.intersects(Access::REMOTE_CHANGE),
        "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too",
    )?;
    let iova = if access.contains(Access::ZERO_BASED) { Some(0) } else { iova };
    let fits = iova.is_none_or(|iova| iova.checked_add(length as u64).is_some());
    require(fits, "the region's addresses wrap").map(|()| iova)
}

/// A registered memory region.
pub struct Mr {
    runtime: Hold,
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
        self.copy_out()?;
        self.runtime.regions.write().remove(self.key)
    }

    /// Like deregistering and then [registering](Pd::register) under the same key, except that a
    /// refusal changes nothing. With no `iova` the region keeps its addresses.
    ///
    /// # Safety
    ///
    /// As for [`Pd::register`].
    #[allow(unsafe_code)]
    pub unsafe fn reregister(
        &self,
        pd: &Pd,
        start: *mut u8,
        length: usize,
        iova: Option<u64>,
        access: Access,
    ) -> Result<()> {
        let iova = check(length, iova, access)?;
        // SAFETY: the caller's promise lasts until the table drops the span.
        let span = unsafe { Span::new(start, length, access) }?;
        self.copy_out()?;
        let mut regions = self.runtime.regions.write();
        regions.replace_region(self.key, (pd.id, pd.claim()), span, iova, access)
    }

    /// Has the connections that send straight from the region copy their bytes out of it.
    fn copy_out(&self) -> Result<()> {
        self.runtime.require_own()?;
        let referrers = self.runtime.regions.write().refuse_references(self.key)?;
        if let Some(network) = self.runtime.started_network() {
            referrers.into_iter().for_each(|id| network.connections.copy_out(id));
        }
        Ok(())
    }
}

/// A type 2 memory window.
pub struct Mw {
    runtime: Hold,
    key: Key,
}

impl Mw {
    /// Its first key.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Unbinds and ends the window.
    pub fn destroy(&self) -> Result<()> {
        self.runtime.require_own()?;
        self.runtime.regions.write().remove(self.key)
    }
}

impl fmt::Display for Pd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.id)
    }
}

impl fmt::Display for Mr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "mr {}", self.key)
    }
}

impl fmt::Display for Mw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "mw {}", self.key)
    }
}
