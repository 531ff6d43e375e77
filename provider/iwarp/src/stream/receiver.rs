//! Places the peer's Writes and Sends, and completes receives.

use super::inbound::Untagged;
use crate::ddp::Msn;
use crate::host::{check_wrap, failed_receive, scatter};
use crate::rdmap::{Immediate, Opcode};
use crate::work::total;
use crate::{Arrival, Cause, Host, Receive, ReceiveCompletion, Remote, Stag, Status, Writer};

pub(super) enum Delivery {
    Done,
    /// Nothing happened, for want of a receive.
    Stalled {
        rnr_retries: Option<u8>,
    },
}

impl Delivery {
    fn stalled(segment: Untagged) -> Self {
        Self::Stalled { rnr_retries: segment.slot.rnr_retries }
    }
}

#[derive(Debug, Default)]
pub(super) struct Receiver {
    msn: Msn,
    /// The receive that the current Send is filling, and how far it has got.
    current: Option<Receive>,
    placed: u32,
    /// Why the current receive cannot be finished.
    error: Option<Status>,
    /// The bytes so far of the current Write.
    writing: u32,
    /// The length of the last Write, unless a receive has completed since.
    written: Option<u32>,
}

impl Receiver {
    #[inline]
    pub(super) fn write(
        &mut self,
        sink: Remote,
        payload: &[u8],
        last: bool,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        let length = payload.len() as u32;
        // An empty segment touches nothing, so its key is not checked (RFC 5041 §5.2).
        if length > 0 {
            check_wrap(sink.address, length)
                .and_then(|()| host.place(sink.stag, sink.address, payload, Writer::Remote))
                .map_err(Cause::at_sink)?;
        }
        self.writing = self.writing.saturating_add(length);
        if last {
            self.written = Some(std::mem::take(&mut self.writing));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        opcode: Opcode,
        segment: Untagged,
        host: &mut impl Host,
    ) -> Result<Delivery, Cause> {
        segment.expect(self.msn, self.placed)?;
        if self.current.is_none() {
            self.current = host.next_receive();
        }
        let Some(Receive { id, ref sges }) = self.current else {
            return Ok(Delivery::stalled(segment));
        };
        let length = segment.payload.len() as u32;
        if length > total(sges) - self.placed {
            let (least, room) = (u64::from(self.placed) + u64::from(length), total(sges));
            host.explain(format_args!(
                "a Send of at least {least} bytes came for a receive of {room}: post larger receives"
            ));
            self.error = Some(Status::LocalLength);
            return Err(Cause::TOO_LONG);
        }
        if scatter(host, sges, self.placed, segment.payload).is_err() {
            self.error = Some(Status::LocalProtection);
            return Err(Cause::LOCAL);
        }
        self.placed += length;
        if segment.last {
            let mut arrival = Arrival::Send;
            if opcode.invalidates() {
                let stag = Stag(segment.slot.word);
                host.invalidate(stag).map_err(|_| Cause::CANNOT_INVALIDATE)?;
                arrival = Arrival::SendInvalidate(stag);
            } else if opcode.is_send_immediate() {
                arrival = Arrival::SendImmediate(segment.slot.word);
            }
            self.finish(id, opcode, arrival, self.placed, host);
        }
        Ok(Delivery::Done)
    }

    /// Immediate data takes a receive, but leaves its buffer alone.
    pub(super) fn immediate(
        &mut self,
        opcode: Opcode,
        segment: Untagged,
        host: &mut impl Host,
    ) -> Result<Delivery, Cause> {
        let Immediate(value) = Immediate::parse(segment.message(self.msn)?)?;
        if self.current.is_some() {
            return Err(Cause::UNEXPECTED_OPCODE);
        }
        let Some(receive) = host.next_receive() else { return Ok(Delivery::stalled(segment)) };
        let (arrival, length) = match self.written {
            Some(length) => (Arrival::WriteImmediate(value), length),
            None => (Arrival::Immediate(value), 0),
        };
        self.finish(receive.id, opcode, arrival, length, host);
        Ok(Delivery::Done)
    }

    /// Passes over the Send that serves as RTR, which the application never sees.
    pub(super) fn skip(&mut self, segment: Untagged) -> Result<(), Cause> {
        segment.expect(self.msn.advance(), 0)
    }

    pub(super) fn flush(&mut self, host: &mut impl Host) {
        match (self.current.take(), self.error) {
            (Some(receive), Some(status)) => {
                host.complete_receive(failed_receive(&receive, status))
            }
            (Some(receive), None) => host.abandon_receive(receive),
            (None, _) => {}
        }
    }

    #[inline]
    fn finish(
        &mut self,
        id: u64,
        opcode: Opcode,
        arrival: Arrival,
        length: u32,
        host: &mut impl Host,
    ) {
        self.msn.advance();
        (self.current, self.placed, self.written) = (None, 0, None);
        let (solicited, status) = (opcode.is_solicited(), Status::Success);
        host.complete_receive(ReceiveCompletion { id, arrival, length, solicited, status });
    }
}
