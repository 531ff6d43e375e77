//! The descriptors from which libibverbs reads completion events and asynchronous events.
//!
//! Each is a datagram socket that is connected to itself, so we write to the very descriptor that
//! the program reads. There is no second end to close when the program closes its own, which it
//! does without telling us, and only once every object that reports there is gone.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use descriptors::Inode;
use engine::{Event, Observer};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::Pid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::abi::consts::*;
use crate::boundary::Result;
use crate::process::{self, lock};
use crate::waits;

/// `ib_uverbs_async_event_desc`, whose first field alone is `ib_uverbs_comp_event_desc`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Record {
    element: u64,
    event_type: u32,
    reserved: u32,
}

/// The C address of the object that an event is about.
#[derive(Clone, Copy)]
pub(crate) struct Element(usize);

impl Element {
    pub(crate) fn as_ptr<C>(self) -> *mut C {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A descriptor's kind of record, by its size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Completion = 8,
    Asynchronous = 16,
}

pub(crate) fn descriptor(format: Format) -> Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
    net::connect(&socket, &net::getsockname(&socket)?)?;
    // Connected, it takes datagrams from nobody else. Drop any that came in before.
    while net::recv(&socket, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {}
    if format == Format::Asynchronous {
        // Few programs read these, and each destroy sifts the socket, so keep it nearly empty.
        net::sockopt::set_socket_send_buffer_size(&socket, 1)?;
    }
    waits::table().opened(socket.as_raw_fd());
    Ok(socket)
}

/// One descriptor, and the records that wait for room in it.
pub(crate) struct EventQueue {
    fd: RawFd,
    /// What `fd` was open on at the start.
    inode: Option<Inode>,
    format: Format,
    pid: Pid,
    abandoned: AtomicBool,
    /// Records in the socket. It may trail the reader.
    unread: AtomicIsize,
    backlog: Mutex<VecDeque<Record>>,
}

impl EventQueue {
    /// `fd` must stay open until every source has retired.
    pub(crate) fn new(fd: RawFd, format: Format) -> Arc<Self> {
        Arc::new(Self {
            fd,
            // SAFETY: by the contract above.
            inode: Inode::of(unsafe { BorrowedFd::borrow_raw(fd) }).ok(),
            format,
            pid: process::id(),
            abandoned: false.into(),
            unread: 0.into(),
            backlog: Mutex::default(),
        })
    }

    /// The program has closed the device, and will acknowledge nothing more.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// A forked child must not take its parent's events.
    fn has_reader(&self) -> bool {
        self.pid == process::id() && !self.abandoned.load(Ordering::Relaxed)
    }

    /// Whether the number still names the socket. A daemon closes descriptors that it does not know.
    pub(crate) fn is_open(&self) -> bool {
        self.inode.is_some_and(|inode| inode.is_at(self.socket()))
    }

    fn socket(&self) -> BorrowedFd<'_> {
        // SAFETY: libibverbs keeps the descriptor open while an object reports to it.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    pub(crate) fn has_unread(&self) -> bool {
        self.unread.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.fd
    }

    pub(crate) fn push_completion(&self, element: Element) {
        // Its record has no type.
        self.push(element, 0);
    }

    fn push(&self, Element(element): Element, event_type: u32) {
        let mut backlog = lock(&self.backlog);
        backlog.push_back(Record { element: element as u64, event_type, reserved: 0 });
        self.send(&mut backlog);
    }

    /// The program has read a record, which makes room for another.
    pub(crate) fn refill(&self) {
        self.unread.fetch_sub(1, Ordering::Relaxed);
        self.send(&mut lock(&self.backlog));
    }

    fn send(&self, backlog: &mut VecDeque<Record>) {
        while let Some(record) = backlog.front() {
            let bytes = &record.as_bytes()[..self.format as usize];
            if net::send(self.socket(), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_err() {
                break;
            }
            self.unread.fetch_add(1, Ordering::Relaxed);
            backlog.pop_front();
        }
    }

    /// Takes back the unread records about `element`, and counts them.
    fn withdraw(&self, Element(element): Element) -> usize {
        let mut backlog = lock(&self.backlog);
        let mut unread = VecDeque::new();
        let mut record = Record::new_zeroed();
        while let Ok((1.., _)) =
            net::recv(self.socket(), record.as_mut_bytes(), RecvFlags::DONTWAIT)
        {
            unread.push_back(std::mem::replace(&mut record, Record::new_zeroed()));
        }
        self.unread.fetch_sub(unread.len() as isize, Ordering::Relaxed);
        unread.append(&mut backlog);
        let before = unread.len();
        backlog.extend(unread.into_iter().filter(|record| record.element != element as u64));
        let withdrawn = before - backlog.len();
        self.send(&mut backlog);
        withdrawn
    }
}

/// Where libibverbs counts the acknowledgements of an object's events.
pub(crate) struct Acks {
    pub(crate) mutex: *mut libc::pthread_mutex_t,
    pub(crate) cond: *mut libc::pthread_cond_t,
    pub(crate) count: *const u32,
}

/// The [`Acks`] of the C struct at `$c`, whose counter is the field `$count`.
macro_rules! acks {
    ($c:expr, $count:ident) => {
        $crate::events::Acks {
            mutex: &raw mut (*$c).mutex,
            cond: &raw mut (*$c).cond,
            count: &raw const (*$c).$count,
        }
    };
}
pub(crate) use acks;

impl Acks {
    /// Waits until `done` accepts the count, and returns it.
    unsafe fn wait(&self, done: impl Fn(u32) -> bool) -> u32 {
        // SAFETY: the caller's object is live, and the count changes only under its mutex.
        unsafe {
            libc::pthread_mutex_lock(self.mutex);
            while !done(*self.count) {
                libc::pthread_cond_wait(self.cond, self.mutex);
            }
            let count = *self.count;
            libc::pthread_mutex_unlock(self.mutex);
            count
        }
    }
}

/// One object's events on one descriptor.
pub(crate) struct Source {
    queue: Arc<EventQueue>,
    /// The object's C address, which its records carry.
    element: AtomicUsize,
    raised: AtomicU32,
}

impl Source {
    pub(crate) fn new(queue: Arc<EventQueue>) -> Self {
        Self { queue, element: AtomicUsize::new(0), raised: AtomicU32::new(0) }
    }

    /// Names the object, which is made after its source but before it has events.
    pub(crate) fn set_element<C>(&self, element: *mut C) {
        self.element.store(element.expose_provenance(), Ordering::Release);
    }

    fn element(&self) -> Element {
        Element(self.element.load(Ordering::Acquire))
    }

    pub(crate) fn queue(&self) -> &Arc<EventQueue> {
        &self.queue
    }

    /// Withdraws the unread events and waits until the others are acknowledged, so that the
    /// program is left with no pointer to the object.
    ///
    /// # Safety
    /// `acks` points into the live object.
    pub(crate) unsafe fn retire(&self, acks: &Acks) {
        let raised = self.raised.load(Ordering::Acquire);
        // SAFETY: by the contract above.
        unsafe {
            if !self.queue.has_reader() || acks.wait(|_| true) == raised || !self.queue.is_open() {
                return;
            }
            let table = waits::table();
            // The descriptor is empty for a moment, which the hooks must not see.
            let read = raised.wrapping_sub(self.queue.withdraw(self.element()) as u32);
            drop(table);
            // The counts wrap, and some programs acknowledge more than they read.
            acks.wait(|acked| acked.wrapping_sub(read).cast_signed() >= 0);
        }
    }
}

impl Observer for Source {
    fn notify(&self, event: Event) {
        self.raised.fetch_add(1, Ordering::Release);
        let event_type = match event {
            Event::Completion => return waits::table().raise(&self.queue, self.element()),
            Event::CqOverrun => IBV_EVENT_CQ_ERR,
            Event::QpFatal => IBV_EVENT_QP_FATAL,
            Event::QpAccessError => IBV_EVENT_QP_ACCESS_ERR,
            Event::QpRequestError => IBV_EVENT_QP_REQ_ERR,
            Event::LastReceiveReached => IBV_EVENT_QP_LAST_WQE_REACHED,
            Event::SrqLimitReached => IBV_EVENT_SRQ_LIMIT_REACHED,
        };
        self.queue.push(self.element(), event_type);
    }
}
