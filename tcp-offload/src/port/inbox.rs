//! The frames that the forwarder has read for a ring whose hook is suspended.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use neigh::IfIndex;

use super::overflow::Buffer;
use crate::Checksum;

/// About as many as a ring holds.
const CAPACITY: usize = 256;

#[derive(Debug)]
pub(super) struct Forwarded {
    /// From its Ethernet header on.
    pub(super) bytes: Buffer,
    pub(super) checksum: Checksum,
    pub(super) interface: IfIndex,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Spares a poller the lock.
    has_frame: AtomicBool,
    frames: Mutex<VecDeque<Forwarded>>,
}

impl Inbox {
    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        self.has_frame.load(Ordering::Relaxed)
    }

    /// Says whether there was room.
    pub(super) fn push(&self, frame: Forwarded) -> bool {
        self.with(|frames| (frames.len() < CAPACITY).then(|| frames.push_back(frame)).is_some())
    }

    #[cold]
    pub(super) fn pop(&self) -> Option<Forwarded> {
        self.with(VecDeque::pop_front)
    }

    fn with<T>(&self, call: impl FnOnce(&mut VecDeque<Forwarded>) -> T) -> T {
        let mut frames = self.frames.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = call(&mut frames);
        self.has_frame.store(!frames.is_empty(), Ordering::Relaxed);
        outcome
    }
}
