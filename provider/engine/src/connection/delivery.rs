//! When to ask a kernel socket what the peer has acknowledged, and when to probe a silent peer.

use clock::{Instant, Nanos};

/// The first pause, when completions wait for the answer.
const SOON: Nanos = Nanos::micros(50);
/// The first pause, when the peer confirms requests. It is long enough for a peer that is short of
/// a core to refuse a bad Send first.
const BACKSTOP: Nanos = Nanos::millis(50);
/// A silent peer is probed at the longest pause. A uwarp's own TCP says nothing when it is killed.
const LONGEST: Nanos = Nanos::millis(250);

#[derive(Debug)]
pub(super) struct DeliveryChecks {
    first_pause: Nanos,
    pause: Nanos,
    next: Option<Instant>,
}

impl Default for DeliveryChecks {
    fn default() -> Self {
        Self { first_pause: SOON, pause: SOON, next: None }
    }
}

impl DeliveryChecks {
    pub(super) fn set_backstop(&mut self, is_backstop: bool) {
        self.first_pause = if is_backstop { BACKSTOP } else { SOON };
        self.next = self.next.filter(|_| !is_backstop);
    }

    /// Starts again from the shortest pause, since bytes have been written.
    pub(super) fn restart(&mut self, now: Instant) {
        self.pause = self.first_pause;
        self.next = Some(now + self.pause);
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.next
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.next.is_some_and(|at| at <= now)
    }

    /// Plans the check after one, and says whether to probe the peer now.
    pub(super) fn checked(&mut self, is_sending: bool, awaits_peer: bool, now: Instant) -> bool {
        let probes = awaits_peer && !is_sending && self.pause == LONGEST;
        self.pause = LONGEST.min(self.pause + self.pause / 2);
        self.next = (is_sending || awaits_peer).then(|| now + self.pause);
        probes
    }
}
