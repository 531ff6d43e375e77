//! Frames that one thread has read from the port, for the thread that serves their connection.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sync::Mutex;
use crate::transport::HeldFrame;

/// It is filled under the receiver's lock and emptied under the connection's, so frames keep their
/// order.
#[derive(Default)]
pub(super) struct Inbox {
    frames: Mutex<VecDeque<Box<dyn HeldFrame>>>,
    /// Spares the lock to a connection that gets none.
    has_frames: AtomicBool,
}

impl Inbox {
    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        self.has_frames.load(Ordering::SeqCst)
    }

    pub(super) fn push(&self, frame: Box<dyn HeldFrame>) {
        let mut frames = self.frames.lock();
        frames.push_back(frame);
        self.has_frames.store(true, Ordering::SeqCst);
    }

    pub(super) fn pop(&self) -> Option<Box<dyn HeldFrame>> {
        let mut frames = self.frames.lock();
        let frame = frames.pop_front();
        self.has_frames.store(!frames.is_empty(), Ordering::Release);
        frame
    }
}
