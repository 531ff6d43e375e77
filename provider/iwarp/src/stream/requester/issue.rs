//! Puts requests on the wire.

use super::response::{Awaited, sink};
use super::{Entry, Progress, Requester};
use crate::ddp::{Header, Msn, Queue};
use crate::rdmap::{AtomicRequest, Immediate, Opcode, ReadRequest};
use crate::stream::extension::Extension;
use crate::stream::outbound::{Source, Wire};
use crate::terminate::Terminate;
use crate::{Cause, Host, MAX_MESSAGE, Operation, Payload, Reader, Remote, Rtr, Status};

/// A long run of requests has a confirmation after so many bytes, to keep its completions coming.
const CONFIRMATION_INTERVAL: usize = 64 << 10;

impl Requester {
    /// The operation to carry out next, unless it has to wait.
    #[inline]
    pub(in crate::stream) fn next(&self) -> Option<&Operation> {
        let request = &self.entries.get(self.issued)?.request;
        let waits = self.halted
            || (request.fence && !self.awaited.is_empty())
            || (request.operation.has_response() && self.awaited.len() >= self.ord);
        (!waits).then_some(&request.operation)
    }

    #[inline]
    pub(in crate::stream) fn next_local(&self) -> Option<u64> {
        if let Operation::Local(token) = *self.next()? { Some(token) } else { None }
    }

    #[inline]
    pub(in crate::stream) fn is_mid_message(&self) -> bool {
        self.sent.is_some()
    }

    /// Carries out the next request, which is local.
    pub(in crate::stream) fn execute(&mut self, token: u64, host: &mut impl Host) {
        match host.execute(token) {
            Ok(()) => self.finish(),
            Err(status) => self.halt(status),
        }
    }

    /// Frames an empty message that no request stands behind.
    pub(in crate::stream) fn frame_empty(&mut self, kind: Rtr, wire: &mut Wire) {
        match kind {
            Rtr::Write => {
                let sink = Remote { address: self.extension.sign(), ..Remote::NOWHERE };
                wire.put(Header::tagged(Opcode::Write, sink), &[]);
            }
            Rtr::Send => {
                wire.put(Header::send(Opcode::Send, self.send_msn.advance(), 0, None), &[]);
            }
            Rtr::Read => {
                let msn = self.request_msn.advance();
                put_read(wire, msn, Remote::NOWHERE, 0);
                self.await_response(msn, None);
            }
        }
    }

    #[inline]
    pub(in crate::stream) fn can_ask_for_confirmation(&self) -> bool {
        self.needs_confirmation && self.awaited.len() < self.ord
    }

    /// Whether a confirmation should go ahead of the next request. One serves a whole batch.
    #[inline]
    pub(in crate::stream) fn is_confirmation_due(&self) -> bool {
        self.can_ask_for_confirmation()
            && (!self.confirms_all
                || self.last_end - self.asked >= CONFIRMATION_INTERVAL
                || self.next().is_none())
    }

    /// Frames an empty Read. The peer answers it only when it has taken all that went before.
    pub(in crate::stream) fn ask_for_confirmation(&mut self, wire: &mut Wire) {
        let msn = self.request_msn.advance();
        put_read(wire, msn, Remote::NOWHERE, 0);
        self.await_response(msn, None);
    }

    /// Notes a Read or atomic on the wire, whose response also confirms all that went before it.
    fn await_response(&mut self, msn: Msn, serial: Option<u64>) {
        let confirms = (self.completed + self.issued as u64, self.last_end);
        self.awaited.push_back(Awaited::new(msn, serial, confirms));
        (self.needs_confirmation, self.asked) = (false, self.last_end);
    }

    /// Frames the next FPDU of the request that `next` gave.
    #[inline]
    pub(in crate::stream) fn frame(
        &mut self,
        wire: &mut Wire,
        host: &impl Host,
    ) -> Result<(), Terminate> {
        if let Err(status) = self.try_frame(wire, host) {
            self.halt(status);
            // Nothing may follow half a message, so there is no waiting for earlier requests.
            if self.is_mid_message() {
                return Err(Terminate::new(Cause::LOCAL));
            }
        }
        Ok(())
    }

    #[inline]
    fn try_frame(&mut self, wire: &mut Wire, host: &impl Host) -> Result<(), Status> {
        let entry = &mut self.entries[self.issued];
        if self.sent.is_none() {
            entry.check().inspect_err(|_| {
                host.explain(format_args!(
                    "{entry} cannot have a local buffer of that size or kind"
                ));
            })?;
        }
        let extended = self.extension == Extension::On;
        let mut rnr_retries = None;
        let mut send = |opcode, word| {
            rnr_retries = extended.then(|| host.rnr_retries()).flatten();
            let msn = *entry.msn.get_or_insert_with(|| self.send_msn.advance());
            Header::send(opcode, msn, word, rnr_retries)
        };
        let header = match entry.request.operation {
            Operation::Send { solicited, invalidate } => send(
                Opcode::send(solicited, invalidate.is_some()),
                invalidate.unwrap_or_default().0,
            ),
            Operation::SendImmediate { .. } if !extended => {
                host.explain(format_args!("the peer takes no Send with immediate data"));
                return Err(Status::RemoteInvalidRequest);
            }
            Operation::SendImmediate { immediate, solicited: false } => {
                send(Opcode::SendImmediate, immediate)
            }
            Operation::SendImmediate { immediate, solicited: true } => {
                send(Opcode::SendSolicitedImmediate, immediate)
            }
            Operation::WriteImmediate { immediate, solicited, .. }
                if self.sent == Some(entry.length) =>
            {
                let opcode = if solicited { Opcode::ImmediateSolicited } else { Opcode::Immediate };
                wire.put(send(opcode, 0), &Immediate(immediate).emit());
                self.finish_message(wire, rnr_retries.is_some());
                return Ok(());
            }
            Operation::Write(remote) | Operation::WriteImmediate { remote, .. } => {
                Header::tagged(Opcode::Write, remote)
            }
            Operation::Read(_) if !host.may_read_into(entry.request.payload.sges()) => {
                return Err(Status::LocalProtection);
            }
            _ => {
                self.ask(wire);
                return Ok(());
            }
        };
        let source = match &entry.request.payload {
            Payload::Inline(bytes) => Source::Inline(bytes),
            Payload::Sges(sges) => Source::Memory(sges, Reader::Local),
        };
        let sent = wire.segment(header, self.sent.unwrap_or(0), entry.length, source, host);
        let sent = sent.map_err(|_| Status::LocalProtection)?;
        self.sent = Some(sent);
        let immediate_follows = matches!(entry.request.operation, Operation::WriteImmediate { .. });
        if sent == entry.length && !immediate_follows {
            self.finish_message(wire, rnr_retries.is_some());
        }
        Ok(())
    }

    /// Moves past a Send or Write whose last FPDU has been framed.
    #[inline]
    fn finish_message(&mut self, wire: &Wire, may_be_refused: bool) {
        self.last_end = wire.end();
        self.finish();
        if may_be_refused || self.confirms_all {
            let entry = &mut self.entries[self.issued - 1];
            if may_be_refused {
                entry.progress = Progress::Unconfirmed(self.last_end);
            } else if matches!(entry.request.operation, Operation::Write(_)) {
                entry.progress = Progress::Unplaced(self.last_end);
            }
            self.needs_confirmation = true;
        }
    }

    /// Frames the next request, which is a Read or an atomic.
    fn ask(&mut self, wire: &mut Wire) {
        let entry = &mut self.entries[self.issued];
        let msn = *entry.msn.insert(self.request_msn.advance());
        if let Operation::Read(source) = entry.request.operation {
            put_read(wire, msn, source, entry.length);
        } else if let Operation::Atomic(word, atomic) = entry.request.operation {
            let header = Header::untagged(Opcode::AtomicRequest, Queue::Request, msn);
            wire.put(header, &AtomicRequest { id: msn.0, word, atomic }.emit());
        }
        self.await_response(msn, Some(self.completed + self.issued as u64));
        self.issued += 1;
    }

    /// Moves past a request that gets no response.
    #[inline]
    fn finish(&mut self) {
        let entry = &mut self.entries[self.issued];
        entry.progress = Progress::Sent(self.last_end);
        if entry.request.signalled {
            self.wanted = self.last_end;
        }
        self.issued += 1;
        self.sent = None;
    }

    #[cold]
    fn halt(&mut self, status: Status) {
        self.entries[self.issued].progress = Progress::Done(status);
        self.wanted = self.last_end;
        self.halted = true;
    }
}

fn put_read(wire: &mut Wire, msn: Msn, source: Remote, length: u32) {
    let header = Header::untagged(Opcode::ReadRequest, Queue::Request, msn);
    wire.put(header, &ReadRequest { sink: sink(msn), length, source }.emit());
}

impl Entry {
    #[inline]
    fn check(&self) -> Result<(), Status> {
        match (&self.request.operation, &self.request.payload) {
            _ if self.length > MAX_MESSAGE => Err(Status::LocalLength),
            (Operation::Atomic(..), _) if self.length != 8 => Err(Status::LocalLength),
            (Operation::Read(_) | Operation::Atomic(..), Payload::Inline(_)) => {
                Err(Status::LocalProtection)
            }
            _ => Ok(()),
        }
    }
}
