//! An open device: the objects made on it, and the event descriptors that they report to.

use std::cell::{Cell, UnsafeCell};
use std::collections::HashMap;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};

use descriptors::Inode;
use engine::{Device, ObjectKind};

use crate::abi::device::ibv_context;
use crate::boundary::{Errno, Result};
use crate::call::spared;
use crate::events::{self, EventQueue, Format, Source};
use crate::process::PerProcess;

#[repr(C)]
pub(crate) struct Context {
    c: UnsafeCell<ibv_context>,
    /// What `async_fd` should be open on. It changes under the lock of `owned`.
    async_inode: Cell<Inode>,
    owned: PerProcess<Owned>,
}

#[derive(Default)]
struct Owned {
    asynchronous: Option<Arc<EventQueue>>,
    /// Nobody tells us when a channel is destroyed, so its completion queues keep its state alive.
    channels: HashMap<RawFd, Weak<EventQueue>>,
    /// How to destroy each live object, by its address.
    objects: HashMap<usize, (ObjectKind, Destructor)>,
}

type Destructor = Box<dyn FnOnce() -> c_int>;

impl Context {
    /// Completes a context that libibverbs has begun.
    ///
    /// # Safety
    /// `context` has room for a `Context`, and nobody else uses it yet.
    pub(crate) unsafe fn open(context: *mut Self) -> Result<()> {
        let (socket, inode) = async_socket()?;
        let fd = socket.into_raw_fd();
        let owned = PerProcess::<Owned>::new();
        owned.lock().asynchronous = Some(EventQueue::new(fd, Format::Asynchronous));
        // SAFETY: by the contract above. libibverbs closes `async_fd`.
        unsafe {
            (&raw mut (*context).owned).write(owned);
            (&raw mut (*context).async_inode).write(inode.into());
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

    /// Records a new object, and returns it.
    pub(crate) fn adopt<H: 'static>(
        &self,
        kind: ObjectKind,
        handle: *mut H,
        destroy: unsafe extern "C" fn(*mut H) -> c_int,
    ) -> *mut H {
        // SAFETY: the object is live for as long as it is recorded.
        let destructor = Box::new(move || unsafe { destroy(handle) });
        self.owned.lock().objects.insert(handle.addr(), (kind, destructor));
        handle
    }

    pub(crate) fn forget<H>(&self, handle: *mut H) {
        self.owned.lock().objects.remove(&handle.addr());
    }

    /// Destroys what the program has left, as the kernel would: it may now free the memory under
    /// its regions, and reuse the number of `async_fd`.
    pub(crate) fn close(&self) {
        let Owned { asynchronous, channels, objects } = std::mem::take(&mut *self.owned.lock());
        asynchronous
            .into_iter()
            .chain(channels.values().filter_map(Weak::upgrade))
            .for_each(|queue| queue.abandon());
        let mut objects: Vec<_> = objects.into_values().collect();
        objects.sort_by_key(|(kind, _)| *kind);
        Device::latest().inspect(|it| it.report_leaks(objects.iter().map(|(kind, _)| *kind)));
        spared(|| objects.into_iter().for_each(|(_, destroy)| _ = destroy()));
    }

    /// Makes the source of a new object's asynchronous events.
    pub(crate) fn async_source(&self) -> Result<Source> {
        let mut owned = self.owned.lock();
        let queue = match &mut owned.asynchronous {
            Some(queue) if queue.is_open() => queue,
            lost => lost.insert(self.renew_async_fd()?),
        };
        Ok(Source::new(Arc::clone(queue)))
    }

    /// The program has read an asynchronous event, which makes room for another.
    pub(crate) fn refill_async_events(&self) {
        let queue = self.owned.lock().asynchronous.clone();
        queue.inspect(|queue| queue.refill());
    }

    /// Gives a forked child its own `async_fd`, so that neither reads the other's pointers. The
    /// number stays the same, unless the program has closed it and may have reused it.
    fn renew_async_fd(&self) -> Result<Arc<EventQueue>> {
        let (new, inode) = async_socket()?;
        // SAFETY: the field changes only here, and the number is replaced only if it is ours.
        unsafe {
            let fd = &raw mut (*self.c.get()).async_fd;
            if self.async_inode.get().is_at(BorrowedFd::borrow_raw(*fd)) {
                libc::fcntl(new.as_raw_fd(), libc::F_SETFL, libc::fcntl(*fd, libc::F_GETFL));
                if libc::dup3(new.as_raw_fd(), *fd, libc::O_CLOEXEC) < 0 {
                    return Err(Errno(libc::EBADF));
                }
            } else {
                *fd = new.into_raw_fd();
            }
            self.async_inode.set(inode);
            Ok(EventQueue::new(*fd, Format::Asynchronous))
        }
    }

    /// Makes the source of a new completion queue's events on the channel at `fd`.
    pub(crate) fn completion_source(&self, fd: RawFd) -> Source {
        let mut owned = self.owned.lock();
        let known = owned.channels.entry(fd).or_default();
        let queue = known.upgrade().filter(|queue| queue.is_open());
        let queue = queue.unwrap_or_else(|| EventQueue::new(fd, Format::Completion));
        *known = Arc::downgrade(&queue);
        Source::new(queue)
    }
}

fn async_socket() -> Result<(OwnedFd, Inode)> {
    let socket = events::descriptor(Format::Asynchronous)?;
    let inode = Inode::of(&socket)?;
    Ok((socket, inode))
}
