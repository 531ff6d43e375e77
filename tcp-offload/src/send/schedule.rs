//! Chooses the next frame: a probe, then what was lost, then new data, then the FIN.

use std::ops::Range;

use clock::Instant;

use super::Sender;
use super::prompt::Prompt;
use super::recovery::{Phase, TailProbe};
use crate::{Offset, Outgoing};

/// The next thing to send.
pub(crate) enum Piece {
    Data {
        bytes: Range<u64>,
        segment: usize,
        first_time: bool,
    },
    Fin(u64),
    /// A segment from before the window, which draws an ACK.
    WindowProbe,
}

impl Sender {
    /// Whether the next new data has to carry CWR.
    pub(crate) fn take_reduction(&mut self) -> bool {
        std::mem::take(&mut self.announce_reduction)
    }

    /// The bytes that the congestion window leaves.
    fn congestion_room(&self) -> u64 {
        let pipe = self.board.in_flight().saturating_sub(self.duplicate_acks * self.segment());
        let room = self.congestion.window().saturating_sub(pipe);
        if pipe == 0 { room.max(self.segment()) } else { room }
    }

    pub(crate) fn poll(
        &mut self,
        out: &impl Outgoing,
        closing: bool,
        now: Instant,
    ) -> Option<Piece> {
        let probing = std::mem::take(&mut self.probe_due);
        if probing && self.outstanding() > 0 {
            return self.probe_tail(out, now);
        }
        if self.board.lost() > 0 {
            return self.resend_lost(out, now);
        }
        self.forced = false;
        if self.fin.is_some() {
            return None;
        }
        let pending = out.end().0.saturating_sub(self.next);
        if pending == 0 {
            // The FIN goes alone: siw loses data that shares its segment.
            return closing.then(|| {
                let at = self.next;
                self.fin = Some(at);
                self.record(1, now);
                Piece::Fin(at)
            });
        }
        let piece = self.send_new(out, pending, probing, now);
        if piece.is_none() && self.outstanding() == 0 {
            // No ACK is on its way, so only the persist timer can find a larger window.
            self.timer.get_or_insert(now);
            return probing.then_some(Piece::WindowProbe);
        }
        piece
    }

    fn send_new(
        &mut self,
        out: &impl Outgoing,
        pending: u64,
        probing: bool,
        now: Instant,
    ) -> Option<Piece> {
        let (start, segment) = (self.next, self.segment());
        let congestion_room = self.congestion_room();
        if pending > congestion_room {
            self.window_used_until = self.next + congestion_room;
        }
        let room = congestion_room.min(self.window_end().saturating_sub(start));
        if room == 0 || self.board.is_full() {
            return None;
        }
        if let Some(size) = self.sizing.wanted_probe(pending, now)
            && self.phase == Phase::Open
            && self.congestion.window().min(self.window) >= size as u64
        {
            if room < size as u64 {
                return None;
            }
            let len = out.cut_probe(Offset(start), size).min(size) as u64;
            if len >= segment + 4 {
                self.sizing.probe_sent(start..start + len);
                self.record(len, now);
                return Some(Piece::Data {
                    bytes: start..start + len,
                    segment: size,
                    first_time: true,
                });
            }
        }
        // RFC 9293 §3.8.6.2.1: a scrap of window is used only when no ACK will bring more.
        let limit = match room {
            _ if pending <= room => pending,
            _ if room >= segment => room - room % segment,
            _ if self.outstanding() == 0 => room,
            _ => return None,
        };
        let limit = limit.min(self.max_frame() as u64);
        let len = match self.cut(out, start, limit) {
            0 if probing => self.cut_somehow(out, start, limit, pending),
            0 => return None,
            len => len,
        };
        self.record(len, now);
        Some(Piece::Data { bytes: start..start + len, segment: segment as usize, first_time: true })
    }

    /// Notes that `len` new sequence numbers are leaving.
    #[inline(always)]
    fn record(&mut self, len: u64, now: Instant) {
        let (was_idle, was_lone) = (self.outstanding() == 0, self.is_lone());
        self.board.sent(self.next..self.next + len, now);
        self.next += len;
        if was_idle {
            self.progress_at = now;
            if self.timer.is_some() {
                // That was the persist timer.
                self.backoff = 0;
            }
        }
        if was_idle || (was_lone && !self.is_lone() && self.backoff == 0) {
            self.timer = Some(now);
        }
        // Slow start may double a window that is half used.
        let used = self.board.in_flight() * if self.congestion.in_slow_start() { 2 } else { 1 };
        if used + self.segment() > self.congestion.window() {
            self.window_used_until = self.next;
        }
    }

    /// Undoes the last [`poll`](Self::poll) or prompt, which gave `bytes` that then did not leave.
    #[cold]
    pub(crate) fn take_back(&mut self, bytes: Range<u64>, announced_reduction: bool) {
        let len = bytes.end - bytes.start;
        self.announce_reduction |= announced_reduction;
        if bytes.end <= self.unacknowledged {
            self.prompt = Prompt::Due;
        } else if self.fin.is_some_and(|fin| fin == bytes.start) {
            // The connection's state already says that it has been sent.
            self.board.mark_lost(bytes);
        } else if self.board.take_back(&bytes) {
            self.next = bytes.start;
            self.sizing.probe_taken_back(&bytes);
            self.timer = self.timer.filter(|_| self.outstanding() > 0);
        } else {
            self.retransmissions =
                self.retransmissions.saturating_sub(len.div_ceil(self.segment()));
            if let Some(undo) = self.undo.as_mut().filter(|_| self.phase != Phase::Open) {
                undo.taken_back(len);
            }
            if self.tail_probe.take_if(|probe| probe.end == bytes.end).is_some() {
                self.probe_due = true;
            } else {
                self.board.mark_lost(bytes);
                self.forced = true;
            }
        }
    }

    #[cold]
    fn resend_lost(&mut self, out: &impl Outgoing, now: Instant) -> Option<Piece> {
        let segment = self.segment();
        let room = self.congestion_room().max(if self.forced { segment } else { 0 });
        let room = (room - room % segment).min(self.max_frame() as u64);
        if room == 0 {
            self.window_used_until = self.next;
            return None;
        }
        let lost = self.board.first_lost(room)?;
        let end = lost.end.min(lost.start + room);
        let end = if self.fin == Some(lost.start) { end } else { end.min(self.window_end()) };
        if end <= lost.start {
            return None;
        }
        self.forced = false;
        self.window_used_until = self.next;
        self.timer = Some(now);
        Some(self.resend(out, lost.start..end, now))
    }

    #[cold]
    fn probe_tail(&mut self, out: &impl Outgoing, now: Instant) -> Option<Piece> {
        if self.window == 0 && self.data_end() > self.unacknowledged {
            return Some(Piece::WindowProbe);
        }
        let bytes = self.board.last_segment(self.segment())?;
        if self.sizing.probe().is_some_and(|probe| probe.contains(&bytes.start)) {
            // Its arrival in pieces must not pass for a success.
            self.sizing.probe_lost(now);
        }
        self.tail_probe = Some(TailProbe { end: bytes.end, lone: self.is_lone() });
        Some(self.resend(out, bytes, now))
    }

    fn resend(&mut self, out: &impl Outgoing, bytes: Range<u64>, now: Instant) -> Piece {
        let start = bytes.start;
        let (len, piece) = match self.data_end() - start {
            0 => (1, Piece::Fin(start)),
            sent => {
                let len = self.cut_somehow(out, start, sent.min(bytes.end - start), sent);
                let segment = self.segment_size();
                (len, Piece::Data { bytes: start..start + len, segment, first_time: false })
            }
        };
        self.board.resent(start..start + len, now);
        self.resent_end = self.resent_end.max(start + len);
        self.retransmissions += len.div_ceil(self.segment());
        if let Some(undo) = &mut self.undo
            && self.phase != Phase::Open
        {
            undo.resent(len, now);
        }
        piece
    }

    fn cut(&self, out: &impl Outgoing, start: u64, limit: u64) -> u64 {
        (out.cut(Offset(start), limit as usize, self.segment_size()) as u64).min(limit)
    }

    /// Cuts where waiting would not help: at `limit`, or else with up to a segment of the
    /// `available` bytes, or else against the stream's wish.
    fn cut_somehow(&self, out: &impl Outgoing, start: u64, limit: u64, available: u64) -> u64 {
        let mut lengths = [limit, available.min(self.segment())]
            .into_iter()
            .map(|limit| self.cut(out, start, limit));
        lengths.find(|&len| len > 0).unwrap_or(limit)
    }
}
