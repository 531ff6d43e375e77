//! Takes incoming segments to the part of the stream that they are for.

use std::time::Duration;

use super::extension::Extension;
use super::receiver::Delivery;
use super::{Receiver, Requester, Responder, Stream};
use crate::ddp::{Header, Msn, Queue, Slot, Target};
use crate::rdmap::Opcode;
use crate::terminate::{Complaint, Terminate};
use crate::{Cause, Failure, Host, Origin, Rtr};

/// What became of a valid segment.
enum Outcome {
    Delivered(Delivery),
    Terminated(Box<Complaint>),
}

impl Stream {
    /// Takes the next bytes from TCP, cut anywhere, and returns how many it consumed.
    ///
    /// That is all of them unless the stream [stalls](Self::is_stalled). Once a receive is posted,
    /// call again with the rest, even if the rest is empty.
    pub fn receive(&mut self, bytes: &[u8], host: &mut impl Host) -> usize {
        let mut input = bytes;
        self.stalled = false;
        while !self.ended && !self.stalled {
            match self.receive_one(&mut input, host) {
                Ok(true) if !input.is_empty() => {}
                Ok(_) => break,
                Err(terminate) => self.fail(terminate),
            }
        }
        self.complete(host);
        if self.ended { bytes.len() } else { bytes.len() - input.len() }
    }

    /// Whether a Send or immediate data waits for a receive to be posted.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// How long the sender of the stalled message lets it wait, if not for ever.
    #[inline]
    pub fn stall_limit(&self) -> Option<Duration> {
        self.refusal.as_ref().filter(|_| self.stalled).map(|(limit, _)| *limit)
    }

    /// Fails the stream, since the [limit](Self::stall_limit) has passed.
    pub fn refuse_stalled(&mut self) {
        if let Some((_, terminate)) = self.refusal.take().filter(|_| self.stalled) {
            self.fail(terminate);
        }
    }

    /// Handles the next FPDU, and says whether there was one.
    #[inline]
    fn receive_one(&mut self, input: &mut &[u8], host: &mut impl Host) -> Result<bool, Terminate> {
        let Some(fpdu) = self.deframer.peek(input).map_err(Terminate::new)? else {
            return Ok(false);
        };
        let mut parts = Parts {
            receiver: &mut self.receiver,
            requester: &mut self.requester,
            responder: &mut self.responder,
        };
        let outcome = parts.deliver(fpdu.ulpdu, self.startup.heard(), host);
        let size = fpdu.size;
        match outcome.map_err(|cause| Terminate::blaming(cause, fpdu.ulpdu))? {
            Outcome::Delivered(Delivery::Done) => self.deframer.consume(size, input),
            Outcome::Delivered(Delivery::Stalled { .. }) if !host.may_stall() => {
                return Err(Terminate::blaming(Cause::NO_BUFFER, fpdu.ulpdu));
            }
            Outcome::Delivered(Delivery::Stalled { rnr_retries }) => {
                let retries = rnr_retries.filter(|_| self.requester.extension == Extension::On);
                self.stalled = true;
                self.refusal = retries.map(|retries| {
                    let limit = host.rnr_timer() * retries.into();
                    (limit, Terminate::blaming(Cause::NO_BUFFER, fpdu.ulpdu))
                });
            }
            Outcome::Terminated(complaint) => {
                self.requester.blame(&complaint, host);
                self.failure = Some(Failure { origin: Origin::Peer, cause: complaint.cause });
                self.end();
            }
        }
        Ok(true)
    }
}

/// The parts of a stream that take segments, borrowed apart from the deframer that holds them.
struct Parts<'a> {
    receiver: &'a mut Receiver,
    requester: &'a mut Requester,
    responder: &'a mut Responder,
}

impl Parts<'_> {
    #[inline]
    fn deliver(
        &mut self,
        segment: &[u8],
        rtr: Option<Rtr>,
        host: &mut impl Host,
    ) -> Result<Outcome, Cause> {
        let (Header { opcode, last, target }, payload) = Header::parse(segment)?;
        let is_rtr = |kind| rtr == Some(kind) && last && payload.is_empty();
        let slot = match (target, opcode) {
            (Target::Untagged(slot), _) => slot,
            (Target::Tagged(sink), _) => {
                match opcode {
                    Opcode::Write if is_rtr(Rtr::Write) => {
                        self.requester.extension.read_sign(sink.address)
                    }
                    Opcode::Write => self.receiver.write(sink, payload, last, host)?,
                    Opcode::ReadResponse => {
                        self.requester.read_response(sink, payload, last, host)?;
                    }
                    _ => return Err(Cause::UNEXPECTED_OPCODE),
                }
                return Ok(Outcome::Delivered(Delivery::Done));
            }
        };
        let untagged = Untagged { slot, last, payload };
        if slot.queue == Queue::Send {
            self.requester.complete_before_answer(host).map_err(|_| Cause::LOCAL)?;
        }
        match (slot.queue, opcode) {
            (Queue::Send, Opcode::Send) if is_rtr(Rtr::Send) => self.receiver.skip(untagged)?,
            (Queue::Send, _)
                if opcode.is_send()
                    || opcode.is_send_immediate() && self.requester.extension == Extension::On =>
            {
                let extended = self.requester.extension == Extension::On;
                // Only DDP's cause echoes the header, which lets the sender fail the right request.
                let blamed = |cause| {
                    if extended && cause == Cause::LOCAL { Cause::DDP_LOCAL } else { cause }
                };
                return self
                    .receiver
                    .send(opcode, untagged, host)
                    .map(Outcome::Delivered)
                    .map_err(blamed);
            }
            (Queue::Send, Opcode::Immediate | Opcode::ImmediateSolicited) => {
                return self.receiver.immediate(opcode, untagged, host).map(Outcome::Delivered);
            }
            (Queue::Request, Opcode::ReadRequest) => self.responder.read(untagged, host)?,
            (Queue::Request, Opcode::AtomicRequest) => self.responder.atomic(untagged, host)?,
            (Queue::AtomicResponse, Opcode::AtomicResponse) => {
                self.requester.atomic_response(untagged, host)?;
            }
            (Queue::Terminate, Opcode::Terminate) => {
                return Ok(Outcome::Terminated(Box::new(Complaint::parse(payload))));
            }
            _ => return Err(Cause::UNEXPECTED_OPCODE),
        }
        Ok(Outcome::Delivered(Delivery::Done))
    }
}

/// An untagged segment.
#[derive(Clone, Copy)]
pub(super) struct Untagged<'a> {
    pub(super) slot: Slot,
    pub(super) last: bool,
    pub(super) payload: &'a [u8],
}

impl<'a> Untagged<'a> {
    /// Checks that this segment comes at `offset` in message `msn`.
    #[inline]
    pub(super) fn expect(&self, msn: Msn, offset: u32) -> Result<(), Cause> {
        if self.slot.msn != msn {
            return Err(Cause::INVALID_MSN);
        }
        if self.slot.offset != offset {
            return Err(Cause::INVALID_OFFSET);
        }
        Ok(())
    }

    /// The payload, if this segment is all of message `msn`.
    pub(super) fn message(&self, msn: Msn) -> Result<&'a [u8], Cause> {
        self.expect(msn, 0)?;
        if self.last { Ok(self.payload) } else { Err(Cause::MALFORMED) }
    }
}
