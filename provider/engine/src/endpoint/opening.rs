//! What the endpoint gives a new connection, and remembers of it.

use std::net::SocketAddr;
use std::sync::Arc;

use neigh::FlowId;
use tcp_offload::port::Via;

use super::half_open::Ticket;
use super::kernel::PortId;
use crate::connection::{Route, StreamSocket};
use crate::ids::ListenerId;

/// What to do about a segment that matches no connection.
#[expect(clippy::large_enum_variant, reason = "it is returned once, and never stored")]
pub(crate) enum Admission {
    Ignore,
    Reset(Via),
    Accept(Opening, Route),
}

/// What a new connection starts with. The endpoint must register it, or cancel it.
pub(crate) struct Opening {
    pub(super) record: Record,
}

/// What a connection holds of the endpoint.
pub(super) struct Record {
    pub(super) local: SocketAddr,
    pub(super) remote: SocketAddr,
    pub(super) path: Held,
    pub(super) port: PortId,
    pub(super) tos: u8,
    pub(super) place: Place,
}

pub(super) enum Held {
    Flow(FlowId),
    /// The kernel routes it.
    Socket(Arc<dyn StreamSocket>),
}

impl Record {
    pub(super) fn flow(&self) -> Option<FlowId> {
        if let Held::Flow(flow) = self.path { Some(flow) } else { None }
    }
}

impl Opening {
    pub(super) fn new([local, remote]: [SocketAddr; 2], port: PortId, tos: u8, path: Held) -> Self {
        Self { record: Record { local, remote, path, port, tos, place: Place::None } }
    }

    pub(crate) fn tos(&self) -> u8 {
        self.record.tos
    }

    /// Marks it as a peer's, whose request will be for `listener`.
    pub(super) fn towards(mut self, listener: ListenerId) -> Self {
        self.record.place = Place::HalfOpen(listener, Ticket::default());
        self
    }
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    /// In no queue. We dialled it, or its request has been dealt with.
    None,
    HalfOpen(ListenerId, Ticket),
    AcceptQueue(ListenerId, Ticket),
}
