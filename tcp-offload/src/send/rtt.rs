//! The round-trip time (RFC 6298), and whether the peer delays its ACKs.

use clock::{Instant, Nanos};

/// RFC 6298 §2.1: what to assume before the first sample.
const UNKNOWN_TIMEOUT: Nanos = Nanos::millis(1000);
/// One wild sample must not use up the time that we give a silent peer.
const MAX_TIMEOUT: Nanos = Nanos::millis(3000);
/// Linux holds an ACK for 40 ms, rounded up to its timer's tick.
const DELAYED_ACK: Nanos = Nanos::millis(60);
/// An ACK that is this much slower than the best one was probably held.
const HELD_ACK: Nanos = Nanos::millis(20);
/// So many prompt ACKs of lone segments in a row outweigh one that was held.
const PROMPT_ACKS: u8 = 32;

#[derive(Debug, Default)]
pub(super) struct Rtt {
    smoothed: Option<Nanos>,
    variation: Nanos,
    min: Nanos,
    /// The least round trip is that of an earlier path, and serves only until the next sample.
    min_outdated: bool,
    /// Prompt ACKs still to see before we trust the peer not to hold them.
    distrust: u8,
    /// The caller knows that the peer never holds them.
    prompt: bool,
    /// When the samples began to be far too long.
    doubted_at: Option<Instant>,
}

impl Rtt {
    /// A sample far beyond the timeout most likely spans an outage, and would slow recovery long
    /// after it. The round trip has really grown only if what we send next takes as long.
    pub(super) fn believes(&mut self, rtt: Nanos, now: Instant) -> bool {
        if rtt <= DELAYED_ACK || rtt <= self.timeout() * 2 + DELAYED_ACK {
            self.doubted_at = None;
            return true;
        }
        rtt <= now.since(*self.doubted_at.get_or_insert(now))
    }

    pub(super) fn sample(&mut self, rtt: Nanos) {
        if std::mem::take(&mut self.min_outdated) {
            self.min = rtt;
        }
        let Some(smoothed) = self.smoothed else {
            (self.smoothed, self.variation, self.min) = (Some(rtt), rtt / 2, rtt);
            return;
        };
        let blend = |old: Nanos, new: Nanos, weight| (old * (weight - 1) + new) / weight;
        self.variation = blend(self.variation, Nanos(smoothed.0.abs_diff(rtt.0)), 4);
        self.smoothed = Some(blend(smoothed, rtt, 8));
        self.min = self.min.min(rtt);
    }

    /// Takes a sample from a segment that was alone in flight, whose ACK the peer may have held.
    pub(super) fn sample_lone(&mut self, rtt: Nanos) {
        let smoothed = self.smoothed.unwrap_or(rtt);
        if rtt < smoothed + HELD_ACK {
            self.distrust = self.distrust.saturating_sub(1);
            return self.sample(rtt);
        }
        self.suspect_delayed_acks();
        if rtt > smoothed + DELAYED_ACK {
            self.sample(rtt);
        }
    }

    /// RFC 8985 §6.2: on a slower path the old least would make the reordering window too short,
    /// and the path's own delay would pass for a queue.
    pub(super) fn forget_min(&mut self) {
        self.min_outdated = true;
    }

    pub(super) fn suspect_delayed_acks(&mut self) {
        self.distrust = PROMPT_ACKS;
    }

    pub(super) fn expect_prompt_acks(&mut self) {
        self.prompt = true;
    }

    pub(super) fn expects_prompt_acks(&self) -> bool {
        self.prompt
    }

    /// The extra time to allow for the ACK of a lone segment. Trusting the peer is safe only if
    /// DSACK will tell us when we were wrong.
    pub(super) fn ack_allowance(&self, sack: bool) -> Nanos {
        if !self.prompt && (self.distrust > 0 || !sack) { DELAYED_ACK } else { Nanos::ZERO }
    }

    pub(super) fn smoothed(&self) -> Nanos {
        self.smoothed.unwrap_or_default()
    }

    pub(super) fn min(&self) -> Nanos {
        self.min
    }

    /// The time after which an ACK is overdue: the larger of RFC 6298's RTO and RFC 8985's PTO,
    /// without their floors.
    pub(super) fn timeout(&self) -> Nanos {
        self.smoothed.map_or(UNKNOWN_TIMEOUT, |smoothed| {
            (smoothed + smoothed.max(self.variation * 4)).min(MAX_TIMEOUT)
        })
    }
}
