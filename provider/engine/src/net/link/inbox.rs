//! Frames that one thread has read from the ring, for the thread that serves their link.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use clock::Instant;
use tcp_offload::port::KeptFrame;
use tcp_offload::{Packet, parse};

use super::{Link, State};
use crate::sync::Mutex;

/// It is filled under the ring's lock and emptied under the link's, so frames keep their order.
#[derive(Default)]
pub(super) struct Inbox {
    frames: Mutex<VecDeque<KeptFrame>>,
    /// Spares the lock to a link that gets none.
    has_frames: AtomicBool,
}

impl Inbox {
    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        self.has_frames.load(Ordering::SeqCst)
    }

    fn pop(&self) -> Option<KeptFrame> {
        let mut frames = self.frames.lock();
        let frame = frames.pop_front();
        self.has_frames.store(!frames.is_empty(), Ordering::Release);
        frame
    }
}

impl Link {
    /// Keeps a frame for the link's next turn, without waiting for its lock.
    pub(in crate::net) fn leave_frame(&self, frame: KeptFrame) {
        let mut frames = self.inbox.frames.lock();
        frames.push_back(frame);
        self.inbox.has_frames.store(true, Ordering::SeqCst);
        drop(frames);
        self.defer();
    }

    /// Takes in the frames that were left, until they have brought `enough` bytes.
    #[inline]
    pub(super) fn read_inbox(&self, state: &mut State, enough: usize, now: Instant) {
        if self.inbox.has_frames() {
            self.read_left_frames(state, enough, now);
        }
    }

    #[inline(never)]
    fn read_left_frames(&self, state: &mut State, enough: usize, now: Instant) {
        let mut bytes = 0;
        while bytes < enough
            && let Some(kept) = self.inbox.pop()
        {
            let frame = kept.get();
            bytes += frame.bytes().len();
            match parse(frame.bytes(), frame.checksum()) {
                Ok(Packet::Tcp(segment)) => self.take_segment(state, &segment, now),
                other => log::trace!("{self}: dropped a frame: {:?}", other.err()),
            }
        }
    }
}
