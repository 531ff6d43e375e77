//! Loss detection by time: a segment is lost once a later one has arrived (RFC 8985 §6).

use clock::{Instant, Nanos};

use super::rtt::Rtt;
use super::scoreboard::{Run, Scoreboard, SendOrder};

/// So many recoveries without a needless one reset the reordering window.
const PERSISTENCE: u8 = 16;

#[derive(Debug, Default)]
pub(super) struct Rack {
    /// The last-sent run that has arrived, and its round trip.
    newest: SendOrder,
    rtt: Nanos,
    /// The end of the furthest byte that has arrived.
    furthest: u64,
    reordering_seen: bool,
    /// Quarters of the least round trip by which the reordering window has grown.
    widening: u8,
    persistence: u8,
    deadline: Option<Instant>,
}

impl Rack {
    pub(super) fn delivered(&mut self, run: &Run, rtt: Nanos) {
        if run.order() > self.newest {
            (self.newest, self.rtt) = (run.order(), rtt);
        }
        self.reordering_seen |= run.end < self.furthest && !run.resent;
    }

    /// Called after all the blocks of an ACK, since they come in no order.
    pub(super) fn reached(&mut self, end: u64) {
        self.furthest = self.furthest.max(end);
    }

    /// A retransmission was needless.
    pub(super) fn widen(&mut self) {
        self.reordering_seen = true;
        self.widening = self.widening.saturating_add(1);
        self.persistence = PERSISTENCE;
    }

    pub(super) fn recovered(&mut self) {
        self.persistence = self.persistence.saturating_sub(1);
        if self.persistence == 0 {
            self.widening = 0;
        }
    }

    /// `confident` says that enough has arrived beyond a gap to act without waiting.
    pub(super) fn detect(
        &mut self,
        board: &mut Scoreboard,
        rtt: &Rtt,
        confident: bool,
        now: Instant,
    ) {
        let window = if confident && !self.reordering_seen {
            Nanos::ZERO
        } else {
            (rtt.min() / 4 * (u32::from(self.widening) + 1)).min(rtt.smoothed())
        };
        self.deadline = board.mark_overdue(self.newest, self.furthest, self.rtt + window, now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn disarm(&mut self) {
        self.deadline = None;
    }
}
