//! One round of progress: read the frames that wait, then send what was left for later.

use std::cell::Cell;
use std::sync::Arc;

use clock::Instant;
use crossbeam::queue::SegQueue;

use super::{Lane, Link, Network, Poller};

/// Deferred links served in a round, so that the ring does not overflow meanwhile.
const TURNS: usize = 16;

/// Polls in a row that find nothing, some tens of microseconds' worth, before a caller yields.
const PATIENCE: u32 = 1024;
/// Such polls between two looks at the clock.
const LEISURE: u32 = 64;

thread_local! {
    static IDLE_POLLS: Cell<u32> = const { Cell::new(0) };
}

/// What a round of progress left undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remaining {
    Nothing,
    /// Only ACKs that wait for an answer to ride on.
    Acks,
    Work,
}

impl Network {
    /// For a caller that has found the completion queue of `poller` empty, or awaits an event.
    #[inline]
    pub(crate) fn caller_polls(&'static self, poller: Option<&Poller>) {
        let (lane, idle) = (Lane::ours(), IDLE_POLLS.get());
        let _visit = self.handover.visit(lane);
        self.handover.caller_polled();
        poller.inspect(|poller| poller.set(lane));
        if idle.is_multiple_of(LEISURE) {
            self.look_up(lane, idle);
        }
        let (shared, own) = (self.lanes.shared(), self.lanes.own(lane));
        let mut busy = !shared.is_empty();
        if busy {
            self.give_turns(shared);
        }
        // Frames last, so that nothing stands between a completion and the caller. But those that
        // were only sorted have yet to be taken in.
        busy |= self.try_read_frames();
        if !own.is_empty() {
            busy = true;
            self.give_turns(own);
        }
        IDLE_POLLS.set(if busy { 0 } else { idle.wrapping_add(1) });
    }

    /// What a caller does after a busy poll, and now and then between `idle` ones.
    fn look_up(&self, lane: Lane, idle: u32) {
        let now = Instant::now();
        self.lanes.attend(lane, now);
        if idle > 0 && !self.serve_timer(now) && idle.is_multiple_of(PATIENCE) {
            // With more pollers than cores, the one that we wait for may be waiting for this core.
            std::thread::yield_now();
        }
    }

    /// For a caller that is not polling, and so leaves the background thread on watch.
    pub(crate) fn read_waiting_frames(&'static self) {
        self.progress();
    }

    #[inline]
    pub(super) fn defer(&self, link: Arc<Link>) {
        let queue = match link.pollers() {
            Some(pollers) if self.lanes.is_crowded() => self.lanes.queue_for(pollers, Lane::ours()),
            _ => self.lanes.shared(),
        };
        queue.push(link);
        self.handover.work_deferred();
    }

    /// Serves every lane. It never waits for another thread that is reading frames.
    pub(super) fn progress(&'static self) -> Remaining {
        self.try_read_frames();
        self.serve_all()
    }

    /// Likewise, for a thread that would otherwise spin on a socket that another is emptying.
    pub(super) fn progress_in_turn(&'static self) -> Remaining {
        self.read_frames(&mut self.inlet.lock());
        self.serve_all()
    }

    #[inline]
    fn try_read_frames(&'static self) -> bool {
        let inlet = self.lookout.sees_frame().then(|| self.inlet.try_lock()).flatten();
        let Some(mut inlet) = inlet else { return false };
        if self.lanes.is_crowded() {
            self.sort_frames(&mut inlet);
        } else {
            self.read_frames(&mut inlet);
        }
        true
    }

    fn serve_all(&'static self) -> Remaining {
        self.lanes.gather();
        self.give_turns(self.lanes.shared())
    }

    fn give_turns(&'static self, queue: &SegQueue<Arc<Link>>) -> Remaining {
        let waiting = queue.len();
        let mut more = waiting > TURNS;
        for link in std::iter::from_fn(|| queue.pop()).take(waiting.min(TURNS)) {
            if link.take_turn(Instant::now()) {
                more = true;
                // Its ACKs free buffers that the next link can fill while they are in the cache.
                self.try_read_frames();
            }
        }
        match (more, queue.is_empty()) {
            (true, _) => Remaining::Work,
            (false, true) => Remaining::Nothing,
            (false, false) => Remaining::Acks,
        }
    }
}
