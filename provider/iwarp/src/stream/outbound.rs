//! Decides what to frame next, and cuts messages into segments.

use std::hint::cold_path;

use super::{Requester, Responder, Stream};
use crate::ddp::{Header, Target};
use crate::host::read;
use crate::mpa::framer::Framer;
use crate::outbox::Loan;
use crate::terminate::Terminate;
use crate::work::pieces;
use crate::{Cause, Fault, Host, Offset, Operation, Outbox, Reader, Sge};

/// A loan ends its buffer, so shorter payloads are copied.
const WORTH_BORROWING: u32 = 32 << 10;

/// How much to frame, and in what sizes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Where the next TCP frame can end. The last FPDU may overshoot it by up to a segment.
    pub up_to: Offset,
    /// The payload of one TCP segment, which an FPDU does not exceed.
    pub segment: usize,
    /// The payload of one frame, which takes the place of `segment` towards another uwarp.
    pub max_frame: usize,
}

/// Who sends next if both can. The turn passes only between messages, because siw needs the
/// segments of a tagged message to be contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Request,
    Response,
}

/// Where the bytes of a message are.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Inline(&'a [u8]),
    Memory(&'a [Sge], Reader),
}

/// The way out for one FPDU.
pub(super) struct Wire<'a> {
    framer: &'a mut Framer,
    outbox: &'a mut Outbox,
    max_ulpdu: usize,
    /// Its payload was left in the host's memory.
    lent: bool,
}

impl Wire<'_> {
    pub(super) fn end(&self) -> Offset {
        self.outbox.end()
    }

    /// Frames a message that is never split.
    pub(super) fn put(&mut self, header: Header, payload: &[u8]) {
        self.framer.put(self.outbox, header, payload);
    }

    /// Frames the segment from `sent` on of a message of `length` bytes, and returns how much of
    /// the message has then gone.
    #[inline(always)]
    pub(super) fn segment(
        &mut self,
        header: Header,
        sent: u32,
        length: u32,
        source: Source,
        host: &impl Host,
    ) -> Result<u32, Fault> {
        let is_whole = sent == 0 && header.length() + length as usize <= self.max_ulpdu;
        // Most messages are one small piece.
        let bytes = match source {
            Source::Inline(bytes) if is_whole => bytes.into(),
            Source::Memory(&[only], by) if is_whole && length < WORTH_BORROWING => {
                read(host, only, by)?
            }
            _ => return self.cut_segment(header, sent, length, source, host),
        };
        self.framer.put_view(self.outbox, Header { last: true, ..header }, bytes);
        Ok(length)
    }

    #[inline(never)]
    fn cut_segment(
        &mut self,
        mut header: Header,
        sent: u32,
        length: u32,
        source: Source,
        host: &impl Host,
    ) -> Result<u32, Fault> {
        let part = (length - sent).min((self.max_ulpdu - header.length()) as u32);
        header.last = sent + part == length;
        match &mut header.target {
            Target::Tagged(sink) => *sink = sink.after(sent),
            Target::Untagged(slot) => slot.offset = sent,
        }
        if let Source::Memory(sges, by) = source {
            // Better to send none of a message than to find a bad key halfway.
            if sent == 0 && part < length && by == Reader::Local {
                sges.iter().try_for_each(|&sge| read(host, sge, by).map(drop))?;
            }
            if part >= WORTH_BORROWING
                && self.framer.can_borrow()
                && let Some(source) = pieces(sges, sent, part).find(|piece| piece.length == part)
                && read(host, source, by).is_ok()
                && host.lend(source.stag)
            {
                self.framer.borrow(self.outbox, header, Loan { source, by });
                self.lent = true;
                return Ok(sent + part);
            }
        }
        self.framer.gather(self.outbox, header, part as usize, |body| match source {
            Source::Inline(bytes) => {
                body.put(&bytes[sent as usize..][..part as usize]);
                Ok(())
            }
            Source::Memory(sges, by) => pieces(sges, sent, part)
                .try_for_each(|piece| read(host, piece, by).map(|bytes| body.put(bytes))),
        })?;
        Ok(sent + part)
    }

    /// Where the FPDU ends, if its payload is lent.
    pub(super) fn lent_until(&self) -> Option<Offset> {
        self.lent.then(|| self.outbox.end())
    }

    pub(super) fn recall(&mut self, host: &impl Host) -> Result<(), Fault> {
        self.outbox.recall(host)
    }
}

fn between_messages(requester: &Requester, responder: &Responder) -> bool {
    !requester.is_mid_message() && !responder.is_mid_message()
}

impl Stream {
    /// Whether [`frame`](Self::frame) would do anything, given room.
    #[inline]
    pub fn has_work(&self) -> bool {
        if self.ended {
            return self.terminate.is_some();
        }
        let can_send = self.startup.due.is_some()
            || self.responder.has_work()
            || self.requester.next().is_some()
            || self.requester.can_ask_for_confirmation();
        (can_send && self.is_ready()) || self.requester.next_local().is_some()
    }

    /// Whether the peer waits for the answer to an empty Read.
    pub fn owes_confirmation(&self) -> bool {
        self.responder.owes_confirmation()
    }

    /// Whether it has any work besides such answers, which can wait for a message to ride on.
    pub fn has_urgent_work(&self) -> bool {
        self.has_work()
            && (self.ended
                || self.startup.due.is_some()
                || self.responder.owes_data()
                || self.requester.next().is_some()
                || self.requester.can_ask_for_confirmation())
    }

    /// Turns requests and responses into FPDUs, until `outbox` reaches `limits.up_to`.
    /// A Terminate and local requests do not wait for room.
    pub fn frame(&mut self, outbox: &mut Outbox, host: &mut impl Host, limits: Limits) {
        outbox.protect_trailers(if self.large_fpdus { 0 } else { self.framer.checked_trailer() });
        // Once there is something to send, the odd bytes at the end of a frame stay empty.
        let mut least_room = 1;
        while !self.ended {
            let next = self.requester.next();
            if let Some(&Operation::Local(token)) = next {
                cold_path();
                self.requester.execute(token, host);
                continue;
            }
            let room = limits.up_to - outbox.end();
            if room < least_room || !self.is_ready() {
                break;
            }
            least_room = 4;
            // A large FPDU ends with its frame, so that the peer need not assemble it.
            let large = if self.large_fpdus { room.min(limits.max_frame) } else { 0 };
            match self.frame_one(outbox, host, large.max(limits.segment), next.is_some()) {
                Ok(true) if self.has_work() => {}
                Ok(_) => break,
                Err(terminate) => self.fail(terminate),
            }
        }
        self.complete(host);
        if let Some(terminate) = self.terminate.take() {
            cold_path();
            self.framer.put(outbox, Terminate::header(), &terminate.payload);
        }
    }

    /// Takes one step with an FPDU of at most `size` bytes, and says whether there was one to take.
    #[inline]
    fn frame_one(
        &mut self,
        outbox: &mut Outbox,
        host: &mut impl Host,
        size: usize,
        can_request: bool,
    ) -> Result<bool, Terminate> {
        let max_ulpdu = self.framer.max_ulpdu(size);
        let wire = &mut Wire { framer: &mut self.framer, outbox, max_ulpdu, lent: false };
        let (requester, responder) = (&mut self.requester, &mut self.responder);
        if let Some(rtr) = self.startup.due.take_if(|_| between_messages(requester, responder)) {
            cold_path();
            requester.frame_empty(rtr, wire);
            return Ok(true);
        }
        if requester.is_confirmation_due() && between_messages(requester, responder) {
            cold_path();
            requester.ask_for_confirmation(wire);
            return Ok(true);
        }
        // The peer's request completes before the receive of our answer, as on a NIC.
        let confirms = || responder.owes_confirmation() && !requester.is_mid_message();
        if responder.has_work() && (self.turn == Turn::Response || !can_request || confirms()) {
            responder.frame(wire, host)?;
            self.turn = if responder.is_mid_message() { Turn::Response } else { Turn::Request };
        } else if can_request {
            if self.startup.is_unheard() && !host.may_speak_first() {
                return Err(Terminate::new(Cause::SETUP));
            }
            requester.frame(wire, host)?;
            self.turn = if requester.is_mid_message() { Turn::Request } else { Turn::Response };
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}
