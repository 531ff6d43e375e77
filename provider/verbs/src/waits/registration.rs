//! A channel's place in an epoll set.
//!
//! While the channel's descriptor is empty the kernel has nothing to report, so its copy of the
//! registration may lag behind. It is installed before an event is published. Only a change or a
//! removal is ever put off, and neither can harm a set that has taken over the number.

use std::ffi::c_int;
use std::os::fd::RawFd;

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, epoll_event};

use crate::boundary::{Errno, Result};

const READABLE: u32 = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
const WRITABLE: u32 = (libc::EPOLLOUT | libc::EPOLLWRNORM | libc::EPOLLWRBAND) as u32;

/// One call of `epoll_ctl`.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Add(Interest),
    Modify(Interest),
    Delete,
}

#[derive(Clone, Copy)]
pub(super) struct Interest {
    events: u32,
    data: u64,
}

impl Interest {
    fn has(self, flag: c_int) -> bool {
        self.events & flag as u32 != 0
    }
}

impl Change {
    /// Gives `None` for what the kernel would refuse. It drops any interest in writing, since a
    /// device's event descriptor is never writable but our socket always is.
    pub(super) fn new(operation: c_int, event: Option<epoll_event>) -> Option<Self> {
        let interest =
            event.map(|event| Interest { events: event.events & !WRITABLE, data: event.u64 });
        match operation {
            EPOLL_CTL_ADD => interest.map(Self::Add),
            EPOLL_CTL_MOD => interest.map(Self::Modify),
            EPOLL_CTL_DEL => Some(Self::Delete),
            _ => None,
        }
    }

    pub(super) fn interest(self) -> Option<Interest> {
        match self {
            Self::Add(interest) | Self::Modify(interest) => Some(interest),
            Self::Delete => None,
        }
    }

    /// Makes the system call.
    pub(super) fn submit(self, set: RawFd, fd: RawFd) -> Result<()> {
        let operation = match self {
            Self::Add(_) => EPOLL_CTL_ADD,
            Self::Modify(_) => EPOLL_CTL_MOD,
            Self::Delete => EPOLL_CTL_DEL,
        };
        let Interest { events, data } = self.interest().unwrap_or(Interest { events: 0, data: 0 });
        let event = epoll_event { events, u64: data };
        // SAFETY: the kernel only reads the event.
        Errno::check(unsafe {
            libc::syscall(libc::SYS_epoll_ctl, set, operation, fd, &raw const event)
        })
        .map(drop)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Armed,
    /// A hook has reported the edge, or the one shot.
    Spent,
    /// The kernel may have reported the one shot.
    Unknown,
}

pub(super) struct Registration {
    pub(super) set: RawFd,
    /// `None` once the program has deleted it.
    interest: Option<Interest>,
    trigger: Trigger,
    is_installed: bool,
}

impl Registration {
    /// One that the kernel has just accepted.
    pub(super) fn new(set: RawFd, interest: Interest) -> Self {
        Self { set, interest: Some(interest), trigger: Trigger::Armed, is_installed: true }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.interest.is_none() && self.is_installed
    }

    /// Whether the hooks know what the set should report.
    pub(super) fn is_known(&self) -> bool {
        self.trigger != Trigger::Unknown
    }

    /// Makes a change in memory alone if it is sure to be valid, and says whether it did.
    pub(super) fn defer(&mut self, change: Change) -> bool {
        let fits = matches!(change, Change::Add(_)) == self.interest.is_none();
        let mut both = self.interest.into_iter().chain(change.interest());
        let defers = fits && !self.is_gone() && !both.any(|it| it.has(libc::EPOLLEXCLUSIVE));
        if defers {
            (self.interest, self.trigger, self.is_installed) =
                (change.interest(), Trigger::Armed, false);
        }
        defers
    }

    pub(super) fn install(&mut self, fd: RawFd) {
        if std::mem::replace(&mut self.is_installed, true) {
            return;
        }
        let change = self.interest.map_or(Change::Delete, |mut interest| {
            if self.trigger == Trigger::Spent {
                interest.events &= !READABLE;
            }
            Change::Modify(interest)
        });
        // It fails only if the program has closed the set.
        let _ = change.submit(self.set, fd);
    }

    /// Like [`install`](Self::install), but the kernel reports no edge until that is called.
    pub(super) fn hold_edge(&mut self, fd: RawFd) {
        if self.would_report() && self.interest.is_some_and(|it| it.has(libc::EPOLLET)) {
            (self.trigger, self.is_installed) = (Trigger::Spent, false);
            self.install(fd);
            (self.trigger, self.is_installed) = (Trigger::Armed, false);
        } else {
            self.install(fd);
        }
    }

    /// A new event makes a new edge.
    pub(super) fn renew_edge(&mut self) {
        if self.trigger == Trigger::Spent
            && self.interest.is_some_and(|it| !it.has(libc::EPOLLONESHOT))
        {
            (self.trigger, self.is_installed) = (Trigger::Armed, false);
        }
    }

    /// The descriptor is readable, so the kernel reports it.
    pub(super) fn yield_to_kernel(&mut self) {
        if self.trigger == Trigger::Armed
            && self.interest.is_some_and(|it| it.has(libc::EPOLLONESHOT))
        {
            self.trigger = Trigger::Unknown;
        }
    }

    /// The kernel refuses to modify an exclusive registration, so its edge cannot be spent there.
    pub(super) fn is_exclusive_edge(&self) -> bool {
        self.interest.is_some_and(|it| it.has(libc::EPOLLEXCLUSIVE) && it.has(libc::EPOLLET))
    }

    fn would_report(&self) -> bool {
        self.trigger == Trigger::Armed && self.interest.is_some_and(|it| it.events & READABLE != 0)
    }

    /// What a wait returns for the channel while it keeps an event.
    pub(super) fn report(&mut self) -> Option<epoll_event> {
        let interest = self.interest.filter(|_| self.would_report())?;
        if interest.has(libc::EPOLLET | libc::EPOLLONESHOT) {
            (self.trigger, self.is_installed) = (Trigger::Spent, false);
        }
        Some(epoll_event { events: interest.events & READABLE, u64: interest.data })
    }
}
