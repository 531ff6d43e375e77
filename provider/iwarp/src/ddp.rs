//! The header of a DDP segment (RFC 5041 §4), with the RDMAP fields that it carries.

use crate::rdmap::Opcode;
use crate::{Cause, Remote, Stag};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
/// Reserved bits, in which an extended stream puts one more than the count of RNR retries.
const RNR_TRIES: u8 = 0x3c;
const DDP_VERSION: u8 = 1;
const RDMAP_VERSION: u8 = 1;

pub(crate) const TAGGED_HEADER: usize = 14;
pub(crate) const UNTAGGED_HEADER: usize = 18;

/// A message's number in its untagged queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Msn(pub(crate) u32);

impl Msn {
    /// Returns this number and moves on to the next.
    pub(crate) fn advance(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

impl Default for Msn {
    fn default() -> Self {
        Self(1)
    }
}

/// The untagged queues (RFC 5040 §4.1, RFC 7306 §4.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send,
    Request,
    Terminate,
    AtomicResponse,
}

/// Which buffer a segment goes to, and where in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Tagged(Remote),
    Untagged(Slot),
}

/// A place in an untagged message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) queue: Queue,
    pub(crate) msn: Msn,
    pub(crate) offset: u32,
    /// The key of a Send with Invalidate, or the immediate data of a Send.
    pub(crate) word: u32,
    /// How often the message may wait for a receive. `None` is for ever.
    pub(crate) rnr_retries: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) opcode: Opcode,
    pub(crate) last: bool,
    pub(crate) target: Target,
}

impl Header {
    /// The header of a tagged message that is one segment.
    pub(crate) fn tagged(opcode: Opcode, sink: Remote) -> Self {
        Self { opcode, last: true, target: Target::Tagged(sink) }
    }

    /// The header of an untagged message that is one segment.
    pub(crate) fn untagged(opcode: Opcode, queue: Queue, msn: Msn) -> Self {
        let slot = Slot { queue, msn, offset: 0, word: 0, rnr_retries: None };
        Self { opcode, last: true, target: Target::Untagged(slot) }
    }

    /// The first header of a message for the peer's receive queue.
    #[inline]
    pub(crate) fn send(opcode: Opcode, msn: Msn, word: u32, rnr_retries: Option<u8>) -> Self {
        let slot = Slot { queue: Queue::Send, msn, offset: 0, word, rnr_retries };
        Self { opcode, last: true, target: Target::Untagged(slot) }
    }

    /// Splits a segment into its header and payload.
    #[inline]
    pub(crate) fn parse(segment: &[u8]) -> Result<(Self, &[u8]), Cause> {
        let mut fields = Fields(segment);
        let [ddp, rdmap] = fields.bytes()?;
        let target = match (ddp & TAGGED != 0, ddp & 3 == DDP_VERSION) {
            (true, false) => return Err(Cause::TAGGED_VERSION),
            (false, false) => return Err(Cause::UNTAGGED_VERSION),
            (true, true) => Target::Tagged(fields.remote()?),
            (false, true) => Target::Untagged(Slot {
                rnr_retries: ((ddp & RNR_TRIES) >> 2).checked_sub(1),
                word: fields.u32()?,
                queue: match fields.u32()? {
                    0 => Queue::Send,
                    1 => Queue::Request,
                    2 => Queue::Terminate,
                    3 => Queue::AtomicResponse,
                    _ => return Err(Cause::INVALID_QUEUE),
                },
                msn: Msn(fields.u32()?),
                offset: fields.u32()?,
            }),
        };
        if rdmap >> 6 != RDMAP_VERSION {
            return Err(Cause::RDMAP_VERSION);
        }
        let opcode = Opcode::parse(rdmap & 0x0f).ok_or(Cause::UNEXPECTED_OPCODE)?;
        Ok((Self { opcode, last: ddp & LAST != 0, target }, fields.0))
    }

    #[inline]
    pub(crate) fn length(&self) -> usize {
        match self.target {
            Target::Tagged(_) => TAGGED_HEADER,
            Target::Untagged(_) => UNTAGGED_HEADER,
        }
    }

    pub(crate) fn to_vec(self) -> Vec<u8> {
        let mut framed = Vec::new();
        self.emit(0, &mut framed);
        framed.split_off(size_of::<u16>())
    }

    /// Appends MPA's length field and then the header. They are put together in registers, since the
    /// processor stalls on copying what it has just written a few bytes at a time.
    #[inline(always)]
    pub(crate) fn emit(&self, ulpdu: u16, out: &mut Vec<u8>) {
        let (flags, word, rest) = match self.target {
            Target::Tagged(sink) => (TAGGED, sink.stag.0, sink.address),
            Target::Untagged(slot) => (
                slot.rnr_retries.map_or(0, |n| n.saturating_add(1) << 2 & RNR_TRIES),
                slot.word,
                (slot.queue as u64) << 32 | u64::from(slot.msn.0),
            ),
        };
        let ddp = DDP_VERSION | flags | if self.last { LAST } else { 0 };
        let control = u16::from_be_bytes([ddp, RDMAP_VERSION << 6 | self.opcode as u8]);
        let first = u64::from(ulpdu) << 48 | u64::from(control) << 32 | u64::from(word);
        out.extend_from_slice(&(u128::from(first) << 64 | u128::from(rest)).to_be_bytes());
        if let Target::Untagged(slot) = self.target {
            out.extend_from_slice(&slot.offset.to_be_bytes());
        }
    }
}

/// Splits off a segment's header without judging it, if it is all there.
pub(crate) fn split_header(segment: &[u8]) -> Option<(&[u8], &[u8])> {
    let tagged = segment.first()? & TAGGED != 0;
    segment.split_at_checked(if tagged { TAGGED_HEADER } else { UNTAGGED_HEADER })
}

/// Reads big-endian fields off the front of a segment.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl Fields<'_> {
    #[inline]
    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Cause::MALFORMED)?;
        self.0 = rest;
        Ok(*field)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Cause> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Cause> {
        self.bytes().map(u64::from_be_bytes)
    }

    #[inline]
    pub(crate) fn remote(&mut self) -> Result<Remote, Cause> {
        Ok(Remote { stag: Stag(self.u32()?), address: self.u64()? })
    }

    /// Yields `value` if no bytes are left over.
    pub(crate) fn finish<T>(self, value: T) -> Result<T, Cause> {
        if self.0.is_empty() { Ok(value) } else { Err(Cause::TOO_LONG) }
    }
}
