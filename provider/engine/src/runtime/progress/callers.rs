//! Which of the program's threads are in the engine, or have polled lately. It is only a hint, since
//! threads may share a slot.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use clock::Instant;
use crossbeam::atomic::AtomicCell;
use slotmap::{Key, KeyData};

use super::PerThread;
use super::post_run::PostRun;
use crate::ids::{ConnectionId, PollCount, ThreadSlot};
use crate::sync::Mutex;

/// A thread that finds queues empty so many times with no wait in between is not an event loop.
const STEADY_POLLS: u32 = 1024;

/// Polls that a program makes between a completion and its answer, as it drains each of its queues.
const POLLS_BEFORE_AN_ANSWER: u32 = 8;

#[derive(Default)]
pub(crate) struct Callers(PerThread<Caller>);

#[derive(Default)]
pub(crate) struct Caller {
    polling: AtomicBool,
    posting: AtomicBool,
    /// The caller has polled since the background thread last asked.
    polled: AtomicBool,
    /// The caller has shown that it will come back, since the background thread last asked.
    returning: AtomicBool,
    poll_count: AtomicU32,
    /// Its `poll_count` when it last polled on the way to a sleep.
    waited_at: AtomicU32,
    /// Its polls in a row that found nothing to do.
    pub(crate) idle_polls: AtomicU32,
    /// How many more of its polls may leave the run queue alone.
    deferrals: AtomicU32,
    pub(crate) post_run: Mutex<PostRun>,
    /// It posts a stream, and so is expected to poll by this time.
    pub(crate) streams_until: AtomicCell<Option<Instant>>,
    /// The connection on a kernel socket that it served last.
    last_socket: AtomicU64,
}

/// Lasts while a caller is in the engine.
pub(crate) struct Presence<'a>(&'a AtomicBool);

impl Drop for Presence<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

impl Caller {
    #[inline]
    pub(crate) fn polls(&self) -> Presence<'_> {
        self.poll_count.store(self.poll_count().next().0, Relaxed);
        self.polled.store(true, Relaxed);
        self.polling.store(true, Relaxed);
        Presence(&self.polling)
    }

    #[inline]
    pub(crate) fn poll_count(&self) -> PollCount {
        PollCount(self.poll_count.load(Relaxed))
    }

    /// Its latest poll is part of a wait for an event.
    #[inline]
    pub(crate) fn waits(&self) {
        self.waited_at.store(self.poll_count().0, Relaxed);
    }

    pub(crate) fn polls_steadily(&self) -> bool {
        self.poll_count().since(PollCount(self.waited_at.load(Relaxed))) >= STEADY_POLLS
    }

    /// A post reads no frame, so unlike a poll it is no reason for the thread to stay parked.
    #[inline]
    pub(crate) fn posts(&self) -> Presence<'_> {
        self.posting.store(true, Relaxed);
        Presence(&self.posting)
    }

    /// The run queue holds only an ACK that waits for this caller's answer. Giving that a turn in
    /// the next few polls would send nothing, and delay the answer.
    #[inline]
    pub(crate) fn defer_turns(&self) {
        self.deferrals.store(POLLS_BEFORE_AN_ANSWER, Relaxed);
    }

    #[inline]
    pub(crate) fn stop_deferring(&self) {
        self.deferrals.store(0, Relaxed);
    }

    /// Whether this poll may leave the run queue alone.
    #[inline]
    pub(crate) fn take_deferral(&self) -> bool {
        let left = self.deferrals.load(Relaxed).checked_sub(1);
        left.inspect(|&left| self.deferrals.store(left, Relaxed)).is_some()
    }

    pub(crate) fn served(&self, connection: ConnectionId) {
        self.last_socket.store(connection.data().as_ffi(), Relaxed);
    }

    /// Where its next message is most likely to arrive.
    pub(crate) fn last_socket(&self) -> ConnectionId {
        KeyData::from_ffi(self.last_socket.load(Relaxed)).into()
    }

    /// The caller is in a loop that will soon bring it back to poll or to watch the port.
    #[inline]
    pub(crate) fn will_return(&self) {
        self.returning.store(true, Relaxed);
    }
}

impl Callers {
    #[inline]
    pub(crate) fn get(&self, slot: ThreadSlot) -> &Caller {
        &self.0[slot.index()]
    }

    pub(crate) fn any_polling(&self) -> bool {
        self.0.iter().any(|caller| caller.polling.load(Relaxed))
    }

    pub(crate) fn any_streaming(&self, now: Instant) -> bool {
        self.0.iter().any(|caller| caller.streams_until.load() > Some(now))
    }

    /// Whether a thread that joined in now would only take a caller's core or its locks.
    pub(crate) fn any_present(&self) -> bool {
        self.any_polling() || self.0.iter().any(|caller| caller.posting.load(Relaxed))
    }

    /// Whether any has polled since this was last asked.
    pub(crate) fn take_polled(&self) -> bool {
        self.take(|caller| &caller.polled)
    }

    /// Whether any has shown that it will come back, since this was last asked.
    pub(crate) fn take_returning(&self) -> bool {
        self.take(|caller| &caller.returning)
    }

    fn take(&self, flag: impl Fn(&Caller) -> &AtomicBool) -> bool {
        let flags = self.0.iter().map(|caller| flag(caller));
        // `any` would stop at the first, and leave the other flags set.
        flags.filter(|flag| flag.load(Relaxed) && flag.swap(false, Relaxed)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_ack_is_left_alone_for_only_a_few_polls_and_other_work_for_none() {
        let caller = Caller::default();
        let deferred = || (0..100).take_while(|_| caller.take_deferral()).count();
        assert_eq!(deferred(), 0);
        caller.defer_turns();
        assert_eq!((deferred(), deferred()), (8, 0));
        caller.defer_turns();
        caller.stop_deferring();
        assert_eq!(deferred(), 0);
    }
}
