//! Protection domains, and the regions and windows in them.

use std::sync::Arc;

use crate::device::Device;
use crate::error::{Result, require};
use crate::memory::{Access, Key, PdId, Span};
use crate::runtime::Runtime;
use crate::sync::{Use, Users};

/// A protection domain: its queue pairs reach its memory, and no other.
#[derive(Clone)]
pub struct Pd {
    runtime: Arc<Runtime>,
    id: PdId,
    users: Arc<Users>,
}

impl Pd {
    pub fn new(device: &Device) -> Self {
        Self { runtime: device.runtime(), id: PdId::unique(), users: Arc::default() }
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
        self.runtime.require_own()?;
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
            self.runtime.regions.write().add_region(self.id, self.claim(), span, iova, access)?;
        Ok(Mr { runtime: Arc::clone(&self.runtime), key })
    }

    /// Makes an unbound type 2 memory window.
    pub fn allocate_window(&self) -> Result<Mw> {
        self.runtime.require_own()?;
        let key = self.runtime.regions.write().add_window(self.id, self.claim())?;
        Ok(Mw { runtime: Arc::clone(&self.runtime), key })
    }

    /// Ends the domain, unless something is still in it.
    pub fn destroy(&self) -> Result<()> {
        self.users.require_none("the protection domain is still in use")
    }

    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub(super) fn id(&self) -> PdId {
        self.id
    }

    pub(super) fn claim(&self) -> Use {
        self.users.claim()
    }
}

/// A registered memory region.
pub struct Mr {
    runtime: Arc<Runtime>,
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
        self.runtime.require_own()?;
        let referrers = self.runtime.regions.write().refuse_references(self.key)?;
        if let Some(network) = self.runtime.started_network() {
            referrers.into_iter().for_each(|id| network.connections.copy_out(id));
        }
        self.runtime.regions.write().remove(self.key)
    }
}

/// A type 2 memory window.
pub struct Mw {
    runtime: Arc<Runtime>,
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
