//! What the engine needs of the set of kernel sockets that carry its data.

use crate::connection::Readiness;
use crate::ids::ConnectionId;

#[derive(Clone, Copy)]
pub(crate) enum SocketEvent {
    /// It is reported once for each change.
    Stream(ConnectionId, Readiness),
    /// A slot's UDP port has packets. It is reported for as long as it has.
    Datagrams(u16),
}

pub(crate) trait SocketSet: Send + Sync {
    /// Whether it has no socket. It costs no system call.
    fn is_empty(&self) -> bool;

    /// Whether an event waits.
    fn has_events(&self) -> bool;

    /// Shows `take` some of the events that wait. It never blocks.
    fn poll(&self, take: &mut dyn FnMut(SocketEvent));
}
