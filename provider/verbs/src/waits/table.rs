//! The process's event descriptors, the epoll sets that hold them, and who sleeps on either.
//!
//! The engine's observers take the table's lock, so nothing here takes one of the engine's.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, MutexGuard};

use descriptors::Inode;
use engine::Device;
use libc::epoll_event;

use super::by_fd::ByFd;
use super::channel::Channel;
use super::marks::{self, Mark};
use super::registration::Change;
use crate::boundary::Result;
use crate::events::{Element, EventQueue};
use crate::process::PerProcess;

static TABLE: PerProcess<Table> = PerProcess::new();

/// Counts the times that events were kept or published, so that a busy poll needs no lock.
pub(super) struct Counter(AtomicU32);
pub(super) static KEPT: Counter = Counter(AtomicU32::new(0));
pub(super) static PUBLISHED: Counter = Counter(AtomicU32::new(0));

impl Counter {
    pub(super) fn get(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    /// Only under the table's lock.
    fn advance(&self) {
        self.0.store(self.get().wrapping_add(1), Ordering::Release);
    }
}

#[derive(Default)]
pub(crate) struct Table {
    channels: ByFd<Channel>,
    sets: ByFd<Set>,
    /// How many threads sleep on a channel or a set, where only the kernel can wake them.
    sleepers: ByFd<usize>,
    /// How many of those threads sleep on the packet socket too.
    pub(super) watchers: usize,
    /// The channels that keep events, and some that did.
    keeping: VecDeque<RawFd>,
}

#[derive(Default)]
struct Set {
    /// How many of its members have each [`Mark`].
    channels: usize,
    plain: usize,
    waits: u64,
    /// Our events left no room for the kernel's in the last wait.
    is_kernels_turn: bool,
}

pub(crate) fn lock() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

impl Table {
    /// Records a new event descriptor.
    pub(crate) fn opened(&mut self, fd: RawFd) {
        self.forget(fd);
        // SAFETY: the caller has it open.
        if let Ok(inode) = Inode::of(unsafe { BorrowedFd::borrow_raw(fd) }) {
            *self.channels.slot(fd) = Some(Channel::new(fd, inode));
            marks::set(fd, Some(Mark::Plain));
        }
    }

    pub(super) fn forget(&mut self, fd: RawFd) {
        if self.sets.remove(fd).is_some() {
            self.channels.values_mut().for_each(|channel| channel.leave_sets(|set| set == fd));
        }
        self.alter(fd, |channel| {
            if channel.is_open() {
                channel.publish();
            }
        });
        if let Some(channel) = self.channels.remove(fd) {
            self.count(members(&channel), -1);
            self.keeping.retain(|&other| other != fd);
        }
        marks::set(fd, None);
    }

    /// Whether `fd` is an event descriptor of ours. It forgets one that has been closed.
    pub(super) fn has(&mut self, fd: RawFd) -> bool {
        let Some(channel) = self.channels.get(fd) else { return false };
        let is_ours = channel.queue().is_some() || channel.is_open();
        if !is_ours {
            self.forget(fd);
        }
        is_ours
    }

    /// Runs a step that may publish events, or change which sets have a working channel.
    fn alter<T>(&mut self, fd: RawFd, step: impl FnOnce(&mut Channel) -> T) -> Option<T> {
        let channel = self.channels.get_mut(fd)?;
        let (before, outcome, after) = (members(channel), step(channel), members(channel));
        marks::set(fd, Some(if channel.queue().is_some() { Mark::Channel } else { Mark::Plain }));
        self.count(after, 1);
        self.count(before, -1);
        PUBLISHED.advance();
        Some(outcome)
    }

    fn count(&mut self, Membership { sets, is_channel }: Membership, change: isize) {
        for fd in sets {
            let set = self.sets.slot(fd).get_or_insert_default();
            let count = if is_channel { &mut set.channels } else { &mut set.plain };
            *count = count.saturating_add_signed(change);
            let mark = (set.channels > 0).then_some(Mark::Set);
            marks::set(fd, mark.or((set.plain > 0).then_some(Mark::PlainSet)));
        }
    }

    /// A new completion queue reports to `queue`.
    pub(crate) fn attach(&mut self, queue: &Arc<EventQueue>) {
        let fd = queue.fd();
        let fits =
            |it: &Channel| it.is_open() && it.queue().is_none_or(|known| Arc::ptr_eq(known, queue));
        if !self.channels.get(fd).is_some_and(fits) {
            self.opened(fd);
        }
        self.alter(fd, |channel| channel.attach(queue));
    }

    /// A completion queue is being destroyed. Its unread events go where it can withdraw them.
    pub(crate) fn detach(&mut self, queue: &EventQueue) {
        if self.channel_of(queue).is_some() {
            self.alter(queue.fd(), |channel| {
                if channel.keeps_events() {
                    channel.publish();
                }
                channel.detach();
            });
        }
    }

    /// The channel at `fd`, with its set's waits counted into its habit.
    pub(super) fn channel(&mut self, fd: RawFd) -> Option<&mut Channel> {
        let channel = self.channels.get_mut(fd)?;
        let waits = channel.sets().filter_map(|set| self.sets.get(set)).map(|set| set.waits).sum();
        if std::mem::replace(&mut channel.waits_seen, waits) < waits {
            channel.habit.waited();
        }
        Some(channel)
    }

    fn channel_of(&mut self, queue: &EventQueue) -> Option<&mut Channel> {
        self.channel(queue.fd())
            .filter(|it| it.queue().is_some_and(|known| std::ptr::eq(&**known, queue)))
    }

    /// Whether the thread that waits for `queue`'s next event is likely to read the frames itself.
    pub(crate) fn is_watched(&mut self, queue: &EventQueue) -> bool {
        self.channel_of(queue).is_some_and(|channel| channel.habit.waits_in_hooks())
    }

    pub(crate) fn raise(&mut self, queue: &EventQueue, element: Element) {
        match self.channel_of(queue).map(|channel| channel.raise(element)) {
            Some(may_keep) => self.keep_or_publish(queue.fd(), may_keep),
            None => queue.push_completion(element),
        }
    }

    fn keep_or_publish(&mut self, fd: RawFd, may_keep: bool) {
        let Some(channel) = self.channels.get_mut(fd).filter(|it| it.keeps_events()) else {
            return;
        };
        let has_sleeper =
            channel.sets().chain([fd]).any(|fd| self.sleepers.get(fd).is_some_and(|&n| n > 0));
        if !may_keep || has_sleeper || !plan_sweep() {
            channel.publish();
            return PUBLISHED.advance();
        }
        if !std::mem::replace(&mut channel.is_listed, true) {
            self.keeping.push_back(fd);
        }
        KEPT.advance();
    }

    /// The program has read an event from the descriptor.
    pub(crate) fn was_read(&mut self, queue: &EventQueue) {
        queue.refill();
        if let Some(channel) = self.channel_of(queue) {
            channel.habit.read();
        }
    }

    /// Gives `None` if `fd` is not ours.
    pub(super) fn control(&mut self, set: RawFd, fd: RawFd, change: Change) -> Option<Result<()>> {
        if self.channel(fd)?.defer(set, change) {
            self.keep_or_publish(fd, true);
            return Some(Ok(()));
        }
        self.has(fd).then(|| self.alter(fd, |channel| channel.submit(set, change)))?
    }

    /// Begins a wait on a set. Says whether the kernel's events go first, or `None` if it has no
    /// channel.
    pub(super) fn begin_wait(&mut self, set: RawFd, may_sleep: bool) -> Option<bool> {
        let set = self.sets.get_mut(set).filter(|set| set.channels > 0)?;
        set.waits += u64::from(may_sleep);
        Some(std::mem::take(&mut set.is_kernels_turn))
    }

    /// Fills in `set`'s kept events, and counts them. Those that do not fit come first next time.
    pub(super) fn report(&mut self, set: RawFd, events: &mut [MaybeUninit<epoll_event>]) -> usize {
        let mut total = 0;
        for _ in 0..self.keeping.len() {
            let Some(fd) = self.keeping.pop_front() else { break };
            let Some(channel) = self.channels.get_mut(fd) else { continue };
            if let Some(event) = channel.report_in(set) {
                events[total].write(event);
                total += 1;
            }
            channel.is_listed = channel.keeps_events();
            self.keeping.extend(channel.is_listed.then_some(fd));
            if total == events.len() {
                if let Some(set) = self.sets.get_mut(set) {
                    set.is_kernels_turn = true;
                }
                break;
            }
        }
        total
    }

    /// Counts a thread that falls asleep on these channels and sets, or one that has woken.
    pub(super) fn count_sleeper(&mut self, fds: &[RawFd], change: isize) {
        for &fd in fds {
            let count = self.sleepers.slot(fd).get_or_insert_default();
            *count = count.saturating_add_signed(change);
        }
    }
}

/// The sets that hold a descriptor, and as what.
struct Membership {
    sets: Vec<RawFd>,
    is_channel: bool,
}

fn members(channel: &Channel) -> Membership {
    Membership { sets: channel.sets().collect(), is_channel: channel.queue().is_some() }
}

/// Publishes the events that nobody takes, since the program may be waiting where no hook sees it.
fn sweep() {
    let Table { channels, keeping, .. } = &mut *lock();
    keeping.retain(|&fd| {
        channels.get_mut(fd).is_some_and(|channel| {
            channel.sweep();
            channel.is_listed = channel.keeps_events();
            channel.is_listed
        })
    });
    PUBLISHED.advance();
    if !keeping.is_empty() {
        plan_sweep();
    }
}

/// Says whether there will be a sweep.
fn plan_sweep() -> bool {
    Device::latest().is_some_and(|device| device.call_soon(sweep))
}
