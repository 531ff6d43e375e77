//! Keeps a completion from waiting for a delayed ACK.
//!
//! A Send or Write completes when TCP has it acknowledged, and Linux holds the ACK of a lone
//! segment for 40 ms. TCP can prompt the peer with a byte that is already acknowledged, and that
//! the outbox has therefore let go. Another uwarp needs no prompting.

use clock::Instant;
use iwarp::Host;
use tcp_offload::Transmit;

use super::{Phase, Session};

impl Session {
    #[inline]
    fn peer_may_delay_acks(&self) -> bool {
        !self.agreement.is_some_and(|terms| terms.large_fpdus)
    }

    /// When to prompt, if the program waits for nothing but an ACK.
    #[inline]
    pub(super) fn prompt_deadline(&self) -> Option<Instant> {
        let waits = matches!(&self.phase, Phase::Streaming(stream) if stream.awaits_ack());
        (waits && self.peer_may_delay_acks()).then(|| self.tcp.prompt_deadline())?
    }

    pub(super) fn prompt_if_due(&mut self, now: Instant) {
        if self.prompt_deadline().is_some() {
            self.tcp.prompt_ack(now);
        }
    }

    /// Lets go of the bytes before `acknowledged`, and keeps a copy of the last.
    #[inline]
    pub(super) fn release(&mut self, acknowledged: iwarp::Offset, host: &impl Host) {
        if self.peer_may_delay_acks() {
            let last = iwarp::Offset(acknowledged.0.saturating_sub(1))..acknowledged;
            self.last_acknowledged =
                self.outbox.views(last, host).find_map(|view| view.first()).unwrap_or(0);
        }
        self.outbox.release(acknowledged);
    }

    /// The payload of `transmit`, if that is a prompt.
    #[inline]
    pub(super) fn prompt_payload(&self, transmit: &Transmit) -> Option<&[u8]> {
        let repeats = transmit.payload.start < self.acknowledged && transmit.payload_len() > 0;
        repeats.then(|| std::slice::from_ref(&self.last_acknowledged))
    }
}
