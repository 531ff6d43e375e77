//! Whether a thread busy-polls before it sleeps on a completion channel.
//!
//! A sleeper's frame wakes the background thread, which then wakes the sleeper, and each wake-up
//! costs as much as several round trips. So a thread polls first for as long as that keeps working.

use clock::{Instant, Nanos};

/// Long enough to hear from a peer that was asleep, so that its next busy poll succeeds too.
pub(crate) const BUSY_POLL: Nanos = Nanos::micros(100);
/// After each busy poll in vain a thread sleeps at once for twice as many waits, up to this.
const LONGEST_BACKOFF: u16 = 256;

/// How one thread's busy polls have gone.
#[derive(Clone, Copy, Default)]
pub(crate) struct BusyPoll {
    /// Waits to go before the next one.
    skips_left: u16,
    backoff: u16,
    succeeded_at: Option<Instant>,
}

impl BusyPoll {
    /// The record after one wait. If `poll` is called, it says when the event came, if it did.
    pub(crate) fn after(self, poll: impl FnOnce() -> Option<Instant>) -> Self {
        if let Some(skips_left) = self.skips_left.checked_sub(1) {
            return Self { skips_left, ..self };
        }
        let succeeded_at = poll();
        // A success earns less than a failure costs, or the two could balance at a short backoff.
        let backoff = match succeeded_at {
            Some(_) => self.backoff * 3 / 4,
            None => (2 * self.backoff).clamp(1, LONGEST_BACKOFF),
        };
        Self { skips_left: if succeeded_at.is_some() { 0 } else { backoff }, backoff, succeeded_at }
    }

    /// When the last wait's event came, if a busy poll caught it.
    pub(crate) fn succeeded_at(self) -> Option<Instant> {
        self.succeeded_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 waits begin with a busy poll, if those succeed that `succeeds` picks.
    fn busy_polls(succeeds: impl Fn(usize) -> bool) -> usize {
        let (mut record, mut count) = (BusyPoll::default(), 0);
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
        assert!(busy_polls(|_| false) < 50);
        for period in 4..12 {
            let count = busy_polls(|wait| wait % period == 0);
            assert!(count < 100, "with one quick event in {period}");
        }
    }

    #[test]
    fn a_thread_whose_events_come_quickly_polls_again_soon_after_a_lull() {
        assert!(busy_polls(|wait| wait % 100 != 0) > 9800);
        assert!(busy_polls(|wait| wait >= 5000) > 4700);
    }
}
