//! The ways in which a program can wait for descriptors.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{epoll_event, pollfd, sigset_t, timespec};

use crate::prelude::*;

fn counted(status: impl Into<i64>) -> io::Result<usize> {
    usize::try_from(status.into()).map_err(|_| io::Error::last_os_error())
}

fn owned(fd: i32) -> io::Result<OwnedFd> {
    counted(fd).map(|_| ffi!(OwnedFd::from_raw_fd(fd)))
}

/// A descriptor that is readable while its count is above zero.
pub(super) struct Counter(OwnedFd);

impl Counter {
    pub(super) fn new() -> io::Result<Self> {
        owned(ffi!(libc::eventfd(0, libc::EFD_SEMAPHORE | libc::EFD_NONBLOCK))).map(Self)
    }

    pub(super) fn fd(&self) -> i32 {
        self.0.as_raw_fd()
    }

    pub(super) fn add(&self) {
        assert_eq!(ffi!(libc::eventfd_write(self.fd(), 1)), 0);
    }

    pub(super) fn take(&self) -> bool {
        ffi!(libc::eventfd_read(self.fd(), &mut 0)) == 0
    }
}

/// An epoll set, in which each descriptor's data is its number.
pub(super) struct Set(OwnedFd);

impl Set {
    pub(super) fn new() -> io::Result<Self> {
        owned(ffi!(libc::epoll_create1(0))).map(Self)
    }

    pub(super) fn of(fds: &[i32], events: i32) -> io::Result<Self> {
        let set = Self::new()?;
        fds.iter().try_for_each(|&fd| set.control(libc::EPOLL_CTL_ADD, fd, events)).map(|()| set)
    }

    /// The same set, by another number.
    pub(super) fn duplicate(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub(super) fn fd(&self) -> i32 {
        self.0.as_raw_fd()
    }

    pub(super) fn control(&self, operation: i32, fd: i32, events: i32) -> io::Result<()> {
        let mut event = epoll_event { events: events as u32, u64: fd as u64 };
        check(ffi!(libc::epoll_ctl(self.fd(), operation, fd, &raw mut event)))
    }

    /// Runs one form of `epoll_wait`, with room for so many events.
    fn ready(
        &self,
        room: usize,
        wait: impl FnOnce(*mut epoll_event, i32) -> i64,
    ) -> io::Result<Vec<i32>> {
        let mut events = vec![epoll_event { events: 0, u64: 0 }; room];
        let count = counted(wait(events.as_mut_ptr(), room as i32))?;
        let fd = |&epoll_event { events, u64: data }| {
            assert_eq!(events, libc::EPOLLIN as u32);
            data as i32
        };
        Ok(events[..count].iter().map(fd).collect())
    }

    /// Waits with room for one event.
    pub(super) fn next(&self) -> io::Result<Vec<i32>> {
        let patience = PATIENCE.as_millis() as i32;
        self.ready(1, |events, room| {
            ffi!(libc::epoll_wait(self.fd(), events, room, patience)).into()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    Epoll,
    EpollPwait,
    EpollPwait2,
    Poll,
    Ppoll,
    Select,
    Pselect,
    /// Sleeps on a set that holds the set, and then asks the inner one.
    Nested,
    /// These two bypass libc, as Go and io_uring do.
    RawEpoll,
    RawPoll,
}

impl Call {
    pub(super) const HOOKED: [Self; 7] = {
        use Call::*;
        [Epoll, EpollPwait, EpollPwait2, Poll, Ppoll, Select, Pselect]
    };
    pub(super) const UNHOOKED: [Self; 3] = [Self::Nested, Self::RawEpoll, Self::RawPoll];
    pub(super) const MASKING: [Self; 4] =
        [Self::EpollPwait, Self::EpollPwait2, Self::Ppoll, Self::Pselect];

    pub(super) fn uses_set(self) -> bool {
        matches!(
            self,
            Self::Epoll | Self::EpollPwait | Self::EpollPwait2 | Self::Nested | Self::RawEpoll
        )
    }

    /// The readable descriptors: those in `set` if the call uses one, or else those among `fds`.
    pub(super) fn wait(self, set: &Set, fds: &[i32], timeout: Duration) -> io::Result<Vec<i32>> {
        self.wait_masked(set, fds, timeout, null())
    }

    pub(super) fn wait_masked(
        self,
        set: &Set,
        fds: &[i32],
        timeout: Duration,
        mask: *const sigset_t,
    ) -> io::Result<Vec<i32>> {
        let (fd, millis) = (set.fd(), timeout.as_millis() as i32);
        let mut time =
            timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        let mut micros = libc::timeval { tv_sec: time.tv_sec, tv_usec: time.tv_nsec / 1000 };
        let (time, none) = (&raw mut time, null_mut());
        match self {
            Self::Epoll => {
                set.ready(64, |to, room| ffi!(libc::epoll_wait(fd, to, room, millis)).into())
            }
            Self::EpollPwait => {
                set.ready(64, |to, room| ffi!(libc::epoll_pwait(fd, to, room, millis, mask)).into())
            }
            Self::EpollPwait2 => {
                set.ready(64, |to, room| ffi!(libc::epoll_pwait2(fd, to, room, time, mask)).into())
            }
            Self::RawEpoll => set.ready(64, |to, room| {
                ffi!(libc::syscall(libc::SYS_epoll_pwait, fd, to, room, millis, none, none))
            }),
            Self::Nested => {
                Self::Epoll.wait(&Set::of(&[fd], libc::EPOLLIN)?, fds, timeout)?;
                Self::Epoll.wait(set, fds, Duration::ZERO)
            }
            Self::Poll => poll(fds, |list, count| ffi!(libc::poll(list, count, millis)).into()),
            Self::Ppoll => {
                poll(fds, |list, count| ffi!(libc::ppoll(list, count, time, mask)).into())
            }
            Self::RawPoll => poll(fds, |list, count| {
                ffi!(libc::syscall(libc::SYS_ppoll, list, count, time, none, none))
            }),
            Self::Select => select(fds, |count, read| {
                ffi!(libc::select(count, read, none, none, &raw mut micros))
            }),
            Self::Pselect => {
                select(fds, |count, read| ffi!(libc::pselect(count, read, none, none, time, mask)))
            }
        }
    }
}

fn poll(fds: &[i32], wait: impl FnOnce(*mut pollfd, libc::nfds_t) -> i64) -> io::Result<Vec<i32>> {
    let entry = |&fd| pollfd { fd, events: libc::POLLIN, revents: -1 };
    let mut list: Vec<_> = fds.iter().map(entry).collect();
    let count = counted(wait(list.as_mut_ptr(), list.len() as _))?;
    list.retain(|entry| entry.revents != 0);
    assert!(list.len() == count && list.iter().all(|entry| entry.revents == libc::POLLIN));
    Ok(list.iter().map(|entry| entry.fd).collect())
}

fn select(fds: &[i32], wait: impl FnOnce(i32, *mut libc::fd_set) -> i32) -> io::Result<Vec<i32>> {
    let mut read = zeroed();
    fds.iter().for_each(|&fd| ffi!(libc::FD_SET(fd, &raw mut read)));
    let count = counted(wait(fds.iter().max().map_or(0, |fd| fd + 1), &raw mut read))?;
    let ready: Vec<_> =
        fds.iter().copied().filter(|&fd| ffi!(libc::FD_ISSET(fd, &raw const read))).collect();
    assert_eq!(ready.len(), count);
    Ok(ready)
}
