//! RDMAP's opcodes and its fixed-size messages (RFC 5040 §4, RFC 7306 §4 to §6).

use crate::ddp::Fields;
use crate::{Cause, Remote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    Write,
    ReadRequest,
    ReadResponse,
    Send,
    SendInvalidate,
    SendSolicited,
    SendSolicitedInvalidate,
    Terminate,
    Immediate,
    ImmediateSolicited,
    AtomicRequest,
    AtomicResponse,
    /// This and the next are for an [extended](crate::Stream::is_extended) stream only.
    SendImmediate,
    SendSolicitedImmediate,
}

impl Opcode {
    #[inline]
    pub(crate) fn parse(code: u8) -> Option<Self> {
        Some(match code {
            0 => Self::Write,
            1 => Self::ReadRequest,
            2 => Self::ReadResponse,
            3 => Self::Send,
            4 => Self::SendInvalidate,
            5 => Self::SendSolicited,
            6 => Self::SendSolicitedInvalidate,
            7 => Self::Terminate,
            8 => Self::Immediate,
            9 => Self::ImmediateSolicited,
            10 => Self::AtomicRequest,
            11 => Self::AtomicResponse,
            12 => Self::SendImmediate,
            13 => Self::SendSolicitedImmediate,
            _ => return None,
        })
    }

    pub(crate) fn send(solicited: bool, invalidates: bool) -> Self {
        match (solicited, invalidates) {
            (false, false) => Self::Send,
            (false, true) => Self::SendInvalidate,
            (true, false) => Self::SendSolicited,
            (true, true) => Self::SendSolicitedInvalidate,
        }
    }

    pub(crate) fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendSolicited) || self.invalidates()
    }

    pub(crate) fn is_send_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::SendSolicitedImmediate)
    }

    pub(crate) fn invalidates(self) -> bool {
        matches!(self, Self::SendInvalidate | Self::SendSolicitedInvalidate)
    }

    pub(crate) fn is_solicited(self) -> bool {
        matches!(
            self,
            Self::SendSolicited
                | Self::SendSolicitedInvalidate
                | Self::SendSolicitedImmediate
                | Self::ImmediateSolicited
        )
    }
}

/// Lays `fields` end to end.
fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    let mut at = 0;
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    bytes
}

fn emit_remote(remote: Remote) -> [u8; 12] {
    join(&[&remote.stag.0.to_be_bytes(), &remote.address.to_be_bytes()])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadRequest {
    pub(crate) sink: Remote,
    pub(crate) length: u32,
    pub(crate) source: Remote,
}

impl ReadRequest {
    pub(crate) const LENGTH: usize = 28;

    pub(crate) fn parse(payload: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(payload);
        let (sink, length, source) = (fields.remote()?, fields.u32()?, fields.remote()?);
        fields.finish(Self { sink, length, source })
    }

    pub(crate) fn emit(&self) -> [u8; Self::LENGTH] {
        join(&[&emit_remote(self.sink), &self.length.to_be_bytes(), &emit_remote(self.source)])
    }
}

/// An atomic operation on a 64-bit word (RFC 7306 §5.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds to the word, or to each of several fields in it.
    FetchAdd {
        /// What to add.
        add: u64,
        /// The top bit of each field, from which no carry leaves. Zero gives a plain addition.
        mask: u64,
    },
    /// Replaces some bits if some others have the expected values.
    CompareSwap {
        /// The expected values.
        compare: u64,
        /// The bits to compare. All ones gives a plain comparison.
        compare_mask: u64,
        /// The new values.
        swap: u64,
        /// The bits to replace. All ones gives a plain swap.
        swap_mask: u64,
    },
}

impl Atomic {
    pub(crate) fn apply(self, word: u64) -> u64 {
        match self {
            // With the top bits left out no carry crosses a field; XOR then adds them without one.
            Self::FetchAdd { add, mask } => {
                (word & !mask).wrapping_add(add & !mask) ^ ((word ^ add) & mask)
            }
            Self::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                let equal = (word ^ compare) & compare_mask == 0;
                if equal { (word & !swap_mask) | (swap & swap_mask) } else { word }
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AtomicRequest {
    pub(crate) id: u32,
    pub(crate) word: Remote,
    pub(crate) atomic: Atomic,
}

impl AtomicRequest {
    const FETCH_ADD: u32 = 0;
    const COMPARE_SWAP: u32 = 2;

    pub(crate) fn parse(payload: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(payload);
        let (code, id, word) = (fields.u32()?, fields.u32()?, fields.remote()?);
        let (data, mask) = (fields.u64()?, fields.u64()?);
        let (compare, compare_mask) = (fields.u64()?, fields.u64()?);
        let atomic = match code & 0x0f {
            Self::FETCH_ADD => Atomic::FetchAdd { add: data, mask },
            Self::COMPARE_SWAP => {
                Atomic::CompareSwap { compare, compare_mask, swap: data, swap_mask: mask }
            }
            _ => return Err(Cause::UNEXPECTED_OPCODE),
        };
        fields.finish(Self { id, word, atomic })
    }

    pub(crate) fn emit(&self) -> [u8; 52] {
        let (code, operands) = match self.atomic {
            Atomic::FetchAdd { add, mask } => (Self::FETCH_ADD, [add, mask, 0, u64::MAX]),
            Atomic::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                (Self::COMPARE_SWAP, [swap, swap_mask, compare, compare_mask])
            }
        };
        join(&[
            &code.to_be_bytes(),
            &self.id.to_be_bytes(),
            &emit_remote(self.word),
            operands.map(u64::to_be_bytes).as_flattened(),
        ])
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AtomicResponse {
    pub(crate) id: u32,
    pub(crate) original: u64,
}

impl AtomicResponse {
    pub(crate) fn parse(payload: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(payload);
        let (id, original) = (fields.u32()?, fields.u64()?);
        fields.finish(Self { id, original })
    }

    pub(crate) fn emit(&self) -> [u8; 12] {
        join(&[&self.id.to_be_bytes(), &self.original.to_be_bytes()])
    }
}

/// The 32 bits of immediate data that verbs have, which lead the 8 bytes on the wire.
pub(crate) struct Immediate(pub(crate) u32);

impl Immediate {
    pub(crate) fn parse(payload: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(payload);
        let value = fields.u64()? >> 32;
        fields.finish(Self(value as u32))
    }

    pub(crate) fn emit(&self) -> [u8; 8] {
        (u64::from(self.0) << 32).to_be_bytes()
    }
}
