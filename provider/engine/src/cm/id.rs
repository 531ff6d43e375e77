//! A CM id: the application's handle on an address, a listener or a connection.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use clock::Instant;
use neigh::Flow;
use tcp_offload::port::GuardOptions;

use super::address::{canonical, loopback_for_wildcard};
use super::resolution::Resolution;
use super::{CmEvent, CmObserver, CmOption, Endpoints, Listener, Parameters};
use crate::error::require;
use crate::net::{Lease, Link, Network};
use crate::sync::Mutex;
use crate::{Device, Error, QpNumber, Result};

/// The engine's side of an `rdma_cm_id`.
#[derive(Clone)]
pub struct CmId(Arc<Inner>);

struct Inner {
    device: &'static Device,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stage: Stage,
    endpoints: Endpoints,
    lease: Option<Lease>,
    options: GuardOptions,
    tos: u8,
    /// An accepted connection's observer is with its link.
    observer: Option<Arc<dyn CmObserver>>,
    /// The listener whose backlog this request counts toward.
    unread_at: Option<Arc<Listener>>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Listening(Arc<Listener>),
    Resolving(Arc<Resolution>),
    Linked(Arc<Link>),
    Destroyed,
}

impl CmId {
    pub fn new(device: &'static Device, observer: Arc<dyn CmObserver>) -> Self {
        Self::with(device, State { observer: Some(observer), ..State::default() })
    }

    /// The id of a request that `listener` has received.
    pub(crate) fn for_request(
        device: &'static Device,
        link: Arc<Link>,
        listener: Arc<Listener>,
    ) -> Self {
        let (endpoints, unread_at) = (link.endpoints(), Some(listener));
        Self::with(
            device,
            State { stage: Stage::Linked(link), endpoints, unread_at, ..State::default() },
        )
    }

    fn with(device: &'static Device, state: State) -> Self {
        Self(Arc::new(Inner { device, state: Mutex::new(state) }))
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.0.device.require_own()?;
        Ok(self.0.state.lock())
    }

    /// Changes a setting. Those of the bind have no effect after it.
    pub fn set_option(&self, option: CmOption) -> Result<()> {
        let mut state = self.lock()?;
        match option {
            CmOption::Tos(tos) => state.tos = tos,
            CmOption::ReuseAddress(on) => state.options.reuse_address = on,
            CmOption::V6Only(on) => state.options.v6_only = on,
        }
        Ok(())
    }

    pub fn endpoints(&self) -> Endpoints {
        self.lock().map(|state| state.endpoints).unwrap_or_default()
    }

    /// Takes an address and port, or any port if it is 0, in the host's own port space.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let network = self.0.device.network()?;
        let mut state = self.lock()?;
        require(matches!(state.stage, Stage::Idle) && state.lease.is_none(), "the id is bound")?;
        state.bind(network, address).map(drop)
    }

    /// Starts to take requests, on any IPv4 address and port if unbound. A `backlog` of 0 is the
    /// largest.
    pub fn listen(&self, backlog: usize) -> Result<()> {
        let network = self.0.device.network()?;
        let mut state = self.lock()?;
        let observer = state.idle_observer()?;
        let lease = match state.lease {
            Some(lease) => lease,
            None => state.bind(network, (Ipv4Addr::UNSPECIFIED, 0).into())?,
        };
        let listener = Arc::new(Listener::new(lease.address, state.tos, backlog, observer));
        network.listen(&lease, Arc::clone(&listener))?;
        listener.watch_address(network);
        state.stage = Stage::Listening(listener);
        Ok(())
    }

    /// Picks the source address and port, and reports once the next hop has answered.
    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let network = self.0.device.network()?;
        let mut state = self.lock()?;
        if matches!(&state.stage, Stage::Resolving(earlier) if earlier.has_failed()) {
            state.leave_stage();
        }
        let observer = state.idle_observer()?;
        let source = state.lease.map(|lease| lease.address).or(source);
        let mut flow = flow_between(source, destination, state.tos);
        if !self.0.device.settings.allows(flow.remote.ip()) {
            log::warn!("not connecting to {destination}, which UWARP_ALLOW leaves out");
            return Err(Error::os(libc::EACCES));
        }

        let mut local = network.control().source_for(&flow)?;
        local.set_port(match state.lease {
            Some(lease) if lease.covers(local.ip()) => lease.address.port(),
            Some(_) => return Err(Error::Invalid("the id is bound in another address family")),
            None => state.bind(network, local)?.address.port(),
        });
        (flow.local, flow.local_port) = (Some(local.ip()), local.port());
        state.endpoints =
            Endpoints { local: Some(local), remote: Some(flow.remote) }.spelt_like(destination);
        state.stage = Stage::Resolving(Resolution::start(network, flow, timeout, observer));
        Ok(())
    }

    /// Reports at once: in iWARP the route came with the address.
    pub fn resolve_route(&self) -> Result<()> {
        let state = self.lock()?;
        state.resolved()?.observer.notify(CmEvent::RouteResolved);
        Ok(())
    }

    /// Opens the connection for the queue pair numbered `qp`.
    pub fn connect(&self, qp: QpNumber, parameters: &Parameters) -> Result<()> {
        let network = self.0.device.network()?;
        let mut state = self.lock()?;
        let resolution = state.resolved()?;
        let port = state.lease.ok_or(Error::Invalid("the id is not bound"))?.port;
        // The type of service may have been set since, and may change the route.
        let flow = Flow { tos: state.tos, ..resolution.flow };
        let observer = Arc::clone(&resolution.observer);
        let link = self
            .0
            .device
            .qp(qp)?
            .connect(|queues| network.connect(flow, port, parameters, queues, observer))?;
        state.leave_stage();
        state.stage = Stage::Linked(link);
        drop(state);
        self.read_answers();
        Ok(())
    }

    /// Accepts this id's request for the queue pair numbered `qp`.
    pub fn accept(&self, qp: QpNumber, parameters: &Parameters) -> Result<()> {
        let link = self.link()?;
        let accept = |queues| link.accept(queues, parameters).map(|()| Arc::clone(&link));
        self.0.device.qp(qp)?.connect(accept).map(|_| self.read_answers())
    }

    /// Rejects this id's request.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.link()?.reject(private_data)
    }

    /// Flushes the queue pair and closes the connection. Doing so again is harmless.
    pub fn disconnect(&self) -> Result<()> {
        self.link()?.disconnect();
        self.read_answers();
        Ok(())
    }

    /// A program that opens or closes thousands of connections in a row may keep the background
    /// thread from its core for longer than the ring can hold the answers.
    fn read_answers(&self) {
        self.0.device.started_network().inspect(|network| network.read_waiting_frames());
    }

    fn link(&self) -> Result<Arc<Link>> {
        match &self.lock()?.stage {
            Stage::Linked(link) => Ok(Arc::clone(link)),
            _ => Err(Error::Invalid("the id has no connection")),
        }
    }

    /// Notes that the application has read this id's request. It may offer the listener's next.
    pub fn fetched(&self) {
        let listener = self.lock().ok().and_then(|mut state| state.unread_at.take());
        listener.inspect(|listener| listener.read_one());
    }

    /// Ends the id, with its connection or listener. An undecided request is rejected.
    pub fn destroy(&self) {
        self.fetched();
        let Ok(mut state) = self.lock() else { return };
        state.leave_stage();
        state.stage = Stage::Destroyed;
        state.observer = None;
        if let Some((lease, network)) = state.lease.take().zip(self.0.device.started_network()) {
            network.control().unbind(lease, Instant::now());
        }
    }
}

impl State {
    fn bind(&mut self, network: &'static Network, address: SocketAddr) -> Result<Lease> {
        let lease = network.control().bind(canonical(address), self.options)?;
        self.lease = Some(lease);
        self.endpoints = Endpoints { local: Some(lease.address), remote: None }.spelt_like(address);
        Ok(lease)
    }

    fn idle_observer(&self) -> Result<Arc<dyn CmObserver>> {
        let observer = self.observer.clone().filter(|_| matches!(self.stage, Stage::Idle));
        observer.ok_or(Error::Invalid("the id is already in use"))
    }

    fn resolved(&self) -> Result<&Resolution> {
        match &self.stage {
            Stage::Resolving(resolution) if resolution.has_succeeded() => Ok(resolution),
            _ => Err(Error::Invalid("the id's address is not resolved")),
        }
    }

    fn leave_stage(&mut self) {
        match std::mem::take(&mut self.stage) {
            Stage::Listening(listener) => listener.close(),
            Stage::Resolving(resolution) => resolution.stop(),
            Stage::Linked(link) => link.disown(),
            Stage::Idle | Stage::Destroyed => {}
        }
    }
}

fn flow_between(source: Option<SocketAddr>, destination: SocketAddr, tos: u8) -> Flow {
    let source = source.map(canonical);
    let local = source.map(|source| source.ip()).filter(|ip| !ip.is_unspecified());
    let mut remote = loopback_for_wildcard(canonical(destination), local);
    // Either address may name the link.
    if let (Some(SocketAddr::V6(source)), SocketAddr::V6(remote)) = (source, &mut remote)
        && remote.scope_id() == 0
    {
        remote.set_scope_id(source.scope_id());
    }
    Flow { remote, local, local_port: source.map_or(0, |source| source.port()), tos }
}
