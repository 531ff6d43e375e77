//! The initiator's side of the handshake: make an offer, and judge the reply.

use super::framer::Framer;
use super::handshake::{Collector, Flags, Frame, Mode, REPLY, REQUEST, UNNEGOTIATED};
use crate::terminate::Terminate;
use crate::{Agreement, Cause, Depths, HandshakeError, MAX_READ_DEPTH, Offset, Outbox};
use crate::{Policy, Revision, Role};

/// What an initiator proposes. Revision 2 offers peer-to-peer mode with every RTR type.
#[derive(Clone, Debug)]
pub struct Offer {
    /// A peer that closes on revision 2 may still accept revision 1.
    pub revision: Revision,
    /// CRC, markers and large FPDUs.
    pub policy: Policy,
    /// How many Reads and atomics we would serve at once.
    pub ird: u16,
    /// How many we would issue at once.
    pub ord: u16,
    /// For the peer's application.
    pub private_data: Vec<u8>,
}

/// The responder's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The terms, or `None` for a rejection.
    pub agreement: Option<Agreement>,
    /// From the peer's application.
    pub private_data: Vec<u8>,
    /// The peer's IRD and ORD, if it states them.
    pub depths: Option<Depths>,
}

impl Offer {
    /// The MPA request to send.
    pub fn request(&self) -> Result<Vec<u8>, HandshakeError> {
        let frame = Frame {
            flags: Flags::stating(self.policy, Flags::UWARP_REQUEST),
            revision: self.revision,
            enhancement: (self.revision == Revision::Two).then(|| (Mode::all(), self.depths())),
            private_data: self.private_data.clone(),
        };
        frame.emit(REQUEST)
    }

    fn depths(&self) -> Depths {
        Depths { ird: self.ird.min(MAX_READ_DEPTH), ord: self.ord.min(MAX_READ_DEPTH) }
    }

    fn agree(&self, reply: &Frame) -> Result<Agreement, HandshakeError> {
        if reply.revision > self.revision {
            return Err(HandshakeError::Revision(reply.revision as u8));
        }
        let ours = self.depths();
        let mut agreement = Agreement {
            role: Role::Initiator,
            revision: reply.revision,
            crc: self.policy.crc || reply.flags.contains(Flags::CRC),
            markers_out: reply.flags.contains(Flags::MARKERS),
            markers_in: self.policy.markers,
            rtr: None,
            // Unless the peer states its ORD, serve as many as we can.
            ird: MAX_READ_DEPTH,
            ord: ours.ord,
            large_fpdus: self.policy.large_fpdus && reply.flags.is_signed(Flags::UWARP_REPLY),
        };
        if let Some(theirs) = reply.depths() {
            agreement.ord = ours.ord.min(theirs.ird);
            match theirs.ord {
                UNNEGOTIATED => {}
                ord @ ..=MAX_READ_DEPTH => agreement.ird = ours.ird.max(ord),
                _ => return Err(unacceptable(&agreement, Cause::INSUFFICIENT_IRD)),
            }
        }
        if let Some(mode) = reply.peer_to_peer() {
            let best = mode.best_rtr();
            let (rtr, _) = best.ok_or_else(|| unacceptable(&agreement, Cause::NO_MATCHING_RTR))?;
            agreement.rtr = Some(rtr);
        }
        Ok(agreement)
    }
}

fn unacceptable(agreement: &Agreement, cause: Cause) -> HandshakeError {
    let mut outbox = Outbox::new();
    Framer::new(agreement).put(&mut outbox, Terminate::header(), &Terminate::new(cause).payload);
    let terminate = outbox.latest(Offset(0)..outbox.end()).unwrap_or_default().to_vec();
    HandshakeError::Unacceptable { cause, terminate }
}

/// Reads the reply to an [`Offer`].
#[derive(Debug, Default)]
pub struct ReplyParser {
    collector: Collector,
    offers_extensions: bool,
}

impl ReplyParser {
    /// Returns how much of `input` it consumed, and the reply once that is whole. What is left
    /// over belongs to the [`Stream`](crate::Stream).
    pub fn feed(
        &mut self,
        offer: &Offer,
        input: &[u8],
    ) -> Result<(usize, Option<Reply>), HandshakeError> {
        let mut rest = input;
        let Some(frame) = self.collector.feed(REPLY, &mut rest)? else {
            return Ok((input.len(), None));
        };
        let accepted = !frame.flags.contains(Flags::REJECT);
        let agreement = accepted.then(|| offer.agree(&frame)).transpose()?;
        self.offers_extensions = agreement.is_some_and(|agreement| agreement.large_fpdus)
            && frame.peer_to_peer() == Some(Mode::EXTENDED);
        let reply = Reply { agreement, depths: frame.depths(), private_data: frame.private_data };
        Ok((input.len() - rest.len(), Some(reply)))
    }

    /// Whether the reply lets us [extend](crate::Stream::extend) the stream.
    pub fn offers_extensions(&self) -> bool {
        self.offers_extensions
    }
}
