//! The descriptors that the background thread sleeps on, and what it shares with an exiting thread.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use clock::Instant;
use control::status;
use descriptors::{Inode, Tripwire, set_aside};
use neigh::Tracker;
use rustix::event::{EventfdFlags, eventfd};
use tcp_offload::port::Census;

use super::sockets::Sets;
use super::spawn;
use crate::logger;
use crate::runtime::Surroundings;
use crate::runtime::scheduler::Platform;
use crate::transport::PacketPort;

pub(crate) struct Resources {
    pub(super) tripwire: Tripwire,
    /// What standard error was at the start.
    stderr: Option<Inode>,
    pub(crate) started_in: Surroundings,
    disowned: Arc<AtomicBool>,
    pub(super) port: Option<Arc<PacketPort>>,
    /// There is one if the port may share a fanout group.
    pub(super) census: Option<Census>,
    pub(super) sets: Sets,
    /// The tracker's descriptor, to wait on without the endpoint's lock.
    pub(super) paths: OwnedFd,
    pub(super) wake: OwnedFd,
    pub(super) status: status::Server,
    /// The thread's io_uring, if it has one.
    pub(super) uring: OnceLock<RawFd>,
    /// The program is exiting, so the thread closes every connection.
    pub(crate) exiting: AtomicBool,
    /// Every peer has acknowledged the close at exit.
    pub(crate) closed: AtomicBool,
}

impl Resources {
    pub(super) fn open(
        tripwire: Tripwire,
        (port, census, sets): (Option<Arc<PacketPort>>, Option<Census>, Sets),
        tracker: &Tracker,
        disowned: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        Ok(Self {
            tripwire,
            stderr: Inode::of(io::stderr()).ok(),
            started_in: Surroundings::of_caller(),
            disowned,
            port,
            census,
            sets,
            paths: set_aside(tracker.as_fd().try_clone_to_owned()?),
            wake: set_aside(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            status: status::Server::bind()?,
            uring: OnceLock::new(),
            exiting: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        })
    }

    /// What is readable while data waits: the packet socket, or else the set of kernel sockets.
    pub(crate) fn frame_port(&self) -> BorrowedFd<'_> {
        self.port.as_ref().map_or(self.sets.data.as_fd(), |port| port.sender.as_fd())
    }

    /// Whether the kernel sockets have to be waited for apart from the frame port.
    pub(super) fn has_both_transports(&self) -> bool {
        self.port.is_some()
    }

    /// Says whether our descriptors are still ours, and disowns the device if they are not.
    pub(crate) fn check(&self) -> bool {
        let intact = self.tripwire.is_intact();
        let is_news = !intact && !self.disowned.swap(true, Ordering::Relaxed);
        if is_news {
            // Standard error may have become one of the program's files too.
            let has_stderr = self.stderr.is_some_and(|it| it.is_at(io::stderr()));
            let tell = if has_stderr { logger::say } else { logger::record };
            tell("the program closed uwarp's descriptors, which ends its RDMA objects so far");
        }
        intact
    }

    /// For a forked child to close.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let own = [self.paths.as_fd(), self.wake.as_fd()];
        let sets = [self.sets.data.as_fd(), self.sets.listeners.as_fd()];
        (own.into_iter()
            .chain(sets)
            .chain(self.census.as_ref().map(AsFd::as_fd))
            .chain(self.status.descriptors())
            .map(|descriptor| descriptor.as_raw_fd()))
        .chain(self.tripwire.descriptors())
        .chain(self.uring.get().copied())
        .chain(self.port.iter().flat_map(|port| port.sender.descriptors()))
    }
}

impl Platform for Resources {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wake(&self) {
        // It fails only when the counter is full, and then the thread is awake anyway.
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn is_background_thread(&self) -> bool {
        spawn::is_our_thread()
    }
}
