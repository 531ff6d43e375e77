//! Locks that can be taken again after a caught panic, and a count of an object's dependants.
//!
//! These wrap the standard locks because those keep no process-wide state, which a `fork` could
//! copy in the middle of a change.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{self, Arc, MutexGuard, PoisonError, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use clock::Instant;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Spins for a while before it sleeps.
    #[cold]
    pub(crate) fn lock_after_spinning(&self, time: Duration) -> MutexGuard<'_, T> {
        let start = Instant::now();
        while start.elapsed() < time {
            (0..8).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
        self.lock()
    }

    /// Whether a thread has panicked with the lock held since this was last asked.
    #[inline]
    pub(crate) fn take_poison(&self) -> bool {
        let poisoned = self.0.is_poisoned();
        if poisoned {
            self.0.clear_poison();
        }
        poisoned
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(sync::TryLockError::WouldBlock) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::RwLock::new(value))
    }

    pub(crate) fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.0.try_write().ok()
    }

    pub(crate) fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.0.try_read().ok()
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts the objects that depend on one, so that destroying it early is refused.
#[derive(Default)]
pub(crate) struct Users(Arc<AtomicUsize>);

/// One dependant's claim, given up on drop.
pub(crate) struct Use(Arc<AtomicUsize>);

impl Users {
    pub(crate) fn claim(&self) -> Use {
        self.0.fetch_add(1, Ordering::Relaxed);
        Use(Arc::clone(&self.0))
    }

    pub(crate) fn require_none(&self, reason: &'static str) -> Result<()> {
        if self.0.load(Ordering::Acquire) == 0 { Ok(()) } else { Err(Error::Busy(reason)) }
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}
