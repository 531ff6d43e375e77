//! Whether a thread busy-polls before it sleeps on the frame port.
//!
//! A server under a light load must not poll from each request to the next. So polling spends a
//! credit, which is earned by frames that come sooner than a sleep would cost, and by long stretches
//! of the program's own work.
//!
//! Two ends that both sleep never answer each other so soon. Now and then a thread therefore gets
//! a full credit for nothing. Its peer tries a short poll more often, and finds that it pays.

use clock::{Instant, Nanos};

/// About what a sleep costs the sleeper and its waker.
const QUICK: Nanos = Nanos::micros(20);
const LONGEST_POLL: Nanos = Nanos::micros(400);
const FULL_CREDIT: Nanos = Nanos::millis(4);
/// With no credit, a thread tries a short poll once in so many waits.
const TRY_EVERY: u16 = 32;
/// A thread with no credit gets a full one after a number of waits that quadruples between these.
const SHORTEST_REST: u16 = 256;
const LONGEST_REST: u16 = 16384;

/// How one thread's busy polls have gone.
#[derive(Clone, Copy)]
pub(crate) struct WatcherPoll {
    credit: Nanos,
    /// Waits with no credit, and how many earn a full one.
    rested: u16,
    rest: u16,
    working_since: Option<Instant>,
}

impl Default for WatcherPoll {
    fn default() -> Self {
        Self { credit: FULL_CREDIT, rested: 0, rest: SHORTEST_REST, working_since: None }
    }
}

impl WatcherPoll {
    /// The program has been given events to handle.
    pub(crate) fn work_began(&mut self, now: Instant) {
        self.working_since = Some(now);
    }

    /// The program has come back to wait.
    pub(crate) fn work_ended(&mut self, now: Instant) {
        if let Some(since) = self.working_since.take() {
            self.earn(now.since(since + QUICK * 2).min(LONGEST_POLL * 2));
        }
    }

    fn earn(&mut self, time: Nanos) {
        self.credit = (self.credit + time).min(FULL_CREDIT);
    }

    /// How long to poll now, if at all.
    pub(crate) fn begin(&mut self) -> Option<Nanos> {
        if self.credit < QUICK {
            self.rested += 1;
            if self.rested < self.rest {
                return self.rested.is_multiple_of(TRY_EVERY).then_some(QUICK);
            }
            (self.credit, self.rested) = (FULL_CREDIT, 0);
            self.rest = self.rest.saturating_mul(4).min(LONGEST_REST);
        }
        Some(self.credit.min(LONGEST_POLL))
    }

    /// Takes how long a poll lasted that found only ACKs which led to nothing. Those earn no credit,
    /// since they come in batches however light the load is.
    pub(crate) fn spend(&mut self, polled: Nanos) {
        self.credit = Nanos(self.credit.0.saturating_sub(polled.0));
    }

    /// Takes how long the poll lasted. One that found nothing has outlasted its limit.
    pub(crate) fn end(&mut self, polled: Nanos) {
        if polled > QUICK {
            self.spend(polled);
        } else if self.credit < FULL_CREDIT {
            self.earn(QUICK);
        } else {
            self.rest = SHORTEST_REST.max(self.rest - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One wait whose frame comes after `gap`. Returns the time polled, and whether it caught it.
    fn wait(record: &mut WatcherPoll, gap: Nanos) -> (Nanos, bool) {
        let Some(limit) = record.begin() else { return (Nanos::ZERO, false) };
        let polled = gap.min(limit + Nanos(1));
        record.end(polled);
        (polled, gap <= limit)
    }

    #[test]
    fn a_light_load_costs_under_two_microseconds_of_polling_a_request() {
        let mut random = fastrand::Rng::with_seed(1);
        for (mean, is_even) in [(25., true), (90., true), (1e5, true), (60., false), (200., false)]
        {
            let (mut record, mut polled) = (WatcherPoll::default(), Nanos::ZERO);
            for _ in 0..100_000 {
                let share = if is_even { 1.0 } else { -random.f64().ln() };
                polled = polled + wait(&mut record, Nanos((1e3 * mean * share) as u64)).0;
            }
            assert!(polled / 100_000 < Nanos::micros(2), "{polled:?} with gaps of {mean} µs");
        }
    }

    #[test]
    fn a_program_that_works_for_longer_than_it_waits_never_sleeps() {
        let (mut record, now) = (WatcherPoll::default(), Instant::now());
        for _ in 0..10_000 {
            record.work_began(now);
            record.work_ended(now + Nanos::micros(300));
            assert!(wait(&mut record, Nanos::micros(200)).1);
        }
    }

    #[test]
    fn two_ends_that_wake_slowly_both_come_to_poll_whatever_their_phases() {
        for head_start in (0..5000).step_by(97) {
            let mut ends = [WatcherPoll::default(); 2];
            for (end, waits) in ends.iter_mut().zip([20_000, 20_000 + head_start]) {
                (0..waits).for_each(|_| _ = wait(end, Nanos::millis(1)));
            }
            let (mut peer_polled, mut caught) = (false, 0);
            for turn in 0..50_000 {
                let gap = Nanos::micros(if peer_polled { 6 } else { 70 });
                peer_polled = wait(&mut ends[turn % 2], gap).1;
                caught += usize::from(peer_polled && turn >= 40_000);
            }
            assert_eq!(caught, 10_000, "with a head start of {head_start}");
        }
    }
}
