//! The host's routes and port space, by netlink and by reserving sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;

use clock::{Instant, Nanos};
use control::Fallback;
use neigh::{
    Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu, Path,
    Reason, Route, Trial,
};
use tcp_offload::port::{self, EphemeralPorts, GuardOptions};

use super::sockets::{HostSockets, Share};
use crate::endpoint::{DatagramSocket, Kernel, PortId, Sockets};
use crate::ids::QpNumber;
use crate::transport::PacketPort;

/// Binds that come in a burst share one reading of the host's range of ports.
const RANGE_LIFE: Nanos = Nanos::millis(10);

pub(super) struct LinuxKernel {
    host: HostSockets,
    port: Option<Arc<PacketPort>>,
    /// Netlink's routes are not those of the process's sockets.
    runs_in_vrf: bool,
    /// The range, and until when it counts.
    ephemeral: Option<(EphemeralPorts, Instant)>,
}

impl LinuxKernel {
    pub(super) fn new(host: HostSockets, port: Option<Arc<PacketPort>>) -> Self {
        Self { host, port, runs_in_vrf: Fallback::runs_in_vrf(), ephemeral: None }
    }

    /// Whether only a kernel socket can carry a flow, whatever netlink says of its route.
    fn is_foreign(&mut self, flow: &Flow) -> bool {
        let source = flow.local.filter(|_| self.host.has_foreign_interfaces());
        self.runs_in_vrf || source.is_some_and(|ip| self.host.is_foreign((ip, 0).into()))
    }
}

impl Kernel for LinuxKernel {
    fn reserve(
        &mut self,
        id: PortId,
        address: SocketAddr,
        options: GuardOptions,
    ) -> io::Result<()> {
        self.host.reserve(id, address, options)
    }

    fn release(&mut self, port: PortId) {
        self.host.release(port);
    }

    fn open_datagram_socket(&mut self, port: u16) -> io::Result<Arc<dyn DatagramSocket>> {
        let socket = self.host.open_datagram_socket(port)?;
        self.port.iter().try_for_each(|it| it.sender.admit_udp_from(QpNumber::FIRST_PORT))?;
        Ok(socket)
    }

    fn ephemeral_ports(&mut self) -> EphemeralPorts {
        let now = Instant::now();
        self.ephemeral.take_if(|(_, until)| *until <= now);
        let (ports, _) =
            self.ephemeral.get_or_insert_with(|| (EphemeralPorts::of_host(), now + RANGE_LIFE));
        ports.clone()
    }

    fn binds_v6_only(&self) -> bool {
        port::binds_v6_only()
    }

    fn set_filter(&mut self, numbers: &mut dyn Iterator<Item = u16>) -> io::Result<()> {
        let Some(port) = &self.port else { return Ok(()) };
        let members: Vec<_> = self.host.tracker.members().collect();
        port.sender.set_filter(numbers, &members)
    }

    fn serves(&mut self, address: SocketAddr) -> Result<(), Reason> {
        self.host.tracker.serves(address).map(drop)
    }

    fn interface(&self, index: IfIndex) -> Option<Interface> {
        self.host.tracker.interface(index).cloned()
    }

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        if self.is_foreign(flow) { Err(Reason::NotEthernet) } else { self.host.tracker.route(flow) }
    }

    fn track(&mut self, flow: Flow, now: Instant) -> (FlowId, Path) {
        let id = self.host.tracker.track(flow, now);
        if self.is_foreign(&flow) {
            return (id, Path::Broken(Reason::NotEthernet));
        }
        (id, self.host.tracker.path(id))
    }

    fn metrics(&self, flow: FlowId) -> Metrics {
        self.host.tracker.metrics(flow)
    }

    fn untrack(&mut self, flow: FlowId) {
        self.host.tracker.untrack(flow);
    }

    fn feedback(&mut self, flow: FlowId, feedback: Feedback, now: Instant) {
        self.host.tracker.feedback(flow, feedback, now);
    }

    fn has_other_gateways(&mut self, flow: FlowId) -> bool {
        self.host.tracker.has_other_gateways(flow)
    }

    fn too_big(&mut self, flow: FlowId, mtu: Mtu, now: Instant) {
        self.host.tracker.too_big(flow, mtu, now);
    }

    fn redirect(&mut self, flow: FlowId, from: IpAddr, gateway: IpAddr, now: Instant) {
        self.host.tracker.redirect(flow, from, gateway, now);
    }

    fn process(&mut self, now: Instant) {
        self.host.tracker.process(now);
        self.host.review();
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.host.tracker.poll_event()
    }

    fn explain(&self, flow: FlowId, cause: Cause) -> Explanation {
        self.host.tracker.explain(flow, cause)
    }

    fn poll_trial(&mut self) -> Option<Trial> {
        self.host.tracker.poll_trial()
    }

    fn sockets(&mut self) -> Option<&mut dyn Sockets> {
        (self.host.share != Share::None).then_some(&mut self.host)
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.host.descriptors().chain(self.host.tracker.descriptors()).collect()
    }
}
