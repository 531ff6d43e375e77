//! What an endpoint asks of its host: paths, and a share of the port space.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;

use clock::Instant;
use control::Fallback;
use neigh::{
    Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu, Path,
    Reason, Route, Trial,
};
use tcp_offload::Tuple;
use tcp_offload::port::{EphemeralPorts, GuardOptions};

use crate::connection::StreamSocket;
use crate::queues::Grh;

/// Names a port that the endpoint holds. A later port may get the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId(pub(super) usize);

impl From<PortId> for u64 {
    fn from(id: PortId) -> Self {
        id.0 as Self
    }
}

impl From<u64> for PortId {
    fn from(tag: u64) -> Self {
        Self(tag as usize)
    }
}

/// A UDP packet, and how it came.
pub(crate) struct Received<'a> {
    pub(crate) tuple: Tuple,
    pub(crate) interface: IfIndex,
    pub(crate) grh: Grh,
    pub(crate) payload: &'a [u8],
}

/// A UDP port from which the host's own stack sends. What arrives there is read as frames, unless
/// it is [diverted](Sockets::diverts).
pub(crate) trait DatagramSocket: Send + Sync {
    /// It never blocks.
    fn send(&self, from: IpAddr, to: SocketAddr, tos: u8, packet: &[u8]) -> io::Result<()>;

    /// The next diverted packet.
    fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<Received<'a>>;

    fn descriptor(&self) -> RawFd;
}

/// A connection that the kernel's TCP has accepted.
pub(crate) struct Accepted {
    pub(crate) socket: Arc<dyn StreamSocket>,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) reason: Fallback,
}

/// The kernel's own TCP, on the ports that have been reserved.
pub(crate) trait Sockets {
    /// Why all connections must use it, if they must.
    fn serve_all(&self) -> Option<Fallback>;

    /// Whether any connections may come by way of it at present.
    fn are_in_use(&mut self) -> bool;

    /// The address that the kernel would send a flow from.
    fn source_for(&mut self, flow: &Flow) -> io::Result<SocketAddr>;

    /// Starts to connect.
    fn dial(
        &mut self,
        port: PortId,
        ends: [SocketAddr; 2],
        tos: u8,
    ) -> io::Result<Arc<dyn StreamSocket>>;

    /// Has it accept the connections that are diverted to a port, for as long as that is reserved.
    fn listen(&mut self, port: PortId, tos: u8) -> io::Result<()>;

    fn accept(&mut self) -> io::Result<Option<Accepted>>;

    /// Whether such a packet is the kernel's to take, even if it reaches the frame port.
    fn diverts(&mut self, tuple: Tuple, interface: IfIndex) -> bool;

    /// Diverts the packets between these addresses from now on.
    fn divert(&mut self, tuple: Tuple);
}

/// The host's network stack. Every method answers at once, and those on paths are as in
/// [`neigh::Cache`].
pub(crate) trait Kernel: Send {
    /// Keeps others from `address`, and the host's TCP silent on it, with the errors of `bind`.
    fn reserve(
        &mut self,
        port: PortId,
        address: SocketAddr,
        options: GuardOptions,
    ) -> io::Result<()>;

    /// Ends a reservation.
    fn release(&mut self, port: PortId);

    /// Takes the UDP port of a slot, with the errors of `bind`.
    fn open_datagram_socket(&mut self, port: u16) -> io::Result<Arc<dyn DatagramSocket>>;

    /// The ports that may go to an id that asks for any.
    fn ephemeral_ports(&mut self) -> EphemeralPorts;

    /// Whether an IPv6 wildcard leaves IPv4 alone, unless its id says otherwise.
    fn binds_v6_only(&self) -> bool;

    /// Lets the frames for these port numbers reach us.
    fn set_filter(&mut self, numbers: &mut dyn Iterator<Item = u16>) -> io::Result<()>;

    /// Whether `address` is the host's, and flows can use it.
    fn serves(&mut self, address: SocketAddr) -> Result<(), Reason>;

    fn interface(&self, index: IfIndex) -> Option<Interface>;

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason>;

    fn track(&mut self, flow: Flow, now: Instant) -> (FlowId, Path);

    fn metrics(&self, flow: FlowId) -> Metrics;

    fn untrack(&mut self, flow: FlowId);

    fn feedback(&mut self, flow: FlowId, feedback: Feedback, now: Instant);

    fn has_other_gateways(&mut self, flow: FlowId) -> bool;

    fn too_big(&mut self, flow: FlowId, mtu: Mtu, now: Instant);

    fn redirect(&mut self, flow: FlowId, from: IpAddr, gateway: IpAddr, now: Instant);

    /// Reads what the host has announced, and does the work on paths that is due.
    fn process(&mut self, now: Instant);

    fn poll_event(&mut self) -> Option<Event>;

    fn explain(&self, flow: FlowId, cause: Cause) -> Explanation;

    fn poll_trial(&mut self) -> Option<Trial>;

    /// The kernel's TCP, unless it is not to be used.
    fn sockets(&mut self) -> Option<&mut dyn Sockets> {
        None
    }

    /// The descriptors behind all this, for a forked child to close.
    fn descriptors(&self) -> Vec<RawFd>;
}
