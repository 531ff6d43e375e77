//! A device's runtime, which is replaced by an unstarted one once no object has used it for a while.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, RwLockReadGuard};

use clock::Instant;
use crossbeam::atomic::AtomicCell;

use super::scheduler::Platform;
use super::state::{FrameWatch, Runtime};
use crate::sync::RwLock;

pub(crate) struct Slot {
    /// Nobody ever waits to write it, so a reader may come back for it under any lock.
    runtime: RwLock<Arc<Runtime>>,
    /// The flag that all its runtimes share. A forked child reads it here, without the lock.
    disowned: Arc<AtomicBool>,
    holds: AtomicUsize,
    released_at: AtomicCell<Option<Instant>>,
}

impl Slot {
    pub(crate) fn new(runtime: Arc<Runtime>) -> Arc<Self> {
        let (disowned, holds, released_at) = (Arc::clone(&runtime.disowned), 0.into(), None.into());
        Arc::new(Self { runtime: RwLock::new(runtime), disowned, holds, released_at })
    }

    /// The runtime for one call, unless it is disowned.
    #[inline]
    pub(crate) fn borrow(&self) -> Option<RwLockReadGuard<'_, Arc<Runtime>>> {
        self.is_own().then(|| self.runtime.read())
    }

    #[inline]
    pub(crate) fn is_own(&self) -> bool {
        !self.disowned.load(Ordering::Relaxed)
    }

    /// Makes every later call fail.
    pub(super) fn disown(&self) {
        self.disowned.store(true, Ordering::Relaxed);
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        let runtime = self.runtime.read();
        Hold::new(&runtime, self)
    }

    pub(crate) fn watch(self: &Arc<Self>) -> Option<FrameWatch<'static>> {
        let hold = self.is_own().then(|| self.hold())?;
        // SAFETY: the watch keeps the hold, and so the runtime, until after its own `drop`.
        let mut watch = unsafe { &*Arc::as_ptr(&hold.runtime) }.watch()?;
        watch.hold = Some(hold);
        Some(watch)
    }

    /// When the last hold ended, if there is none.
    pub(super) fn unused_since(&self) -> Option<Instant> {
        (self.holds.load(Ordering::Acquire) == 0).then(|| self.released_at.load()).flatten()
    }

    /// Takes the runtime out, if nothing else has it.
    pub(super) fn renew(&self) -> Option<Runtime> {
        let mut guard = self.runtime.try_write()?;
        let runtime = Arc::get_mut(&mut guard)?;
        let mut fresh = Runtime::new(runtime.settings.clone());
        fresh.disowned = Arc::clone(&self.disowned);
        Some(std::mem::replace(runtime, fresh))
    }
}

/// What each of the program's objects has of the runtime, which stays in its slot meanwhile.
pub(crate) struct Hold {
    runtime: Arc<Runtime>,
    slot: Arc<Slot>,
}

impl Hold {
    fn new(runtime: &Arc<Runtime>, slot: &Arc<Slot>) -> Self {
        slot.holds.fetch_add(1, Ordering::Relaxed);
        Self { runtime: Arc::clone(runtime), slot: Arc::clone(slot) }
    }
}

impl Clone for Hold {
    fn clone(&self) -> Self {
        Self::new(&self.runtime, &self.slot)
    }
}

impl Deref for Hold {
    type Target = Runtime;

    #[inline]
    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.slot.holds.fetch_sub(1, Ordering::AcqRel) == 1
            && let Some(resources) = self.resources.get().filter(|_| self.is_usable())
        {
            self.slot.released_at.store(Some(resources.now()));
            resources.wake();
        }
    }
}
