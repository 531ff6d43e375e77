//! The endpoint: who holds which port, who listens, and who follows which path.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use control::Settings;
use iwarp::port_mapper::Message;
use neigh::{Dst, Feedback, Flow, FlowId, IfIndex, Mac, Medium, Metrics};
use slotmap::{SecondaryMap, SlotMap};
use tcp_offload::port::{GuardOptions, Via};
use tcp_offload::{Notice, NoticeKind, Segment, Tuple, UnansweredSyns};

use super::event::{Event, Request};
use super::flows::{Subscriber, Subscribers, first_dst, refusal, scoped, scoped_peer};
use super::half_open::{HalfOpen, Ticket};
use super::kernel::{DatagramSocket, Kernel, PortId};
use super::listeners::Listener;
use super::path_probes::PathProbes;
use super::port_lookups::PortLookups;
use super::ports::{Lease, Ports, Reached};
use super::resolutions::{Resolution, Resolutions};
use super::slots::{Service, Slots};
use crate::connection::{CmEvent, Occasion, Parameters, Route};
use crate::error::{Error, Result};
use crate::ids::{ConnectionId, ListenerId, QpNumber, ResolutionId};

/// What to do about a segment that matches no connection.
pub(crate) enum Admission {
    Ignore,
    Reset(Via),
    Accept(Opening),
}

/// What a new connection starts with. Pass it to [`Endpoint::register`] or [`Endpoint::cancel`].
pub(crate) struct Opening {
    dst: Dst,
    pub(crate) tos: u8,
    record: Record,
}

/// What a connection holds of the endpoint.
struct Record {
    local: SocketAddr,
    remote: SocketAddr,
    flow: FlowId,
    port: PortId,
    tos: u8,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    /// In no queue. We dialled it, or its request has been dealt with.
    None,
    HalfOpen(ListenerId, Ticket),
    AcceptQueue(ListenerId, Ticket),
}

/// After any call that changes it, drain [`poll_event`](Self::poll_event) and then read
/// [`poll_timeout`](Self::poll_timeout) again.
pub(crate) struct Endpoint {
    kernel: Box<dyn Kernel>,
    settings: Settings,
    ports: Ports,
    slots: Slots,
    listeners: SlotMap<ListenerId, Listener>,
    half_open: HalfOpen,
    unanswered: UnansweredSyns,
    resolutions: Resolutions,
    connections: SecondaryMap<ConnectionId, Record>,
    subscribers: Subscribers,
    path_probes: PathProbes,
    lookups: PortLookups,
    events: VecDeque<Event>,
}

impl Endpoint {
    /// `random` picks the first automatic port, and the first slot.
    pub(crate) fn new(kernel: Box<dyn Kernel>, settings: Settings, random: u16) -> Self {
        Self {
            kernel,
            settings,
            ports: Ports::new(random),
            slots: Slots::new(random),
            listeners: SlotMap::with_key(),
            half_open: HalfOpen::default(),
            unanswered: UnansweredSyns::default(),
            resolutions: Resolutions::default(),
            connections: SecondaryMap::new(),
            subscribers: Subscribers::default(),
            path_probes: PathProbes::default(),
            lookups: PortLookups::default(),
            events: VecDeque::new(),
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front().or_else(|| self.lookups.poll_event())
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let (resolutions, probes) =
            (self.resolutions.poll_timeout(), self.path_probes.poll_timeout());
        [
            self.ports.poll_timeout(),
            self.slots.poll_timeout(),
            self.lookups.poll_timeout(),
            resolutions,
            probes,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some((lease, listener)) = self.slots.expire_one(now) {
            listener.into_iter().for_each(|listener| self.close_listener(listener));
            self.unbind(lease, now);
        }
        self.ports.expire(&mut *self.kernel, now);
        self.lookups.handle_timeout(now);
        self.events.extend(std::iter::from_fn(|| self.resolutions.expire_one(now)));
        self.events.extend(self.path_probes.take_due(now).map(Event::ProbePath));
    }

    /// Takes `address`, or any port at that address if its port is 0.
    pub(crate) fn bind(
        &mut self,
        address: SocketAddr,
        options: GuardOptions,
        now: Instant,
    ) -> Result<Lease> {
        if !address.ip().is_unspecified() {
            self.kernel.serves(address).map_err(|reason| refusal(address, reason))?;
        }
        let lease = self.ports.bind(&mut *self.kernel, address, options, now);
        lease.inspect_err(|error| log::warn!("cannot bind {address}: {error}"))
    }

    /// Whether this process has the port, at any address.
    pub(crate) fn holds_port(&self, number: u16) -> bool {
        self.ports.holds(number)
    }

    pub(crate) fn issue_number(&mut self, service: Service, now: Instant) -> Result<QpNumber> {
        self.slots.issue(service, &mut self.ports, &mut *self.kernel, now)
    }

    /// The socket of a datagram queue pair.
    pub(crate) fn socket(&mut self, number: QpNumber) -> Option<Arc<dyn DatagramSocket>> {
        self.slots.socket(number)
    }

    pub(crate) fn free_number(&mut self, number: QpNumber, now: Instant) {
        self.slots.free(number, now);
    }

    /// The lease on which to listen for a queue pair's peer, unless it has been given before.
    pub(crate) fn open_slot(&mut self, number: QpNumber) -> Option<Lease> {
        self.slots.open(number)
    }

    /// Whether the port is that of a slot, whose requests no program reads.
    pub(crate) fn is_slot(&mut self, port: u16) -> bool {
        self.slots.holds(port)
    }

    /// The host's default for an id on this address that has not set `AFONLY`.
    pub(crate) fn is_v6_only(&self, address: SocketAddr) -> bool {
        address.is_ipv6() && address.ip().is_unspecified() && self.kernel.binds_v6_only()
    }

    pub(crate) fn unbind(&mut self, lease: Lease, now: Instant) {
        self.ports.unbind(&mut *self.kernel, lease, now);
    }

    /// Starts a listener. A `backlog` of 0 is the largest.
    pub(crate) fn listen(
        &mut self,
        lease: &Lease,
        tos: u8,
        backlog: usize,
        now: Instant,
    ) -> Result<ListenerId> {
        let id = self.listeners.insert(Listener::new(lease.address, tos, backlog));
        self.ports.listen(lease, id).inspect_err(|_| _ = self.listeners.remove(id))?;
        self.slots.listens(lease, id);
        let address = lease.address.ip().to_canonical();
        if !address.is_unspecified() {
            let (flow, _) =
                self.kernel.track(Flow { local: Some(address), ..Flow::to(lease.address) }, now);
            self.subscribers.insert(flow, Subscriber::Listener(id));
            self.listeners[id].watch = Some(flow);
        }
        Ok(id)
    }

    /// The SYNs that have waited for a listener on this port, in their order of arrival.
    pub(crate) fn take_early_syns(
        &mut self,
        port: PortId,
        now: Instant,
    ) -> Vec<(Segment<'static>, IfIndex)> {
        std::mem::take(self.ports.early_syns(port)).into_fresh(now).collect()
    }

    /// Refuses the listener's waiting requests, and all later ones.
    pub(crate) fn close_listener(&mut self, id: ListenerId) {
        let Some(listener) = self.listeners.remove(id) else { return };
        if let Some(flow) = listener.watch {
            self.untrack(flow);
        }
        self.events
            .extend(listener.into_waiting().map(|request| Event::Refuse(request.connection)));
    }

    /// The program has read one of the listener's requests, or will never see it.
    pub(crate) fn fetched(&mut self, id: ListenerId) {
        if let Some(listener) = self.listeners.get_mut(id) {
            listener.fetched();
            self.events.extend(listener.pop().map(Event::Offer));
        }
    }

    /// The address that a flow would be sent from, with the flow's own port.
    pub(crate) fn source_for(&mut self, flow: &Flow) -> Result<SocketAddr> {
        if !self.settings.allows(flow.remote.ip()) {
            log::warn!("not connecting to {}, which UWARP_ALLOW leaves out", flow.remote);
            return Err(Error::os(libc::EACCES));
        }
        let route = self.kernel.route(flow).map_err(|reason| refusal(flow.remote, reason))?;
        Ok(scoped(SocketAddr::new(route.source, flow.local_port), route.interface))
    }

    /// Starts to wait for the flow's next hop.
    pub(crate) fn resolve(&mut self, flow: Flow, timeout: Duration, now: Instant) -> ResolutionId {
        let (tracked, path) = self.kernel.track(flow, now);
        let id = self.resolutions.start(flow.remote, tracked, now + timeout);
        self.subscribers.insert(tracked, Subscriber::Resolution(id));
        self.events.extend(self.resolutions.path_changed(id, path));
        id
    }

    pub(crate) fn resolution(&self, id: ResolutionId) -> Resolution {
        self.resolutions.state(id)
    }

    pub(crate) fn stop_resolving(&mut self, id: ResolutionId) {
        if let Some(flow) = self.resolutions.stop(id) {
            self.untrack(flow);
        }
    }

    /// Finds the path for a connection from `local`, whose `port` is bound.
    pub(crate) fn open(
        &mut self,
        (local, port): (SocketAddr, PortId),
        remote: SocketAddr,
        tos: u8,
        now: Instant,
    ) -> Result<Opening> {
        let flow = Flow { remote, local: Some(local.ip()), local_port: local.port(), tos };
        let (flow, path) = self.kernel.track(flow, now);
        let dst =
            first_dst(&*self.kernel, path, remote).inspect_err(|_| self.kernel.untrack(flow))?;
        Ok(Opening {
            dst,
            tos,
            record: Record { local, remote, flow, port, tos, place: Place::None },
        })
    }

    /// The dst and the metrics that an opening's connection starts with.
    pub(crate) fn first_route(&self, opening: &Opening) -> Route {
        Route::new(opening.dst, self.kernel.metrics(opening.record.flow))
    }

    /// Whether the kernel too would take a packet with these addresses for the host's own.
    pub(crate) fn is_for_this_host(
        &mut self,
        Tuple { local, remote }: Tuple,
        interface: IfIndex,
    ) -> bool {
        let needs_loopback = local.ip().is_loopback() || remote.ip().is_loopback();
        // A host that routes sees frames to its own MAC for other hosts' addresses.
        self.kernel.serves(scoped(local, interface)).is_ok()
            && (!needs_loopback || self.is_loopback(interface))
    }

    fn is_loopback(&self, interface: IfIndex) -> bool {
        self.kernel.interface(interface).is_some_and(|known| known.medium == Medium::Loopback)
    }

    /// Decides on a SYN, or on a segment that was meant for a uwarp, which matches no connection.
    pub(crate) fn admit(
        &mut self,
        segment: &Segment,
        interface: IfIndex,
        now: Instant,
    ) -> Admission {
        let (local, remote) = (scoped(segment.tuple.local, interface), segment.tuple.remote);
        let reached = self.ports.reached(local, remote.ip());
        if reached == Reached::NotOurs || !self.is_for_this_host(segment.tuple, interface) {
            return Admission::Ignore;
        }
        let on_loopback = self.is_loopback(interface);
        if !self.settings.allows(remote.ip()) {
            if segment.is_syn() {
                log::warn!("ignoring {remote}, which UWARP_ALLOW leaves out");
            }
            return Admission::Ignore;
        }
        let reset = Admission::Reset(if on_loopback { Via::HostStack } else { Via::Link });
        match reached {
            _ if !segment.is_syn() => reset,
            Reached::Listener(id, port) if self.listeners.contains_key(id) => {
                let (remote, tos) = (scoped_peer(remote, local, interface), self.listeners[id].tos);
                let Ok(mut opening) = self.open((local, port), remote, tos, now) else {
                    return Admission::Ignore;
                };
                if opening.dst.next_hop_mac == Mac::default() && opening.dst.interface == interface
                {
                    // Whoever brought the SYN can most likely take the answer, until we know better.
                    opening.dst.next_hop_mac = segment.source_mac;
                }
                opening.record.place = Place::HalfOpen(id, Ticket::default());
                Admission::Accept(opening)
            }
            Reached::Listener(_, port) | Reached::AbsentListener(port) => {
                let kept = self.ports.early_syns(port).keeps(segment, interface, now);
                if kept { Admission::Ignore } else { reset }
            }
            // NAT may yet give a first SYN to another program, except on the loopback interface.
            _ if !on_loopback && !self.unanswered.is_repeat(segment) => Admission::Ignore,
            _ => reset,
        }
    }

    /// Gives a new connection its port and its path.
    pub(crate) fn register(&mut self, id: ConnectionId, Opening { mut record, .. }: Opening) {
        self.ports.add_connection(record.port, record.remote.ip());
        self.subscribers.insert(record.flow, Subscriber::Connection(id));
        if let Place::HalfOpen(_, ticket) = &mut record.place {
            let displaced;
            (*ticket, displaced) = self.half_open.push(id);
            self.events.extend(displaced.map(Event::Evict));
        }
        self.connections.insert(id, record);
    }

    /// Gives up an opening that no connection came of.
    pub(crate) fn cancel(&mut self, opening: Opening) {
        self.kernel.untrack(opening.record.flow);
    }

    /// Asks the port mapper on the peer's host where the connection's listener is.
    pub(crate) fn look_up_port(&mut self, id: ConnectionId, occasion: Occasion, now: Instant) {
        if let Some(record) = self.connections.get(id) {
            self.lookups.start(id, occasion, [record.local, record.remote], now);
        }
    }

    /// Takes in a port mapper's message that came to `tuple`, and returns the reply.
    pub(crate) fn handle_mapper_message(
        &mut self,
        message: &Message,
        tuple: Tuple,
        interface: IfIndex,
    ) -> Option<Message> {
        let Some((asked, accept)) = message.as_request() else {
            return self.lookups.handle_answer(message);
        };
        let local = scoped(asked, interface);
        // We never reject: another process, or the host's own mapper, may know the port.
        let Reached::Listener(id, _) = self.ports.reached(local, tuple.remote.ip()) else {
            return None;
        };
        let reachable = local.ip() == tuple.local.ip() && !local.ip().is_loopback();
        let open = self.listeners.contains_key(id) && self.settings.allows(tuple.remote.ip());
        (reachable && open && self.kernel.serves(local).is_ok()).then_some(accept)
    }

    /// ICMP says that this message reached no port mapper.
    pub(crate) fn handle_undelivered(&mut self, message: &Message, now: Instant) {
        self.lookups.handle_undelivered(message, now);
    }

    /// Follows the path to another port of the connection's peer, since rules and multipath routes
    /// can tell ports apart.
    pub(crate) fn move_to_port(
        &mut self,
        id: ConnectionId,
        number: u16,
        now: Instant,
    ) -> Option<Route> {
        let &Record { local, mut remote, flow, port, tos, .. } = self.connections.get(id)?;
        remote.set_port(number);
        let opening = self.open((local, port), remote, tos, now).ok()?;
        let route = self.first_route(&opening);
        self.untrack(flow);
        self.subscribers.insert(opening.record.flow, Subscriber::Connection(id));
        self.connections.insert(id, opening.record);
        Some(route)
    }

    /// A half-open connection has had its peer's request.
    pub(crate) fn request(&mut self, connection: ConnectionId, parameters: Parameters) {
        let Some(record) = self.connections.get_mut(connection) else { return };
        let Place::HalfOpen(listener, ticket) = record.place else { return };
        self.half_open.remove(ticket);
        let (local, remote) = (record.local, record.remote);
        let request = Request { listener, connection, local, remote, parameters };
        let queued = self.listeners.get_mut(listener).and_then(|it| Some((it.push(request)?, it)));
        record.place = match queued {
            Some((ticket, queue)) => {
                self.events.extend(queue.pop().map(Event::Offer));
                Place::AcceptQueue(listener, ticket)
            }
            None => {
                self.events.push_back(Event::Refuse(connection));
                Place::None
            }
        };
    }

    /// Takes back the port and the path of a connection whose TCP has finished.
    pub(crate) fn release(&mut self, id: ConnectionId, time_wait: bool, now: Instant) {
        let Some(record) = self.connections.remove(id) else { return };
        match record.place {
            Place::None => {}
            Place::HalfOpen(_, ticket) => self.half_open.remove(ticket),
            Place::AcceptQueue(listener, ticket) => {
                self.listeners.get_mut(listener).into_iter().for_each(|queue| queue.remove(ticket));
            }
        }
        self.untrack(record.flow);
        let held = (record.port, record.remote.ip());
        self.ports.remove_connection(&mut *self.kernel, held, time_wait, now);
    }

    fn untrack(&mut self, flow: FlowId) {
        self.subscribers.remove(flow);
        self.kernel.untrack(flow);
    }

    /// What the host asks of a connection on its present path.
    pub(crate) fn metrics(&self, id: ConnectionId) -> Metrics {
        self.connections.get(id).map(|record| self.kernel.metrics(record.flow)).unwrap_or_default()
    }

    /// Takes in what a connection knows of whether its frames arrive.
    pub(crate) fn feedback(&mut self, id: ConnectionId, feedback: Feedback, now: Instant) {
        if let Some(record) = self.connections.get(id) {
            self.kernel.feedback(record.flow, feedback, now);
        }
    }

    pub(crate) fn has_other_gateways(&mut self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(|record| self.kernel.has_other_gateways(record.flow))
    }

    /// Takes in what an ICMP message says of a connection's path.
    pub(crate) fn handle_notice(&mut self, id: ConnectionId, notice: &Notice, now: Instant) {
        let Some(&Record { flow, .. }) = self.connections.get(id) else { return };
        match notice.kind {
            NoticeKind::TooBig(mtu) => self.kernel.too_big(flow, mtu, now),
            NoticeKind::Redirect { gateway } => {
                self.kernel.redirect(flow, notice.from, gateway, now)
            }
            NoticeKind::Unreachable => {}
        }
    }

    /// Reads what the kernel has announced. The changes come from
    /// [`pass_on_change`](Self::pass_on_change).
    pub(crate) fn process_paths(&mut self, now: Instant) {
        self.kernel.process(now);
    }

    /// Takes the next change or trial of a path to its subscriber, and says whether there was one.
    pub(crate) fn pass_on_change(&mut self) -> bool {
        let event = match self.kernel.poll_event() {
            None => {
                let Some(trial) = self.kernel.poll_trial() else { return false };
                match self.subscribers.get(trial.flow) {
                    Some(Subscriber::Connection(id)) => Some(Event::TryPath(id, trial)),
                    _ => None,
                }
            }
            Some(neigh::Event::Changed { flow, path, cause }) => match self.subscribers.get(flow) {
                Some(Subscriber::Connection(id)) => {
                    Some(Event::PathChanged(id, path, self.kernel.explain(flow, cause)))
                }
                Some(Subscriber::Resolution(id)) => self.resolutions.path_changed(id, path),
                Some(Subscriber::Listener(_)) | None => None,
            },
            Some(neigh::Event::SourceGone(flow)) => {
                self.subscribers.get(flow).and_then(|subscriber| self.source_gone(subscriber))
            }
            Some(neigh::Event::Interfaces) => {
                // The filter leaves out the members of bonds and bridges.
                let _ = self.ports.set_filter(&mut *self.kernel);
                None
            }
        };
        self.events.extend(event);
        true
    }

    fn source_gone(&self, subscriber: Subscriber) -> Option<Event> {
        match subscriber {
            Subscriber::Connection(id) => Some(Event::SourceGone(id)),
            Subscriber::Resolution(id) => self.resolutions.source_gone(id),
            Subscriber::Listener(id) => {
                let address = self.listeners.get(id)?.address().ip();
                log::warn!("the listener's address {address} has left this host");
                Some(Event::Listener(id, CmEvent::AddressChanged))
            }
        }
    }

    /// Has an [`Event::ProbePath`] come soon for an idle connection.
    pub(crate) fn defer_path_probe(&mut self, id: ConnectionId, now: Instant) {
        self.path_probes.push(id, now);
    }

    pub(crate) fn report_listeners(&self) -> Vec<control::status::Listener> {
        self.listeners.values().map(Listener::report).collect()
    }

    pub(crate) fn interface_name(&self, index: IfIndex) -> String {
        self.kernel.interface(index).map_or_else(|| format!("if{}", index.0), |it| it.name)
    }

    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        self.kernel.descriptors().into_iter().chain(self.slots.descriptors()).collect()
    }
}
