//! A run of probes for one neighbour: their pace, and what their going unanswered means.

use std::time::Duration;

use clock::Instant;

/// The pause after a probe starts here and doubles, so that one lost frame costs little.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The pause after the unicast probe with which a stalled flow's search opens.
const UNICAST_PAUSE: Duration = Duration::from_millis(2);
/// A routine check bothers the whole link only after this many unicast probes.
const UNICAST_PROBES: u32 = 3;
/// So many probes go at an even pace for a stalled flow. Random loss seldom takes them all.
const URGENT_PROBES: u32 = 10;
/// An answer that took more probes than this, and longer, ends a gap in which data was lost too.
const PROBES_OF_A_GAP: u32 = 5;
const SHORTEST_GAP: Duration = Duration::from_millis(100);

/// A run of probes that has had no answer yet.
pub(super) struct Search {
    pub(super) since: Instant,
    sent: u32,
    /// How many probes at the start go to the MAC that we have.
    unicast: u32,
    /// Nothing speaks against the MAC that we have.
    routine: bool,
    /// How many probes have gone since a flow stalled, while it is still stalled.
    urgent: Option<u32>,
    /// The longest round trip of those flows, which the neighbour's answer may take too.
    round_trip: Duration,
}

impl Search {
    pub(super) fn routine(now: Instant) -> Self {
        let (unicast, round_trip) = (UNICAST_PROBES, Duration::ZERO);
        Self { since: now, sent: 0, unicast, routine: true, urgent: None, round_trip }
    }

    /// Asks the whole link from now on.
    pub(super) fn doubt(&mut self) {
        (self.routine, self.unicast) = (false, 0);
    }

    /// Quickens the pace for a stalled flow. Returns whether that is news.
    pub(super) fn urge(&mut self, round_trip: Duration) -> bool {
        // Most stalls are a busy peer's, so the first probe spares the rest of the link.
        (self.routine, self.unicast) = (false, self.unicast.min(1));
        self.round_trip = self.round_trip.max(round_trip);
        let news = self.urgent.is_none();
        self.urgent.get_or_insert(0);
        news
    }

    /// A flow has got through, so the neighbour forwards, however it treats probes.
    pub(super) fn relax(&mut self) {
        self.urgent = None;
    }

    pub(super) fn is_next_unicast(&self) -> bool {
        self.sent < self.unicast
    }

    /// Whether an answer that names no MAC can be to one of these probes.
    pub(super) fn has_unicast(&self) -> bool {
        self.unicast > 0
    }

    /// Counts a probe, and returns the pause after it.
    pub(super) fn count_probe(&mut self) -> Duration {
        let pause = match self.urgent {
            Some(_) if self.is_next_unicast() => UNICAST_PAUSE,
            Some(..URGENT_PROBES) => FIRST_PAUSE.max(self.round_trip / 8),
            _ => FIRST_PAUSE * (1 << self.sent.min(8)),
        };
        self.sent = self.sent.saturating_add(1);
        self.urgent = self.urgent.map(|sent| sent.saturating_add(1));
        pause.min(LONGEST_PAUSE)
    }

    /// Whether the neighbour has had its chance. Probes count as well as time, since this process
    /// may have been off the processor.
    pub(super) fn has_failed(&self, patience: Duration, now: Instant) -> bool {
        self.urgent.is_some_and(|sent| sent >= URGENT_PROBES)
            || (self.sent > PROBES_OF_A_GAP && now >= self.since + patience + self.round_trip)
    }

    /// Whether an answer at this time ends a gap, after which flows should resend.
    pub(super) fn spans_a_gap(&self, now: Instant) -> bool {
        let long = now >= self.since + SHORTEST_GAP + self.round_trip;
        !self.routine && self.sent > PROBES_OF_A_GAP && long
    }
}
