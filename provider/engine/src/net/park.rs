//! How long the background thread stays away while callers poll.
//!
//! Work waits so long if they stop. But each look takes a pinned caller's core, for tens of
//! microseconds in a virtual machine.

use std::time::Duration;

use clock::Instant;

/// A caller who has only just begun to poll may stop as soon.
const SHORTEST: Duration = Duration::from_micros(60);
/// Parks double up to this.
const USUAL: Duration = Duration::from_millis(1);
/// Beyond that they are a small share of the time that callers have kept polling.
const SHARE: u32 = 16;
const LONGEST: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
pub(super) struct Park {
    pub(super) until: Instant,
    length: Duration,
    /// When the first of this run of parks began.
    since: Instant,
}

impl Park {
    pub(super) fn first(now: Instant) -> Self {
        Self { until: now + SHORTEST, length: SHORTEST, since: now }
    }

    pub(super) fn next(self, now: Instant) -> Self {
        let length = (2 * self.length).min(((now - self.since) / SHARE).clamp(USUAL, LONGEST));
        Self { until: now + length, length, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_polling_earns_a_long_park() {
        let start = Instant::now();
        let length_after = |milliseconds| {
            let mut parks =
                std::iter::successors(Some(Park::first(start)), |park| Some(park.next(park.until)));
            let end = start + Duration::from_millis(milliseconds);
            parks.find(|park| park.until > end).map(|park| park.length.as_micros())
        };
        assert_eq!([0, 10, 70, 5000].map(length_after), [60, 1000, 4000, 4000].map(Some));
    }
}
