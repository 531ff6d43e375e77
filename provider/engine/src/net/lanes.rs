//! Where links wait for their turn: in one queue, or in one for each thread while several poll.
//!
//! A link then stays with the thread that polls its completion queues, so that threads with
//! separate queues do not meet at its lock. What a thread leaves behind goes to the others.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16};

use clock::{Instant, Nanos};
use crossbeam::atomic::AtomicCell;
use crossbeam::queue::SegQueue;
use crossbeam::utils::CachePadded;

use super::Link;

/// Further threads share these.
pub(super) const LANES: usize = u16::BITS as usize;
/// A thread that has not polled for so long has left. One poll can send for half of it.
const ABSENCE: Nanos = Nanos::micros(200);
/// How often one of the threads looks who has.
const CENSUS: Nanos = Nanos::micros(50);

/// A thread's lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane(u8);

impl Lane {
    #[inline]
    pub(crate) fn ours() -> Self {
        static ISSUED: AtomicU8 = AtomicU8::new(0);
        thread_local! {
            static OURS: Cell<Option<Lane>> = const { Cell::new(None) };
        }
        OURS.get().unwrap_or_else(|| {
            let lane = Self(ISSUED.fetch_add(1, Relaxed));
            OURS.set(Some(lane));
            lane
        })
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % LANES
    }
}

/// Which thread last polled a completion queue in vain.
#[derive(Default)]
pub(crate) struct Poller(AtomicCell<Option<Lane>>);

impl Poller {
    #[inline]
    pub(super) fn set(&self, lane: Lane) {
        // Others read this for each frame, and so should keep their copy of the cache line.
        if self.0.load() != Some(lane) {
            self.0.store(Some(lane));
        }
    }
}

/// A set of lanes.
#[derive(Clone, Copy)]
struct Crowd(u16);

impl Crowd {
    fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    #[inline]
    fn is_several(self) -> bool {
        self.0 & self.0.wrapping_sub(1) != 0
    }
}

pub(super) struct Lanes<T = Arc<Link>> {
    /// Served by whoever comes.
    shared: SegQueue<T>,
    own: [SegQueue<T>; LANES],
    polled_at: [CachePadded<AtomicCell<Option<Instant>>>; LANES],
    /// The lanes whose threads were polling at the last census.
    present: CachePadded<AtomicU16>,
    next_census: AtomicCell<Option<Instant>>,
}

impl<T> Lanes<T> {
    pub(super) fn new() -> Self {
        Self {
            shared: SegQueue::new(),
            own: Default::default(),
            polled_at: Default::default(),
            present: Default::default(),
            next_census: AtomicCell::new(None),
        }
    }

    #[inline]
    fn present(&self) -> Crowd {
        Crowd(self.present.load(Relaxed))
    }

    /// Whether several threads are polling.
    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.present().is_several()
    }

    #[inline]
    pub(super) fn shared(&self) -> &SegQueue<T> {
        &self.shared
    }

    #[inline]
    pub(super) fn own(&self, lane: Lane) -> &SegQueue<T> {
        &self.own[lane.index()]
    }

    /// The queue for a link whose completion queues have these pollers, as `asker` sees it.
    pub(super) fn queue_for(&self, pollers: &[Arc<Poller>], asker: Lane) -> &SegQueue<T> {
        let present = self.present();
        let pollers = || pollers.iter().filter_map(|poller| poller.0.load());
        let mut candidates =
            pollers().filter(|&lane| lane == asker).chain(pollers()).chain([asker]);
        candidates
            .find(|lane| present.has(lane.index()))
            .map_or(&self.shared, |lane| self.own(lane))
    }

    /// A thread that polls calls this every few microseconds.
    pub(super) fn attend(&self, lane: Lane, now: Instant) {
        self.polled_at[lane.index()].store(Some(now));
        if self.next_census.load() <= Some(now) {
            self.next_census.store(Some(now + CENSUS));
            let polls =
                |&index: &usize| self.polled_at[index].load().is_some_and(|at| now < at + ABSENCE);
            let present = (0..LANES).filter(polls).fold(0, |set, index| set | 1 << index);
            if self.present.load(Relaxed) != present {
                self.present.store(present, Relaxed);
            }
            self.gather_except(Crowd(present));
        }
    }

    /// Moves everything to the shared queue.
    pub(super) fn gather(&self) {
        self.gather_except(Crowd(0));
    }

    fn gather_except(&self, spared: Crowd) {
        for (index, queue) in self.own.iter().enumerate() {
            if !spared.has(index) && !queue.is_empty() {
                let waiting = std::iter::from_fn(|| queue.pop()).take(queue.len());
                waiting.for_each(|link| self.shared.push(link));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.own.iter().chain([&self.shared]).all(SegQueue::is_empty)
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;

    const A: Lane = Lane(0);
    const B: Lane = Lane(1);
    const BYSTANDER: Lane = Lane(2);

    fn both_polling(start: Instant) -> Lanes<&'static str> {
        let lanes = Lanes::new();
        lanes.attend(A, start);
        assert!(!lanes.is_crowded());
        lanes.attend(B, start + CENSUS);
        assert!(lanes.is_crowded());
        lanes
    }

    #[test]
    fn a_link_goes_to_a_thread_that_polls_its_queues_and_else_to_the_one_at_hand() {
        let lanes = both_polling(Instant::now());
        let queue = |pollers: [Option<Lane>; 2], asker| {
            lanes.queue_for(&pollers.map(|lane| Arc::new(Poller(lane.into()))), asker)
        };
        assert!(ptr::eq(queue([None, Some(A)], B), lanes.own(A)));
        assert!(ptr::eq(queue([Some(A), Some(B)], B), lanes.own(B)));
        assert!(ptr::eq(queue([Some(BYSTANDER), None], B), lanes.own(B)));
        assert!(ptr::eq(queue([None, None], BYSTANDER), lanes.shared()));
    }

    #[test]
    fn the_links_of_a_thread_that_has_left_go_to_the_others() {
        let start = Instant::now();
        let lanes = both_polling(start);
        lanes.own(A).push("A's");
        lanes.own(B).push("B's");
        lanes.attend(B, start + CENSUS * 2);
        assert_eq!(lanes.shared().pop(), None);
        lanes.attend(B, start + ABSENCE);
        assert_eq!((lanes.shared().pop(), lanes.own(B).pop()), (Some("A's"), Some("B's")));
        assert!(!lanes.is_crowded());
    }
}
