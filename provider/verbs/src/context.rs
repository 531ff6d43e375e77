//! An open device, and the event descriptors that its queues report to.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::{Arc, Weak};

use crate::abi::device::ibv_context;
use crate::boundary::{Errno, Result, guard};
use crate::events::{self, EventQueue, Format, Source};
use crate::process::PerProcess;

#[repr(C)]
pub(crate) struct Context {
    c: UnsafeCell<ibv_context>,
    queues: PerProcess<Queues>,
}

#[derive(Default)]
struct Queues {
    asynchronous: Option<Arc<EventQueue>>,
    /// Nobody tells us when a channel is destroyed, so its completion queues keep its state alive.
    channels: HashMap<RawFd, Weak<EventQueue>>,
}

impl Context {
    /// Completes a context that libibverbs has begun.
    ///
    /// # Safety
    /// `context` has room for a `Context`, and nobody else uses it yet.
    pub(crate) unsafe fn open(context: *mut Self) -> Result<()> {
        let fd = events::descriptor(Format::Asynchronous)?.into_raw_fd();
        let queues = PerProcess::<Queues>::new();
        queues.lock().asynchronous = Some(EventQueue::new(fd, Format::Asynchronous));
        // SAFETY: by the contract above. libibverbs closes `async_fd`.
        unsafe {
            (&raw mut (*context).queues).write(queues);
            let c = (*context).c.get_mut();
            (c.async_fd, c.num_comp_vectors) = (fd, 1);
        }
        Ok(())
    }

    /// # Safety
    /// `context` is one of ours, and outlives the reference.
    pub(crate) unsafe fn get<'a>(context: *mut ibv_context) -> &'a Self {
        // SAFETY: by the contract above.
        unsafe { &*context.cast() }
    }

    /// Makes the source of a new object's asynchronous events.
    pub(crate) fn async_source(&self) -> Result<Source> {
        let mut queues = self.queues.lock();
        let queue = match &mut queues.asynchronous {
            Some(queue) => queue,
            inherited => inherited.insert(self.part_from_parent()?),
        };
        Ok(Source::new(Arc::clone(queue)))
    }

    /// Gives a forked child its own `async_fd`, so that neither reads the other's pointers.
    fn part_from_parent(&self) -> Result<Arc<EventQueue>> {
        let new = events::descriptor(Format::Asynchronous)?;
        // SAFETY: the context owns `async_fd`, whose number never changes.
        unsafe {
            let fd = (*self.c.get()).async_fd;
            libc::fcntl(new.as_raw_fd(), libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL));
            if libc::dup3(new.as_raw_fd(), fd, libc::O_CLOEXEC) < 0 {
                return Err(Errno(libc::EBADF));
            }
            Ok(EventQueue::new(fd, Format::Asynchronous))
        }
    }

    /// Makes the source of a new completion queue's events on the channel at `fd`.
    pub(crate) fn completion_source(&self, fd: RawFd) -> Source {
        let mut queues = self.queues.lock();
        let known = queues.channels.entry(fd).or_default();
        let queue = known.upgrade().unwrap_or_else(|| EventQueue::new(fd, Format::Completion));
        *known = Arc::downgrade(&queue);
        Source::new(queue)
    }
}

/// The program has read an event, which makes room for another.
pub(crate) unsafe extern "C" fn async_event(context: *mut ibv_context, _event: *mut c_void) {
    let _ = guard(|| {
        // SAFETY: the verb's contract.
        let queue = unsafe { Context::get(context) }.queues.lock().asynchronous.clone();
        queue.inspect(|queue| queue.refill());
        Ok(())
    });
}
