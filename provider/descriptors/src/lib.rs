//! Keeps a library's descriptors safe in a program that closes them.
//!
//! A daemon closes every descriptor that it does not know, and its next files get the same numbers.
//! A [`Tripwire`] tells the library that this has happened. Until the library has looked, a call on
//! a descriptor that was [set aside](set_aside) finds it closed, and not one of those files.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::fs::fstat;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Resource, getrlimit};

/// The number after the highest that was ever set aside.
static UNUSED_FROM: AtomicI32 = AtomicI32::new(0);
/// The numbers below this were set aside before a tripwire was found closed. A thread that has yet
/// to learn of that may still use them, so they are not given out again while there are others.
static RETIRED_BELOW: AtomicI32 = AtomicI32::new(0);

/// Moves a descriptor to a high number, which the kernel is slow to reuse, and makes it
/// close-on-exec. It stays as it is if no such number is free.
pub fn set_aside<T: From<OwnedFd> + Into<OwnedFd>>(descriptor: T) -> T {
    /// The kernel's table reaches up to the highest number in use, and each `fork` copies it.
    const HIGH_ENOUGH: u64 = 4096;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let descriptor: OwnedFd = descriptor.into();
    let high = HIGH_ENOUGH.min(limit / 2) as RawFd;
    let moved = fcntl_dupfd_cloexec(&descriptor, high.max(RETIRED_BELOW.load(Relaxed)))
        .or_else(|_| fcntl_dupfd_cloexec(&descriptor, high))
        .unwrap_or(descriptor);
    UNUSED_FROM.fetch_max(moved.as_raw_fd() + 1, Relaxed);
    moved.into()
}

/// Makes the table of descriptors large enough for thousands that are set aside, in one step. Once
/// a process has a second thread, each growth of it waits some 15 ms for an RCU grace period.
fn make_room(any: BorrowedFd) {
    const ROOM: u64 = 16384;
    let room = getrlimit(Resource::Nofile).current.map_or(ROOM, |limit| limit.min(ROOM));
    let _ = fcntl_dupfd_cloexec(any, room as RawFd - 1);
}

/// A pipe that is never used, and so changes only when the program closes it.
///
/// Make it before the descriptors that it stands for, so that a loop of `close` comes to it first.
#[derive(Debug)]
pub struct Tripwire {
    /// The write end, then the read end.
    ends: ManuallyDrop<[OwnedFd; 2]>,
    pipe: Inode,
}

/// Which file, pipe or socket a descriptor is open on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    /// Asks the kernel.
    pub fn of(descriptor: impl AsFd) -> io::Result<Self> {
        let status = fstat(descriptor)?;
        Ok(Self { device: status.st_dev, number: status.st_ino })
    }

    /// Whether `descriptor` is still open on this.
    pub fn is_at(self, descriptor: impl AsFd) -> bool {
        Self::of(descriptor).is_ok_and(|inode| inode == self)
    }
}

impl Tripwire {
    /// Opens the pipe, and sets both ends aside. Do so before starting a thread, if possible.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let pipe = Inode::of(&reader)?;
        make_room(reader.as_fd());
        Ok(Self { ends: ManuallyDrop::new([writer, reader].map(set_aside)), pipe })
    }

    /// Whether both numbers still name the pipe. It costs two system calls, and takes no lock.
    pub fn is_intact(&self) -> bool {
        let intact = self.ends.iter().all(|end| self.pipe.is_at(end));
        if !intact {
            RETIRED_BELOW.fetch_max(UNUSED_FROM.load(Relaxed), Relaxed);
        }
        intact
    }

    /// Both ends, for a forked child to close. Its copy would hide the closing from a sleeper.
    pub fn descriptors(&self) -> [RawFd; 2] {
        self.ends.each_ref().map(AsRawFd::as_raw_fd)
    }
}

/// The read end. A wait on it keeps it open, and ends when the program closes the write end.
impl AsFd for Tripwire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ends[1].as_fd()
    }
}

/// Closes the pipe only if it is intact, since the numbers may otherwise be the program's.
impl Drop for Tripwire {
    fn drop(&mut self) {
        if self.is_intact() {
            // SAFETY: the ends are not used again.
            unsafe { ManuallyDrop::drop(&mut self.ends) };
        }
    }
}
