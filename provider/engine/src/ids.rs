//! The names by which one part of the engine refers to another's objects without calling it.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

/// A queue pair's number, unique on the host. Its 24 bits are a slot, and an index in the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QpNumber(pub u32);

impl QpNumber {
    /// The port of slot 0. The slots lie above Linux's usual ephemeral ports.
    pub(crate) const FIRST_PORT: u16 = 0xf000;
    /// The numbers in a slot.
    pub(crate) const PER_SLOT: u16 = 1 << 12;

    pub(crate) fn at(port: u16, index: u16) -> Self {
        Self(u32::from(port - Self::FIRST_PORT) * u32::from(Self::PER_SLOT) + u32::from(index))
    }

    /// The port at which its process is reached.
    pub(crate) fn port(self) -> u16 {
        Self::FIRST_PORT | (self.0 / u32::from(Self::PER_SLOT)) as u16
    }

    pub(crate) fn index(self) -> u16 {
        self.0 as u16 % Self::PER_SLOT
    }
}

impl fmt::Display for QpNumber {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#08x}", self.0)
    }
}

/// Names an object that has no number of its own, in the log and the status. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub(crate) u64);

impl Serial {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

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
