//! State that a forked child does not inherit.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Pid, getpid};

/// This process's id, mostly without a system call: a command needs it several times.
pub(crate) fn id() -> Pid {
    static KNOWN: LazyLock<Option<&AtomicI32>> = LazyLock::new(word_that_a_fork_clears);
    let Some(known) = *KNOWN else { return getpid() };
    Pid::from_raw(known.load(Ordering::Relaxed)).unwrap_or_else(|| {
        let pid = getpid();
        known.store(pid.as_raw_pid(), Ordering::Relaxed);
        pid
    })
}

/// Whether this is the child of a `vfork`, which has its own descriptors but its parent's memory.
pub(crate) fn is_vfork_child() -> bool {
    getpid() != id()
}

/// Unlike a fork handler, it is right from the child's first instruction. It needs Linux 4.14.
fn word_that_a_fork_clears() -> Option<&'static AtomicI32> {
    let (len, access) = (size_of::<AtomicI32>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, zeroed, aligned, and never unmapped.
    unsafe {
        let page = mm::mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE).ok()?;
        mm::madvise(page, len, Advice::LinuxWipeOnFork).ok()?;
        Some(AtomicI32::from_ptr(page.cast()))
    }
}

/// Locks a mutex even if a caught panic has poisoned it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A locked value that each process makes anew. A child abandons its parent's: a thread that the
/// child lacks may hold the lock, and the descriptors in it still carry the parent's events.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(Pid, Mutex<T>)>,
    owns: PhantomData<Mutex<T>>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), owns: PhantomData }
    }
}

impl<T: Default> PerProcess<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let pid = id();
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
            if current.as_ref().is_some_and(|(owner, _)| *owner == id()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
