//! iWARP as state machines over a byte stream, with no I/O and no clock: MPA (RFC 5044, 6581),
//! DDP (RFC 5041) and RDMAP (RFC 5040, 7306).
//!
//! A connection starts with a handshake. The initiator sends an [`Offer`] and reads the answer
//! with a [`ReplyParser`]; the responder reads a [`Request`] with a [`RequestParser`]. Both come
//! away with an [`Agreement`], from which each makes a [`Stream`].
//!
//! ```text
//! WorkRequest -> Stream::post -> Stream::frame -> Outbox -> TCP
//! TCP -> Stream::receive, Stream::acknowledged -> Host (memory and completions)
//! ```

#![deny(unsafe_code, missing_docs)]

pub mod crc;
mod ddp;
mod host;
mod mpa;
mod outbox;
mod pool;
pub mod port_mapper;
mod rdmap;
mod stream;
mod terminate;
mod work;

pub use host::{Fault, Host, Reader, Writer};
pub use mpa::handshake::{Depths, HandshakeError, MAX_PRIVATE_DATA, Revision};
pub use mpa::initiator::{Offer, Reply, ReplyParser};
pub use mpa::responder::{Request, RequestParser};
pub use mpa::{Agreement, MAX_READ_DEPTH, Policy, Role, Rtr};
pub use outbox::{Offset, Outbox};
pub use rdmap::Atomic;
pub use stream::{Batch, Limits, Stream};
pub use terminate::{Cause, Class, Failure, Origin};
pub use work::{
    Arrival, Kind, MAX_MESSAGE, Operation, Payload, Receive, ReceiveCompletion, Remote,
    SendCompletion, Sge, Sges, Stag, Status, WorkRequest,
};
