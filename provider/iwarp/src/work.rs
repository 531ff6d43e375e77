//! Work requests and their completions: what a consumer asks of a stream, and what it hears back.

use smallvec::SmallVec;

use crate::Atomic;

/// The longest message, in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// A steering tag: the key that names a region of registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stag(pub u32);

/// One piece of a local buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// The region that holds the piece.
    pub stag: Stag,
    /// Where it starts.
    pub address: u64,
    /// How many bytes it has.
    pub length: u32,
}

/// A scatter or gather list.
pub type Sges = SmallVec<[Sge; 2]>;

/// The length of a list, or `u32::MAX` if it is longer.
#[inline]
pub(crate) fn total(sges: &[Sge]) -> u32 {
    match sges {
        [only] => only.length,
        _ => sges.iter().fold(0, |sum, sge| sum.saturating_add(sge.length)),
    }
}

/// The nonempty pieces of `sges` that make up `length` bytes from `skip` on.
pub(crate) fn pieces(sges: &[Sge], mut skip: u32, mut length: u32) -> impl Iterator<Item = Sge> {
    sges.iter().filter_map(move |sge| {
        let skipped = skip.min(sge.length);
        let taken = length.min(sge.length - skipped);
        skip -= skipped;
        length -= taken;
        let address = sge.address.saturating_add(skipped.into());
        (taken > 0).then_some(Sge { stag: sge.stag, address, length: taken })
    })
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The peer's region.
    pub stag: Stag,
    /// The tagged offset.
    pub address: u64,
}

impl Remote {
    /// Stands in where no byte moves. Chelsio NICs refuse STag 0 even then.
    pub(crate) const NOWHERE: Self = Self { stag: Stag(1), address: 0 };

    /// The place `bytes` further on. An offset that wraps is for its owner to refuse.
    pub(crate) fn after(self, bytes: u32) -> Self {
        Self { address: self.address.wrapping_add(bytes.into()), ..self }
    }
}

/// The local side of a request.
#[derive(Clone, Debug)]
pub enum Payload {
    /// Registered memory: the source of a Send or Write, or the sink of a Read or atomic.
    Sges(Sges),
    /// The bytes of a Send or Write.
    Inline(SmallVec<[u8; 64]>),
}

impl Payload {
    /// A copy of `bytes`, which allocates only above 64 of them.
    #[inline]
    pub fn inline(bytes: &[u8]) -> Self {
        Self::Inline(SmallVec::from_slice(bytes))
    }

    #[inline]
    pub(crate) fn length(&self) -> u32 {
        match self {
            Self::Sges(sges) => total(sges),
            Self::Inline(bytes) => bytes.len().try_into().unwrap_or(u32::MAX),
        }
    }

    pub(crate) fn sges(&self) -> &[Sge] {
        match self {
            Self::Sges(sges) => sges,
            Self::Inline(_) => &[],
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self::Sges(Sges::new())
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Fills the peer's next receive.
    Send {
        /// Raises a solicited event there.
        solicited: bool,
        /// A key of the peer's to invalidate.
        invalidate: Option<Stag>,
    },
    /// Fills the peer's next receive, and adds a value to its completion. Only an
    /// [extended](crate::Stream::is_extended) stream carries it.
    SendImmediate {
        /// The value, in host byte order.
        immediate: u32,
        /// Raises a solicited event there.
        solicited: bool,
    },
    /// Writes to the peer's memory.
    Write(Remote),
    /// Writes to the peer's memory, then completes its next receive.
    WriteImmediate {
        /// Where to write.
        remote: Remote,
        /// The value for the peer's completion, in host byte order.
        immediate: u32,
        /// Raises a solicited event there.
        solicited: bool,
    },
    /// Reads the peer's memory.
    Read(Remote),
    /// Changes 8 bytes of the peer's memory, and stores their old value in host byte order.
    Atomic(Remote, Atomic),
    /// Sends nothing: the token goes to [`Host::execute`](crate::Host::execute) in its turn.
    Local(u64),
}

impl Operation {
    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        match *self {
            Self::Send { .. } | Self::SendImmediate { .. } => Kind::Send,
            Self::Write(_) | Self::WriteImmediate { .. } => Kind::Write,
            Self::Read(_) => Kind::Read,
            Self::Atomic(_, Atomic::FetchAdd { .. }) => Kind::FetchAdd,
            Self::Atomic(_, Atomic::CompareSwap { .. }) => Kind::CompareSwap,
            Self::Local(token) => Kind::Local(token),
        }
    }

    /// Whether the peer answers it, so that it counts against the ORD.
    pub(crate) fn has_response(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..))
    }
}

/// An entry for the send queue.
#[derive(Clone, Debug)]
pub struct WorkRequest {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// The local buffer.
    pub payload: Payload,
    /// Whether the consumer waits for the completion.
    pub signalled: bool,
    /// Starts only when all earlier Reads and atomics have their responses.
    pub fence: bool,
}

/// What a completed request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any Send.
    Send,
    /// A Write, with or without immediate data.
    Write,
    /// A Read.
    Read,
    /// An atomic addition.
    FetchAdd,
    /// An atomic compare and swap.
    CompareSwap,
    /// A local request, with its token.
    Local(u64),
}

/// How a request ended. Each has a namesake among the verbs' completion statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was carried out.
    Success,
    /// The stream ended first.
    Flushed,
    /// The buffer has the wrong length for the message.
    LocalLength,
    /// The local buffer's key, rights or bounds are wrong.
    LocalProtection,
    /// The host refused to bind a memory window.
    WindowBind,
    /// The peer's response does not match the request.
    BadResponse,
    /// The remote key, rights or bounds are wrong.
    RemoteAccess,
    /// The peer found the message invalid, or too long for its receive.
    RemoteInvalidRequest,
    /// The peer could not carry it out.
    RemoteOperation,
    /// The peer could not be reached.
    RetryExceeded,
    /// The peer posted no receive in time.
    RnrRetryExceeded,
}

/// The end of a [`WorkRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendCompletion {
    /// The request's id.
    pub id: u64,
    /// What it did.
    pub kind: Kind,
    /// As posted.
    pub signalled: bool,
    /// The length of its local buffer.
    pub length: u32,
    /// How it ended.
    pub status: Status,
}

/// A buffer for one incoming Send.
#[derive(Clone, Debug)]
pub struct Receive {
    /// Comes back in the completion.
    pub id: u64,
    /// Where the message goes.
    pub sges: Sges,
}

/// What consumed a [`Receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A Send.
    Send,
    /// A Send that invalidated this key.
    SendInvalidate(Stag),
    /// A Send with this immediate data, in host byte order.
    SendImmediate(u32),
    /// Immediate data, in host byte order, that followed a Write.
    WriteImmediate(u32),
    /// Immediate data, in host byte order, with no Write before it.
    Immediate(u32),
}

/// The end of a [`Receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveCompletion {
    /// The receive's id.
    pub id: u64,
    /// What arrived.
    pub arrival: Arrival,
    /// The length of the Send, or of the Write before the immediate data.
    pub length: u32,
    /// Whether the sender asked for a solicited event.
    pub solicited: bool,
    /// How it ended.
    pub status: Status,
}
