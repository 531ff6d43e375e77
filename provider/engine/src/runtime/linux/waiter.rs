//! How the background thread sleeps: on an io_uring, or in `ppoll` where that is forbidden.
//!
//! The ring's requests stay armed from one sleep to the next, whereas `ppoll` joins and leaves
//! every wait queue each time.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::uring::Uring;

bitflags::bitflags! {
    /// The things waited for. Bit `n` is descriptor `n` of [`Waiter::new`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Sources: u8 {
        const WAKE = 1;
        const PATHS = 2;
        const STATUS = 4;
        const FRAMES = 8;
        const TRIPWIRE = 16;
        /// The frame port is writable. Every other source is waited for until it is readable.
        const ROOM = 32;
        const SOCKETS = 64;
        const LISTENERS = 128;
    }
}

impl Sources {
    fn events(self) -> PollFlags {
        if self == Self::ROOM { PollFlags::OUT } else { PollFlags::IN }
    }
}

const SOURCES: usize = 8;

pub(super) struct Waiter<'a> {
    descriptors: [BorrowedFd<'a>; SOURCES],
    ring: Option<Uring>,
    /// A ring that fails stays open, since a forked child will close its descriptor.
    failed: bool,
    armed: Sources,
}

fn open_ring() -> Option<Uring> {
    Uring::new(2 * SOURCES as u32)
        .inspect_err(|error| log::info!("waiting with ppoll, since io_uring says: {error}"))
        .ok()
}

/// Valgrind 3.19 runs no other thread while one waits in `io_uring_enter`.
pub(super) static UNDER_VALGRIND: LazyLock<bool> = LazyLock::new(|| {
    std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload_core"))
});

impl<'a> Waiter<'a> {
    pub(super) fn new(descriptors: [BorrowedFd<'a>; SOURCES]) -> Self {
        let ring = if *UNDER_VALGRIND { None } else { open_ring() };
        Self { descriptors, ring, failed: false, armed: Sources::empty() }
    }

    pub(super) fn descriptor(&self) -> Option<RawFd> {
        self.ring.as_ref().map(|ring| ring.as_fd().as_raw_fd())
    }

    /// Sleeps until one of `wanted` is ready or the time is up, and says which are ready.
    pub(super) fn wait(&mut self, wanted: Sources, timeout: Duration) -> Sources {
        if !self.failed
            && let Some(ready) = self.wait_on_ring(wanted, timeout)
        {
            return ready;
        }
        self.failed = true;
        self.wait_in_poll(wanted, timeout)
    }

    fn descriptor_of(&self, source: Sources) -> BorrowedFd<'a> {
        self.descriptors[source.bits().trailing_zeros() as usize]
    }

    fn wait_on_ring(&mut self, wanted: Sources, timeout: Duration) -> Option<Sources> {
        for source in wanted - self.armed {
            let descriptor = self.descriptor_of(source);
            self.ring.as_mut()?.watch(descriptor, source.events(), source.bits().into()).ok()?;
            self.armed |= source;
        }
        let tags = self.ring.as_mut()?.wait(timeout).ok()?;
        let ready = tags.map(|tag| Sources::from_bits_truncate(tag as u8)).collect();
        self.armed -= ready;
        Some(ready)
    }

    fn wait_in_poll(&self, wanted: Sources, timeout: Duration) -> Sources {
        let watch = |it: Sources| PollFd::from_borrowed_fd(self.descriptor_of(it), it.events());
        let mut watched: Vec<_> = wanted.iter().map(watch).collect();
        // An interrupted wait reports nothing, and the caller waits again.
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        let results = wanted.iter().zip(&watched);
        results.filter(|(_, result)| !result.revents().is_empty()).map(|(s, _)| s).collect()
    }
}
