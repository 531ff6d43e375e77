//! Whether our segments reach the peer, as [`Feedback`] for whoever chooses the path.

use std::time::Duration;

use clock::{Instant, Nanos};
use neigh::Feedback;

use crate::secret::TICK;

/// A burst of duplicates is one report.
const REPORT_INTERVAL: Nanos = Nanos::millis(1);
/// The pause after a trial's probe starts here and doubles. A uwarp answers empty ones no faster.
const FIRST_PAUSE: Nanos = Nanos::millis(10);
const LONGEST_PAUSE: Nanos = Nanos::millis(500);
/// How long a tentative dst stays so on a short path, if the peer does not answer.
const TENTATIVE_FOR: Nanos = Nanos::millis(1000);
/// How long answers to what it sent may still arrive, at the least.
const STRAGGLE: Nanos = Nanos::millis(20);

/// A path on which the peer has yet to answer.
#[derive(Debug)]
struct Trial {
    since: Instant,
    probes: u32,
    next_probe: Instant,
}

/// What an acceptable segment shows.
pub(super) struct Evidence {
    /// It acknowledges something new.
    pub(super) advanced: bool,
    /// It reports new data of ours, or owes us none: nothing is in flight, or its window is shut.
    pub(super) progress: bool,
    /// It brings only data that we have acknowledged before.
    pub(super) repeat: bool,
    /// The end of the tick in which we sent the timestamp that it echoes.
    pub(super) echoed: Option<Instant>,
    /// The time after which an answer is overdue.
    pub(super) timeout: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Reachability {
    /// When the present stall or trial began.
    doubted_at: Option<Instant>,
    reported_at: Option<Instant>,
    /// When the peer last drew an answer after a pause.
    probed_at: Option<Instant>,
    trial: Option<Trial>,
    /// Until then, an error may come from a path that we only guessed at.
    tentative_until: Option<Instant>,
    /// When such a path first drew a RST, since the peer last answered.
    first_reset: Option<Instant>,
    report_stall: bool,
    report_confirmation: bool,
}

impl Reachability {
    #[inline]
    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubted_at.is_some()
    }

    pub(super) fn stall(&mut self, now: Instant) {
        if self.reported_at.is_none_or(|last| now >= last + REPORT_INTERVAL) {
            self.doubted_at.get_or_insert(now);
            (self.reported_at, self.report_stall) = (Some(now), true);
        }
    }

    /// Takes in a segment that we must answer. Its echo shows whether our last such answer arrived.
    /// Nothing else may tell an idle connection, which does not probe while it hears the peer.
    /// Says whether it leaves no doubt about the path, in either direction.
    pub(super) fn probed(&mut self, echoed: Option<Instant>, timeout: Nanos, now: Instant) -> bool {
        if self.probed_at.is_some_and(|last| now < last + timeout.max(FIRST_PAUSE)) {
            return false;
        }
        // An empty probe goes unanswered if we have just answered another.
        let last = self.probed_at.replace(now);
        let missed = last.zip(echoed).is_some_and(|(last, echoed)| echoed + FIRST_PAUSE <= last);
        if missed {
            self.stall(now);
        }
        echoed.is_some() && !missed && !self.is_in_doubt()
    }

    pub(super) fn is_trying(&self) -> bool {
        self.trial.is_some()
    }

    /// Ends a stall or a trial, if there is one.
    pub(super) fn confirm(&mut self) {
        if self.is_in_doubt() {
            (self.doubted_at, self.trial, self.first_reset) = (None, None, None);
            (self.report_stall, self.report_confirmation) = (false, true);
        }
    }

    /// Only an answer to what a trial has sent can end it: others may have been under way before.
    pub(super) fn weigh(&mut self, evidence: &Evidence, now: Instant) {
        let proof = match (&self.trial, evidence.echoed) {
            (None, Some(echoed)) => evidence.advanced || Some(echoed) > self.doubted_at,
            (None, None) => !evidence.repeat,
            (Some(trial), Some(echoed)) => echoed > trial.since + TICK,
            (Some(trial), None) => !evidence.repeat && now >= trial.since + evidence.timeout,
        };
        if proof && evidence.progress {
            self.confirm();
            self.leave_tentative(evidence.timeout, now);
        }
    }

    pub(super) fn begin_trial(&mut self, now: Instant) {
        // The timestamp of a probe must differ from those that went the old way.
        self.trial = Some(Trial { since: now, probes: 0, next_probe: now + TICK });
        (self.doubted_at, self.report_stall, self.report_confirmation) = (Some(now), false, false);
    }

    /// Ends any trial. `timeout` is the time after which an answer is overdue.
    pub(super) fn path_changed(&mut self, timeout: Nanos, now: Instant) {
        self.trial = None;
        self.leave_tentative(timeout, now);
    }

    pub(super) fn mark_tentative(&mut self, timeout: Nanos, now: Instant) {
        self.tentative_until = Some(now + TENTATIVE_FOR.max(timeout * 4));
    }

    fn leave_tentative(&mut self, timeout: Nanos, now: Instant) {
        self.tentative_until = self.tentative_until.map(|at| at.min(now + timeout.max(STRAGGLE)));
    }

    pub(super) fn is_tentative(&self, now: Instant) -> bool {
        self.tentative_until.is_some_and(|until| now < until)
    }

    /// Whether to believe a RST. One on a tentative path may be a firewall's. But if the usual path
    /// stays silent, a connection that `has_no_data` loses less by failing than by waiting.
    pub(super) fn believes_reset(&mut self, has_no_data: bool, now: Instant) -> bool {
        !self.is_tentative(now)
            || has_no_data && now >= *self.first_reset.get_or_insert(now) + TENTATIVE_FOR
    }

    /// A RST was ignored. If it was the peer's, probes will draw another.
    pub(super) fn reset_ignored(&mut self, now: Instant) {
        if self.trial.is_none() {
            self.begin_trial(now);
        }
    }

    /// When a trial with nothing in flight has to draw an answer.
    #[inline]
    pub(super) fn probe_deadline(&self) -> Option<Instant> {
        self.trial.as_ref().map(|trial| trial.next_probe)
    }

    /// Counts a probe, which makes the one before it overdue.
    pub(super) fn count_probe(&mut self, timeout: Nanos, now: Instant) {
        let Some(trial) = &mut self.trial else { return };
        let pause = (FIRST_PAUSE * (1 << trial.probes.min(8))).min(LONGEST_PAUSE);
        trial.next_probe = now + pause.max(timeout);
        trial.probes = trial.probes.saturating_add(1);
        if trial.probes > 1 {
            self.stall(now);
        }
    }

    #[inline]
    pub(super) fn take(&mut self, round_trip: impl FnOnce() -> Duration) -> Option<Feedback> {
        if std::mem::take(&mut self.report_confirmation) {
            return Some(Feedback::Confirmed);
        }
        let stalled = std::mem::take(&mut self.report_stall);
        stalled.then(|| Feedback::Stalled { round_trip: round_trip() })
    }
}
