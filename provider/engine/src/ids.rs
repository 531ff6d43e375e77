//! The names by which one part of the engine refers to another's objects without calling it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};

/// A queue pair's number, unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpNumber(pub u32);

slotmap::new_key_type! {
    /// Names a connection. It finds nothing once that has gone.
    pub(crate) struct ConnectionId;
    /// Names a listener. It finds nothing once that has closed.
    pub(crate) struct ListenerId;
    /// Names an address resolution. It finds nothing once that has been stopped.
    pub(crate) struct ResolutionId;
}

/// A thread's place in the tables that have an entry for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadSlot(u8);

thread_local! {
    static SLOT: Cell<Option<ThreadSlot>> = const { Cell::new(None) };
}

/// How often a thread has polled. It wraps, so only differences mean anything.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PollCount(pub(crate) u32);

impl PollCount {
    #[inline]
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    #[inline]
    pub(crate) fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl ThreadSlot {
    /// The entries of such a table. Further threads share them.
    pub(crate) const COUNT: usize = 16;

    pub(crate) const fn new(number: u8) -> Self {
        Self(number % Self::COUNT as u8)
    }

    /// The calling thread's.
    #[inline]
    pub(crate) fn current() -> Self {
        static ISSUED: AtomicU8 = AtomicU8::new(0);
        SLOT.get().unwrap_or_else(|| {
            let slot = Self::new(ISSUED.fetch_add(1, Ordering::Relaxed));
            SLOT.set(Some(slot));
            slot
        })
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// A thread's slot, or none, which any thread may read and write.
pub(crate) struct AtomicSlot(AtomicU8);

impl AtomicSlot {
    const NONE: u8 = u8::MAX;

    #[inline]
    pub(crate) fn get(&self) -> Option<ThreadSlot> {
        let number = self.0.load(Ordering::Relaxed);
        (number != Self::NONE).then_some(ThreadSlot(number))
    }

    #[inline]
    pub(crate) fn set(&self, slot: ThreadSlot) {
        // Writing only a change lets the readers keep their copy of the cache line.
        if self.get() != Some(slot) {
            self.0.store(slot.0, Ordering::Relaxed);
        }
    }
}

impl Default for AtomicSlot {
    fn default() -> Self {
        Self(AtomicU8::new(Self::NONE))
    }
}
