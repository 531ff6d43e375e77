//! A connection's deadlines, and its doubts about the path.

use std::time::Duration;

use clock::{Instant, Nanos};

use super::{Connection, Error, State};

/// Longer settings are cut to this. It keeps time arithmetic in range, and keepalives keep the
/// peer's timestamp younger than its wrap (RFC 7323 §5.5).
pub(super) const LONGEST: Duration = Duration::from_secs(10 * 24 * 3600);
const KEEPALIVE_RETRY: Nanos = Nanos::millis(500);
const SUSPICION_INTERVAL: Duration = Duration::from_millis(100);

/// A flag that can be raised only so often.
#[derive(Debug, Default)]
pub(super) struct Suspicion {
    raised: bool,
    raised_at: Option<Instant>,
}

impl Suspicion {
    pub(super) fn raise(&mut self, now: Instant) {
        if self.raised_at.is_none_or(|last| now >= last + SUSPICION_INTERVAL) {
            *self = Self { raised: true, raised_at: Some(now) };
        }
    }

    pub(super) fn take(&mut self) -> bool {
        std::mem::take(&mut self.raised)
    }
}

impl Connection {
    /// When [`handle_timeout`](Self::handle_timeout) next has work. Only a closed connection has none.
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Closed => None,
            State::SynSent | State::SynReceived => Some(self.handshake.deadline()),
            State::TimeWait => Some(self.heard_at + self.time_wait),
            _ => [self.sender.deadline(), self.receiver.ack_deadline(), self.idle_deadline()]
                .into_iter()
                .flatten()
                .chain([self.give_up_deadline()])
                .min(),
        }
    }

    /// Says whether the caller waits for the peer to answer bytes that it has acknowledged. Nothing
    /// is resent then, so only a probe shows that the peer has died, and the first goes early.
    pub fn expect_answer(&mut self, expecting: bool) {
        self.expecting_answer = expecting;
    }

    /// Acts on the deadlines that have passed. An early call does no harm. Handle the frames that
    /// have already arrived first, or their ACKs count as missing.
    pub fn handle_timeout(&mut self, now: Instant) {
        match self.state {
            State::Closed => {}
            State::SynSent | State::SynReceived => self.handle_handshake_timeout(now),
            State::TimeWait if now >= self.heard_at + self.time_wait => self.state = State::Closed,
            State::TimeWait => {}
            _ if now >= self.give_up_deadline() => {
                self.reset_due = Some(self.sender.bare_seq());
                self.fail(Error::TimedOut);
            }
            _ => self.handle_open_timeout(now),
        }
    }

    fn handle_open_timeout(&mut self, now: Instant) {
        if self.receiver.ack_deadline().is_some_and(|deadline| deadline <= now) {
            self.receiver.ack_at_once();
        }
        if self.sender.is_stalled(now) {
            self.reachability.stall(now);
        }
        if self.sender.handle_timeout(now) {
            self.suspicion.raise(now);
        }
        if self.keepalive_deadline().is_some_and(|deadline| deadline <= now) {
            if self.keepalives > 0 {
                self.suspicion.raise(now);
                self.reachability.stall(now);
            }
            let overdue = now.since(self.first_keepalive());
            self.keepalives = (overdue.0 / KEEPALIVE_RETRY.0) as u32 + 1;
            self.keepalive_due = true;
            self.sender.shrink();
        }
        let trial_probe = self.reachability.probe_deadline();
        if self.sender.outstanding() == 0 && trial_probe.is_some_and(|deadline| deadline <= now) {
            self.reachability.count_probe(self.sender.answer_timeout(), now);
            // The ACK gives the peer a new timestamp to echo, which it may not take from a probe.
            self.receiver.ack_at_once();
            self.trial_probe_due = true;
        }
    }

    /// The next probe of either kind. Data in flight draws an answer by itself.
    fn idle_deadline(&self) -> Option<Instant> {
        let keepalive = self.keepalive_deadline()?;
        Some(self.reachability.probe_deadline().map_or(keepalive, |trial| trial.min(keepalive)))
    }

    fn keepalive_deadline(&self) -> Option<Instant> {
        let idle = self.sender.outstanding() == 0;
        idle.then(|| self.first_keepalive() + KEEPALIVE_RETRY * self.keepalives)
    }

    fn first_keepalive(&self) -> Instant {
        let early = if self.expecting_answer { KEEPALIVE_RETRY } else { self.keepalive };
        self.heard_at + self.keepalive.min(early)
    }

    /// An idle peer owes us nothing until we have probed it.
    fn give_up_deadline(&self) -> Instant {
        self.sender.waiting_since().unwrap_or(self.first_keepalive()) + self.timeout
    }
}
