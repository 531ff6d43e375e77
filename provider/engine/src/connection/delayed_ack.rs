//! Decides whether an ACK waits for the program's answer, so that one frame carries both.

use clock::{Instant, Nanos};
use iwarp::Stream;

/// How long an ACK waits for an answer to ride on. The peer's completion waits as long.
pub(crate) const ACK_DELAY: Nanos = Nanos::micros(40);
/// On a slow path or machine an ACK waits two round trips, up to this.
const LONGEST_ACK_DELAY: Nanos = Nanos::micros(200);
/// Sending so many ACKs takes about as long as one [`ACK_DELAY`].
const ACKS_IN_A_DELAY: u16 = 8;
const LARGEST_BACKOFF: u16 = 256;

/// Whether the peer should not hold the ACK of what we send. Even unsignalled requests keep their
/// places in the send queue until it comes, so only a few may wait.
#[inline]
pub(super) fn needs_prompt_ack(stream: &Stream) -> bool {
    const FEW: usize = 2;
    stream.awaits_ack() || stream.has_work() || stream.outstanding() > FEW
}

#[derive(Default)]
pub(super) struct DelayedAck {
    /// When the oldest data arrived that we have not answered with data.
    unanswered_since: Option<Instant>,
    /// The program has been answering in time, so an ACK is worth delaying.
    interactive: bool,
    /// The last ACK waited in vain.
    expired: bool,
    /// What `quick_acks` starts from. It grows when the peer was kept waiting for an ACK, and
    /// shrinks with each ACK that an answer carries.
    backoff: u16,
    /// The answers in time that must still come before an ACK waits again.
    quick_acks: u16,
}

impl DelayedAck {
    #[inline]
    pub(super) fn data_arrived(&mut self, now: Instant) {
        if std::mem::take(&mut self.expired) {
            // The peer spoke before the program did, so it was most likely waiting for that ACK.
            self.backoff = LARGEST_BACKOFF.min(2 * self.backoff + ACKS_IN_A_DELAY);
            self.quick_acks = self.backoff;
        }
        if !self.interactive || self.unanswered_since.is_none() {
            self.unanswered_since = Some(now);
        }
    }

    /// Whether an ACK that we owe may wait longer.
    #[inline]
    pub(super) fn may_wait(&self, round_trip: Nanos, now: Instant) -> bool {
        self.interactive && self.is_in_time(round_trip, now)
    }

    /// Learns from a frame that leaves, which is an answer if it has data.
    #[inline]
    pub(super) fn frame_sent(&mut self, has_data: bool, round_trip: Nanos, now: Instant) {
        if self.unanswered_since.is_none() {
            return;
        }
        if !self.is_in_time(round_trip, now) {
            self.expired |= std::mem::take(&mut self.interactive);
        } else if has_data {
            self.backoff = self.backoff.saturating_sub(self.interactive.into());
            self.quick_acks = self.quick_acks.saturating_sub(1);
            self.interactive = self.quick_acks == 0;
        }
        if has_data {
            (self.unanswered_since, self.expired) = (None, false);
        }
    }

    /// Whether data has arrived in the last `time`, and no data has answered it.
    #[inline]
    pub(super) fn is_unanswered_within(&self, time: Nanos, now: Instant) -> bool {
        self.unanswered_since.is_some_and(|since| now < since + time)
    }

    #[inline]
    fn is_in_time(&self, round_trip: Nanos, now: Instant) -> bool {
        self.is_unanswered_within((round_trip * 2).clamp(ACK_DELAY, LONGEST_ACK_DELAY), now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAN: Nanos = Nanos::micros(5);

    /// The policy after one message that was answered in `time`, when the next has just arrived.
    fn after_an_answer_in(time: Nanos, round_trip: Nanos) -> (DelayedAck, Instant) {
        let (mut acks, start) = (DelayedAck::default(), Instant::now());
        acks.data_arrived(start);
        assert!(!acks.may_wait(round_trip, start), "nothing is known of the program yet");
        acks.frame_sent(true, round_trip, start + time);
        acks.data_arrived(start + time);
        (acks, start + time)
    }

    #[test]
    fn an_ack_waits_only_for_a_program_that_answers_quickly() {
        let waits = |time, round_trip| {
            let (acks, now) = after_an_answer_in(Nanos::micros(time), round_trip);
            acks.may_wait(round_trip, now)
        };
        assert!(waits(30, LAN) && !waits(50, LAN));
        assert!(waits(150, Nanos::millis(1)) && !waits(250, Nanos::millis(1)));
    }

    /// How many ACKs waited in vain in 1,000 exchanges, of which the program answers `answered`
    /// in a row and then not the next, and how many rode on an answer.
    fn misses_and_rides(answered: usize) -> (usize, usize) {
        let (mut acks, mut now) = after_an_answer_in(LAN, LAN);
        let (mut misses, mut rides) = (0, 0);
        for is_answered in (0..1000).map(|exchange| exchange % (answered + 1) < answered) {
            let waits = acks.may_wait(LAN, now);
            *(if is_answered { &mut rides } else { &mut misses }) += usize::from(waits);
            now += if waits && !is_answered { ACK_DELAY } else { LAN };
            acks.frame_sent(is_answered, LAN, now);
            acks.data_arrived(now);
        }
        (misses, rides)
    }

    #[test]
    fn the_last_message_of_each_rendezvous_seldom_waits_for_its_ack() {
        for answered in 2..=4 {
            assert!(misses_and_rides(answered).0 < 15, "{:?}", misses_and_rides(answered));
        }
    }

    #[test]
    fn a_rare_miss_costs_few_acks() {
        assert!(misses_and_rides(199).1 > 950);
    }

    #[test]
    fn one_missed_answer_ends_the_waiting() {
        let (mut acks, now) = after_an_answer_in(LAN, LAN);
        let late = now + ACK_DELAY;
        assert!(!acks.may_wait(LAN, late));
        acks.frame_sent(false, LAN, late);
        acks.data_arrived(late);
        assert!(!acks.may_wait(LAN, late));
    }
}
