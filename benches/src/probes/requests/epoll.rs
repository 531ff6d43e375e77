//! An epoll set that is reached through libc, as a C program's is.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use uwarp_tests::client::{check, zeroed};
use uwarp_tests::ffi;

pub(super) struct Epoll(OwnedFd);

/// Room for the events of one wait.
pub(super) struct Ready([libc::epoll_event; 1024]);

impl Ready {
    pub(super) fn new() -> Self {
        Self(zeroed())
    }
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        let fd = ffi!(libc::epoll_create1(libc::EPOLL_CLOEXEC));
        check(fd.min(0)).map(|()| Self(ffi!(OwnedFd::from_raw_fd(fd))))
    }

    pub(super) fn add(&self, fd: impl AsFd, events: i32, token: usize) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, events, token)
    }

    pub(super) fn delete(&self, fd: impl AsFd) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, fd, 0, 0)
    }

    fn control(&self, operation: i32, fd: impl AsFd, events: i32, token: usize) -> io::Result<()> {
        let mut event = libc::epoll_event { events: events as u32, u64: token as u64 };
        let (set, fd) = (self.0.as_raw_fd(), fd.as_fd().as_raw_fd());
        check(ffi!(libc::epoll_ctl(set, operation, fd, &raw mut event)))
    }

    /// The tokens of the descriptors that are ready.
    pub(super) fn wait<'a>(
        &self,
        Ready(events): &'a mut Ready,
        milliseconds: i32,
    ) -> io::Result<impl Iterator<Item = usize> + use<'a>> {
        let (set, room) = (self.0.as_raw_fd(), events.len() as i32);
        let count = ffi!(libc::epoll_wait(set, events.as_mut_ptr(), room, milliseconds));
        check(count.min(0))?;
        Ok(events[..count as usize].iter().map(|event| event.u64 as usize))
    }
}
