//! The control plane: the endpoint under its lock, and the delivery of its events.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use clock::Instant;
use neigh::{Cause, Explanation, Flow, IfIndex, Path};
use slotmap::SecondaryMap;
use tcp_offload::{Segment, Tuple, reset_for};

use super::connection::{Data, Locked, News, Owner, SharedConnection};
use super::port_mapper;
use super::scheduler::Timeout;
use crate::connection::{CmEvent, Connection, Parameters, Profile, Rerouted};
use crate::endpoint::{
    Accepted, Admission, Endpoint, Event, Lease, Opening, PortId, Request, Timer,
};
use crate::error::{Error, Result};
use crate::ids::{ConnectionId, ListenerId, ResolutionId};
use crate::queues::Attachment;
use crate::sync::Mutex;
use crate::wire::Greeting;

/// Puts a request to a listening id. It returns the new id's owner, or `None` to refuse.
pub(crate) type Acceptor = Box<dyn Fn(Request, Arc<SharedConnection>) -> Option<Owner> + Send>;

/// What a connection from this end is made of.
pub(crate) struct Dial<'a> {
    pub(crate) local: SocketAddr,
    pub(crate) port: PortId,
    pub(crate) remote: SocketAddr,
    pub(crate) tos: u8,
    pub(crate) parameters: &'a Parameters,
    pub(crate) attachment: Option<Attachment>,
    /// The reply that it expects, if the peer is a queue pair that is addressed by number.
    pub(crate) greeting: Option<Greeting>,
    pub(crate) owner: Owner,
}

pub(crate) struct ControlPlane {
    data: Arc<Data>,
    profile: Arc<Profile>,
    state: Mutex<State>,
}

struct State {
    endpoint: Endpoint,
    listeners: SecondaryMap<ListenerId, (Owner, Acceptor)>,
    resolvers: SecondaryMap<ResolutionId, Owner>,
    timer: Option<Timer>,
}

/// Keeps the endpoint's descriptors as they are, across a fork.
pub(super) struct Frozen<'a>(MutexGuard<'a, State>);

impl Frozen<'_> {
    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        self.0.endpoint.descriptors()
    }
}

impl ControlPlane {
    pub(super) fn new(data: Arc<Data>, endpoint: Endpoint, profile: Profile) -> Self {
        let (listeners, resolvers) = Default::default();
        let state = Mutex::new(State { endpoint, listeners, resolvers, timer: None });
        Self { data, profile: Arc::new(profile), state }
    }

    pub(super) fn profile(&self) -> &Profile {
        &self.profile
    }

    #[cfg(test)]
    pub(super) fn is_unlocked(&self) -> bool {
        self.state.try_lock().is_some()
    }

    pub(super) fn freeze(&self) -> Frozen<'_> {
        Frozen(self.state.lock())
    }

    /// Calls the endpoint with the present time, and acts on its events.
    pub(crate) fn step<T>(&self, call: impl FnOnce(&mut Endpoint, Instant) -> T) -> T {
        self.with_state(|state, now| call(&mut state.endpoint, now))
    }

    fn with_state<T>(&self, call: impl FnOnce(&mut State, Instant) -> T) -> T {
        let (state, scheduler) = (&mut *self.state.lock(), &self.data.scheduler);
        let now = scheduler.now();
        let outcome = call(state, now);
        while let Some(event) = state.endpoint.poll_event() {
            self.handle_event(state, event, now);
        }
        scheduler.advance_timer(&mut state.timer, state.endpoint.poll_timeout(), Timeout::Endpoint);
        outcome
    }

    pub(super) fn handle_timeout(&self) {
        self.with_state(|state, now| {
            self.data.scheduler.cancel_timer(&mut state.timer);
            state.endpoint.handle_timeout(now);
        });
        // The background thread meets the same failure, and waits it out.
        _ = self.accept_sockets();
    }

    pub(super) fn listen(
        &self,
        lease: &Lease,
        tos: u8,
        backlog: usize,
        owners: (Owner, Acceptor),
    ) -> Result<ListenerId> {
        self.with_state(|state, now| {
            let id = state.endpoint.listen(lease, tos, backlog, now)?;
            state.listeners.insert(id, owners);
            Ok(id)
        })
    }

    pub(crate) fn close_listener(&self, id: ListenerId) {
        self.with_state(|state, _| {
            state.listeners.remove(id);
            state.endpoint.close_listener(id);
        });
    }

    pub(crate) fn resolve(&self, flow: Flow, timeout: Duration, owner: Owner) -> ResolutionId {
        self.with_state(|state, now| {
            let id = state.endpoint.resolve(flow, timeout, now);
            state.resolvers.insert(id, owner);
            id
        })
    }

    pub(crate) fn stop_resolving(&self, id: ResolutionId) {
        self.with_state(|state, _| {
            state.resolvers.remove(id);
            state.endpoint.stop_resolving(id);
        });
    }

    /// Makes a connection, which has yet to send its SYN.
    pub(super) fn dial(&self, dial: Dial<'_>) -> Result<Arc<SharedConnection>> {
        let Dial { local, port, remote, tos, parameters, attachment, greeting, owner } = dial;
        let tuple = Tuple::new(local, remote);
        if tuple.local == tuple.remote {
            // The port that we picked is the one asked for, so nobody listens on it.
            return Err(Error::os(libc::ECONNREFUSED));
        }
        self.step(|endpoint, now| {
            if self.is_taken(&tuple) {
                return Err(Error::os(libc::EADDRNOTAVAIL));
            }
            let (opening, way) = endpoint.open(local, port, remote, tos, now)?;
            match Connection::dial(self.profile_for(&opening), tuple, way, parameters, now) {
                Ok(mut connection) => {
                    if let Some(greeting) = greeting {
                        connection.expect_greeting(greeting);
                    }
                    Ok(self.register(endpoint, opening, connection, attachment, Some(owner)))
                }
                Err(error) => {
                    endpoint.cancel(opening);
                    Err(error)
                }
            }
        })
    }

    /// Deals with a segment that matches no connection, and returns the connection that it starts.
    #[cold]
    pub(super) fn admit(
        &self,
        segment: &Segment,
        interface: IfIndex,
        now: Instant,
    ) -> Option<Arc<SharedConnection>> {
        // Any other segment may be the kernel's, or belong to a flow that it translates.
        if !segment.is_syn() && !self.profile.secret.recognises(segment, now) {
            return None;
        }
        self.step(|endpoint, now| match endpoint.admit(segment, interface, now) {
            Admission::Ignore => None,
            Admission::Reset(via) => {
                // The peer sends its segment again if this is lost.
                let _ = self.data.port.send(&reset_for(segment, interface)?, &[], via);
                None
            }
            Admission::Accept(opening, route) => {
                let profile = self.profile_for(&opening);
                let connection = Connection::answer(&profile, segment, route, now);
                Some(self.register(endpoint, opening, connection, None, None))
            }
        })
    }

    /// Starts a connection on each of some sockets that the kernel has accepted.
    pub(super) fn accept_sockets(&self) -> io::Result<()> {
        const BATCH: usize = 256;
        for _ in 0..BATCH {
            let started = self.step(|endpoint, now| -> io::Result<_> {
                let Some((opening, accepted)) = endpoint.accept(now)? else { return Ok(false) };
                let Accepted { socket, local, remote, reason } = accepted;
                let connection =
                    Connection::answer_on(socket, reason, Tuple::new(local, remote), now);
                let id = self.register(endpoint, opening, connection, None, None).id;
                // That sets its timer, in case the peer never speaks.
                self.drive(endpoint, id, now, |_| {});
                Ok(true)
            });
            if !started? {
                break;
            }
        }
        Ok(())
    }

    fn is_taken(&self, tuple: &Tuple) -> bool {
        let old = self.data.table.find(tuple);
        old.is_some_and(|old| !old.lock(&self.data).state.connection.gives_way(None))
    }

    fn profile_for(&self, opening: &Opening) -> Arc<Profile> {
        let mut profile = Arc::clone(&self.profile);
        if profile.tcp.tos != opening.tos() {
            Arc::make_mut(&mut profile).tcp.tos = opening.tos();
        }
        profile
    }

    fn register(
        &self,
        endpoint: &mut Endpoint,
        opening: Opening,
        connection: Connection,
        attachment: Option<Attachment>,
        owner: Option<Owner>,
    ) -> Arc<SharedConnection> {
        let tuple = connection.tcp().tuple();
        let make = |id| Arc::new(SharedConnection::new(id, connection, attachment, owner));
        let shared = self.data.table.insert(tuple, Box::new(make)); // Spares the stack its copies.
        endpoint.register(shared.id, opening);
        shared
    }

    /// Tells the endpoint what a flush has brought to light.
    #[cold]
    pub(super) fn report(&self, id: ConnectionId, news: News) {
        self.step(|endpoint, now| tell(&self.data, endpoint, id, news, now));
    }

    fn handle_event(&self, state: &mut State, event: Event, now: Instant) {
        let State { endpoint, listeners, resolvers, .. } = state;
        match event {
            Event::Listener(id, event) => {
                _ = listeners.get(id).map(|(owner, _)| owner(event.into()))
            }
            Event::Resolution(id, event) => _ = resolvers.get(id).map(|owner| owner(event.into())),
            Event::Offer(request) => {
                let (listener, port, mut taken) = (request.listener, request.local.port(), false);
                self.drive(endpoint, request.connection, now, |locked| {
                    let acceptor = listeners.get(listener).map(|(_, acceptor)| acceptor);
                    taken = offer(locked, acceptor, request, now);
                });
                if !taken || endpoint.is_slot(port) {
                    endpoint.fetched(listener);
                }
            }
            Event::Refuse(id) => self.drive(endpoint, id, now, |locked| refuse(locked, now)),
            Event::Evict(id) => self.drive(endpoint, id, now, |locked| {
                locked.step(now, |connection, host| connection.evict(host, now));
            }),
            Event::PathChanged(id, path, cause) => self.reroute(endpoint, id, path, cause, now),
            Event::TryPath(id, trial) => self.drive(endpoint, id, now, |locked| {
                log::debug!("{}: trying {}", locked.state.connection, Path::Ready(trial.dst));
                locked.state.connection.tcp_mut().try_path(&trial, now);
            }),
            Event::AskMapper(id, request) => self.drive(endpoint, id, now, |locked| {
                port_mapper::ask(&self.data, &locked.state.connection, &request);
            }),
            Event::Mapped(id, occasion, port) => {
                port.inspect(|&port| self.move_to_port(endpoint, id, port, now));
                self.drive(endpoint, id, now, |locked| {
                    locked.step(now, |connection, _| connection.port_lookup_ended(occasion));
                });
            }
            Event::ProbePath(id) => self.drive(endpoint, id, now, |_| {}),
            Event::SourceGone(id) => self.drive(endpoint, id, now, |locked| {
                log::warn!("{}: the local address has left this host", locked.state.connection);
                if locked.state.connection.is_connected() {
                    locked.notify(CmEvent::AddressChanged);
                }
            }),
        }
    }

    /// Has a connection that is still dialling try another of its peer's ports.
    fn move_to_port(&self, endpoint: &mut Endpoint, id: ConnectionId, port: u16, now: Instant) {
        let Some(shared) = self.data.table.get(id) else { return };
        let old = shared.lock(&self.data).state.connection.tcp().tuple();
        let mut tuple = old;
        tuple.remote.set_port(port);
        if self.is_taken(&tuple) {
            return;
        }
        let connection = &mut shared.lock(&self.data).state.connection;
        if connection.may_move()
            && let Some(route) = endpoint.move_to_port(id, port, now)
        {
            self.data.table.move_to(id, &old, tuple);
            connection.move_to(tuple, route, now);
        }
    }

    /// Changes a connection, if it still exists, and flushes it.
    fn drive(
        &self,
        endpoint: &mut Endpoint,
        id: ConnectionId,
        now: Instant,
        change: impl FnOnce(&mut Locked<'_>),
    ) {
        if let Some(shared) = self.data.table.get(id) {
            let mut locked = shared.lock(&self.data);
            change(&mut locked);
            self.flush(endpoint, locked, now);
        }
    }

    /// Flushes and unlocks a connection, and tells the endpoint of any news.
    fn flush(&self, endpoint: &mut Endpoint, locked: Locked<'_>, now: Instant) {
        let id = locked.shared.id;
        if let Some(news) = locked.flush(now).news {
            tell(&self.data, endpoint, id, news, now);
        }
    }

    fn reroute(
        &self,
        endpoint: &mut Endpoint,
        id: ConnectionId,
        path: Path,
        cause: Explanation,
        now: Instant,
    ) {
        let Some(shared) = self.data.table.get(id) else { return };
        let mut locked = shared.lock(&self.data);
        let rerouted = locked.state.connection.path_changed(path, endpoint.metrics(id), cause, now);
        let is_change =
            rerouted != Rerouted::Nowhere && cause != Explanation::Plain(Cause::Resolved);
        if is_change && self.data.settings.notify_dst && locked.state.connection.is_connected() {
            locked.notify(CmEvent::AddressChanged);
        }
        match rerouted {
            Rerouted::Nowhere => {}
            Rerouted::Idle => endpoint.defer_path_probe(id, now),
            Rerouted::Busy => self.flush(endpoint, locked, now),
        }
    }
}

fn tell(data: &Data, endpoint: &mut Endpoint, id: ConnectionId, news: News, now: Instant) {
    // The id is freed only under the endpoint's lock, or a new connection could take its slot and
    // overwrite the record that the endpoint has yet to release.
    if news.over == Some(tcp_offload::State::Closed)
        && let Some(shared) = data.table.get(id)
    {
        let connection = &mut shared.lock(data).state.connection;
        // A fork takes that lock too, so its child knows each socket that it has to close.
        connection.tcp_mut().release_socket();
        data.table.remove(id, &connection.tcp().tuple());
    }
    if let Some(parameters) = news.request {
        endpoint.request(id, *parameters);
    }
    if let Some(occasion) = news.port_lookup {
        endpoint.look_up_port(id, occasion, now);
    }
    if let Some(state) = news.over {
        endpoint.release(id, state == tcp_offload::State::TimeWait, now);
    } else if let Some(feedback) = news.feedback {
        endpoint.feedback(id, feedback, now);
    }
}

/// Says whether the program took the request. Its connection may have ended while it waited.
fn offer(locked: &mut Locked, acceptor: Option<&Acceptor>, request: Request, now: Instant) -> bool {
    if !locked.state.connection.has_ended() {
        locked.state.owner = acceptor.and_then(|take| take(request, Arc::clone(locked.shared)));
    }
    let taken = locked.state.owner.is_some();
    if !taken {
        refuse(locked, now);
    }
    taken
}

fn refuse(locked: &mut Locked, now: Instant) {
    if locked.step(now, |connection, _| connection.reject(&[], now)).is_ok() {
        log::warn!(
            "{}: refused, since the listener has closed or is full",
            locked.state.connection
        );
    }
}
