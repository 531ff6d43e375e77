//! MPA: the handshake, and FPDUs on a byte stream (RFC 5044, RFC 6581).

pub(crate) mod deframer;
pub(crate) mod framer;
pub(crate) mod handshake;
pub(crate) mod initiator;
mod layout;
pub(crate) mod responder;

use handshake::Revision;

/// The largest IRD and ORD.
pub const MAX_READ_DEPTH: u16 = 128;

/// What this end wants of MPA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Asks for CRCs. They are used if either end asks.
    pub crc: bool,
    /// Asks the peer to send markers.
    pub markers: bool,
    /// Looks for another uwarp, and exchanges FPDUs larger than a segment with it.
    pub large_fpdus: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { crc: true, markers: false, large_fpdus: true }
    }
}

/// An end's part in the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sent the request.
    Initiator,
    /// It sent the reply.
    Responder,
}

/// The empty message by which an initiator says that it is ready to receive (RFC 6581 §9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rtr {
    /// A Send.
    Send,
    /// A Write.
    Write,
    /// A Read.
    Read,
}

/// The outcome of a handshake, from this end's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// Our part in it.
    pub role: Role,
    /// The revision in use.
    pub revision: Revision,
    /// Whether FPDUs carry a CRC.
    pub crc: bool,
    /// Whether we send markers.
    pub markers_out: bool,
    /// Whether the peer sends markers.
    pub markers_in: bool,
    /// The ready-to-receive message, in peer-to-peer mode.
    pub rtr: Option<Rtr>,
    /// How many Reads and atomics the peer may have outstanding. A stream allows at least one.
    pub ird: u16,
    /// How many we may have outstanding. A stream allows at least one.
    pub ord: u16,
    /// Whether the peer is known to be a uwarp that takes large FPDUs.
    pub large_fpdus: bool,
}
