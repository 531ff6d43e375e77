//! The process's event channels and ids, and the events that wait in them.
//!
//! The engine's observers take the registry's lock, so nothing here calls the engine under it.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::MutexGuard;

use descriptors::{Tripwire, set_aside};
use engine::{CmId, Parameters};
use rustix::event::epoll;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use slab::Slab;

use super::event::Event;
use super::thread::Thread;
use crate::abi::ucma::rdma_ucm_event_resp;
use crate::boundary::{Errno, Result, is_blocking, refusal};
use crate::process::PerProcess;

/// The number by which librdmacm names an id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Handle(pub(super) u32);

/// Names a channel: the inode of the program's end, which outlasts any reuse of its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Inode(u64);

/// The program's end of a channel, during a command.
#[derive(Clone, Copy)]
pub(super) struct Channel<'a> {
    fd: BorrowedFd<'a>,
    inode: Inode,
}

impl<'a> Channel<'a> {
    pub(super) fn new(fd: BorrowedFd<'a>, inode: libc::ino_t) -> Self {
        Self { fd, inode: Inode(inode) }
    }

    pub(super) fn at(fd: BorrowedFd<'a>) -> Result<Self> {
        Ok(Self::new(fd, rustix::fs::fstat(fd)?.st_ino))
    }

    /// Asked before any wait, since the program may close the descriptor during one.
    fn when_empty(self) -> Errno {
        match is_blocking(self.fd) {
            Ok(true) => Errno(libc::ERESTART),
            Ok(false) => Errno(libc::EAGAIN),
            Err(errno) => errno.into(),
        }
    }
}

/// Our end of a channel.
struct Mailbox {
    doorbell: OwnedFd,
    /// Rings that the program's end holds.
    rings: usize,
    events: VecDeque<(Handle, Event)>,
    /// The thread that opened the channel.
    opener: Thread,
    /// The thread that took the last event, until it comes back for another.
    busy_reader: Option<Thread>,
}

impl Mailbox {
    /// Rings for every event, for programs that poll edge-triggered. A full socket is readable.
    fn push(&mut self, owner: Handle, event: Event) {
        self.events.push_back((owner, event));
        let rung = net::send(&self.doorbell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        self.rings += usize::from(rung.is_ok());
    }

    fn remove(&mut self, owner: Handle) -> Vec<Event> {
        let mut removed = Vec::new();
        if self.events.iter().any(|(of, _)| *of == owner) {
            for (of, event) in std::mem::take(&mut self.events) {
                if of == owner { removed.push(event) } else { self.events.push_back((of, event)) }
            }
        }
        removed
    }

    /// Makes the program's end unreadable if no event is left.
    fn drain_if_empty(&mut self, channel: Channel) {
        if self.events.is_empty() {
            for _ in 0..std::mem::take(&mut self.rings) {
                let _ = net::recv(channel.fd, &mut [0], RecvFlags::DONTWAIT);
            }
        }
    }
}

struct Entry {
    /// `None` while it is being destroyed.
    id: Option<CmId>,
    /// librdmacm's pointer to its own struct. A new connection has none until it is accepted.
    uid: Option<u64>,
    /// A new connection has none until its request is read.
    channel: Option<Inode>,
    /// Events read, all of which librdmacm waits to see acknowledged before it frees the id.
    reported: u32,
    /// It was made for a peer's request.
    is_passive: bool,
}

pub(super) struct Backlog {
    pub(super) reader: Thread,
    /// In the whole process.
    pub(super) ids: usize,
    pub(super) unread: usize,
}

/// Ids that the registry has let go of, and the engine has yet to.
#[must_use]
pub(super) struct Removed(Vec<(Handle, CmId)>);

impl Removed {
    /// Their handles stay taken until the engine can report on them no more.
    pub(super) fn destroy(self) {
        for (handle, id) in self.0 {
            id.destroy();
            lock().ids.try_remove(handle.0 as usize);
        }
    }
}

#[derive(Default)]
pub(super) struct Registry {
    mailboxes: HashMap<Inode, Mailbox>,
    ids: Slab<Entry>,
    /// Entries of `ids` that were lost when the program closed our descriptors.
    abandoned: usize,
    hangups: Option<Hangups>,
}

/// Tells what the program has closed, which we learn in no other way.
struct Hangups {
    /// Stands for `channels` and for the doorbells.
    tripwire: Tripwire,
    /// An epoll of the doorbells.
    channels: OwnedFd,
}

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    static REGISTRY: PerProcess<Registry> = PerProcess::new();
    REGISTRY.lock()
}

/// Ends the channels that the program has closed, and the ids that it left in them.
pub(super) fn reap() {
    loop {
        let Some(removed) = lock().close_one() else { return };
        removed.destroy();
    }
}

/// A channel that the program has closed. It makes the system call itself: libc's is a cancellation
/// point, and rustix's leaves an argument undefined, which valgrind reports.
fn next_hangup(hangups: &OwnedFd) -> Result<Option<Inode>> {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    let (fd, no_mask) = (hangups.as_raw_fd(), std::ptr::null::<libc::sigset_t>());
    // SAFETY: there is room for the one event that is asked for.
    let count =
        unsafe { libc::syscall(libc::SYS_epoll_pwait, fd, &raw mut event, 1, 0, no_mask, 0usize) };
    Ok((Errno::check(count)? == 1).then_some(Inode(event.u64)))
}

fn unknown_id() -> Errno {
    refusal(libc::ENOENT, "the channel has no such id")
}

impl Registry {
    pub(super) fn open(&mut self) -> Result<OwnedFd> {
        let hangups = match &mut self.hangups {
            Some(hangups) => hangups,
            none => none.insert(Hangups {
                tripwire: Tripwire::new()?,
                channels: set_aside(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            }),
        };
        let (theirs, doorbell) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        // A command on a duplicate of their end now fails with EPIPE, which for this type raises no
        // signal. That is how the preload library learns of the duplicate.
        net::shutdown(&doorbell, net::Shutdown::Read)?;
        let doorbell = set_aside(doorbell);
        let inode = Channel::at(theirs.as_fd())?.inode;
        epoll::add(
            &hangups.channels,
            &doorbell,
            epoll::EventData::new_u64(inode.0),
            epoll::EventFlags::ONESHOT,
        )?;
        let mailbox = Mailbox {
            doorbell,
            rings: 0,
            events: VecDeque::new(),
            opener: Thread::current(),
            busy_reader: None,
        };
        self.mailboxes.insert(inode, mailbox);
        Ok(theirs)
    }

    /// Says whether the descriptors are still ours, and abandons them if they are not.
    pub(super) fn check_descriptors(&mut self) -> bool {
        let is_intact = self.hangups.as_ref().is_none_or(|it| it.tripwire.is_intact());
        if !is_intact {
            self.abandon();
        }
        is_intact
    }

    fn close_one(&mut self) -> Option<Removed> {
        // The set gives an error once the program has closed it, so silence needs no check.
        let hangup = next_hangup(&self.hangups.as_ref()?.channels).transpose()?;
        let inode = self.check_descriptors().then_some(hangup)?.ok()?;
        let events = self.mailboxes.remove(&inode)?.events;
        self.hangups.take_if(|_| self.mailboxes.is_empty());
        let left = self.ids.iter().filter(|(_, entry)| entry.channel == Some(inode));
        let left = left.map(|(index, _)| Handle(index as u32));
        let children = events.iter().filter_map(|(_, event)| event.child());
        Some(self.take_ids(left.chain(children).collect()))
    }

    /// Forgets every channel and id without closing a descriptor, since the program has done so.
    /// The handles stay taken, as the engine may not have stopped reporting on them yet.
    fn abandon(&mut self) {
        std::mem::forget((self.hangups.take(), std::mem::take(&mut self.mailboxes)));
        for (_, entry) in &mut self.ids {
            std::mem::forget(entry.id.take());
        }
        self.abandoned = self.ids.len();
    }

    fn take_ids(&mut self, handles: Vec<Handle>) -> Removed {
        let take = |handle: Handle| Some((handle, self.ids.get_mut(handle.0 as usize)?.id.take()?));
        Removed(handles.into_iter().filter_map(take).collect())
    }

    pub(super) fn has_channel(&self, inode: libc::ino_t) -> bool {
        self.mailboxes.contains_key(&Inode(inode))
    }

    fn mailbox(&mut self, channel: Channel) -> Result<&mut Mailbox> {
        // The kernel gives a forked child the same answer.
        let reason = "the channel is from before a fork, or before its other end was closed";
        self.mailboxes.get_mut(&channel.inode).ok_or_else(|| refusal(libc::EACCES, reason))
    }

    fn entry(&mut self, channel: Channel, handle: Handle) -> Result<&mut Entry> {
        self.mailbox(channel)?;
        let entry = self.ids.get_mut(handle.0 as usize);
        entry
            .filter(|entry| entry.id.is_some() && entry.channel == Some(channel.inode))
            .ok_or_else(unknown_id)
    }

    pub(super) fn get(&mut self, channel: Channel, handle: Handle) -> Result<CmId> {
        self.entry(channel, handle)?.id.clone().ok_or_else(unknown_id)
    }

    /// `new` makes the engine's id, which involves none of the engine's locks.
    pub(super) fn create(
        &mut self,
        channel: Channel,
        uid: u64,
        new: impl FnOnce(Handle) -> CmId,
    ) -> Result<Handle> {
        self.mailbox(channel)?;
        let handle = Handle(self.ids.vacant_key() as u32);
        self.ids.insert(Entry {
            id: Some(new(handle)),
            uid: Some(uid),
            channel: Some(channel.inode),
            reported: 0,
            is_passive: false,
        });
        Ok(handle)
    }

    /// Starts reporting a new connection's events.
    pub(super) fn adopt(&mut self, channel: Channel, handle: Handle, uid: u64) -> Result<()> {
        self.entry(channel, handle)?.uid.get_or_insert(uid);
        Ok(())
    }

    /// Where `owner`'s events go, if anyone is to hear them.
    fn mailbox_of(&mut self, owner: Handle) -> Option<&mut Mailbox> {
        let entry = self
            .ids
            .get(owner.0 as usize)
            .filter(|entry| entry.id.is_some() && entry.uid.is_some())?;
        self.mailboxes.get_mut(&entry.channel?)
    }

    pub(super) fn push(&mut self, owner: Handle, event: Event) {
        if let Some(mailbox) = self.mailbox_of(owner) {
            mailbox.push(owner, event);
        }
    }

    pub(super) fn offer(
        &mut self,
        listener: Handle,
        id: CmId,
        parameters: Parameters,
    ) -> Option<Handle> {
        self.mailbox_of(listener)?;
        let entry = Entry { id: Some(id), uid: None, channel: None, reported: 0, is_passive: true };
        let child = Handle(self.ids.insert(entry) as u32);
        self.push(listener, Event::Request { child, parameters });
        Some(child)
    }

    /// Takes the channel's next event, with the new connection if it is a request.
    pub(super) fn pop(&mut self, channel: Channel) -> Result<(rdma_ucm_event_resp, Option<CmId>)> {
        let mailbox = self.mailbox(channel)?;
        let next = mailbox.events.pop_front();
        mailbox.drain_if_empty(channel);
        mailbox.busy_reader = next.is_some().then(Thread::current);
        let (owner, event) = next.ok_or_else(|| channel.when_empty())?;
        let child =
            event.child().and_then(|child| self.ids.get_mut(child.0 as usize)).and_then(|child| {
                child.channel = Some(channel.inode);
                child.id.clone()
            });
        let entry = self.entry(channel, owner)?;
        entry.reported = entry.reported.wrapping_add(1);
        Ok((event.into_c(owner, entry.uid.unwrap_or_default(), entry.is_passive), child))
    }

    /// What the channel's event thread has left to do, if it has one and that is away from its wait.
    pub(super) fn backlog(&self, channel: Channel) -> Option<Backlog> {
        let mailbox = self.mailboxes.get(&channel.inode)?;
        let reader = mailbox
            .busy_reader
            .filter(|&reader| reader != mailbox.opener && reader != Thread::current())?;
        Some(Backlog {
            reader,
            ids: self.ids.len().saturating_sub(self.abandoned),
            unread: mailbox.events.len(),
        })
    }

    /// Takes back an id's unread events, and says how many were read.
    fn withdraw(&mut self, channel: Channel, handle: Handle) -> Result<(u32, Vec<Event>)> {
        let reported = self.entry(channel, handle)?.reported;
        let mailbox = self.mailbox(channel)?;
        let unread = mailbox.remove(handle);
        if !unread.is_empty() {
            mailbox.drain_if_empty(channel);
        }
        Ok((reported, unread))
    }

    /// Ends an id, and the connections whose requests the program has not read from it.
    pub(super) fn remove(&mut self, channel: Channel, handle: Handle) -> Result<(u32, Removed)> {
        let (reported, unread) = self.withdraw(channel, handle)?;
        let children = unread.iter().filter_map(Event::child);
        Ok((reported, self.take_ids([handle].into_iter().chain(children).collect())))
    }

    /// Moves an id and its unread events, and says how many were read.
    pub(super) fn migrate(&mut self, handle: Handle, from: Channel, to: Channel) -> Result<u32> {
        self.mailbox(to)?;
        let (reported, unread) = self.withdraw(from, handle)?;
        self.entry(from, handle)?.channel = Some(to.inode);
        unread.into_iter().for_each(|event| self.push(handle, event));
        Ok(reported)
    }
}
