//! Deadlines, which are served in order.

use std::collections::BTreeMap;
use std::time::Duration;

use clock::{Instant, Nanos};

/// Deadlines at least this far off are put back to the next tick. The probes of thousands of idle
/// connections then share their wake-ups, which cost more than the probes do.
const DISTANT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(25);

/// A deadline that is set, and the handle that cancels it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    fires_at: Instant,
    serial: u64,
    /// The deadline that was asked for.
    pub(crate) at: Instant,
}

impl Timer {
    /// Whether it is worth keeping for `deadline`. Firing early is mostly cheaper than being moved,
    /// but not long after its owner has left the cache.
    #[inline]
    pub(crate) fn serves(&self, deadline: Instant) -> bool {
        deadline >= self.at && deadline.since(self.at) < Nanos::from(DISTANT)
    }
}

/// Each deadline has a `T`, which says whose it is.
pub(crate) struct Timers<T> {
    set: BTreeMap<Timer, T>,
    serial: u64,
    first_tick: Instant,
}

impl<T> Timers<T> {
    pub(crate) fn new(now: Instant) -> Self {
        Self { set: BTreeMap::new(), serial: 0, first_tick: now }
    }

    pub(crate) fn set(&mut self, at: Instant, owner: T, now: Instant) -> Timer {
        self.serial += 1;
        let mut fires_at = at;
        if at >= now + DISTANT {
            let past_tick = (at - self.first_tick).as_nanos() % TICK.as_nanos();
            fires_at += TICK - Duration::from_nanos(past_tick as u64);
        }
        let timer = Timer { fires_at, serial: self.serial, at };
        self.set.insert(timer, owner);
        timer
    }

    pub(crate) fn cancel(&mut self, timer: Timer) {
        self.set.remove(&timer);
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.set.first_key_value().map(|(timer, _)| timer.fires_at)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.set
            .first_entry()
            .filter(|first| first.key().fires_at <= now)
            .map(|first| first.remove())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distant_deadlines_share_a_tick_and_near_ones_are_exact() {
        let start = Instant::now();
        let after = |ms| start + Duration::from_millis(ms);
        let mut timers = Timers::new(start);
        for ms in [7, 3001, 3024, 3026] {
            timers.set(after(ms), (), start);
        }
        let fired = std::iter::from_fn(|| timers.next().filter(|&at| timers.pop_due(at).is_some()));
        assert_eq!(fired.collect::<Vec<_>>(), [7, 3025, 3025, 3050].map(after));
    }

    #[test]
    fn a_timer_serves_a_slightly_later_deadline_but_not_the_next_keepalive() {
        let start = Instant::now();
        let after = |ms| start + Duration::from_millis(ms);
        let timer = Timers::new(start).set(after(500), (), start);
        let served = [499, 500, 520, 3000].map(|ms| timer.serves(after(ms)));
        assert_eq!(served, [false, true, true, false]);
    }
}
