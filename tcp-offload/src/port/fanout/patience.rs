//! When a port has been idle for long enough to suspend its ring, and when it no longer is.

use std::time::Duration;

/// The time over which frames are counted.
pub(super) const PERIOD: Duration = Duration::from_millis(500);
/// A period is quiet with no more frames than this.
const QUIET: u64 = 16;
/// More frames than this in a period end a suspension.
pub(super) const BUSY: u64 = 32;
/// The most quiet periods in a row that are waited for.
const MOST_PERIODS: u32 = 64;

/// Counts the quiet periods in a row that must come before a suspension.
#[derive(Debug)]
pub(super) struct Patience {
    needed: u32,
    seen: u32,
}

impl Patience {
    pub(super) fn new() -> Self {
        Self { needed: 1, seen: 0 }
    }

    /// Takes in a period's count of frames, and says whether the port is now idle.
    pub(super) fn is_idle_after(&mut self, frames: u64) -> bool {
        self.seen = if frames <= QUIET { self.needed.min(self.seen + 1) } else { 0 };
        self.seen == self.needed
    }

    /// Suspending and resuming cost the program some speed, so one that works in bursts must wait
    /// longer each time.
    pub(super) fn resumed_after(&mut self, suspension: Duration) {
        let was_brief = suspension < PERIOD * MOST_PERIODS;
        let needed = if was_brief { MOST_PERIODS.min(2 * self.needed) } else { 1 };
        *self = Self { needed, seen: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn periods_until_idle(patience: &mut Patience) -> Option<u32> {
        (1..1000).find(|_| patience.is_idle_after(QUIET))
    }

    #[test]
    fn a_program_that_works_in_bursts_waits_longer_until_it_has_a_long_rest() {
        let mut patience = Patience::new();
        for expected in [1, 2, 4, 8, 16, 32, 64, 64] {
            assert_eq!(periods_until_idle(&mut patience), Some(expected));
            patience.resumed_after(Duration::from_secs(31));
        }
        patience.resumed_after(Duration::from_secs(32));
        assert_eq!(periods_until_idle(&mut patience), Some(1));
    }

    #[test]
    fn a_period_that_is_not_quiet_starts_the_wait_again() {
        let mut patience = Patience::new();
        patience.resumed_after(PERIOD);
        let idle = [0, QUIET + 1, 0, 0, 0, QUIET + 1].map(|frames| patience.is_idle_after(frames));
        assert_eq!(idle, [false, false, false, true, true, false]);
    }
}
