//! An io_uring that only waits for descriptors, and whose own descriptor is set aside.

use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, ptr};

use io_uring::{EnterFlags, IoUring, opcode, types};
use rustix::event::PollFlags;

use super::spawn::spawn;

pub(super) struct Uring {
    /// Serves only for its mappings: the number that it knows is closed.
    queues: ManuallyDrop<IoUring>,
    descriptor: OwnedFd,
}

impl Uring {
    pub(super) fn new(entries: u32) -> io::Result<Self> {
        let queues: IoUring = IoUring::builder().dontfork().build(entries)?;
        if !queues.params().is_feature_ext_arg() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let queues = ManuallyDrop::new(queues);
        // SAFETY: `queues` makes no system call until its drop, which is kept from that number.
        let descriptor = unsafe { OwnedFd::from_raw_fd(queues.as_raw_fd()) };
        Ok(Self { queues, descriptor: descriptors::set_aside(descriptor) })
    }

    /// Has a later [`wait`](Self::wait) give `tag`, once, when `descriptor` has `events`.
    pub(super) fn watch(
        &mut self,
        descriptor: BorrowedFd,
        events: PollFlags,
        tag: u64,
    ) -> io::Result<()> {
        let request = opcode::PollAdd::new(types::Fd(descriptor.as_raw_fd()), events.bits().into());
        // SAFETY: a poll request points at no memory.
        unsafe { self.queues.submission().push(&request.build().user_data(tag)) }
            .map_err(io::Error::other)
    }

    /// Sleeps until a watched descriptor is ready or the time is up, and gives their tags.
    pub(super) fn wait(&mut self, timeout: Duration) -> io::Result<impl Iterator<Item = u64>> {
        let timeout = types::Timespec::from(timeout);
        let arguments = types::SubmitArgs::new().timespec(&timeout);
        let (ring, queued) = (self.descriptor.as_raw_fd(), self.queues.submission().len());
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        let (at, size) = (ptr::from_ref(&arguments), size_of_val(&arguments));
        // SAFETY: `arguments` is a `struct io_uring_getevents_arg`, which outlives the call.
        if unsafe { libc::syscall(libc::SYS_io_uring_enter, ring, queued, 1, flags, at, size) } < 0
        {
            let error = io::Error::last_os_error();
            if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) {
                return Err(error);
            }
        }
        Ok(self.queues.completion().map(|done| done.user_data()))
    }
}

/// The mappings keep the ring open, and its requests keep open what they wait for. But `queues` also
/// closes its old number as it unmaps them, so it does that on a thread with descriptors of its own.
impl Drop for Uring {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let queues = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.queues) });
        // A join would leave ThreadSanitizer a thread to report if the program exited meanwhile.
        let (done, wait) = mpsc::channel::<()>();
        let _ = spawn(|(queues, _done)| _ = unmap(queues)).map(|it| _ = it.send((queues, done)));
        let _ = wait.recv();
    }
}

fn unmap(queues: ManuallyDrop<IoUring>) -> io::Result<()> {
    // SAFETY: it closes only this thread's copies, which nothing uses.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0
    {
        // The number has to be open.
        let any = rustix::event::eventfd(0, rustix::event::EventfdFlags::empty())?;
        let _ = rustix::io::fcntl_dupfd_cloexec(&any, queues.as_raw_fd()).map(mem::forget);
        mem::forget(any);
        drop(ManuallyDrop::into_inner(queues));
    }
    Ok(())
}

impl AsFd for Uring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
