//! What the peer has sent to a queue pair since the program last posted to it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const WRITE: u8 = 1;
const MESSAGE: u8 = 2;

/// It is only a hint, so a race may lose a note.
#[derive(Default)]
pub(crate) struct Heard(AtomicU8);

impl Heard {
    #[inline]
    pub(super) fn note_write(&self) {
        self.note(WRITE);
    }

    /// Notes something that took a receive.
    #[inline]
    pub(super) fn note_message(&self) {
        self.note(MESSAGE);
    }

    #[inline]
    fn note(&self, kind: u8) {
        let before = self.0.load(Relaxed);
        if before & kind == 0 {
            self.0.store(before | kind, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn anything(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Starts afresh, and says whether there were Writes and nothing else.
    #[inline]
    pub(crate) fn take_only_writes(&self) -> bool {
        let heard = self.0.load(Relaxed);
        if heard != 0 {
            self.0.store(0, Relaxed);
        }
        heard == WRITE
    }
}
