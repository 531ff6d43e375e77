//! What leaves: FPDUs are framed one TCP frame ahead, so that they are sent while in the cache.

use clock::Instant;
use iwarp::{Host, Limits, Outbox};
use tcp_offload::{Offset, Outgoing, Transmit};

use super::{Phase, Session};

struct Framed<'a>(&'a Outbox);

impl Outgoing for Framed<'_> {
    #[inline]
    fn end(&self) -> Offset {
        Offset(self.0.end().0)
    }

    #[inline]
    fn cut(&self, start: Offset, limit: usize, segment: usize) -> usize {
        self.0.cut(iwarp::Offset(start.0), limit, segment)
    }

    fn cut_probe(&self, start: Offset, size: usize) -> usize {
        self.0.cut_latest(iwarp::Offset(start.0), size)
    }
}

impl Session {
    /// The next frame to send, if any. Its bytes are in [`payload`](Self::payload).
    #[inline]
    pub(crate) fn poll_transmit(&mut self, host: &mut impl Host, now: Instant) -> Option<Transmit> {
        if matches!(&self.phase, Phase::Streaming(stream) if stream.has_work()) {
            self.data_moved(now);
            let limits = self.limits();
            if let Phase::Streaming(stream) = &mut self.phase {
                stream.frame(&mut self.outbox, host, limits);
            }
            self.review(host, now);
        }
        let waiting = matches!(&self.phase, Phase::Streaming(stream) if stream.outstanding() > 0);
        self.tcp.expect_answer(waiting);
        self.outbox.rest();
        self.tcp.poll_transmit(now, &Framed(&self.outbox))
    }

    /// Whether an ACK that may wait is all that there is to send or to report.
    #[inline]
    pub(crate) fn owes_only_an_ack(&self) -> bool {
        self.tcp.owes_ack()
            && self.acknowledged.0 == self.outbox.end().0
            && self.reports.is_empty()
            && matches!(&self.phase, Phase::Streaming(stream) if !stream.has_work())
    }

    #[inline]
    pub(crate) fn payload<'a>(
        &'a self,
        transmit: &Transmit,
        host: &'a impl Host,
    ) -> impl Iterator<Item = volatile::Volatile<'a>> {
        let (start, end) = (transmit.payload.start.0, transmit.payload.end.0);
        let held = self.outbox.views(iwarp::Offset(start)..iwarp::Offset(end), host);
        self.prompt_payload(transmit).map(Into::into).into_iter().chain(held)
    }

    /// The same in one piece, if that is at hand.
    #[inline]
    pub(crate) fn whole_payload(&self, transmit: &Transmit) -> Option<&[u8]> {
        let (start, end) = (transmit.payload.start.0, transmit.payload.end.0);
        self.outbox.latest(iwarp::Offset(start)..iwarp::Offset(end))
    }

    /// Copies what the host has lent. Without those bytes the stream cannot go on, or even close.
    pub(crate) fn recall(&mut self, host: &impl Host) {
        if let Err(fault) = self.outbox.recall(host) {
            log::error!("lent memory has gone: {fault:?}");
            self.tcp.abort();
        }
    }

    /// A frame's worth past what has been sent. TCP sends as much of it as its windows allow, and
    /// must see bytes beyond a shut window in order to probe it.
    pub(super) fn limits(&self) -> Limits {
        let max_frame = self.tcp.max_frame();
        let up_to = iwarp::Offset(self.tcp.sent().0) + max_frame;
        Limits { up_to, segment: self.tcp.segment_size(), max_frame }
    }
}
