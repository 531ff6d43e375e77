//! State that a forked child does not inherit.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a caught panic has poisoned it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A locked value that each process makes anew. A child abandons its parent's: a thread that the
/// child lacks may hold the lock, and the descriptors in it still carry the parent's events.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u32, Mutex<T>)>,
    owns: PhantomData<Mutex<T>>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }
}

impl<T: Default> PerProcess<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let pid = std::process::id();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a published value is freed only by `drop`.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(owner, _)| *owner == pid) {
                return lock(value);
            }
            let new = Box::into_raw(Box::new((pid, Mutex::default())));
            if self
                .current
                .compare_exchange(seen, new, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: another thread won, so `new` was never published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from `Box::into_raw`, and nobody borrows from it.
        unsafe {
            if current.as_ref().is_some_and(|(owner, _)| *owner == std::process::id()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
