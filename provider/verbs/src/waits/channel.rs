//! One event descriptor: the events that it keeps in memory, and the epoll sets that hold it.
//!
//! Its events are all in memory or all in the descriptor, so none overtakes another.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use descriptors::Inode;
use libc::epoll_event;

use super::habit::Habit;
use super::registration::{Change, Registration};
use crate::boundary::Result;
use crate::events::{Element, EventQueue};

pub(super) struct Channel {
    pub(super) fd: RawFd,
    inode: Inode,
    /// Where events are published, while any completion queue reports here.
    queue: Option<Arc<EventQueue>>,
    completion_queues: usize,
    kept: VecDeque<Element>,
    /// The kept events were here at the last sweep, and none has been taken since.
    is_stale: bool,
    registrations: Vec<Registration>,
    /// The program has reached one of those sets by another number, so they may be wrong.
    is_aliased: bool,
    pub(super) habit: Habit,
    /// The table's count of its set's waits, when the habit was last brought up to date.
    pub(super) waits_seen: u64,
    /// It is in the table's list of channels that keep events.
    pub(super) is_listed: bool,
}

impl Channel {
    pub(super) fn new(fd: RawFd, inode: Inode) -> Self {
        Self {
            fd,
            inode,
            queue: None,
            completion_queues: 0,
            kept: VecDeque::new(),
            is_stale: false,
            registrations: Vec::new(),
            is_aliased: false,
            habit: Habit::default(),
            waits_seen: 0,
            is_listed: false,
        }
    }

    /// Whether the number still names it. The program may close it where no hook sees.
    pub(super) fn is_open(&self) -> bool {
        // SAFETY: a closed number only makes the call fail.
        self.inode.is_at(unsafe { BorrowedFd::borrow_raw(self.fd) })
    }

    pub(super) fn queue(&self) -> Option<&Arc<EventQueue>> {
        self.queue.as_ref()
    }

    pub(super) fn attach(&mut self, queue: &Arc<EventQueue>) {
        self.queue = Some(Arc::clone(queue));
        self.completion_queues += 1;
    }

    pub(super) fn detach(&mut self) {
        self.completion_queues -= 1;
        if self.completion_queues == 0 {
            self.leave_sets(|_| true);
            self.queue = None;
        }
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = RawFd> {
        self.registrations.iter().map(|registration| registration.set)
    }

    /// Leaves it to the kernel to report the channel in the sets that `picks` picks.
    pub(super) fn leave_sets(&mut self, picks: impl Fn(RawFd) -> bool) {
        if self.sets().any(&picks) {
            self.registrations.iter_mut().for_each(Registration::renew_edge);
            self.publish();
            self.registrations.retain(|registration| !picks(registration.set));
        }
    }

    pub(super) fn keeps_events(&self) -> bool {
        !self.kept.is_empty()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.has_unread())
    }

    /// Whether the hooks can answer for the channel without the kernel.
    fn is_private(&self) -> bool {
        self.habit.stays_in_hooks()
            && !self.is_aliased
            && self.registrations.len() <= 1
            && !self.is_readable()
    }

    /// Adds an event, and says whether it may stay in memory. If not, the caller publishes it.
    pub(super) fn raise(&mut self, element: Element) -> bool {
        self.kept.push_back(element);
        self.habit.raised();
        self.registrations.iter_mut().for_each(Registration::renew_edge);
        self.is_private()
            && self.registrations.iter().all(|it| it.is_known() && !it.is_exclusive_edge())
    }

    pub(super) fn take(&mut self) -> Option<Element> {
        let element = self.kept.pop_front()?;
        self.is_stale = false;
        self.habit.took();
        Some(element)
    }

    /// Tells the kernel all that it has missed.
    pub(super) fn publish(&mut self) {
        // Each record makes an edge, but the program is owed only one for them all.
        let prepare =
            if self.kept.len() > 1 { Registration::hold_edge } else { Registration::install };
        self.registrations.iter_mut().for_each(|registration| prepare(registration, self.fd));
        if let Some(queue) = &self.queue {
            self.kept.drain(..).for_each(|element| queue.push_completion(element));
        }
        self.registrations.iter_mut().for_each(|registration| registration.install(self.fd));
        self.is_stale = false;
        self.yield_if_readable();
    }

    fn yield_if_readable(&mut self) {
        if self.is_readable() {
            self.registrations.iter_mut().for_each(Registration::yield_to_kernel);
        }
    }

    /// Publishes events that have waited since the last call.
    pub(super) fn sweep(&mut self) {
        if self.is_stale {
            self.habit.swept();
            self.publish();
        }
        self.is_stale = self.keeps_events();
    }

    /// What a wait on `set` returns for a kept event.
    pub(super) fn report_in(&mut self, set: RawFd) -> Option<epoll_event> {
        let keeps_events = self.keeps_events();
        let registration =
            self.registrations.first_mut().filter(|it| keeps_events && it.set == set);
        registration?.report().inspect(|_| self.habit.reported())
    }

    /// Makes a change with no system call if it can, and says whether it did.
    pub(super) fn defer(&mut self, set: RawFd, change: Change) -> bool {
        self.queue.is_some()
            && self.is_private()
            && self.registrations.first_mut().is_some_and(|it| it.set == set && it.defer(change))
    }

    /// Makes a change in the kernel, and records it.
    pub(super) fn submit(&mut self, set: RawFd, change: Change) -> Result<()> {
        self.publish();
        self.registrations.retain(|registration| !registration.is_gone());
        change.submit(set, self.fd)?;
        let was_known = self.sets().any(|known| known == set);
        self.registrations.retain(|registration| registration.set != set);
        self.is_aliased |=
            !was_known && !matches!(change, Change::Add(_)) && !self.registrations.is_empty();
        self.registrations
            .extend(change.interest().map(|interest| Registration::new(set, interest)));
        self.yield_if_readable();
        Ok(())
    }
}
