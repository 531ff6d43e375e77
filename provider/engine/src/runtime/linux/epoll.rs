//! An epoll set of our sockets, which the program's hooks never see.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use slotmap::{Key, KeyData};

use crate::connection::{PeerState, Readiness};
use crate::ids::ConnectionId;
use crate::transport::{SocketEvent, SocketSet};

/// Events taken in a round, so that a caller gets its completions while more keep coming.
const EVENTS: usize = 32;

pub(super) struct Epoll {
    descriptor: OwnedFd,
    members: AtomicUsize,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        let descriptor = descriptors::set_aside(epoll::create(CreateFlags::CLOEXEC)?);
        Ok(Self { descriptor, members: AtomicUsize::new(0) })
    }

    pub(super) fn add_stream(&self, socket: impl AsFd, id: ConnectionId) -> io::Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        self.add(socket, id.data().as_ffi(), events)
    }

    /// Adds a socket that is reported under its port for as long as it is readable. A connection's
    /// id is never so low a number.
    pub(super) fn add_port(&self, socket: impl AsFd, port: u16) -> io::Result<()> {
        self.add(socket, port.into(), EventFlags::IN)
    }

    pub(super) fn add(&self, socket: impl AsFd, tag: u64, events: EventFlags) -> io::Result<()> {
        // Counted first, so that a thread which the socket wakes does not take the set for empty.
        self.members.fetch_add(1, Ordering::SeqCst);
        let added = epoll::add(&self.descriptor, socket, EventData::new_u64(tag), events);
        Ok(added.inspect_err(|_| _ = self.members.fetch_sub(1, Ordering::SeqCst))?)
    }

    /// Removes a socket, if it is in the set. Closing is not enough while a child has a copy.
    pub(super) fn remove(&self, socket: impl AsFd) {
        if epoll::delete(&self.descriptor, socket).is_ok() {
            self.members.fetch_sub(1, Ordering::SeqCst);
        }
    }

    /// Shows `take` the tags and flags of up to `N` events.
    pub(super) fn ready<const N: usize>(&self, mut take: impl FnMut(u64, EventFlags)) {
        let mut events = [MaybeUninit::<libc::epoll_event>::uninit(); N];
        let (set, at) = (self.descriptor.as_raw_fd(), events.as_mut_ptr());
        // SAFETY: there is room for `N` events. rustix's call leaves a register unset, which
        // valgrind reports to our users.
        let count = unsafe { libc::syscall(libc::SYS_epoll_pwait, set, at, N, 0, 0usize, 0usize) };
        for event in &events[..count.max(0) as usize] {
            // SAFETY: the kernel has written so many.
            let libc::epoll_event { events, u64: tag } = unsafe { event.assume_init() };
            take(tag, EventFlags::from_bits_retain(events));
        }
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl SocketSet for Epoll {
    fn is_empty(&self) -> bool {
        self.members.load(Ordering::SeqCst) == 0
    }

    fn has_events(&self) -> bool {
        let mut set = [PollFd::new(&self.descriptor, PollFlags::IN)];
        rustix::event::poll(&mut set, Some(&Timespec::default())) == Ok(1)
    }

    fn poll(&self, take: &mut dyn FnMut(SocketEvent)) {
        self.ready::<EVENTS>(|tag, flags| {
            take(match u16::try_from(tag) {
                Ok(port) => SocketEvent::Datagrams(port),
                Err(_) => SocketEvent::Stream(KeyData::from_ffi(tag).into(), readiness(flags)),
            });
        });
    }
}

fn readiness(flags: EventFlags) -> Readiness {
    let peer = if flags.contains(EventFlags::ERR) {
        PeerState::Lost
    } else if flags.intersects(EventFlags::RDHUP | EventFlags::HUP) {
        PeerState::Closed
    } else {
        PeerState::Open
    };
    let readable = flags.contains(EventFlags::IN) || peer != PeerState::Open;
    Readiness { readable, writable: flags.contains(EventFlags::OUT), peer }
}
