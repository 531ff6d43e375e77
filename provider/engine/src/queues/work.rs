//! Work requests as callers post them, and completions as they poll them.

use iwarp::Status;

use crate::ids::QpNumber;
use crate::memory::{Binding, Key};

/// How much a queue pair holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub sends: usize,
    pub receives: usize,
    pub send_sges: usize,
    pub receive_sges: usize,
    pub inline: usize,
}

/// The caller's name for a request, returned in its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkId(pub u64);

/// A piece of registered memory. Laid out as `ibv_sge`, so that a C list needs no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// Where it starts, in the region's own addresses.
    pub address: u64,
    /// Its size in bytes.
    pub length: u32,
    /// The region.
    pub key: Key,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address within the region or window.
    pub address: u64,
    /// The region or window.
    pub key: Key,
}

/// What a send queue request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Rust would pack bytes in beside a small tag, and copying those stalls the processor.
#[repr(u64)]
pub enum Operation {
    /// Fills the peer's next receive, and may invalidate one of its windows.
    Send { invalidate: Option<Key> },
    /// Fills the peer's next receive, and adds immediate data, in wire order, to its completion.
    SendImmediate([u8; 4]),
    /// Writes the peer's memory. Immediate data, in wire order, also consumes a receive.
    Write { to: Remote, immediate: Option<[u8; 4]> },
    /// Reads the peer's memory.
    Read { from: Remote },
    /// Adds to a 64-bit word and fetches its old value.
    FetchAdd { at: Remote, add: u64 },
    /// Replaces a 64-bit word if it matches, and fetches its old value.
    CompareSwap { at: Remote, compare: u64, swap: u64 },
    /// Binds a memory window to this queue pair.
    Bind(Binding),
    /// Invalidates a local window.
    Invalidate(Key),
}

impl Operation {
    /// Whether it sends its payload, which may then be inline.
    #[inline]
    pub fn sends_payload(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::SendImmediate(_) | Self::Write { .. })
    }
}

/// A request's local bytes.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// In registered memory.
    Registered(&'a [Sge]),
    /// Copied during the post. For Send and Write only.
    Inline(&'a [u8]),
}

impl Payload<'_> {
    #[inline]
    pub(crate) fn length(&self) -> usize {
        match self {
            Self::Registered([only]) => only.length as usize,
            Self::Registered(list) => list.iter().map(|sge| sge.length as usize).sum(),
            Self::Inline(bytes) => bytes.len(),
        }
    }
}

bitflags::bitflags! {
    /// Options of a request, with the bit values of `ibv_send_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// Waits for earlier Reads and atomics.
        const FENCE = 1;
        /// Gives a completion even on success.
        const SIGNALED = 2;
        /// Wakes a receiver that waits for solicited completions.
        const SOLICITED = 4;
    }
}

/// A request for the send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub id: WorkId,
    pub operation: Operation,
    pub payload: Payload<'a>,
    pub flags: SendFlags,
}

/// The kind of request that completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completed {
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
    Bind,
    Invalidate,
    /// A receive that a Send filled.
    Receive {
        invalidated: Option<Key>,
    },
    /// A receive that a Send with immediate data, in wire order, filled.
    ReceiveImmediate {
        immediate: [u8; 4],
    },
    /// A receive that a datagram filled, after 40 bytes for its IP header.
    ReceiveDatagram {
        source: QpNumber,
        immediate: Option<[u8; 4]>,
        is_ipv4: bool,
    },
    /// A receive that a Write's immediate data, in wire order, consumed.
    ReceiveWrite {
        immediate: [u8; 4],
    },
}

impl Completed {
    pub(crate) fn is_receive(self) -> bool {
        use Completed::*;
        matches!(
            self,
            Receive { .. } | ReceiveImmediate { .. } | ReceiveDatagram { .. } | ReceiveWrite { .. }
        )
    }
}

/// A completion queue entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: WorkId,
    pub qp: QpNumber,
    pub kind: Completed,
    pub status: Status,
    /// Bytes transferred.
    pub length: u32,
}
