//! What an endpoint asks its owner to do.

use std::net::SocketAddr;

use iwarp::port_mapper::Message;
use neigh::{Explanation, Path, Trial};

use crate::connection::{CmEvent, Occasion, Parameters};
use crate::ids::{ConnectionId, ListenerId, ResolutionId};

/// A peer's request to connect, which a listener's backlog has room for.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) listener: ListenerId,
    pub(crate) connection: ConnectionId,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) parameters: Parameters,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// Tell a listener's owner.
    Listener(ListenerId, CmEvent),
    /// Tell a resolution's owner.
    Resolution(ResolutionId, CmEvent),
    /// Put the request to its listener's owner. It counts toward the backlog until it is fetched.
    Offer(Request),
    /// Reject the connection's request, since its listener has closed or is full.
    Refuse(ConnectionId),
    /// Reset the connection, since it has been half-open the longest and room is needed, or since
    /// its socket cannot be waited for.
    Evict(ConnectionId),
    /// Give the connection its new path.
    PathChanged(ConnectionId, Path, Explanation),
    /// Have the connection send by a dst that may not become its own.
    TryPath(ConnectionId, Trial),
    /// Send this to the port mapper on the host that the connection dials.
    AskMapper(ConnectionId, Message),
    /// The connection's port lookup has ended. If there is a port, its listener has moved there.
    Mapped(ConnectionId, Occasion, Option<u16>),
    /// Have an idle connection show the peer its new path.
    ProbePath(ConnectionId),
    /// Tell the connection's owner that its local address has left the host.
    SourceGone(ConnectionId),
}
