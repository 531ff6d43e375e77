//! The connections that wait for room in the frame port.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::queue::SegQueue;

/// Once the port has refused a frame, nobody sends until it is writable again. Otherwise those
/// whom ACKs keep waking would take each byte of room, and the others would never get any.
///
/// `C` is a handle on a connection.
pub(super) struct BackPressure<C> {
    full: AtomicBool,
    waiting: SegQueue<C>,
}

impl<C> BackPressure<C> {
    pub(super) fn new() -> Self {
        Self { full: AtomicBool::new(false), waiting: SegQueue::new() }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    /// Notes that the port is full, and queues a connection that is not yet waiting. Says whether
    /// the thread that watches the port has to be told.
    pub(super) fn wait(&self, connection: Option<C>) -> bool {
        if let Some(connection) = connection {
            self.waiting.push(connection);
        }
        !self.full.swap(true, Ordering::SeqCst)
    }

    /// The port is writable. Gives the connections in their order, until it is full again.
    pub(super) fn release(&self) -> impl Iterator<Item = C> {
        self.full.store(false, Ordering::SeqCst);
        std::iter::from_fn(|| (!self.is_full()).then(|| self.waiting.pop()).flatten())
    }
}
