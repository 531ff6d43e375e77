//! Whether a thread polls for a moment before it sleeps on a completion channel.
//!
//! A sleeper's frame wakes the background thread, which then wakes the sleeper, and each wake-up
//! costs as much as several round trips. So a thread polls first for as long as that keeps working.

use std::cell::Cell;

use clock::{Instant, Nanos};

use super::Network;

/// Long enough to hear from a peer that was asleep, so that its next vigil succeeds too.
const LENGTH: Nanos = Nanos::micros(100);
/// Between two yields.
const POLLS: u32 = 32;
/// After each vigil in vain a thread sleeps at once for twice as many waits, up to this.
const LONGEST_REST: u16 = 256;

/// How a thread's vigils have gone.
#[derive(Clone, Copy)]
struct Record {
    /// Waits to go before the next one, and how many there were.
    resting: u16,
    rest: u16,
    succeeded_at: Option<Instant>,
}

thread_local! {
    static RECORD: Cell<Record> = const { Cell::new(Record::NEW) };
}

impl Record {
    const NEW: Self = Self { resting: 0, rest: 0, succeeded_at: None };

    /// The record after one wait. `vigil` says when the event came, if it did.
    fn after(self, vigil: impl FnOnce() -> Option<Instant>) -> Self {
        if let Some(resting) = self.resting.checked_sub(1) {
            return Self { resting, ..self };
        }
        let succeeded_at = vigil();
        // A success earns less than a failure costs, or the two could balance at a short rest.
        let rest = match succeeded_at {
            Some(_) => self.rest * 3 / 4,
            None => (2 * self.rest).clamp(1, LONGEST_REST),
        };
        Self { resting: if succeeded_at.is_some() { 0 } else { rest }, rest, succeeded_at }
    }
}

impl Network {
    /// For a caller that is about to sleep unless its event `has_come`.
    pub(crate) fn keep_vigil(&'static self, has_come: impl Fn() -> bool) {
        let record = RECORD.get().after(|| {
            let end = Instant::now() + LENGTH;
            let mut times = std::iter::repeat_with(Instant::now).take_while(|&now| now < end);
            times.find(|_| self.poll_briefly(&has_come))
        });
        RECORD.set(record);
        if record.succeeded_at.is_none() {
            self.handover.caller_will_sleep();
        }
    }

    fn poll_briefly(&'static self, has_come: impl Fn() -> bool) -> bool {
        let came = (0..POLLS).any(|_| {
            self.caller_polls(None);
            has_come()
        });
        if !came {
            // The program counts on this thread's core being free, perhaps for the very peer.
            std::thread::yield_now();
        }
        came
    }

    /// A caller has asked for an event, and so will sleep unless it is keeping vigils.
    pub(crate) fn caller_armed(&self) {
        if RECORD.get().succeeded_at.is_none_or(|at| at + LENGTH < Instant::now()) {
            self.handover.caller_will_sleep();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 waits begin with a vigil, if those succeed that `succeeds` picks.
    fn vigils(succeeds: impl Fn(usize) -> bool) -> usize {
        let (mut record, mut count) = (Record::NEW, 0);
        for wait in 0..10_000 {
            record = record.after(|| {
                count += 1;
                succeeds(wait).then(Instant::now)
            });
        }
        count
    }

    #[test]
    fn a_thread_whose_events_are_far_apart_hardly_polls() {
        assert!(vigils(|_| false) < 50);
        for period in 4..12 {
            assert!(vigils(|wait| wait % period == 0) < 100, "with one quick event in {period}");
        }
    }

    #[test]
    fn a_thread_whose_events_come_quickly_polls_again_soon_after_a_lull() {
        assert!(vigils(|wait| wait % 100 != 0) > 9800);
        assert!(vigils(|wait| wait >= 5000) > 4700);
    }
}
