//! What an endpoint asks of its host: paths, and a share of the port space.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;

use clock::Instant;
use neigh::{
    Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu, Path,
    Reason, Route, Trial,
};
use tcp_offload::port::{EphemeralPorts, GuardOptions};

/// Names a port that the endpoint holds. A later port may get the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId(pub(super) usize);

/// A UDP port from which the host's own stack sends. What arrives there is read as frames.
pub(crate) trait DatagramSocket: Send + Sync {
    /// It never blocks.
    fn send(&self, from: IpAddr, to: SocketAddr, tos: u8, packet: &[u8]) -> io::Result<()>;

    fn descriptor(&self) -> RawFd;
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

    /// The descriptors behind all this, for a forked child to close.
    fn descriptors(&self) -> Vec<RawFd>;
}
