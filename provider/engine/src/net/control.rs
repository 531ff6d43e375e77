//! The control plane: who holds which port, and who follows which path.

use std::io;
use std::net::{SocketAddr, SocketAddrV6};
use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;
use std::sync::{Arc, MutexGuard, Weak};
use std::time::Duration;

use clock::Instant;
use neigh::{Cause, Event, Flow, FlowId, Path, Reason, Tracker};
use tcp_offload::UnansweredSyns;
use tcp_offload::port::GuardOptions;

use super::link::Holdings;
use super::ports::{Lease, Ports};
use super::{Alarm, Network};
use crate::cm::Listener;
use crate::{Device, Error, Result, device};

/// How long path changes are passed on between two looks at the frames, which they cause.
const CHANGE_BATCH: Duration = Duration::from_micros(200);

/// Something that holds a dst. It is called with no lock held.
pub(crate) trait Follower: Send + Sync {
    fn path_changed(&self, path: Path, cause: Cause, now: Instant);
    /// The local address has left the host for good.
    fn source_gone(&self);
}

pub(crate) struct Control {
    pub(super) tracker: Tracker,
    pub(super) ports: Ports,
    pub(super) unanswered: UnansweredSyns,
    /// By [`FlowId::index`], since a change visits thousands in that order.
    followers: Vec<Option<Weak<dyn Follower>>>,
    sweep_is_set: bool,
}

/// The control plane, locked.
pub(crate) struct Locked {
    network: &'static Network,
    control: MutexGuard<'static, Control>,
}

/// Releases the ports that have lingered long enough.
pub(super) struct Sweeper(pub(super) &'static Device);

impl Control {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            tracker: Tracker::new()?,
            ports: Ports::new(u16::from_ne_bytes(device::random()?)),
            unanswered: UnansweredSyns::default(),
            followers: Vec::new(),
            sweep_is_set: false,
        })
    }

    /// The address that a flow would be sent from, with the flow's own port.
    pub(crate) fn source_for(&mut self, flow: &Flow) -> Result<SocketAddr> {
        let route = self.tracker.route(flow).map_err(|reason| refusal(flow.remote, reason))?;
        Ok(scoped(SocketAddr::new(route.source, flow.local_port), route.interface))
    }

    /// Starts to track a flow. Name its follower before letting go of the lock.
    pub(crate) fn track(&mut self, flow: Flow, now: Instant) -> (FlowId, Path) {
        let id = self.tracker.track(flow, now);
        (id, self.tracker.path(id))
    }

    pub(crate) fn follow(&mut self, flow: FlowId, follower: Weak<dyn Follower>) {
        self.followers.resize(self.followers.len().max(flow.index() + 1), None);
        self.followers[flow.index()] = Some(follower);
    }

    pub(crate) fn untrack(&mut self, flow: FlowId) {
        // A flow that was untracked before may have left its index to another.
        if self.tracker.path(flow) != Path::Broken(Reason::Untracked)
            && let Some(follower) = self.followers.get_mut(flow.index())
        {
            *follower = None;
        }
        self.tracker.untrack(flow);
    }

    fn follower(&self, flow: FlowId) -> Option<Arc<dyn Follower>> {
        self.followers.get(flow.index())?.as_ref()?.upgrade()
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = &Arc<Listener>> {
        self.ports.listeners()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.ports.descriptors().chain(self.tracker.descriptors())
    }
}

impl Locked {
    pub(crate) fn bind(&mut self, address: SocketAddr, options: GuardOptions) -> Result<Lease> {
        if !address.ip().is_unspecified() {
            self.tracker.serves(address).map_err(|reason| refusal(address, reason))?;
        }
        let lease = self.ports.bind(address, options).inspect_err(|error| {
            log::warn!("cannot bind {address}: {error}");
        })?;
        if self.ports.take_change() {
            self.set_filter().inspect_err(|_| self.ports.unbind(lease, Instant::now()))?;
        }
        Ok(lease)
    }

    pub(crate) fn unbind(&mut self, lease: Lease, now: Instant) {
        self.ports.unbind(lease, now);
        self.tidy();
    }

    pub(super) fn release(&mut self, holdings: Holdings, time_wait: bool, now: Instant) {
        self.untrack(holdings.flow);
        self.ports.remove_link(holdings.port, time_wait, now);
        self.tidy();
    }

    fn tidy(&mut self) {
        // A filter that stays too wide costs only time.
        if self.ports.take_change() {
            let _ = self.set_filter();
        }
        if let Some(at) = self.ports.next_expiry().filter(|_| !self.sweep_is_set) {
            self.sweep_is_set = true;
            self.network.set_timer(at, Arc::<Sweeper>::downgrade(&self.network.sweeper));
        }
    }

    fn set_filter(&self) -> io::Result<()> {
        let members: Vec<_> = self.tracker.members().collect();
        let set = self.network.sender.set_filter(self.ports.numbers(), &members);
        set.inspect_err(|error| log::error!("cannot set the frame filter: {error}"))
    }
}

impl Network {
    pub(crate) fn control(&'static self) -> Locked {
        Locked { network: self, control: self.control.lock() }
    }

    /// Reads what the kernel has announced, and tells the followers whose path it changes.
    pub(super) fn follow_paths(&'static self, now: Instant) {
        self.control().tracker.process(now);
        let mut batch_end = now + CHANGE_BATCH;
        loop {
            let mut control = self.control();
            let Some(event) = control.tracker.poll_event() else { return };
            let (Event::Changed { flow, .. } | Event::SourceGone(flow)) = event else {
                let _ = control.set_filter();
                continue;
            };
            let Some(follower) = control.follower(flow) else {
                continue;
            };
            drop(control);
            let now = Instant::now();
            match event {
                Event::Changed { path, cause, .. } => follower.path_changed(path, cause, now),
                _ => follower.source_gone(),
            }
            if now >= batch_end {
                self.progress();
                batch_end = Instant::now() + CHANGE_BATCH;
            }
        }
    }
}

impl Alarm for Sweeper {
    fn ring(&self, now: Instant) {
        let Some(network) = self.0.started_network() else { return };
        let mut control = network.control();
        control.sweep_is_set = false;
        control.ports.expire(now);
        control.tidy();
    }
}

impl Deref for Locked {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Control {
        &mut self.control
    }
}

pub(super) fn refusal(address: SocketAddr, reason: Reason) -> Error {
    log::warn!("cannot use {address}: {reason}");
    Error::os(reason.errno())
}

/// A link-local address with the interface that gives it meaning.
pub(super) fn scoped(address: SocketAddr, interface: neigh::IfIndex) -> SocketAddr {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => {
            SocketAddrV6::new(*v6.ip(), v6.port(), 0, interface.0).into()
        }
        other => other,
    }
}
