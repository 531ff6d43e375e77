//! The response to loss, to silence and to a new path, and its undoing when it was needless.
//!
//! The timers are far shorter than RFC 6298's. That is safe because the first expiries only resend
//! one segment as a probe (RFC 8985 §7), and leave the window alone.

use std::ops::Range;

use clock::{Instant, Nanos};

use super::Sender;
use super::acknowledge::{DUPLICATE_THRESHOLD, Delivery};
use super::cubic::Cubic;
use super::prompt::Prompt;

/// At least one tick of the timestamp clock, so that an echo tells a probe from its original.
const MIN_PROBE_TIMEOUT: Nanos = Nanos::millis(1);
/// Backoff stops here on a short path, so that a repair is noticed soon.
const MAX_BACKOFF: Nanos = Nanos::millis(40);
/// A peer that has closed may exit as soon as it has our FIN, and its kernel would answer a needless
/// second one with RST. No data waits for that FIN.
const LAST_FIN_WAIT: Nanos = Nanos::millis(100);
/// Where only backoff can find a round trip that has grown.
const MAX_SLOW_BACKOFF: Nanos = Nanos::millis(1000);
/// Between probes of a shut window, which also find out that the peer has died.
const MAX_PERSIST: Nanos = Nanos::millis(500);
/// Silence this long, at an expiry, is reported as a stall. On a short path that is the second.
const STALL_SILENCE: Nanos = Nanos::micros(2500);
/// Silence this long, over several expiries, may be a path that drops large frames.
const BLACK_HOLE_SILENCE: Nanos = Nanos::millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The window was reduced, and stays as it is until this offset is acknowledged.
    Reduced {
        until: u64,
    },
    /// All before this offset is being resent. The window grows meanwhile.
    Restarted {
        until: u64,
    },
}

/// What it takes to take back a reduction (RFC 3522, RFC 3708).
#[derive(Debug)]
pub(super) struct Undo {
    congestion: Cubic,
    /// The bytes that were in flight.
    flight: Range<u64>,
    /// Resent bytes that the peer has not reported as duplicates.
    unexplained: u64,
    /// When the first of them left.
    first_resent: Option<Instant>,
    /// An ACK for one of them has been seen. Only the first one's timestamp tells anything.
    judged: bool,
}

impl Undo {
    pub(super) fn resent(&mut self, bytes: u64, now: Instant) {
        self.unexplained += bytes;
        self.first_resent.get_or_insert(now);
    }

    pub(super) fn taken_back(&mut self, bytes: u64) {
        self.unexplained = self.unexplained.saturating_sub(bytes);
    }
}

/// A segment that was resent only to draw an ACK.
#[derive(Debug)]
pub(super) struct TailProbe {
    pub(super) end: u64,
    pub(super) lone: bool,
}

impl Sender {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let timer = self.timer.map(|started| started + self.interval());
        let timer = timer.into_iter().chain(self.rack.deadline()).min();
        if self.nudge_waits { timer.into_iter().chain(self.next_nudge()).min() } else { timer }
    }

    fn interval(&self) -> Nanos {
        let floor = if self.sack { MIN_PROBE_TIMEOUT } else { self.limits.min_rto };
        let is_last_word =
            self.peer_has_closed && self.fin == Some(self.unacknowledged) && self.backoff == 0;
        let base =
            self.rtt.timeout().max(if is_last_word { floor.max(LAST_FIN_WAIT) } else { floor });
        let blocked = self.outstanding() == 0 || self.window == 0;
        let cap = match (blocked, self.timestamps) {
            (true, _) => MAX_PERSIST,
            (false, true) => MAX_BACKOFF,
            (false, false) => MAX_SLOW_BACKOFF,
        };
        let backed_off =
            (base * (1 << self.backoff.min(16))).min(cap.max(base).max(self.rtt.min() * 2));
        if !blocked && self.is_lone() && !self.has_resent() && self.prompt == Prompt::Unused {
            return backed_off
                .max(base + self.rtt.ack_allowance(self.sack) + self.hold_allowance());
        }
        backed_off
    }

    /// The time after which an answer is overdue.
    pub(crate) fn answer_timeout(&self) -> Nanos {
        self.rtt.timeout().max(MIN_PROBE_TIMEOUT)
    }

    /// Whether the timer has expired for data that the peer should have acknowledged by now.
    pub(crate) fn is_stalled(&self, now: Instant) -> bool {
        // A peer whose window is shut speaks only when it is probed.
        let patience = if self.window == 0 { MAX_PERSIST * 2 } else { STALL_SILENCE };
        self.waiting_since().is_some_and(|since| now >= since + patience + self.hold_allowance())
            && self.timer.is_some_and(|started| now >= started + self.interval())
    }

    /// Returns whether the silence has lasted long enough to doubt the path.
    pub(crate) fn handle_timeout(&mut self, now: Instant) -> bool {
        if self.rack.deadline().is_some_and(|deadline| deadline <= now) {
            self.detect_losses(now);
            self.review_size_probe(now);
        }
        if self.timer.is_none_or(|started| now < started + self.interval()) {
            if self.nudge_waits {
                self.nudge(now);
            }
            return false;
        }
        (self.timer, self.nudge_waits) = (Some(now), false);
        self.backoff = self.backoff.saturating_add(1);
        if self.outstanding() == 0 || (self.window == 0 && self.data_end() > self.unacknowledged) {
            self.probe_due = true;
            return false;
        }
        let silence = now.since(self.progress_at);
        let early = self.backoff <= 2 || silence < self.limits.min_rto;
        let restarted = self.window_collapsed();
        if self.sack && early && !restarted && self.board.in_flight() > 0 {
            self.probe_due = true;
            return false;
        }
        self.retransmission_timeout(now);
        if self.backoff >= 4 && silence >= BLACK_HOLE_SILENCE {
            self.sizing.fall_back(self.outstanding());
        }
        true
    }

    /// The peer was heard, but has nothing new of ours. If we have been backing off, the path may
    /// just have been repaired, so a probe need not wait for the timer.
    #[cold]
    pub(super) fn nudge(&mut self, now: Instant) {
        let Some(allowed_at) = self.next_nudge() else { return };
        if now >= allowed_at {
            (self.probe_due, self.nudged_at, self.nudge_waits) = (true, Some(now), false);
        } else if self.nudged_at < self.timer {
            // Once for each expiry, or a peer that refuses our probes would undo the backoff.
            self.nudge_waits = true;
        }
    }

    /// When the last probe has had its time, if we are backing off.
    fn next_nudge(&self) -> Option<Instant> {
        let expired_at = self.timer.filter(|_| self.sack && self.backoff >= 2)?;
        let probed_at = self.nudged_at.map_or(expired_at, |at| at.max(expired_at));
        Some(probed_at + self.answer_timeout())
    }

    fn window_collapsed(&self) -> bool {
        matches!(self.phase, Phase::Restarted { .. }) && self.congestion.window() <= self.segment()
    }

    fn retransmission_timeout(&mut self, now: Instant) {
        if self.phase == Phase::Open {
            self.reduce_window();
        }
        self.congestion.collapse(self.segment());
        self.sizing.probe_lost(now);
        self.resend_all();
    }

    #[cold]
    pub(super) fn resend_all(&mut self) {
        self.board.mark_all_lost();
        self.rack.disarm();
        self.phase = Phase::Restarted { until: self.next };
        self.tail_probe = None;
        self.probe_due = false;
        self.duplicate_acks = 0;
    }

    /// Forgets what silence has shown. A trial must not, or trials that follow each other would
    /// keep a path that drops large frames from being found out.
    pub(crate) fn forget_path(&mut self) {
        self.sizing.reset(self.sizing.current());
        self.backoff = 0;
    }

    /// What was in flight went the old way, and its loss says nothing about congestion.
    pub(crate) fn path_changed(&mut self, segment: usize, now: Instant) {
        self.sizing.set_ceiling(segment);
        self.rtt.forget_min();
        self.timer = self.timer.map(|_| now);
        if self.outstanding() == 0 {
            return;
        }
        if let Some(undo) = self.undo.take()
            && self.phase != Phase::Open
        {
            self.congestion.restore(undo.congestion);
        }
        self.congestion.restart(self.limits.initial_window(self.segment()));
        self.resend_all();
    }

    pub(super) fn detect_losses(&mut self, now: Instant) {
        if self.board.sacked() == 0 && self.phase == Phase::Open && self.tail_probe.is_none() {
            return self.rack.disarm();
        }
        let confident = self.phase != Phase::Open
            || self.board.sacked() >= DUPLICATE_THRESHOLD * self.segment();
        self.rack.detect(&mut self.board, &self.rtt, confident, now);
        if self.board.lost() > 0 && self.phase == Phase::Open {
            self.react_to_loss();
        }
    }

    #[cold]
    pub(super) fn react_to_loss(&mut self) {
        let only_the_size_probe = self.sizing.probe().is_some_and(|probe| {
            self.board.is_lost(probe.start) && self.board.lost() == probe.end - probe.start
        });
        if only_the_size_probe && self.sack {
            // RFC 4821 §7.6.2: it was too large, which is no sign of congestion.
            self.phase = Phase::Restarted { until: self.next };
        } else {
            self.reduce_window();
        }
        self.tail_probe = None;
        self.forced = true;
    }

    #[cold]
    pub(super) fn reduce_window(&mut self) {
        self.undo = Some(Box::new(Undo {
            congestion: self.congestion,
            flight: self.unacknowledged..self.next,
            unexplained: 0,
            first_resent: None,
            judged: false,
        }));
        self.congestion.reduce(self.segment());
        self.phase = Phase::Reduced { until: self.next };
        self.announce_reduction = true;
        self.reduced_at = self.next;
    }

    pub(super) fn leave_recovery(&mut self) {
        if let Phase::Reduced { until } | Phase::Restarted { until } = self.phase
            && self.unacknowledged >= until
            && self.board.lost() == 0
        {
            self.phase = Phase::Open;
            self.rack.recovered();
        }
    }

    /// Judges earlier retransmissions by the echoed timestamp and by a DSACK block.
    pub(super) fn review_retransmissions(
        &mut self,
        delivery: &Delivery,
        duplicate: Option<Range<u64>>,
        sent_before: Option<Instant>,
    ) {
        if let Some(probe) = self.tail_probe.take_if(|probe| probe.end <= self.unacknowledged) {
            if duplicate.is_some() && probe.lone {
                self.rtt.suspect_delayed_acks();
            }
            let repaired = duplicate.is_none() && delivery.original_arrived == Some(false);
            if repaired && self.timestamps && self.phase == Phase::Open {
                // RFC 8985 §7.4: the probe itself filled a gap, so there was a loss.
                self.reduce_window();
                self.undo = None;
            }
        }
        let Some(undo) = &mut self.undo else { return };
        let mut needless = false;
        if delivery.original_arrived.is_some() && !std::mem::replace(&mut undo.judged, true) {
            needless =
                sent_before.zip(undo.first_resent).is_some_and(|(sent, first)| sent <= first);
        }
        if let Some(bytes) = duplicate.filter(|bytes| undo.flight.contains(&bytes.start))
            && undo.unexplained > 0
        {
            undo.unexplained = undo.unexplained.saturating_sub(bytes.end - bytes.start);
            needless |= undo.unexplained == 0;
        }
        if needless {
            self.congestion.restore(undo.congestion);
            self.undo = None;
            self.board.unmark_lost();
            self.phase = Phase::Open;
            self.rack.widen();
        }
    }
}
