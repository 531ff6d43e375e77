//! The endpoint: who holds which port, who listens, and who follows which path.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use control::{Fallback, Settings};
use iwarp::port_mapper::Message;
use neigh::{Dst, Feedback, Flow, FlowId, IfIndex, Mac, Medium, Metrics, Path, Reason};
use slotmap::{SecondaryMap, SlotMap};
use tcp_offload::port::{GuardOptions, Via};
use tcp_offload::{Notice, NoticeKind, Segment, Tuple, UnansweredSyns};

use super::event::{Event, Request};
use super::flows::{
    Subscriber, Subscribers, fallback_for, first_dst, refusal, scoped, scoped_peer,
};
use super::half_open::HalfOpen;
use super::kernel::{Accepted, DatagramSocket, Kernel, PortId};
use super::listeners::Listener;
use super::opening::{Admission, Held, Opening, Place, Record};
use super::path_probes::PathProbes;
use super::port_lookups::PortLookups;
use super::ports::{Lease, Ports, Reached};
use super::resolutions::{Resolution, Resolutions};
use super::slots::{Service, Slots};
use super::unclaimed::Unclaimed;
use crate::connection::{CmEvent, Occasion, Parameters, Route, Way};
use crate::error::{Error, Result};
use crate::ids::{ConnectionId, ListenerId, QpNumber, ResolutionId};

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
    unclaimed: Unclaimed,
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
            unclaimed: Unclaimed::default(),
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
        [
            self.ports.poll_timeout(),
            self.slots.poll_timeout(),
            self.lookups.poll_timeout(),
            self.unclaimed.poll_timeout(),
            self.resolutions.poll_timeout(),
            self.path_probes.poll_timeout(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Follow it with [`accept`](Self::accept).
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some((lease, listener)) = self.slots.expire_one(now) {
            if let Some(listener) = listener {
                self.close_listener(listener);
            }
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
        if !address.ip().is_unspecified()
            && let Err(reason) = self.kernel.serves(address)
            && self.fallback_for(reason).is_none()
        {
            return Err(refusal(address, reason));
        }
        let lease = self.ports.bind(&mut *self.kernel, address, options, now);
        lease.inspect_err(|error| log::warn!("cannot bind {address}: {error}"))
    }

    /// Why a kernel socket is to take a path that our own TCP refuses for `reason`, if one is.
    fn fallback_for(&mut self, reason: Reason) -> Option<Fallback> {
        self.kernel.sockets().and(fallback_for(reason))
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
    pub(crate) fn is_slot(&self, port: u16) -> bool {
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
        self.ports.check_unshared(lease)?;
        if let Some(sockets) = self.kernel.sockets() {
            sockets.listen(lease.port, tos)?;
        }
        let id = self.listeners.insert(Listener::new(lease.address, tos, backlog));
        self.ports.listen(lease, id);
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
        match (self.kernel.route(flow), self.kernel.sockets()) {
            (Ok(route), _) => {
                Ok(scoped(SocketAddr::new(route.source, flow.local_port), route.interface))
            }
            (Err(reason), Some(sockets)) if fallback_for(reason).is_some() => {
                Ok(sockets.source_for(flow)?)
            }
            (Err(reason), _) => Err(refusal(flow.remote, reason)),
        }
    }

    /// Starts to wait for the flow's next hop.
    pub(crate) fn resolve(&mut self, flow: Flow, timeout: Duration, now: Instant) -> ResolutionId {
        let (tracked, path) = self.kernel.track(flow, now);
        let id = self.resolutions.start(flow.remote, tracked, now + timeout);
        self.subscribers.insert(tracked, Subscriber::Resolution(id));
        let event = self.resolution_changed(id, path);
        self.events.extend(event);
        id
    }

    fn resolution_changed(&mut self, id: ResolutionId, path: Path) -> Option<Event> {
        match path {
            Path::Broken(reason) if self.fallback_for(reason).is_some() => {
                self.resolutions.leave_to_kernel(id)
            }
            _ => self.resolutions.path_changed(id, path),
        }
    }

    pub(crate) fn resolution(&self, id: ResolutionId) -> Resolution {
        self.resolutions.state(id)
    }

    pub(crate) fn stop_resolving(&mut self, id: ResolutionId) {
        if let Some(flow) = self.resolutions.stop(id) {
            self.untrack(flow);
        }
    }

    /// Finds the way for a connection from `local`, whose `port` is bound. On a kernel socket it
    /// starts to connect.
    pub(crate) fn open(
        &mut self,
        local: SocketAddr,
        port: PortId,
        remote: SocketAddr,
        tos: u8,
        now: Instant,
    ) -> Result<(Opening, Way)> {
        let ends = [local, remote];
        let reason = match self.kernel.sockets().and_then(|sockets| sockets.serve_all()) {
            Some(reason) => reason,
            None => match self.track(ends, tos, now) {
                Ok((flow, dst)) => {
                    let way = Way::Frames(Route::new(dst, self.kernel.metrics(flow)));
                    return Ok((Opening::new(ends, port, tos, Held::Flow(flow)), way));
                }
                Err(reason) => self.fallback_for(reason).ok_or_else(|| refusal(remote, reason))?,
            },
        };
        let socket = self.kernel.sockets().ok_or(Error::os(libc::ENODEV))?.dial(port, ends, tos)?;
        let opening = Opening::new(ends, port, tos, Held::Socket(Arc::clone(&socket)));
        Ok((opening, Way::Socket(socket, reason)))
    }

    /// Starts to follow a path for our own TCP.
    fn track(
        &mut self,
        [local, remote]: [SocketAddr; 2],
        tos: u8,
        now: Instant,
    ) -> std::result::Result<(FlowId, Dst), Reason> {
        let flow = Flow { remote, local: Some(local.ip()), local_port: local.port(), tos };
        let (flow, path) = self.kernel.track(flow, now);
        let dst = first_dst(&*self.kernel, path).inspect_err(|_| self.kernel.untrack(flow))?;
        Ok((flow, dst))
    }

    /// The next connection that the kernel has accepted, and that is to be answered now.
    pub(crate) fn accept(&mut self, now: Instant) -> io::Result<Option<(Opening, Accepted)>> {
        let Self { kernel, ports, listeners, unclaimed, settings, .. } = self;
        let Some(sockets) = kernel.sockets() else { return Ok(None) };
        let reached = |it: &Accepted| reached(ports, listeners, it.local, it.remote.ip());
        unclaimed.accept(sockets, settings, reached, now)
    }

    /// Whether a frame with these addresses is ours to take: the kernel too would take it for the
    /// host's own, and will not hand it to one of our sockets.
    pub(crate) fn takes_frame(&mut self, tuple: Tuple, interface: IfIndex) -> bool {
        let Tuple { local, remote } = tuple;
        let needs_loopback = local.ip().is_loopback() || remote.ip().is_loopback();
        // A host that routes sees frames to its own MAC for other hosts' addresses.
        self.kernel.serves(scoped(local, interface)).is_ok()
            && (!needs_loopback || self.is_loopback(interface))
            && !self.kernel.sockets().is_some_and(|sockets| sockets.diverts(tuple, interface))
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
        let reached = reached(&self.ports, &self.listeners, local, remote.ip());
        if reached == Reached::NotOurs || !self.takes_frame(segment.tuple, interface) {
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
            Reached::Listener(id, port) => {
                let (remote, tos) = (scoped_peer(remote, local, interface), self.listeners[id].tos);
                let (flow, mut dst) = match self.track([local, remote], tos, now) {
                    Ok(tracked) => tracked,
                    Err(reason) => {
                        match self.kernel.sockets().filter(|_| fallback_for(reason).is_some()) {
                            // The kernel has dropped this SYN, and will take the next.
                            Some(sockets) => sockets.divert(segment.tuple),
                            None => _ = refusal(remote, reason),
                        }
                        return Admission::Ignore;
                    }
                };
                if dst.next_hop_mac == Mac::default() && dst.interface == interface {
                    // Whoever brought the SYN can most likely take the answer, until we know better.
                    dst.next_hop_mac = segment.source_mac;
                }
                let opening = Opening::new([local, remote], port, tos, Held::Flow(flow));
                Admission::Accept(opening.towards(id), Route::new(dst, self.kernel.metrics(flow)))
            }
            Reached::AbsentListener(port) => {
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
        match &record.path {
            Held::Flow(flow) => self.subscribers.insert(*flow, Subscriber::Connection(id)),
            Held::Socket(socket) => {
                if let Err(error) = socket.watch(id) {
                    log::error!("cannot wait for the socket to {}: {error}", record.remote);
                    self.events.push_back(Event::Evict(id));
                }
            }
        }
        if let Place::HalfOpen(_, ticket) = &mut record.place {
            let displaced;
            (*ticket, displaced) = self.half_open.push(id);
            self.events.extend(displaced.map(Event::Evict));
        }
        self.connections.insert(id, record);
    }

    /// Gives up an opening that no connection came of.
    pub(crate) fn cancel(&mut self, opening: Opening) {
        if let Some(flow) = opening.record.flow() {
            self.kernel.untrack(flow);
        }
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
        let (local, peer) = (scoped(asked, interface), tuple.remote.ip());
        // We never reject: another process, or the host's own mapper, may know the port.
        let Reached::Listener(..) = reached(&self.ports, &self.listeners, local, peer) else {
            return None;
        };
        let reachable = local.ip() == tuple.local.ip() && !local.ip().is_loopback();
        (reachable && self.settings.allows(peer) && self.kernel.serves(local).is_ok())
            .then_some(accept)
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
        let record @ &Record { local, mut remote, tos, .. } = self.connections.get(id)?;
        let old = record.flow()?;
        remote.set_port(number);
        let (flow, dst) = self.track([local, remote], tos, now).ok()?;
        self.untrack(old);
        self.subscribers.insert(flow, Subscriber::Connection(id));
        let record = &mut self.connections[id];
        (record.remote, record.path) = (remote, Held::Flow(flow));
        Some(Route::new(dst, self.kernel.metrics(flow)))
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
                if let Some(queue) = self.listeners.get_mut(listener) {
                    queue.remove(ticket);
                }
            }
        }
        if let Some(flow) = record.flow() {
            self.untrack(flow);
        }
        let peer = record.remote.ip();
        self.ports.remove_connection(&mut *self.kernel, record.port, peer, time_wait, now);
    }

    fn flow_of(&self, id: ConnectionId) -> Option<FlowId> {
        self.connections.get(id)?.flow()
    }

    fn untrack(&mut self, flow: FlowId) {
        self.subscribers.remove(flow);
        self.kernel.untrack(flow);
    }

    /// What the host asks of a connection on its present path.
    pub(crate) fn metrics(&self, id: ConnectionId) -> Metrics {
        self.flow_of(id).map(|flow| self.kernel.metrics(flow)).unwrap_or_default()
    }

    /// Takes in what a connection knows of whether its frames arrive.
    pub(crate) fn feedback(&mut self, id: ConnectionId, feedback: Feedback, now: Instant) {
        if let Some(flow) = self.flow_of(id) {
            self.kernel.feedback(flow, feedback, now);
        }
    }

    pub(crate) fn has_other_gateways(&mut self, id: ConnectionId) -> bool {
        self.flow_of(id).is_some_and(|flow| self.kernel.has_other_gateways(flow))
    }

    /// Takes in what an ICMP message says of a connection's path.
    pub(crate) fn handle_notice(&mut self, id: ConnectionId, notice: &Notice, now: Instant) {
        let Some(flow) = self.flow_of(id) else { return };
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
                Some(Subscriber::Resolution(id)) => self.resolution_changed(id, path),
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
        let sockets = self.connections.values().filter_map(|record| match &record.path {
            Held::Socket(socket) => Some(socket.descriptor()),
            Held::Flow(_) => None,
        });
        let ports = self.kernel.descriptors().into_iter().chain(self.slots.descriptors());
        ports.chain(sockets).chain(self.unclaimed.descriptors()).collect()
    }
}

/// What `peer` reaches at `local`. A port names its listener until it is unbound, so one that has
/// closed meanwhile counts as absent.
fn reached(
    ports: &Ports,
    listeners: &SlotMap<ListenerId, Listener>,
    local: SocketAddr,
    peer: IpAddr,
) -> Reached {
    match ports.reached(local, peer) {
        Reached::Listener(id, port) if !listeners.contains_key(id) => Reached::AbsentListener(port),
        reached => reached,
    }
}
