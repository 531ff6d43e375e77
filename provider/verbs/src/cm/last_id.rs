//! Lets a program's event thread catch up when the last id is destroyed.
//!
//! rping races that thread as it exits. The kernel's teardown sleeps, which lets the thread win.
//! Ours does not, so on a busy machine the thread may not even have run. We wait only for a thread
//! that is on its way somewhere, and never for one that has ended or waits for descriptors.

use std::time::{Duration, Instant};

use super::registry::{self, Backlog, Channel};
use super::thread::{Activity, Thread};

/// For a thread that gets no core.
const LONGEST: Duration = Duration::from_millis(200);
/// A thread that has run for this long is doing something else.
const RUNNING: Duration = Duration::from_millis(2);
const SLEEPING: Duration = Duration::from_millis(16);
/// Long enough for a lock to be passed on.
const BLOCKED: Duration = Duration::from_micros(500);
const PAUSE: Duration = Duration::from_micros(100);

/// The time that one destroy gives to the event thread.
pub(super) struct Grace<'a> {
    channel: Channel<'a>,
    /// When we first waited, and the thread's CPU time then.
    start: Option<(Instant, Duration)>,
    first_asleep: Option<Instant>,
    first_blocked: Option<Instant>,
}

impl<'a> Grace<'a> {
    pub(super) fn new(channel: Channel<'a>) -> Self {
        Self { channel, start: None, first_asleep: None, first_blocked: None }
    }

    /// A thread that `poll` has told of an event would block for ever if that were withdrawn.
    pub(super) fn before_destroy(&mut self) {
        self.wait_while(|backlog| backlog.ids == 1 && backlog.unread > 0);
    }

    /// Closing the channel under the thread is harmless only once it is blocked again.
    pub(super) fn after_destroy(&mut self) {
        self.wait_while(|backlog| backlog.ids == 0);
    }

    /// It polls, because a wake-up would preempt the event thread just before that blocks.
    fn wait_while(&mut self, holds: fn(&Backlog) -> bool) {
        let channel = self.channel;
        let backlog = || registry::lock().backlog(channel).filter(holds);
        while backlog().is_some_and(|backlog| self.expects(backlog.reader)) {
            std::thread::sleep(PAUSE);
        }
    }

    /// Whether `thread` may yet come back to the channel in time.
    fn expects(&mut self, thread: Thread) -> bool {
        let (now, Some(cpu_time)) = (Instant::now(), thread.cpu_time()) else { return false };
        let (start, cpu_time_at_start) = *self.start.get_or_insert((now, cpu_time));
        if now - start > LONGEST || cpu_time.saturating_sub(cpu_time_at_start) > RUNNING {
            return false;
        }
        match thread.activity() {
            Some(Activity::Runnable) => true,
            Some(Activity::Polling) => false,
            Some(Activity::Blocked) => now - *self.first_blocked.get_or_insert(now) < BLOCKED,
            Some(Activity::Sleeping) | None => {
                now - *self.first_asleep.get_or_insert(now) < SLEEPING
            }
        }
    }
}
