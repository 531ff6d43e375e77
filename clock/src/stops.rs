//! Leaves out of the clock the time for which the process was stopped, by a signal, a debugger or
//! a freezer. It could not hear its peers then, so that time is not their silence.

use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::{Instant, Nanos};

/// A thread may be this late on a busy machine. So much of each stop counts.
const LATENESS: Nanos = Nanos::millis(250);

/// The clock cannot be past this unless the process has been stopped.
static HORIZON: AtomicU64 = AtomicU64::new(u64::MAX);
/// How far it is behind the host's, in nanoseconds.
static SKIPPED: AtomicU64 = AtomicU64::new(0);

/// Promises that some thread will read the clock by `deadline`, or withdraws the promise. If the
/// next reading comes much later, the clock goes on from about then.
pub fn skip_any_stop_after(deadline: Option<Instant>) {
    let horizon = deadline.map(|deadline| deadline.max(Instant::now()) + LATENESS);
    HORIZON.store(horizon.map_or(u64::MAX, |horizon| horizon.0.get()), Release);
}

#[inline]
pub(crate) fn less_stops(on_host: impl Fn() -> Instant) -> Instant {
    loop {
        // In this order, a stop between the reads cannot give a time from before it.
        let (horizon, skipped) = (HORIZON.load(Acquire), SKIPPED.load(Acquire));
        let now = on_host().0.get() - skipped;
        if now <= horizon {
            return Instant(NonZero::new(now).unwrap_or(NonZero::<u64>::MIN));
        }
        skip(horizon, skipped, now - horizon);
    }
}

/// Of the threads that find the same stop, only one skips it.
#[cold]
fn skip(horizon: u64, skipped: u64, excess: u64) {
    if HORIZON.load(Acquire) == horizon {
        let _ = SKIPPED.compare_exchange(skipped, skipped + excess, Release, Acquire);
        let _ = HORIZON.compare_exchange(horizon, horizon + LATENESS.0, Release, Acquire);
    }
}
