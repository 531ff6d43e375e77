//! Flights whose ACK the peer has been told that it may hold.

use clock::{Instant, Nanos};

use super::Sender;
use super::recovery::Phase;
use crate::receive::AckHold;

/// What the peer's timer may be late by.
const SLACK: Nanos = Nanos::millis(2);

impl Sender {
    /// Whether the peer may be holding the ACK of all that is in flight.
    pub(crate) fn is_unhurried(&self) -> bool {
        self.unhurried_until == self.next && self.outstanding() > 0 && !self.has_resent()
    }

    /// Whether data is in flight that is no reply, so that whatever acknowledges it is one.
    #[inline]
    pub(crate) fn has_request_in_flight(&self) -> bool {
        self.outstanding() > 0 && !(self.is_unhurried() && self.hold == AckHold::Reply)
    }

    /// The extra time to allow for that ACK.
    pub(super) fn hold_allowance(&self) -> Nanos {
        if self.is_unhurried() { self.hold.limit() + SLACK } else { Nanos::ZERO }
    }

    /// Takes the new data that has just left from `start`, and says whether it is unhurried. Only a
    /// small flight can be, and only as a whole. Its first segment decides the `hold`.
    #[inline(always)]
    pub(crate) fn classify(&mut self, start: u64, hold: Option<AckHold>, now: Instant) -> bool {
        let is_first = start == self.unacknowledged;
        let follows_unhurried = !is_first && start == self.unhurried_until && !self.has_resent();
        let waits = hold.is_some()
            && (is_first || follows_unhurried)
            && self.is_lone()
            && self.phase == Phase::Open;
        if waits {
            self.unhurried_until = self.next;
            self.hold = hold.filter(|_| is_first).unwrap_or(self.hold);
        } else if follows_unhurried {
            self.restart_wait(now);
        }
        waits
    }

    /// The peer is about to be asked for the ACK that it holds.
    pub(crate) fn hurry(&mut self, now: Instant) {
        self.unhurried_until = 0;
        self.restart_wait(now);
    }

    /// The silence so far was allowed, and tells nothing of the path.
    fn restart_wait(&mut self, now: Instant) {
        (self.timer, self.progress_at) = (Some(now), now);
    }
}
