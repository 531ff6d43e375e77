//! A CM id: the application's handle on an address, a listener or a connection.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use control::Adapter;
use tcp_offload::port::GuardOptions;

use super::address::{Endpoints, canonical, flow_between};
use crate::connection::{CmEvent, Notification, Parameters};
use crate::device::Device;
use crate::endpoint::{Lease, PortId, Request, Resolution};
use crate::error::{Error, Result, require};
use crate::ids::{ListenerId, QpNumber, ResolutionId, Serial};
use crate::logger::explain;
use crate::queues::Attachment;
use crate::runtime::{
    Acceptor, Dial, Hold, Item, Listing, Network, Owner, SharedConnection, require_same_namespace,
};
use crate::sync::Mutex;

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

/// Hears of one CM id's events. The crate's documentation gives the rules.
pub trait CmObserver: Send + Sync {
    /// Reports an event, possibly before the call that caused it has returned.
    fn notify(&self, event: CmEvent);

    /// Reports that the peer's reply rejects the request. By default its read depths are left out.
    fn rejected(&self, Parameters { private_data, .. }: Parameters) {
        self.notify(CmEvent::Rejected { errno: libc::ECONNREFUSED, private_data });
    }

    /// Offers a listener's new connection, and returns the new id's observer, or `None` to refuse
    /// it. The request counts toward the backlog until [`CmId::fetched`] or [`CmId::destroy`].
    fn request(&self, id: CmId, parameters: Parameters) -> Option<Arc<dyn CmObserver>>;
}

/// The engine's side of an `rdma_cm_id`.
#[derive(Clone)]
pub struct CmId {
    runtime: Hold,
    state: Arc<Mutex<State>>,
    _listing: Arc<Listing>,
}

#[derive(Default)]
struct State {
    stage: Stage,
    endpoints: Endpoints,
    lease: Option<Lease>,
    reuse_address: bool,
    /// `None` leaves it to the host.
    v6_only: Option<bool>,
    tos: u8,
    has_route: bool,
    /// An accepted connection's observer is with the connection.
    observer: Option<Arc<dyn CmObserver>>,
    /// The listener whose backlog this request counts toward.
    unread_at: Option<ListenerId>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Listening(ListenerId),
    Resolving(Target),
    Connected(Arc<SharedConnection>),
    Destroyed,
}

/// The addresses of a connection that has yet to be made.
#[derive(Clone, Copy)]
struct Target {
    resolution: ResolutionId,
    local: SocketAddr,
    port: PortId,
    remote: SocketAddr,
}

impl CmId {
    pub fn new(device: &Device, observer: Arc<dyn CmObserver>) -> Self {
        Self::with(device.runtime(), State { observer: Some(observer), ..State::default() })
    }

    fn with(runtime: Hold, state: State) -> Self {
        let _listing = Listing::new(&runtime, Serial::next(), Item::CmId);
        Self { runtime, state: Arc::new(Mutex::new(state)), _listing }
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.runtime.require_own()?;
        Ok(self.state.lock())
    }

    /// The network, for a call that may take a port.
    fn network_here(&self) -> Result<&Network> {
        require_same_namespace(&self.runtime)?;
        self.runtime.network()
    }

    /// Changes a setting. Those of the bind have no effect after it.
    pub fn set_option(&self, option: CmOption) -> Result<()> {
        let mut state = self.lock()?;
        match option {
            CmOption::Tos(tos) => state.tos = tos,
            CmOption::ReuseAddress(on) => state.reuse_address = on,
            CmOption::V6Only(on) => state.v6_only = Some(on),
        }
        Ok(())
    }

    pub fn endpoints(&self) -> Endpoints {
        self.lock().map(|state| state.endpoints).unwrap_or_default()
    }

    /// Whether its route is resolved, as that of a request is from the start.
    pub fn has_route(&self) -> bool {
        self.lock().is_ok_and(|state| state.has_route)
    }

    /// Whether it has sent a request of its own.
    pub fn has_dialled(&self) -> bool {
        self.lock().is_ok_and(|it| matches!(it.stage, Stage::Connected(_)) && it.observer.is_some())
    }

    /// Takes an address and port, or any port if it is 0, in the host's own port space.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let network = self.network_here()?;
        let mut state = self.lock()?;
        require(
            matches!(state.stage, Stage::Idle) && state.lease.is_none(),
            "the id is already bound: create another",
        )?;
        state.bind(network, address).map(drop)
    }

    /// Starts to take requests, on any IPv4 address and port if unbound. A `backlog` of 0 is the
    /// largest.
    pub fn listen(&self, backlog: usize) -> Result<()> {
        let network = self.network_here()?;
        let mut state = self.lock()?;
        let observer = state.idle_observer()?;
        let lease = match state.lease {
            Some(lease) => lease,
            None => state.bind(network, (Ipv4Addr::UNSPECIFIED, 0).into())?,
        };
        let owners = (owner(Arc::clone(&observer)), self.acceptor(observer));
        state.stage = Stage::Listening(network.listen(&lease, state.tos, backlog, owners)?);
        Ok(())
    }

    /// Makes an id for each of a listener's requests, and offers it to `observer`.
    fn acceptor(&self, observer: Arc<dyn CmObserver>) -> Acceptor {
        let runtime = self.runtime.clone();
        Box::new(move |Request { listener, local, remote, parameters, .. }, connection| {
            let state = State {
                stage: Stage::Connected(connection),
                endpoints: Endpoints { local: Some(local), remote: Some(remote) },
                has_route: true,
                unread_at: Some(listener),
                ..State::default()
            };
            observer.request(Self::with(runtime.clone(), state), parameters).map(owner)
        })
    }

    /// Picks the source address and port, and reports once the next hop has answered.
    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let network = self.network_here()?;
        let mut state = self.lock()?;
        if state.target(network, Resolution::Failed).is_some() {
            state.leave_stage(network);
        }
        let observer = state.idle_observer()?;
        let source = state.lease.map(|lease| lease.address).or(source);
        let mut flow = flow_between(source, destination, state.tos);

        let mut local = network.control().step(|endpoint, _| endpoint.source_for(&flow))?;
        let lease = match state.lease {
            Some(lease) if lease.covers(local.ip()) => lease,
            Some(_) => {
                return Err(Error::Invalid(
                    "the id is bound in another address family: use one for both ends",
                ));
            }
            None => state.bind(network, local)?,
        };
        local.set_port(lease.address.port());
        (flow.local, flow.local_port) = (Some(local.ip()), local.port());
        state.endpoints =
            Endpoints { local: Some(local), remote: Some(flow.remote) }.spelt_like(destination);
        let resolution = network.control().resolve(flow, timeout, owner(observer));
        state.stage =
            Stage::Resolving(Target { resolution, local, port: lease.port, remote: flow.remote });
        Ok(())
    }

    /// Reports at once: in iWARP the route came with the address.
    pub fn resolve_route(&self) -> Result<()> {
        let mut state = self.lock()?;
        let (_, observer) = state.resolved(self.runtime.started_network())?;
        state.has_route = true;
        observer.notify(CmEvent::RouteResolved);
        Ok(())
    }

    /// Opens the connection for the queue pair numbered `qp`.
    pub fn connect(&self, qp: QpNumber, parameters: &Parameters) -> Result<()> {
        let network = self.runtime.network()?;
        let mut state = self.lock()?;
        let (Target { local, port, remote, .. }, observer) = state.resolved(Some(network))?;
        // The type of service may have been set since the resolution, and may change the route.
        let (tos, owner) = (state.tos, owner(observer));
        let connection = self.join(network, qp, |attachment| {
            network.connections.connect(Dial {
                local,
                port,
                remote,
                tos,
                parameters,
                attachment,
                greeting: None,
                owner,
            })
        })?;
        state.leave_stage(network);
        state.stage = Stage::Connected(connection);
        drop(state);
        read_answers(network);
        Ok(())
    }

    /// Accepts this id's request for the queue pair numbered `qp`. As in the kernel, a failure
    /// rejects the request.
    pub fn accept(&self, qp: QpNumber, parameters: &Parameters) -> Result<()> {
        let (network, connection) = self.connection()?;
        self.join(network, qp, |attachment| {
            network.connections.accept(&connection, attachment, parameters)?;
            Ok(Arc::clone(&connection))
        })
        .inspect_err(|_| _ = network.connections.reject(&connection, &[]))?;
        read_answers(network);
        Ok(())
    }

    /// Rejects this id's request.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        let (network, connection) = self.connection()?;
        network.connections.reject(&connection, private_data)
    }

    /// Flushes the queue pair and closes the connection. Doing so again is harmless.
    pub fn disconnect(&self) -> Result<()> {
        let (network, connection) = self.connection()?;
        network.connections.disconnect(&connection);
        read_answers(network);
        Ok(())
    }

    /// Joins the queue pair numbered `qp` to the connection that `start` sets going.
    fn join(
        &self,
        network: &Network,
        qp: QpNumber,
        start: impl FnOnce(Option<Attachment>) -> Result<Arc<SharedConnection>>,
    ) -> Result<Arc<SharedConnection>> {
        match network.queue_pairs.get(qp).filter(|pair| pair.is_reliable()) {
            Some(pair) => pair.connect(&network.connections, |attachment| start(Some(attachment))),
            // On RoCE the number is only passed on. UCX gives a dummy, and connects others by GID.
            None if self.runtime.settings.adapter == Adapter::Roce => start(None),
            None => Err(Error::Invalid("no RC queue pair has that number: create one first")),
        }
    }

    fn connection(&self) -> Result<(&Network, Arc<SharedConnection>)> {
        let Stage::Connected(connection) = &self.lock()?.stage else {
            return Err(Error::Invalid("the id has no connection"));
        };
        Ok((self.runtime.started_network().ok_or(Error::Forked)?, Arc::clone(connection)))
    }

    /// Notes that the application has read this id's request. It may offer the listener's next.
    pub fn fetched(&self) {
        let listener = self.lock().ok().and_then(|mut state| state.unread_at.take());
        if let Some((listener, network)) = listener.zip(self.runtime.started_network()) {
            network.control().step(|endpoint, _| endpoint.fetched(listener));
        }
    }

    /// Ends the id, with its connection or listener. An undecided request is rejected.
    pub fn destroy(&self) {
        self.fetched();
        let Ok(mut state) = self.lock() else { return };
        if let Some(network) = self.runtime.started_network() {
            state.leave_stage(network);
            if let Some(lease) = state.lease.take() {
                network.control().step(|endpoint, now| endpoint.unbind(lease, now));
            }
        }
        (state.stage, state.observer) = (Stage::Destroyed, None);
    }
}

impl State {
    fn bind(&mut self, network: &Network, address: SocketAddr) -> Result<Lease> {
        let (bound, reuse_address) = (canonical(address), self.reuse_address);
        let lease = network.control().step(|endpoint, now| {
            let v6_only = self.v6_only.unwrap_or_else(|| endpoint.is_v6_only(bound));
            let lease = endpoint.bind(bound, GuardOptions { reuse_address, v6_only }, now);
            let in_use = lease.as_ref().is_err_and(|error| error.errno() == libc::EADDRINUSE);
            if in_use && !endpoint.holds_port(bound.port()) {
                explain_taken(bound.port(), network.settings().adapter);
            }
            lease
        })?;
        self.lease = Some(lease);
        self.endpoints = Endpoints { local: Some(lease.address), remote: None }.spelt_like(address);
        Ok(lease)
    }

    fn idle_observer(&self) -> Result<Arc<dyn CmObserver>> {
        let observer = self.observer.clone().filter(|_| matches!(self.stage, Stage::Idle));
        observer.ok_or(Error::Invalid("the id is already in use: create another"))
    }

    /// The id's target, if its resolution has come to `outcome`.
    fn target(&self, network: &Network, outcome: Resolution) -> Option<Target> {
        let Stage::Resolving(target) = self.stage else { return None };
        let state = network.control().step(|endpoint, _| endpoint.resolution(target.resolution));
        (state == outcome).then_some(target)
    }

    fn resolved(&self, network: Option<&Network>) -> Result<(Target, Arc<dyn CmObserver>)> {
        let target = network.and_then(|network| self.target(network, Resolution::Resolved));
        target.zip(self.observer.clone()).ok_or(Error::Invalid(
            "the id's address is not resolved: wait for RDMA_CM_EVENT_ADDR_RESOLVED",
        ))
    }

    fn leave_stage(&mut self, network: &Network) {
        match std::mem::take(&mut self.stage) {
            Stage::Listening(listener) => network.control().close_listener(listener),
            Stage::Resolving(target) => network.control().stop_resolving(target.resolution),
            Stage::Connected(connection) => network.connections.disown(&connection),
            Stage::Idle | Stage::Destroyed => {}
        }
    }
}

fn explain_taken(port: u16, adapter: Adapter) {
    let way_out = match adapter {
        Adapter::Iwarp => "use another, or run both ends with `--as roce` to keep the two apart",
        Adapter::Roce => "use another RDMA port",
    };
    explain!(
        "the RDMA port needs TCP port {port}, which another socket has (`ss -tanp`): {way_out}"
    );
}

fn owner(observer: Arc<dyn CmObserver>) -> Owner {
    Box::new(move |notification| match notification {
        Notification::Event(event) => observer.notify(event),
        Notification::Rejection(peer) => observer.rejected(peer),
    })
}

/// A program that opens or closes thousands of connections in a row may keep the background thread
/// from its core for longer than the ring can hold the answers.
fn read_answers(network: &Network) {
    network.progress();
}
