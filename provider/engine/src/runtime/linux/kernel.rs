//! The host's routes and port space, by netlink and by reserving sockets.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use clock::{Instant, Nanos};
use neigh::{
    Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu, Path,
    Reason, Route, Tracker, Trial,
};
use tcp_offload::port::{self, EphemeralPorts, Guard, GuardOptions};

use super::udp::UdpSocket;
use crate::endpoint::{DatagramSocket, Kernel, PortId};
use crate::ids::QpNumber;
use crate::transport::PacketPort;

/// Binds that come in a burst share one reading of the host's range of ports.
const RANGE_LIFE: Nanos = Nanos::millis(10);

pub(super) struct LinuxKernel {
    tracker: Tracker,
    port: Arc<PacketPort>,
    reservations: HashMap<PortId, Guard>,
    /// The range, and until when it counts.
    ephemeral: Option<(EphemeralPorts, Instant)>,
}

impl LinuxKernel {
    pub(super) fn new(tracker: Tracker, port: Arc<PacketPort>) -> Self {
        Self { tracker, port, reservations: HashMap::new(), ephemeral: None }
    }
}

impl Kernel for LinuxKernel {
    fn reserve(
        &mut self,
        id: PortId,
        address: SocketAddr,
        options: GuardOptions,
    ) -> io::Result<()> {
        self.reservations.insert(id, Guard::reserve(address, options)?);
        Ok(())
    }

    fn release(&mut self, port: PortId) {
        self.reservations.remove(&port);
    }

    fn open_datagram_socket(&mut self, port: u16) -> io::Result<Arc<dyn DatagramSocket>> {
        let socket = UdpSocket::bind(port)?;
        self.port.sender.admit_udp_from(QpNumber::FIRST_PORT)?;
        Ok(Arc::new(socket))
    }

    fn ephemeral_ports(&mut self) -> EphemeralPorts {
        let now = Instant::now();
        self.ephemeral.take_if(|(_, until)| *until <= now);
        self.ephemeral
            .get_or_insert_with(|| (EphemeralPorts::of_host(), now + RANGE_LIFE))
            .0
            .clone()
    }

    fn binds_v6_only(&self) -> bool {
        port::binds_v6_only()
    }

    fn set_filter(&mut self, numbers: &mut dyn Iterator<Item = u16>) -> io::Result<()> {
        let members: Vec<_> = self.tracker.members().collect();
        self.port.sender.set_filter(numbers, &members)
    }

    fn serves(&mut self, address: SocketAddr) -> Result<(), Reason> {
        self.tracker.serves(address).map(drop)
    }

    fn interface(&self, index: IfIndex) -> Option<Interface> {
        self.tracker.interface(index).cloned()
    }

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        self.tracker.route(flow)
    }

    fn track(&mut self, flow: Flow, now: Instant) -> (FlowId, Path) {
        let id = self.tracker.track(flow, now);
        (id, self.tracker.path(id))
    }

    fn metrics(&self, flow: FlowId) -> Metrics {
        self.tracker.metrics(flow)
    }

    fn untrack(&mut self, flow: FlowId) {
        self.tracker.untrack(flow);
    }

    fn feedback(&mut self, flow: FlowId, feedback: Feedback, now: Instant) {
        self.tracker.feedback(flow, feedback, now);
    }

    fn has_other_gateways(&mut self, flow: FlowId) -> bool {
        self.tracker.has_other_gateways(flow)
    }

    fn too_big(&mut self, flow: FlowId, mtu: Mtu, now: Instant) {
        self.tracker.too_big(flow, mtu, now);
    }

    fn redirect(&mut self, flow: FlowId, from: IpAddr, gateway: IpAddr, now: Instant) {
        self.tracker.redirect(flow, from, gateway, now);
    }

    fn process(&mut self, now: Instant) {
        self.tracker.process(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.tracker.poll_event()
    }

    fn explain(&self, flow: FlowId, cause: Cause) -> Explanation {
        self.tracker.explain(flow, cause)
    }

    fn poll_trial(&mut self) -> Option<Trial> {
        self.tracker.poll_trial()
    }

    fn descriptors(&self) -> Vec<RawFd> {
        let reservations = self.reservations.values().map(|guard| guard.as_fd().as_raw_fd());
        reservations.chain(self.tracker.descriptors()).collect()
    }
}
