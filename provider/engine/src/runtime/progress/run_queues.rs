//! Where connections wait for a turn: in one queue, or in one for each thread while several poll.
//!
//! A connection then stays with the thread that polls its completion queues, so that threads with
//! separate queues do not meet at its lock. What a thread leaves behind goes to the others.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use clock::{Instant, Nanos};
use crossbeam::atomic::AtomicCell;
use crossbeam::queue::SegQueue;
use crossbeam::utils::CachePadded;

use super::PerThread;
use crate::ids::{AtomicSlot, ThreadSlot};

/// A thread that has not polled for so long has left. One poll can send for half of it.
const ABSENCE: Nanos = Nanos::micros(200);
/// How often the set of polling threads is brought up to date.
const RECOUNT: Nanos = Nanos::micros(50);

const _: () = assert!(AtomicCell::<Option<Instant>>::is_lock_free());
const _: () = assert!(ThreadSlot::COUNT <= u16::BITS as usize);

/// A set of thread slots.
#[derive(Clone, Copy)]
struct Threads(u16);

impl Threads {
    fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    #[inline]
    fn is_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }
}

pub(crate) struct RunQueues<T> {
    /// Served by whoever comes.
    shared: SegQueue<T>,
    own: PerThread<SegQueue<T>>,
    polled_at: PerThread<AtomicCell<Option<Instant>>>,
    /// The threads that were polling at the last count.
    polling: CachePadded<AtomicU16>,
    next_count: AtomicCell<Option<Instant>>,
}

impl<T> RunQueues<T> {
    pub(crate) fn new() -> Self {
        Self {
            shared: SegQueue::new(),
            own: Default::default(),
            polled_at: Default::default(),
            polling: Default::default(),
            next_count: AtomicCell::new(None),
        }
    }

    #[inline]
    fn polling(&self) -> Threads {
        Threads(self.polling.load(Relaxed))
    }

    /// Whether several threads are polling.
    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        self.polling().is_several()
    }

    #[inline]
    pub(crate) fn shared(&self) -> &SegQueue<T> {
        &self.shared
    }

    #[inline]
    pub(crate) fn own(&self, slot: ThreadSlot) -> &SegQueue<T> {
        &self.own[slot.index()]
    }

    /// The queue for a connection whose completion queues have these pollers, as `asker` sees it.
    pub(crate) fn queue_for(&self, pollers: &[Arc<AtomicSlot>], asker: ThreadSlot) -> &SegQueue<T> {
        let polling = self.polling();
        let pollers = || pollers.iter().filter_map(|poller| poller.get());
        let mut candidates =
            pollers().filter(|&slot| slot == asker).chain(pollers()).chain([asker]);
        candidates
            .find(|slot| polling.has(slot.index()))
            .map_or(&self.shared, |slot| self.own(slot))
    }

    /// A thread that polls calls this every few microseconds.
    pub(crate) fn note_poll(&self, slot: ThreadSlot, now: Instant) {
        self.polled_at[slot.index()].store(Some(now));
        if self.next_count.load() <= Some(now) {
            self.next_count.store(Some(now + RECOUNT));
            let polls =
                |&index: &usize| self.polled_at[index].load().is_some_and(|at| now < at + ABSENCE);
            let polling =
                (0..ThreadSlot::COUNT).filter(polls).fold(0, |set, index| set | 1 << index);
            if self.polling.load(Relaxed) != polling {
                self.polling.store(polling, Relaxed);
            }
            self.gather_except(Threads(polling));
        }
    }

    /// The threads that are polling.
    pub(crate) fn pollers(&self, now: impl Fn() -> Instant) -> impl Iterator<Item = ThreadSlot> {
        let polling = self.polling();
        // The set is only as fresh as the last poll.
        let is_present = move |slot: &ThreadSlot| {
            polling.has(slot.index())
                && self.polled_at[slot.index()].load().is_some_and(|at| now() < at + ABSENCE)
        };
        (0..ThreadSlot::COUNT as u8).map(ThreadSlot::new).filter(is_present)
    }

    /// When any thread last noted a poll.
    pub(crate) fn last_poll(&self) -> Option<Instant> {
        self.polled_at.iter().map(|at| at.load()).max().flatten()
    }

    /// Moves everything to the shared queue.
    pub(crate) fn gather(&self) {
        self.gather_except(Threads(0));
    }

    fn gather_except(&self, spared: Threads) {
        for (index, queue) in self.own.iter().enumerate() {
            if !spared.has(index) && !queue.is_empty() {
                let waiting = std::iter::from_fn(|| queue.pop()).take(queue.len());
                waiting.for_each(|connection| self.shared.push(connection));
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.own.iter().all(|queue| queue.is_empty()) && self.shared.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;

    const A: ThreadSlot = ThreadSlot::new(0);
    const B: ThreadSlot = ThreadSlot::new(1);
    const BYSTANDER: ThreadSlot = ThreadSlot::new(2);

    fn both_polling(start: Instant) -> RunQueues<&'static str> {
        let queues = RunQueues::new();
        queues.note_poll(A, start);
        assert!(!queues.is_contended());
        queues.note_poll(B, start + RECOUNT);
        assert!(queues.is_contended());
        queues
    }

    #[test]
    fn a_connection_goes_to_a_thread_that_polls_its_queues_and_else_to_the_one_at_hand() {
        let queues = both_polling(Instant::now());
        let poller = |slot: Option<ThreadSlot>| {
            let poller = Arc::new(AtomicSlot::default());
            slot.inspect(|&slot| poller.set(slot));
            poller
        };
        let queue = |pollers: [_; 2], asker| queues.queue_for(&pollers.map(poller), asker);
        assert!(ptr::eq(queue([None, Some(A)], B), queues.own(A)));
        assert!(ptr::eq(queue([Some(A), Some(B)], B), queues.own(B)));
        assert!(ptr::eq(queue([Some(BYSTANDER), None], B), queues.own(B)));
        assert!(ptr::eq(queue([None, None], BYSTANDER), queues.shared()));
    }

    #[test]
    fn the_connections_of_a_thread_that_has_left_go_to_the_others() {
        let start = Instant::now();
        let queues = both_polling(start);
        queues.own(A).push("A's");
        queues.own(B).push("B's");
        queues.note_poll(B, start + RECOUNT * 2);
        assert_eq!(queues.shared().pop(), None);
        queues.note_poll(B, start + ABSENCE);
        assert_eq!((queues.shared().pop(), queues.own(B).pop()), (Some("A's"), Some("B's")));
        assert!(!queues.is_contended());
    }
}
