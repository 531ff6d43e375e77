//! Which descriptor numbers concern the hooks. Asking takes no lock, so a call that has none of
//! them stays cheap, and safe in a signal handler.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU8, Ordering};

/// Linux's default ceiling on descriptor numbers (`fs.nr_open`). Unwritten pages cost no memory.
static MARKS: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; _];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    /// An event descriptor that no completion queue reports to.
    Plain = 1,
    /// A completion channel that one does report to.
    Channel,
    /// An epoll set that holds such a channel.
    Set,
    /// An epoll set that holds only plain descriptors.
    PlainSet,
}

fn slot(fd: RawFd) -> Option<&'static AtomicU8> {
    MARKS.get(usize::try_from(fd).ok()?)
}

#[inline]
pub(super) fn get(fd: RawFd) -> Option<Mark> {
    let byte = slot(fd)?.load(Ordering::Relaxed);
    [Mark::Plain, Mark::Channel, Mark::Set, Mark::PlainSet]
        .into_iter()
        .find(|&mark| mark as u8 == byte)
}

pub(super) fn set(fd: RawFd, mark: Option<Mark>) {
    slot(fd).inspect(|slot| slot.store(mark.map_or(0, |mark| mark as u8), Ordering::Relaxed));
}
