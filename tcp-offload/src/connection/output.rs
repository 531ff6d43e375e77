//! Puts headers on whatever the connection has to say.

use clock::Instant;

use super::{Connection, State};
use crate::receive::BULK_RUN;
use crate::send::Piece;
use crate::wire::Header;
use crate::{Flags, Offset, Options, Outgoing, SeqNumber, Timestamps, Transmit};

impl Connection {
    /// The next frame to send. It counts as sent, unless it is [taken back](Self::take_back).
    pub fn poll_transmit(&mut self, now: Instant, out: &impl Outgoing) -> Option<Transmit> {
        if let Some(seq) = self.reset_due.take() {
            return Some(self.template.fill(Header {
                seq,
                flags: Flags::RST,
                ..Header::default()
            }));
        }
        let header = match self.state {
            State::Closed => return None,
            State::SynSent => return self.poll_syn(now),
            State::SynReceived if !self.receiver.is_ack_due() => return self.poll_syn(now),
            State::SynReceived => self.bare_ack(self.sender.seq(0), now),
            _ => self.next_header(now, out)?,
        };
        Some(self.template.fill(header))
    }

    /// Takes back the frame that [`poll_transmit`](Self::poll_transmit) has just given, because
    /// there was no room to send it. That is no loss: it goes again on a later call, which the
    /// caller must make once there is room.
    #[cold]
    pub fn take_back(&mut self, transmit: &Transmit) {
        let (flags, bytes) = (transmit.flags(), transmit.payload.start.0..transmit.payload.end.0);
        if flags.contains(Flags::RST) {
            self.reset_due = Some(transmit.seq());
        } else if flags.contains(Flags::SYN) {
            self.handshake.take_back();
        } else {
            self.receiver.ack_at_once();
            if flags.contains(Flags::FIN) {
                let fin = self.sender.data_end();
                self.sender.take_back(fin..fin + 1, false);
            } else if !bytes.is_empty() {
                self.sender.take_back(bytes, flags.contains(Flags::CWR));
            }
        }
    }

    fn next_header(&mut self, now: Instant, out: &impl Outgoing) -> Option<Header> {
        let offers_hints = self.hints.owes_offer() && self.receiver.ack_deadline().is_some();
        if self.receiver.needs_bare_ack() || offers_hints {
            return Some(self.bare_ack(self.sender.bare_seq(), now));
        }
        match self.sender.poll(out, self.closing, now) {
            Some(Piece::Data { bytes, segment, first_time }) => {
                let hold = self.hints.hold_of_ours(self.receiver.ack_deadline().is_some());
                let mut header = self.header(self.sender.seq(bytes.start), now);
                // RFC 3168 §6.1.5: retransmissions are not ECN-capable.
                header.ecn_capable = first_time && self.agreed.ecn;
                header.flags.set(Flags::CWR, header.ecn_capable && self.sender.take_reduction());
                // GRO can let the last segment of a frame overtake the others if it has PSH.
                let is_mid_run = bytes.end - bytes.start >= BULK_RUN && out.has_more();
                let is_last = bytes.end == out.end().0;
                let is_pushed = match self.hints.is_enabled() {
                    _ if !first_time => true,
                    true => {
                        let hold = (is_last && self.hints.may_wait()).then_some(hold);
                        !self.sender.classify(bytes.start, hold, now)
                    }
                    false => is_last,
                };
                header.flags.set(Flags::PSH, is_pushed && !(is_mid_run && first_time));
                header.payload = Offset(bytes.start)..Offset(bytes.end);
                header.segment_size = segment;
                Some(header)
            }
            Some(Piece::Fin(at)) => {
                self.sender.classify(at, None, now);
                self.state = match self.state {
                    State::Established => State::FinWait1,
                    State::CloseWait => State::LastAck,
                    state => state,
                };
                let mut header = self.header(self.sender.seq(at), now);
                header.flags |= Flags::FIN;
                Some(header)
            }
            Some(Piece::WindowProbe) => Some(self.probe(now)),
            None if self.sender.is_unhurried()
                && (!self.hints.may_wait() || out.end() > self.sent()) =>
            {
                self.sender.hurry(now);
                Some(self.bare_ack(self.sender.bare_seq(), now))
            }
            None if self.receiver.is_ack_due() => Some(self.bare_ack(self.sender.bare_seq(), now)),
            None if std::mem::take(&mut self.keepalive_due) => Some(self.probe(now)),
            None if std::mem::take(&mut self.trial_probe_due) => {
                // Linux answers an empty probe only twice a second.
                let empty = self.closing || self.sender.expects_prompt_acks();
                let last = self.sender.acknowledged().checked_sub(1).filter(|_| !empty);
                Some(last.map_or_else(|| self.probe(now), |at| self.repeat_byte(at, now)))
            }
            None => self.sender.take_prompt().map(|at| self.repeat_byte(at, now)),
        }
    }

    /// A probe that holds the last acknowledged byte, which is at this offset.
    fn repeat_byte(&self, at: u64, now: Instant) -> Header {
        let (payload, segment_size) = (Offset(at)..Offset(at + 1), self.sender.segment_size());
        Header { payload, segment_size, ..self.probe(now) }
    }

    /// A segment from just before the peer's window, which it has to answer (RFC 9293 §3.8.4).
    /// The peer ignores the rest of it, so it settles no ACK that we owe.
    fn probe(&self, now: Instant) -> Header {
        let shift = self.receiver.shift();
        Header {
            seq: self.sender.unacknowledged_seq().previous(),
            ack: self.receiver.next_seq(),
            flags: Flags::ACK,
            window: self.limit_window((self.receiver.window() >> shift) as u16, shift),
            options: Options { timestamps: self.timestamps(now), ..Options::default() },
            ..Header::default()
        }
    }

    #[inline(never)]
    fn bare_ack(&mut self, seq: SeqNumber, now: Instant) -> Header {
        let mut header = self.header(seq, now);
        header.flags |= self.hints.flags_of_bare_ack();
        header.options.sack = self.receiver.sack_blocks();
        header
    }

    #[inline(always)]
    fn header(&mut self, seq: SeqNumber, now: Instant) -> Header {
        let window = self.receiver.advertise();
        Header {
            seq,
            ack: self.receiver.next_seq(),
            flags: if self.echo_congestion { Flags::ACK | Flags::ECE } else { Flags::ACK },
            window: self.limit_window(window, self.receiver.shift()),
            options: Options { timestamps: self.timestamps(now), ..Options::default() },
            ..Header::default()
        }
    }

    /// Keeps a window field within the route's limit.
    pub(super) fn limit_window(&self, field: u16, shift: u8) -> u16 {
        let Some(limit) = self.metrics.receive_window else { return field };
        field.min((limit >> shift).max(1).try_into().unwrap_or(u16::MAX))
    }

    pub(super) fn timestamps(&self, now: Instant) -> Option<Timestamps> {
        let stamps = || Timestamps { value: self.clock.read(now), echo: self.peer_timestamp };
        self.agreed.timestamps.then(stamps)
    }
}
