//! Answers the peer's Reads and atomics, in the order they came.

use std::collections::VecDeque;

use super::inbound::Untagged;
use super::outbound::{Source, Wire};
use crate::ddp::{Header, Msn, Queue};
use crate::host::{check_wrap, read};
use crate::rdmap::{AtomicRequest, AtomicResponse, Opcode, ReadRequest};
use crate::terminate::Terminate;
use crate::{Cause, Host, Offset, Reader, Sge};

#[derive(Debug)]
enum Owed {
    Read(Msn, ReadRequest),
    /// An atomic that waits, so that the Reads before it do not see its effect.
    Atomic(Msn, AtomicRequest),
    Result(AtomicResponse),
}

#[derive(Debug)]
pub(super) struct Responder {
    owed: VecDeque<Owed>,
    ird: usize,
    /// How much of the first Read has been answered.
    sent: u32,
    /// Responses before this may yet be sent from the host's memory, so they are still open.
    lent_until: Option<Offset>,
    request_msn: Msn,
    response_msn: Msn,
}

impl Owed {
    fn is_empty(&self) -> bool {
        matches!(self, Self::Read(_, ReadRequest { length: 0, .. }))
    }
}

impl Responder {
    pub(super) fn new(ird: u16) -> Self {
        let (request_msn, response_msn) = Default::default();
        let (owed, ird) = (VecDeque::new(), ird.max(1).into());
        Self { owed, ird, sent: 0, lent_until: None, request_msn, response_msn }
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Whether the next response is that of an empty Read.
    #[inline]
    pub(super) fn owes_confirmation(&self) -> bool {
        self.owed.front().is_some_and(Owed::is_empty)
    }

    pub(super) fn owes_data(&self) -> bool {
        !self.owed.iter().all(Owed::is_empty)
    }

    pub(super) fn is_mid_message(&self) -> bool {
        self.sent > 0
    }

    #[inline]
    pub(super) fn acknowledged(&mut self, up_to: Offset) {
        self.lent_until.take_if(|end| *end <= up_to);
    }

    pub(super) fn trim(&mut self) {
        self.owed.shrink_to_fit();
    }

    pub(super) fn read(&mut self, segment: Untagged, host: &impl Host) -> Result<(), Cause> {
        let request = ReadRequest::parse(self.admit(segment)?)?;
        // Checked now, so that nothing after a bad Read takes effect, and again for each segment.
        read(host, source(&request), Reader::Remote).map_err(Cause::at_source)?;
        self.owed.push_back(Owed::Read(segment.slot.msn, request));
        Ok(())
    }

    pub(super) fn atomic(&mut self, segment: Untagged, host: &mut impl Host) -> Result<(), Cause> {
        let request = AtomicRequest::parse(self.admit(segment)?)?;
        // RFC 7306 §8.2 gives this cause for a misaligned word.
        if !request.word.address.is_multiple_of(8) {
            return Err(Cause::STREAM);
        }
        let owed = match self.owed.back() {
            None | Some(Owed::Result(_)) if self.lent_until.is_none() => {
                Owed::Result(execute(&request, host)?)
            }
            _ => Owed::Atomic(segment.slot.msn, request),
        };
        self.owed.push_back(owed);
        Ok(())
    }

    fn admit<'a>(&mut self, segment: Untagged<'a>) -> Result<&'a [u8], Cause> {
        let payload = segment.message(self.request_msn.advance())?;
        if self.owed.len() < self.ird { Ok(payload) } else { Err(Cause::NO_BUFFER) }
    }

    /// Frames the next segment of the oldest response.
    pub(super) fn frame(&mut self, wire: &mut Wire, host: &mut impl Host) -> Result<(), Terminate> {
        let result = match self.owed.front() {
            None => return Ok(()),
            Some(&Owed::Read(msn, request)) => return self.frame_read(msn, request, wire, host),
            Some(Owed::Atomic(msn, request)) => {
                if self.lent_until.take().is_some() {
                    wire.recall(host).map_err(|_| Terminate::new(Cause::LOCAL))?;
                }
                execute(request, host)
                    .map_err(|cause| refuse(cause, Opcode::AtomicRequest, *msn, &request.emit()))?
            }
            Some(&Owed::Result(result)) => result,
        };
        let msn = self.response_msn.advance();
        let header = Header::untagged(Opcode::AtomicResponse, Queue::AtomicResponse, msn);
        wire.put(header, &result.emit());
        self.owed.pop_front();
        Ok(())
    }

    fn frame_read(
        &mut self,
        msn: Msn,
        request: ReadRequest,
        wire: &mut Wire,
        host: &impl Host,
    ) -> Result<(), Terminate> {
        let (header, sent) = (Header::tagged(Opcode::ReadResponse, request.sink), self.sent);
        let source = Source::Memory(&[source(&request)], Reader::Remote);
        let framed = wire.segment(header, sent, request.length, source, host);
        self.lent_until = wire.lent_until().or(self.lent_until);
        self.sent = framed.map_err(|fault| {
            // The echo shows how far the Read got (RFC 5040 §4.8).
            let (sink, source) = (request.sink.after(sent), request.source.after(sent));
            let rest = ReadRequest { sink, length: request.length - sent, source };
            refuse(Cause::at_source(fault), Opcode::ReadRequest, msn, &rest.emit())
        })?;
        if self.sent == request.length {
            self.sent = 0;
            self.owed.pop_front();
        }
        Ok(())
    }
}

fn source(request: &ReadRequest) -> Sge {
    Sge { stag: request.source.stag, address: request.source.address, length: request.length }
}

fn execute(request: &AtomicRequest, host: &mut impl Host) -> Result<AtomicResponse, Cause> {
    let AtomicRequest { id, word, atomic } = *request;
    check_wrap(word.address, 8)
        .and_then(|()| host.atomic(word.stag, word.address, |value| atomic.apply(value)))
        .map(|original| AtomicResponse { id, original })
        .map_err(Cause::at_source)
}

/// Blames a request whose segment is long gone.
fn refuse(cause: Cause, opcode: Opcode, msn: Msn, payload: &[u8]) -> Terminate {
    let mut segment = Header::untagged(opcode, Queue::Request, msn).to_vec();
    segment.extend(payload);
    Terminate::blaming(cause, &segment)
}
