//! What the connection manager and a program tell each other about a connection.

use iwarp::Depths;

use crate::limits;

/// What each side tells the other when connecting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    pub private_data: Vec<u8>,
    /// Reads that this side can answer at once. In an event, the peer's outbound depth, which is
    /// what this side should offer.
    pub responder_resources: u8,
    /// Reads that this side may have outstanding. In an event, the peer's inbound depth.
    pub initiator_depth: u8,
}

impl Parameters {
    /// The peer's terms, turned round so that a program can accept with them as they are.
    pub(super) fn from_peer(private_data: &[u8], depths: Option<Depths>) -> Self {
        let limit = u16::from(limits::READ_DEPTH);
        let Depths { ird, ord } = depths.unwrap_or(Depths { ird: limit, ord: limit });
        Self {
            private_data: private_data.to_vec(),
            responder_resources: ord.min(limit) as u8,
            initiator_depth: ird.min(limit) as u8,
        }
    }
}

/// What a CM id's owner is told.
#[derive(Debug)]
pub(crate) enum Notification {
    Event(CmEvent),
    /// The peer has rejected our request, in a reply that states these.
    Rejection(Parameters),
}

impl From<CmEvent> for Notification {
    fn from(event: CmEvent) -> Self {
        Self::Event(event)
    }
}

/// The events of `rdma_cm_event_type`. An `errno` is positive; the C event carries its negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CmEvent {
    AddressResolved,
    AddressError { errno: i32 },
    RouteResolved,
    ConnectError { errno: i32 },
    Unreachable { errno: i32 },
    Rejected { errno: i32, private_data: Vec<u8> },
    Established(Parameters),
    Disconnected,
    AddressChanged,
}
