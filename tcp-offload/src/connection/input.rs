//! The checks and steps for an arriving segment (RFC 9293 §3.10.7.4, RFC 5961, RFC 7323 §5).

use std::hint::cold_path;
use std::time::Duration;

use clock::Instant;

use super::reachability::Evidence;
use super::{Connection, Error, State};
use crate::send::Ack;
use crate::{Ecn, Flags, Reader, Segment};

/// RFC 5961 §7. The limit is for each connection: a shared one would leak sequence numbers.
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(10);
/// So many repeats in a row suggest that our ACKs do not arrive.
const SUSPECT_DUPLICATES: u8 = 5;
/// So many count as a stall. One alone is often a needless loss probe.
const STALL_DUPLICATES: u8 = 2;
/// One is enough after this pause, since Linux takes 400 ms more to send the second.
const STALL_PAUSE: Duration = Duration::from_millis(5);

impl Connection {
    /// Takes a segment of this connection, and gives the reader whatever is now in order.
    pub fn handle_segment(&mut self, segment: &Segment, now: Instant, reader: &mut impl Reader) {
        match self.state {
            State::Closed => return,
            State::SynSent => return self.handle_in_syn_sent(segment, now),
            _ => {}
        }
        if segment.flags & (Flags::RST | Flags::SYN | Flags::ACK) != Flags::ACK {
            return self.handle_control(segment, now);
        }
        if !self.admit(segment, now) {
            return;
        }
        if self.state == State::SynReceived {
            cold_path();
            self.establish(segment, now);
        }
        self.note_heard(segment, now);
        let had_request = self.sender.has_request_in_flight();
        if self.reachability.is_in_doubt() {
            self.handle_ack_in_doubt(segment, now);
        } else {
            self.handle_ack(segment, now);
        }
        let fin = segment.flags.contains(Flags::FIN);
        let hold = self.hints.read(segment, had_request && self.sender.outstanding() == 0);
        let was_owed = self.receiver.ack_deadline().is_some();
        if fin || !segment.payload.is_empty() {
            reader.acknowledged(self.acknowledged());
            self.receiver.receive(segment.seq, segment.payload, fin, now, reader);
        }
        self.receiver.time_ack(was_owed, hold, now);
        self.advance_close();
    }

    #[cold]
    fn handle_control(&mut self, segment: &Segment, now: Instant) {
        if segment.is_reset() {
            self.handle_reset(segment, now);
        } else if segment.flags.contains(Flags::SYN)
            && !(self.state == State::SynReceived && self.handle_repeated_syn(segment, now))
        {
            // RFC 5961 §4.2: a peer that really has restarted answers the challenge with RST.
            self.challenge(now);
        }
    }

    /// RFC 5961 §3.2: only an exact number resets. The answer to our last ACK carries that ACK's
    /// number, which is as hard to guess.
    fn handle_reset(&mut self, segment: &Segment, now: Instant) {
        let ahead = segment.seq.since(self.receiver.next_seq());
        if ahead == 0 || segment.seq == self.receiver.acknowledged_seq() {
            let is_believed = self.reachability.believes_reset(self.receiver.received() == 0, now);
            match self.state {
                _ if !is_believed => self.reachability.reset_ignored(now),
                State::SynReceived => self.fail(Error::Refused),
                State::TimeWait => self.state = State::Closed,
                _ => self.fail(Error::Reset),
            }
        } else if (0..=self.receiver.promised() as i64).contains(&ahead) {
            self.challenge(now);
        }
    }

    /// Checks the timestamp and both numbers, and answers a segment that fails.
    fn admit(&mut self, segment: &Segment, now: Instant) -> bool {
        let ahead = segment.seq.since(self.receiver.next_seq());
        let len = segment.sequence_len() as i64;
        // A segment without the option is accepted, as Linux does: its RSTs and some
        // middleboxes leave it out.
        let stamps = segment.options.timestamps.filter(|_| self.agreed.timestamps);
        let stale =
            stamps.is_some_and(|new| (new.value.wrapping_sub(self.peer_timestamp) as i32) < 0);
        // Data that comes after a pause may be a retransmission of what we had no room for.
        let probe = (ahead == -1 && len <= 1) || (len > 0 && now >= self.heard_at + STALL_PAUSE);
        if probe && !stale {
            self.note_probe(segment, now);
        }
        if stale || ahead > self.receiver.promised() as i64 || (ahead < 0 && len == 0) {
            cold_path();
            if len > 0 && self.state != State::SynReceived {
                self.receiver.ack_at_once();
            } else {
                self.challenge(now);
            }
            return false;
        }
        if self.state == State::SynReceived && segment.ack != self.sender.seq(0) {
            cold_path();
            self.reset_due = Some(segment.ack);
            return false;
        }
        if !self.sender.is_plausible(segment.ack) {
            self.challenge(now);
            return false;
        }
        // A repeat from before the largest window cannot be the peer's.
        if ahead + len < -self.receiver.capacity() {
            self.challenge(now);
            return false;
        }
        // RFC 7323 §4.3: an ACK echoes the segment that brought its first new byte. A later copy
        // of that segment must not hide from the sender that the original arrived.
        let repeat = len > 0 && ahead + len <= 0;
        let owed = self.receiver.acknowledged_seq() != self.receiver.next_seq();
        if let Some(stamps) = stamps
            && !(repeat && owed)
            && segment.seq.since(self.receiver.acknowledged_seq()) <= 0
        {
            self.peer_timestamp = stamps.value;
        }
        if len > 0 {
            self.count_repeat(repeat, len, now);
        }
        true
    }

    fn count_repeat(&mut self, repeat: bool, len: i64, now: Instant) {
        self.duplicates = if repeat { self.duplicates.saturating_add(1) } else { 0 };
        if self.duplicates >= SUSPECT_DUPLICATES {
            self.suspicion.raise(now);
        }
        if repeat && self.sender.is_unhurried() {
            // The peer has missed our ACK, and so the data that carried it.
            self.sender.hurry(now);
        }
        let late = || now >= self.heard_at + STALL_PAUSE;
        // A single byte is a probe, which the peer sends though it has our ACKs.
        if repeat && len > 1 && (self.duplicates >= STALL_DUPLICATES || late()) {
            self.reachability.stall(now);
        }
    }

    #[cold]
    fn note_probe(&mut self, segment: &Segment, now: Instant) {
        let echoed = self.echoed(segment, now);
        let is_path_sound = self.reachability.probed(echoed, self.answer_timeout(), now);
        let is_keepalive =
            segment.sequence_len() == 0 && segment.ack == self.sender.unacknowledged_seq();
        let is_idle = self.state == State::Established && self.sender.outstanding() == 0;
        // The peer's keepalive tells all that ours would, so one exchange serves both ends.
        if is_path_sound && is_keepalive && is_idle && self.keepalives == 0 {
            self.note_heard(segment, now);
            self.sender.shrink();
            // Nothing else may come for so long that TS.Recent would wrap (RFC 7323 §5.5).
            segment.options.timestamps.inspect(|stamps| self.peer_timestamp = stamps.value);
        }
    }

    #[cold]
    fn handle_ack_in_doubt(&mut self, segment: &Segment, now: Instant) {
        let before = self.sender.acknowledged();
        self.handle_ack(segment, now);
        let idle = self.sender.outstanding() == 0;
        let evidence = Evidence {
            progress: self.sender.waiting_since().is_none_or(|since| since == now),
            advanced: self.sender.acknowledged() > before,
            repeat: idle && self.duplicates > 0 && segment.sequence_len() > 0,
            echoed: self.echoed(segment, now),
            timeout: self.sender.answer_timeout(),
        };
        self.reachability.weigh(&evidence, now);
    }

    #[cold]
    fn challenge(&mut self, now: Instant) {
        if self.challenged_at.is_none_or(|last| now >= last + CHALLENGE_INTERVAL) {
            self.challenged_at = Some(now);
            self.receiver.ack_at_once();
        }
    }

    fn note_heard(&mut self, segment: &Segment, now: Instant) {
        // Only a repeated FIN restarts TIME-WAIT.
        if self.state != State::TimeWait || segment.flags.contains(Flags::FIN) {
            self.heard_at = now;
        }
        self.keepalives = 0;
        if self.peer_mac.replace(segment.source_mac) != Some(segment.source_mac) {
            cold_path();
            self.suspicion.raise(now);
        }
        // RFC 3168 §6.1.3.
        if segment.flags.contains(Flags::CWR) {
            self.echo_congestion = false;
        }
        if segment.ecn == Ecn::Congested && self.agreed.ecn {
            self.echo_congestion = true;
            self.receiver.ack_at_once();
        }
    }

    fn handle_ack(&mut self, segment: &Segment, now: Instant) {
        // A peer whose data we dropped falls back to RCV.NXT, behind segments that we have seen.
        let newest = segment.seq.since(self.window_seq) >= 0
            || segment.seq == self.receiver.next_seq()
            || segment.ack.since(self.sender.unacknowledged_seq()) > 0;
        if newest {
            self.window_seq = segment.seq;
        }
        let ack = Ack {
            number: segment.ack,
            window: newest.then(|| self.peer_window(segment)),
            sack: &segment.options.sack,
            sent_before: if self.sender.has_resent() { self.echoed(segment, now) } else { None },
            congestion_echo: self.agreed.ecn && segment.flags.contains(Flags::ECE),
            bare: segment.sequence_len() == 0,
        };
        self.sender.acknowledge(&ack, now);
    }

    pub(super) fn peer_window(&self, segment: &Segment) -> u64 {
        let shift = self.agreed.peer_shift.filter(|_| !segment.flags.contains(Flags::SYN));
        (u64::from(segment.window) << shift.unwrap_or(0)).min(self.send_window.into())
    }

    /// The time before which we sent the timestamp that `segment` echoes.
    pub(super) fn echoed(&self, segment: &Segment, now: Instant) -> Option<Instant> {
        let stamps = segment.options.timestamps.filter(|_| self.agreed.timestamps)?;
        self.clock.sent_before(stamps.echo, now)
    }

    fn advance_close(&mut self) {
        let (theirs, ours) = (self.receiver.fin_arrived(), self.sender.is_fin_acknowledged());
        if theirs {
            self.sender.note_peers_fin();
        }
        self.state = match (self.state, theirs, ours) {
            (State::Established, true, _) => State::CloseWait,
            (State::FinWait1, false, true) => State::FinWait2,
            (State::FinWait1, true, false) => State::Closing,
            (State::FinWait1 | State::FinWait2 | State::Closing, true, true) => State::TimeWait,
            (State::LastAck, _, true) => State::Closed,
            (state, ..) => state,
        };
    }
}
