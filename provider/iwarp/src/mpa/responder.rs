//! The responder's side of the handshake: read a request, and accept or reject it.

use super::handshake::{Collector, Flags, Frame, Mode, REPLY, REQUEST, UNNEGOTIATED};
use crate::{Agreement, Depths, HandshakeError, MAX_READ_DEPTH, Policy, Role, Rtr};

/// siw and cxgb4 take 256 bytes, with the IRD and ORD. cxgb4 fails a longer reply, and siw crashes
/// its kernel in Linux 6.12.
const SHORT_PRIVATE_DATA: usize = 252;

/// Reads an initiator's request.
#[derive(Debug, Default)]
pub struct RequestParser(Collector);

impl RequestParser {
    /// Returns how much of `input` it consumed, and the request once that is whole.
    pub fn feed(&mut self, input: &[u8]) -> Result<(usize, Option<Request>), HandshakeError> {
        let mut rest = input;
        let request = self.0.feed(REQUEST, &mut rest)?.map(Request);
        Ok((input.len() - rest.len(), request))
    }
}

/// What we answer to a request's IRD, ORD and RTR types.
struct Terms {
    rtr: Option<Rtr>,
    ird: u16,
    ord: u16,
    /// As the reply has them.
    stated: (Mode, Depths),
}

/// An initiator's request.
#[derive(Clone, Debug)]
pub struct Request(Frame);

impl Request {
    /// From the peer's application.
    pub fn private_data(&self) -> &[u8] {
        &self.0.private_data
    }

    /// The peer's IRD and ORD, if it states them.
    pub fn depths(&self) -> Option<Depths> {
        self.0.depths()
    }

    /// The reply that accepts, and its terms.
    ///
    /// Applications often give depths that do not match, so `ird` is raised to the peer's ORD
    /// and `ord` lowered to its IRD.
    pub fn accept(
        &self,
        mut policy: Policy,
        ird: u16,
        ord: u16,
        private_data: &[u8],
    ) -> Result<(Vec<u8>, Agreement), HandshakeError> {
        let request = &self.0;
        policy.crc |= request.flags.contains(Flags::CRC);
        policy.large_fpdus &= request.flags.is_signed(Flags::UWARP_REQUEST);

        let Terms { rtr, ird, ord, stated } = self.terms(ird, ord, policy.large_fpdus);
        let flags = Flags::stating(policy, Flags::UWARP_REPLY);
        let agreement = Agreement {
            role: Role::Responder,
            revision: request.revision,
            crc: policy.crc,
            markers_out: request.flags.contains(Flags::MARKERS),
            markers_in: policy.markers,
            rtr,
            ird,
            ord,
            large_fpdus: policy.large_fpdus,
        };
        Ok((self.reply(flags, stated, private_data)?, agreement))
    }

    /// The reply that rejects. siw loses its private data if a FIN comes in the same segment.
    pub fn reject(&self, private_data: &[u8]) -> Result<Vec<u8>, HandshakeError> {
        // irdma checks the terms before the flag, and takes bad ones for a reset.
        self.reply(Flags::REJECT, self.terms(0, 0, false).stated, private_data)
    }

    /// Fits our depths to the request, and picks the RTR (RFC 6581 §9).
    fn terms(&self, ird: u16, ord: u16, is_uwarp: bool) -> Terms {
        let offered = self.0.peer_to_peer();
        let rtr = offered.map(|mode| mode.best_rtr().unwrap_or((Rtr::Write, Mode::WRITE)));
        let mode = match rtr {
            Some(_) if is_uwarp && offered == Some(Mode::all()) => Mode::EXTENDED,
            // Exactly one type, or Chelsio NICs terminate.
            Some((_, bit)) => Mode::PEER_TO_PEER | bit,
            None => Mode::empty(),
        };

        let theirs = self.depths().unwrap_or(Depths { ird: UNNEGOTIATED, ord: UNNEGOTIATED });
        let least = u16::from(mode.contains(Mode::READ));
        let ird = ird.max(theirs.ord).max(least).min(MAX_READ_DEPTH);
        let ord = ord.min(theirs.ird).min(MAX_READ_DEPTH);
        let depths = Depths {
            ird: if theirs.ord == UNNEGOTIATED { UNNEGOTIATED } else { ird },
            ord: if theirs.ird == UNNEGOTIATED { UNNEGOTIATED } else { ord },
        };
        Terms { rtr: rtr.map(|(rtr, _)| rtr), ird, ord, stated: (mode, depths) }
    }

    /// Whether it looks like siw's, which has no peer-to-peer mode, or like cxgb4's, which offers
    /// only a Read as its RTR.
    fn wants_short_reply(&self) -> bool {
        let like_cxgb4 = |mode| mode == Mode::PEER_TO_PEER | Mode::READ;
        self.0.enhancement.is_some() && self.0.peer_to_peer().is_none_or(like_cxgb4)
    }

    /// Enhanced exactly if the request is, a rejection too (RFC 6581 §10).
    fn reply(
        &self,
        flags: Flags,
        enhancement: (Mode, Depths),
        private_data: &[u8],
    ) -> Result<Vec<u8>, HandshakeError> {
        if self.wants_short_reply() && private_data.len() > SHORT_PRIVATE_DATA {
            return Err(HandshakeError::PrivateDataTooLong(private_data.len()));
        }
        let enhancement = self.0.enhancement.and(Some(enhancement));
        let (revision, private_data) = (self.0.revision, private_data.to_vec());
        Frame { flags, revision, enhancement, private_data }.emit(REPLY)
    }
}
