//! What the sender learns from an ACK.

use std::hint::cold_path;
use std::ops::Range;

use clock::{Instant, Nanos};

use super::Sender;
use super::prompt::Prompt;
use super::recovery::Phase;
use super::scoreboard::Run;
use crate::secret::TICK;
use crate::{SackBlock, SeqNumber};

/// RFC 5681 §3.2.
pub(super) const DUPLICATE_THRESHOLD: u64 = 3;

/// The parts of a segment that concern the sender.
pub(crate) struct Ack<'a> {
    pub(crate) number: SeqNumber,
    /// The scaled window, unless a later segment has given one already.
    pub(crate) window: Option<u64>,
    pub(crate) sack: &'a [Option<SackBlock>; 3],
    /// The segment that drew this ACK left before this time, by the echoed timestamp.
    pub(crate) sent_before: Option<Instant>,
    pub(crate) congestion_echo: bool,
    /// The segment has no data and no FIN.
    pub(crate) bare: bool,
}

/// What one ACK says has newly arrived.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) bytes: u64,
    /// The first resent run that was acknowledged had arrived before it was resent.
    pub(super) original_arrived: Option<bool>,
    rtt: Option<Nanos>,
    furthest: u64,
}

impl Sender {
    /// RFC 5961 §5.2: whether the peer can have sent this acknowledgement number.
    pub(crate) fn is_plausible(&self, ack: SeqNumber) -> bool {
        let oldest = -(self.max_window.min(self.unacknowledged) as i64);
        (oldest..=self.outstanding() as i64).contains(&ack.since(self.unacknowledged_seq()))
    }

    /// Takes an ACK that [`is_plausible`](Self::is_plausible).
    pub(crate) fn acknowledge(&mut self, ack: &Ack, now: Instant) {
        let Ok(advance) = u64::try_from(ack.number.since(self.unacknowledged_seq())) else {
            return;
        };
        let window = ack.window.unwrap_or(self.window.saturating_sub(advance));
        let old_window = std::mem::replace(&mut self.window, window);
        self.max_window = self.max_window.max(window);
        if self.outstanding() == 0 && ack.sack[0].is_none() {
            return;
        }

        let lone = self.is_lone();
        self.unacknowledged += advance;
        let delivery = self.deliver(ack, now);
        let may_have_been_held = advance > 0 && self.unacknowledged <= self.unhurried_until;
        match delivery.rtt.filter(|&rtt| !may_have_been_held && self.rtt.believes(rtt, now)) {
            Some(rtt) if lone => self.rtt.sample_lone(rtt),
            Some(rtt) => {
                self.rtt.sample(rtt);
                self.congestion.observe_delay(rtt, self.rtt.min());
            }
            None => {}
        }
        if advance > 0 || delivery.bytes > 0 {
            // Karn's rule: without timestamps only a clean sample shows that the timer is long enough.
            if self.timestamps || delivery.rtt.is_some() {
                self.backoff = 0;
            }
            self.timer = (self.outstanding() > 0).then_some(now);
            self.progress_at = now;
            (self.probe_due, self.nudge_waits) = (false, false);
            self.prompt = Prompt::Unused;
        } else if window == 0 {
            cold_path();
            // RFC 9293 §3.8.6.1: a peer that answers may keep its window shut for ever.
            self.progress_at = now;
        } else {
            self.nudge(now);
        }

        if !self.is_untroubled() || old_window == 0 {
            cold_path();
            self.review_retransmissions(&delivery, self.duplicate_block(ack), ack.sent_before);
            self.leave_recovery();
            if self.sack {
                self.detect_losses(now);
            } else {
                self.count_duplicates(advance, ack.bare && window == old_window && window > 0);
            }
            if old_window == 0 && window > 0 && self.data_end() > self.unacknowledged {
                // The window had shrunk, so the peer dropped what was beyond it.
                self.resend_all();
            }
            self.review_size_probe(now);
        }
        if !ack.congestion_echo {
            self.grow_window(advance, delivery.bytes, now);
        } else if self.phase == Phase::Open && self.unacknowledged > self.reduced_at {
            self.reduce_window();
            self.undo = None;
        }
    }

    /// Whether there is no loss to find or to repair, and no retransmission or probe to judge.
    #[inline]
    fn is_untroubled(&self) -> bool {
        self.sack
            && self.phase == Phase::Open
            && self.board.sacked() == 0
            && self.rack.deadline().is_none()
            && self.tail_probe.is_none()
            && self.undo.is_none()
            && self.sizing.probe().is_none()
    }

    fn deliver(&mut self, ack: &Ack, now: Instant) -> Delivery {
        let blocks = ack.sack[0].map(|_| ack.sack.map(|block| self.offsets(block?)));
        let mut delivery = Delivery::default();
        let min_rtt = self.rtt.min();
        let (mut any_resent, mut echoed_rtt) = (false, None);
        // Not an `Option`: the compiler would compare before it checks, which valgrind reports.
        let mut least_rtt = Nanos(u64::MAX);
        let mut note = |run: &Run, cumulative: bool| {
            let rtt = now.since(run.sent_at);
            delivery.bytes += run.len();
            delivery.furthest = delivery.furthest.max(run.end);
            if !run.resent {
                least_rtt = least_rtt.min(rtt);
                return self.rack.delivered(run, rtt);
            }
            cold_path();
            any_resent = true;
            // RFC 8985 §6.2: the ACK may be for an earlier copy. Only data at the left edge
            // changes the echoed timestamp.
            let earlier = ack.sent_before.filter(|&before| cumulative && before <= run.sent_at);
            if cumulative && delivery.original_arrived.is_none() {
                delivery.original_arrived = Some(earlier.is_some());
                // RFC 7323 §4.1: the echo says which copy arrived, so a resent run can be timed.
                let echoed = ack.sent_before.map(|sent| now.since(sent));
                let of_this_copy = echoed.map(|echoed| rtt.min(echoed + TICK));
                echoed_rtt = earlier.and(echoed).or(of_this_copy.filter(|&rtt| rtt >= min_rtt));
            }
            if earlier.is_none() && rtt >= min_rtt {
                self.rack.delivered(run, rtt);
            }
        };
        self.board.acknowledge(self.unacknowledged, |run| note(run, true));
        if let Some(blocks) = blocks {
            cold_path();
            for block in blocks.into_iter().flatten().filter(|it| it.end > self.unacknowledged) {
                self.board.sack(block, |run| note(run, false));
            }
        }
        // Karn's rule covers the whole ACK: bytes behind a gap have waited for the resent ones.
        delivery.rtt =
            if any_resent { echoed_rtt } else { (delivery.bytes > 0).then_some(least_rtt) };
        self.rack.reached(delivery.furthest);
        delivery
    }

    /// The bytes of a SACK block, if we have sent them.
    fn offsets(&self, block: SackBlock) -> Option<Range<u64>> {
        let base = self.unacknowledged_seq();
        let offset = |seq: SeqNumber| self.unacknowledged.checked_add_signed(seq.since(base));
        let (start, end) = (offset(block.start)?, offset(block.end)?);
        (self.sack && start < end && end <= self.next).then_some(start..end)
    }

    /// RFC 2883 §5: a first block that the ACK or the second block covers reports a duplicate.
    #[inline(never)]
    fn duplicate_block(&self, ack: &Ack) -> Option<Range<u64>> {
        let first = self.offsets(ack.sack[0]?)?;
        let second = ack.sack[1].and_then(|block| self.offsets(block));
        let inside = second.is_some_and(|run| run.start <= first.start && first.end <= run.end);
        (inside || first.end <= self.unacknowledged).then_some(first)
    }

    /// NewReno (RFC 6582), for a peer without SACK.
    #[cold]
    fn count_duplicates(&mut self, advance: u64, looks_duplicate: bool) {
        let head = self.unacknowledged..self.next.min(self.unacknowledged + self.segment());
        if head.is_empty() {
            self.duplicate_acks = 0;
        } else if advance > 0 && matches!(self.phase, Phase::Reduced { .. }) && self.undo.is_some()
        {
            let left = advance.div_ceil(self.segment()) - 1;
            self.duplicate_acks = self.duplicate_acks.saturating_sub(left);
            self.board.mark_lost(head);
            self.forced = true;
        } else if advance > 0 {
            self.duplicate_acks = 0;
        } else if looks_duplicate {
            self.duplicate_acks += 1;
            if self.duplicate_acks == DUPLICATE_THRESHOLD && self.phase == Phase::Open {
                self.board.mark_lost(head);
                self.react_to_loss();
            }
        }
    }

    pub(super) fn review_size_probe(&mut self, now: Instant) {
        let Some(probe) = self.sizing.probe() else { return };
        if probe.end <= self.unacknowledged || self.board.is_sacked(&probe) {
            self.sizing.probe_arrived();
        } else if self.board.is_lost(probe.start) {
            self.sizing.probe_lost(now);
        }
    }

    fn grow_window(&mut self, advance: u64, delivered: u64, now: Instant) {
        if delivered == 0 || matches!(self.phase, Phase::Reduced { .. }) {
            return;
        }
        if self.unacknowledged - advance < self.window_used_until {
            self.congestion.grow(delivered, self.segment(), self.rtt.smoothed(), now);
            self.congestion.cap(self.limits.max_cwnd * self.segment());
        } else {
            self.congestion.pause();
        }
    }
}
