//! The work that is left for later, and the waking of the background thread for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use clock::Instant;

use super::progress::{Caller, Callers, Ownership, RunQueues, Wake};
use crate::endpoint::{Timer, Timers};
use crate::ids::{AtomicSlot, ConnectionId, QpNumber, ThreadSlot};
use crate::queues::Poller;
use crate::sync::Mutex;

/// How late a timer may be, so that setting one rarely has to wake the thread.
pub(super) const TIMER_SLACK: Duration = Duration::from_millis(1);
const TASK_DELAY: Duration = Duration::from_millis(2);

/// The clock and the threads of the host.
pub(crate) trait Platform: Send + Sync {
    fn now(&self) -> Instant;

    /// Ends the background thread's sleep, or its next one.
    fn wake(&self);

    /// Offers the calling thread's core to another.
    fn yield_now(&self);

    fn is_background_thread(&self) -> bool;

    /// A connection is about to be locked, so another thread could get there first.
    #[cfg(test)]
    fn preempt(&self) {}

    /// A connection's deadline is about to be acted on.
    #[cfg(test)]
    fn check_timer(&self) {}
}

/// Whose deadline a timer is.
#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Connection(ConnectionId),
    /// There may now be a receive for a connection that waits for one.
    Resume(ConnectionId),
    Endpoint,
    /// A queue pair's link has work, or its datagrams have waited long enough for a receipt.
    QueuePair(QpNumber),
    /// A frame that an injected fault holds back is due.
    DelayLine,
    /// A task from [`Scheduler::call_soon`] is due.
    Task(fn()),
}

/// `C` is a handle on a connection.
pub(super) struct Scheduler<C> {
    pub(super) platform: Arc<dyn Platform>,
    pub(super) ownership: Ownership,
    pub(super) callers: Callers,
    pub(super) run_queues: RunQueues<C>,
    timers: Mutex<Timers<Timeout>>,
    has_task: AtomicBool,
}

impl<C> Scheduler<C> {
    pub(super) fn new(platform: Arc<dyn Platform>) -> Self {
        let now = platform.now();
        Self {
            platform,
            ownership: Ownership::new(now),
            callers: Callers::default(),
            run_queues: RunQueues::new(),
            timers: Mutex::new(Timers::new(now)),
            has_task: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.platform.now()
    }

    /// The calling thread as a poller, if callers are polling.
    #[inline]
    pub(super) fn poller(&self, caller: &Caller) -> Option<Poller<impl FnOnce() -> Instant>> {
        self.ownership
            .is_parked()
            .then(|| Poller { polls: caller.poll_count(), clock: || self.now() })
    }

    /// Runs a post that nothing could cork, and has the thread park if it is part of a stream.
    #[inline(never)]
    pub(super) fn time_post(&self, caller: &Caller, has_heard: bool, post: impl FnOnce()) {
        let start = self.now();
        post();
        if let Some(until) = caller.post_run.lock().sent(start..self.now(), has_heard) {
            caller.streams_until.store(Some(until));
            self.wake_if(self.ownership.caller_streams());
        }
    }

    #[inline]
    pub(super) fn wake_if(&self, Wake(needed): Wake) {
        if needed {
            self.platform.wake();
        }
    }

    /// Queues a connection for a turn, with the thread that polls its queues if several poll.
    #[inline]
    pub(super) fn enqueue(&self, connection: C, pollers: Option<&[Arc<AtomicSlot>; 2]>) {
        let queues = &self.run_queues;
        let queue = match pollers {
            Some(pollers) if queues.is_contended() => {
                queues.queue_for(pollers, ThreadSlot::current())
            }
            _ => queues.shared(),
        };
        queue.push(connection);
        self.wake_if(self.ownership.work_due(None));
    }

    /// Sees to it that `timer` fires by `deadline`. Deadlines mostly move later, and then the timer
    /// is left to fire early and be set again.
    #[inline]
    pub(super) fn advance_timer(
        &self,
        timer: &mut Option<Timer>,
        deadline: Option<Instant>,
        whose: Timeout,
    ) {
        if let Some(at) = deadline.filter(|&at| timer.is_none_or(|timer| at < timer.at)) {
            self.set_timer(timer, at, whose);
        }
    }

    #[inline(never)]
    pub(super) fn set_timer(&self, timer: &mut Option<Timer>, at: Instant, whose: Timeout) {
        self.cancel_timer(timer);
        *timer = Some(self.timers.lock().set(at, whose, self.now()));
        self.wake_if(self.ownership.work_due(Some(at + TIMER_SLACK)));
    }

    /// Has a queue pair's link looked at soon, by a thread that holds no lock.
    pub(super) fn review_link(&self, number: QpNumber) {
        self.advance_timer(&mut None, Some(self.now()), Timeout::QueuePair(number));
    }

    /// Has a stalled connection resumed soon, by a thread that holds no other connection's lock.
    pub(super) fn resume_soon(&self, id: ConnectionId) {
        self.advance_timer(&mut None, Some(self.now()), Timeout::Resume(id));
    }

    /// Sets a timer for `task`, unless one is set.
    #[inline]
    pub(super) fn call_soon(&self, task: fn()) {
        if !self.has_task.load(SeqCst) && !self.has_task.swap(true, SeqCst) {
            self.advance_timer(&mut None, Some(self.now() + TASK_DELAY), Timeout::Task(task));
        }
    }

    pub(super) fn run_task(&self, task: fn()) {
        self.has_task.store(false, SeqCst);
        task();
    }

    pub(super) fn cancel_timer(&self, timer: &mut Option<Timer>) {
        if let Some(timer) = timer.take() {
            self.timers.lock().cancel(timer);
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.lock().next()
    }

    pub(super) fn is_timer_due(&self, now: Instant) -> bool {
        self.next_timer().is_some_and(|at| at <= now)
    }

    pub(super) fn pop_due_timer(&self, now: Instant) -> Option<Timeout> {
        self.timers.lock().pop_due(now)
    }
}
