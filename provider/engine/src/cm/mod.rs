//! The connection manager: addresses, listeners, and the set-up and end of connections.

mod address;
mod id;
mod listener;
mod resolution;

use std::sync::Arc;

pub use address::Endpoints;
pub use id::CmId;
pub(crate) use listener::{Listener, Offered};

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

/// A setting of a CM id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmOption {
    /// The IP type of service, for the route lookup and the header.
    Tos(u8),
    /// Ids that do not listen may share the address.
    ReuseAddress(bool),
    /// An IPv6 wildcard takes no IPv4 connections.
    V6Only(bool),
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

/// Hears of one CM id's events. The crate's documentation gives the rules.
pub trait CmObserver: Send + Sync {
    /// Reports an event, possibly before the call that caused it has returned.
    fn notify(&self, event: CmEvent);

    /// Offers a listener's new connection, and returns the new id's observer, or `None` to refuse
    /// it. The request counts toward the backlog until [`CmId::fetched`] or [`CmId::destroy`].
    fn request(&self, id: CmId, parameters: Parameters) -> Option<Arc<dyn CmObserver>>;
}
