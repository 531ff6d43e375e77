//! Why a stream fails, and the Terminate message that tells the peer (RFC 5040 §4.8).

use std::fmt;

use crate::ddp::{self, Fields, Header, Msn, Queue};
use crate::rdmap::{Opcode, ReadRequest};
use crate::{Fault, Status};

/// The layer, error type and error code of a Terminate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    /// 0 for RDMAP, 1 for DDP, 2 for MPA.
    pub layer: u8,
    /// The error type within the layer.
    pub error_type: u8,
    /// The error code within the type.
    pub code: u8,
}

macro_rules! causes {
    ($($name:ident = ($layer:literal, $error_type:literal, $code:literal) $words:literal,)+) => {
        impl Cause {
            $(pub(crate) const $name: Self =
                Self { layer: $layer, error_type: $error_type, code: $code };)+

            fn words(self) -> &'static str {
                match self {
                    $(Self::$name => $words,)+
                    _ => "unknown error",
                }
            }
        }
    };
}

// RFC 5040 figure 9, RFC 5041 §7.2, RFC 5044 §8 and RFC 6581 §8.
causes! {
    LOCAL = (0, 0, 0x00) "a local request or resource failed",
    SOURCE_STAG = (0, 1, 0x00) "the key of a Read or atomic is not valid",
    SOURCE_BOUNDS = (0, 1, 0x01) "a Read or atomic leaves its region",
    RIGHTS = (0, 1, 0x02) "the region does not allow this access",
    SOURCE_NOT_ASSOCIATED = (0, 1, 0x03) "the key of a Read or atomic is another connection's",
    SOURCE_WRAP = (0, 1, 0x04) "the address of a Read or atomic wraps around",
    CANNOT_INVALIDATE = (0, 1, 0x09) "the key cannot be invalidated",
    PROTECTION = (0, 1, 0xff) "an access to memory was refused",
    RDMAP_VERSION = (0, 2, 0x05) "the RDMAP version is not supported",
    UNEXPECTED_OPCODE = (0, 2, 0x06) "the operation is unknown or unexpected",
    STREAM = (0, 2, 0x07) "the operation cannot be carried out, as for a misaligned atomic",
    GLOBAL = (0, 2, 0x08) "the device failed",
    INVALIDATE_FAILED = (0, 2, 0x09) "invalidating the key failed",
    MALFORMED = (0, 2, 0xff) "a message is malformed",
    DDP_LOCAL = (1, 0, 0x00) "placement failed locally",
    SINK_STAG = (1, 1, 0x00) "the key of a Write or Read Response is not valid",
    SINK_BOUNDS = (1, 1, 0x01) "a Write or Read Response leaves its region",
    SINK_NOT_ASSOCIATED = (1, 1, 0x02) "the key of a Write is another connection's",
    SINK_WRAP = (1, 1, 0x03) "the address of a Write wraps around",
    TAGGED_VERSION = (1, 1, 0x04) "the DDP version of a tagged segment is not supported",
    INVALID_QUEUE = (1, 2, 0x01) "the queue number is not valid",
    NO_BUFFER = (1, 2, 0x02) "no receive is posted, or too many Reads are outstanding",
    INVALID_MSN = (1, 2, 0x03) "a message is out of sequence",
    INVALID_OFFSET = (1, 2, 0x04) "a segment has the wrong offset in its message",
    TOO_LONG = (1, 2, 0x05) "a message is too long for its buffer",
    UNTAGGED_VERSION = (1, 2, 0x06) "the DDP version of an untagged segment is not supported",
    CONNECTION_LOST = (2, 0, 0x01) "the TCP connection was lost",
    CRC = (2, 0, 0x02) "an FPDU has a bad CRC",
    MARKER = (2, 0, 0x03) "a marker disagrees with the length of its FPDU",
    BAD_HANDSHAKE = (2, 0, 0x04) "the MPA request or reply is not valid",
    SETUP = (2, 0, 0x05) "connection set-up did not finish",
    INSUFFICIENT_IRD = (2, 0, 0x06) "the responder wants more outstanding Reads than are allowed",
    NO_MATCHING_RTR = (2, 0, 0x07) "the ends have no ready-to-receive message in common",
}

impl Cause {
    /// For a fault in the memory that a Write names. DDP has no code for rights.
    pub(crate) fn at_sink(fault: Fault) -> Self {
        match fault {
            Fault::InvalidStag => Self::SINK_STAG,
            Fault::Bounds => Self::SINK_BOUNDS,
            Fault::Rights => Self::RIGHTS,
            Fault::NotAssociated => Self::SINK_NOT_ASSOCIATED,
            Fault::Wrap => Self::SINK_WRAP,
            Fault::Disabled => Self::UNEXPECTED_OPCODE,
        }
    }

    /// For a fault in the memory that a Read or atomic names.
    pub(crate) fn at_source(fault: Fault) -> Self {
        match fault {
            Fault::InvalidStag => Self::SOURCE_STAG,
            Fault::Bounds => Self::SOURCE_BOUNDS,
            Fault::Rights => Self::RIGHTS,
            Fault::NotAssociated => Self::SOURCE_NOT_ASSOCIATED,
            Fault::Wrap => Self::SOURCE_WRAP,
            Fault::Disabled => Self::UNEXPECTED_OPCODE,
        }
    }

    fn class(self) -> Class {
        match (self.layer, self.error_type) {
            _ if self == Self::TAGGED_VERSION => Class::InvalidRequest,
            (0 | 1, 1) => Class::Access,
            (0 | 1, 2) if self != Self::GLOBAL => Class::InvalidRequest,
            _ => Class::Fatal,
        }
    }

    /// The status of the request for which the peer gave this cause.
    pub(crate) fn status(self) -> Status {
        match self.class() {
            Class::Access => Status::RemoteAccess,
            Class::InvalidRequest => Status::RemoteInvalidRequest,
            Class::Fatal => Status::RemoteOperation,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layer, error_type, code } = *self;
        write!(f, "{} (layer {layer}, type {error_type}, code {code:#04x})", self.words())
    }
}

/// Which end found the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// We did, and send the Terminate.
    Local,
    /// The peer did, and we received its Terminate.
    Peer,
}

/// The kinds of failure that verbs tell apart in asynchronous events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A remote access broke a key, a right or a bound.
    Access,
    /// A message broke the protocol.
    InvalidRequest,
    /// Anything else.
    Fatal,
}

/// What ended a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Which end found the error.
    pub origin: Origin,
    /// What it was.
    pub cause: Cause,
}

impl Failure {
    /// Which asynchronous event fits.
    pub fn class(&self) -> Class {
        self.cause.class()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Local => write!(f, "sent a Terminate: {}", self.cause),
            Origin::Peer => write!(f, "received a Terminate: {}", self.cause),
        }
    }
}

impl std::error::Error for Failure {}

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_READ_HEADER: u8 = 0x20;

/// A Terminate to send.
#[derive(Debug)]
pub(crate) struct Terminate {
    pub(crate) cause: Cause,
    pub(crate) payload: Vec<u8>,
}

impl Terminate {
    pub(crate) fn header() -> Header {
        Header::untagged(Opcode::Terminate, Queue::Terminate, Msn::default())
    }

    /// For an error that no segment is to blame for.
    #[cold]
    pub(crate) fn new(cause: Cause) -> Self {
        Self { cause, payload: vec![cause.layer << 4 | cause.error_type, cause.code, 0, 0] }
    }

    /// For an error in `segment`, whose headers it echoes as RFC 5040 figure 10 asks.
    #[cold]
    pub(crate) fn blaming(cause: Cause, segment: &[u8]) -> Self {
        let mut terminate = Self::new(cause);
        let Some((header, rest)) = ddp::split_header(segment).filter(|_| cause != Cause::LOCAL)
        else {
            return terminate;
        };
        let payload = &mut terminate.payload;
        payload[2] = HAS_LENGTH | HAS_DDP_HEADER;
        payload.extend((segment.len() as u16).to_be_bytes());
        payload.extend(header);
        let is_read = Header::parse(segment).is_ok_and(|(h, _)| h.opcode == Opcode::ReadRequest);
        let refused = is_read && cause.layer == 0 && cause.class() == Class::Access;
        if let Some(read) = rest.get(..ReadRequest::LENGTH).filter(|_| refused) {
            payload[2] |= HAS_READ_HEADER;
            payload.extend(read);
        }
        terminate
    }
}

/// What a received Terminate says.
#[derive(Debug)]
pub(crate) struct Complaint {
    pub(crate) cause: Cause,
    pub(crate) header: Option<Header>,
    /// That segment's payload was at least so long. It is less than the truth for siw, which
    /// leaves the header out of the length that it echoes.
    pub(crate) least_payload: u16,
    pub(crate) read: Option<ReadRequest>,
}

impl Complaint {
    /// Takes whatever can be understood: a Terminate is never answered with another.
    #[cold]
    pub(crate) fn parse(payload: &[u8]) -> Self {
        let mut fields = Fields(payload);
        let Ok([mut kind, code, mut flags, _]) = fields.bytes() else {
            return Self { cause: Cause::MALFORMED, header: None, least_payload: 0, read: None };
        };
        // siw lays out its bit fields from the other end of each byte. With no flag set, it
        // shows only in a cause that does not exist in RFC order.
        let siw = match flags {
            0 => matches!((kind, code), (0x02, 1..=4) | (0x21, _)),
            _ => flags & 0xe0 == 0,
        };
        if siw {
            (kind, flags) = (kind.rotate_left(4), flags.reverse_bits());
        }
        let cause = Cause { layer: kind >> 4, error_type: kind & 0x0f, code };
        let echo = fields.0.get(2..).filter(|_| flags & HAS_DDP_HEADER != 0);
        let (header, rest) = echo.and_then(|echo| Header::parse(echo).ok()).unzip();
        let read = rest.filter(|_| flags & HAS_READ_HEADER != 0);
        let read = read.and_then(|rest| ReadRequest::parse(rest.get(..ReadRequest::LENGTH)?).ok());
        let length = fields.bytes().ok().filter(|_| flags & HAS_LENGTH != 0);
        let least_payload = length.zip(header).map_or(0, |(length, header)| {
            u16::from_be_bytes(length).saturating_sub(header.length() as u16)
        });
        Self { cause, header, least_payload, read }
    }
}
