//! Checks that no work is left to a background thread that will not come for it.

use std::time::Duration;

use clock::Instant;

use super::traffic::Doing;
use crate::connection::ACK_DELAY;
use crate::runtime::Sleep;
use crate::runtime::inspect::{Inspector, LONGEST_PARK, TIMER_SLACK};

/// Parks in a row whose whole length a program may spend waiting for the thread.
const MOST_WASTED_PARKS: u32 = 3;
/// A call this soon after a park began was only the program's reaction to the last one's end.
const REACTION: Duration = Duration::from_micros(25);

/// Checks a thread that has not been woken, against the work that waits.
pub(super) fn check_sleep(
    sleep: Sleep,
    network: Inspector,
    has_frames: bool,
    program: Doing,
    now: Instant,
) {
    if network.is_parked() {
        assert_ne!(program, Doing::Sleeping, "the thread is parked while the program sleeps");
        return assert!(sleep.until <= now + LONGEST_PARK, "the thread is parked for too long");
    }
    assert!(sleep.on_frames || !has_frames, "nobody will read the frames");
    assert!(!network.has_turns() || sleep.until <= now + ACK_DELAY, "a connection's turn is lost");
    let overslept = network.next_timer().is_some_and(|at| at.max(now) + TIMER_SLACK < sleep.until);
    assert!(!overslept, "the thread sleeps through a timer");
}

/// Counts the parks in a row that a spinning program has had to wait out.
#[derive(Default)]
pub(super) struct WastedParks {
    parked_at: Option<Instant>,
    last_call: Option<Instant>,
    in_a_row: u32,
}

impl WastedParks {
    pub(super) fn program_acted(&mut self, now: Instant) {
        self.last_call = Some(now);
    }

    /// The thread has had a turn at the end of its sleep, and found work waiting or not.
    pub(super) fn thread_ran(&mut self, found_work: bool, parks: bool, now: Instant) {
        let idle = self.parked_at.is_some_and(|at| self.last_call <= Some(at + REACTION));
        self.in_a_row = if found_work && idle && parks { self.in_a_row + 1 } else { 0 };
        assert!(self.in_a_row <= MOST_WASTED_PARKS, "work keeps waiting for a parked thread");
        self.parked_at = parks.then_some(now);
    }
}
