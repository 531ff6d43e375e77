//! The TCP ports that this process holds, each under a reservation in the kernel.
//!
//! A reservation outlives the ids bound to it while connections use the port, and for a moment
//! after, and this process may bind it again meanwhile.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clock::Instant;
use slab::Slab;
use smallvec::SmallVec;
use tcp_offload::port::GuardOptions;

use super::early::EarlySyns;
use super::kernel::{Kernel, PortId};
use crate::error::{Error, Result};
use crate::ids::ListenerId;

/// How long a port is kept after a connection on it entered TIME-WAIT.
pub(crate) const LINGER: Duration = Duration::from_secs(1);
/// The filter admits picked ports this many at a time, since each change of it is slow.
const BLOCK: u16 = 32;

/// One CM id's hold on a port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub(crate) address: SocketAddr,
    pub(crate) port: PortId,
    scope: Scope,
    binding: usize,
}

impl Lease {
    /// Whether the port is ours at this address.
    pub(crate) fn covers(&self, address: IpAddr) -> bool {
        self.scope.covers(address)
    }
}

/// The addresses that a bind takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Scope {
    address: IpAddr,
    v6_only: bool,
}

/// Whether a bind named its port, or left that to us.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Named,
    Automatic,
}

struct Binding {
    scope: Scope,
    shared: bool,
    listener: Option<ListenerId>,
}

struct Port {
    number: u16,
    scope: Scope,
    bindings: Slab<Binding>,
    connections: usize,
    keep_until: Option<Instant>,
    /// A listener has closed here and may come back.
    has_listened: bool,
    /// A listener may start here at any moment, and a peer may know the port before that.
    expects_listener: bool,
    early: Option<Box<EarlySyns>>,
    /// We picked it, so it may go to the next id that wants any port.
    automatic: bool,
    /// Its key in `admitted`.
    block: (u16, u16),
}

/// What a segment that matches no connection has reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reached {
    Listener(ListenerId, PortId),
    /// A port of ours on which nobody listens.
    Closed(PortId),
    /// A port of ours that expects a listener, or whose listener has closed while the sender is
    /// still connected.
    AbsentListener(PortId),
    NotOurs,
}

pub(super) struct Ports {
    held: Slab<Port>,
    by_number: BTreeMap<u16, SmallVec<[PortId; 2]>>,
    /// How many connections each port has with each host.
    peers: HashMap<(PortId, IpAddr), usize>,
    /// Unused automatic ports. Entries may be stale, and are checked when taken.
    spare: HashMap<IpAddr, VecDeque<PortId>>,
    /// Ports to look at again, in the order of the deadlines.
    lingering: VecDeque<(Instant, PortId)>,
    /// The port that we picked last. We go in sequence, since the kernel's search slows with
    /// thousands of listeners and a run of ports is one range to the frame filter.
    cursor: u16,
    /// What the frame filter must let through, and how many ports need each range.
    admitted: BTreeMap<(u16, u16), usize>,
    /// `admitted` differs from what the filter was last given.
    changed: bool,
}

impl Scope {
    fn new(address: SocketAddr, options: GuardOptions) -> Self {
        Self { address: address.ip(), v6_only: options.v6_only }
    }

    fn covers(self, other: IpAddr) -> bool {
        let family = self.address.is_ipv4() == other.is_ipv4();
        let dual = self.address.is_ipv6() && !self.v6_only;
        self.address == other || self.address.is_unspecified() && (family || dual)
    }

    fn contains(self, other: Self) -> bool {
        let dual = other.address.is_ipv6() && other.address.is_unspecified() && !other.v6_only;
        self.covers(other.address) && !(dual && self.v6_only)
    }

    fn overlaps(self, other: Self) -> bool {
        self.covers(other.address) || other.covers(self.address)
    }
}

impl Port {
    fn is_unused(&self) -> bool {
        self.bindings.is_empty() && self.connections == 0
    }

    fn admits(&self, scope: Scope, shared: bool) -> bool {
        let shares = |other: &Binding| shared && other.shared && other.listener.is_none();
        self.scope.contains(scope)
            && self.bindings.iter().all(|(_, other)| !other.scope.overlaps(scope) || shares(other))
    }
}

impl Ports {
    pub(super) fn new(random: u16) -> Self {
        Self {
            held: Slab::new(),
            by_number: BTreeMap::new(),
            peers: HashMap::new(),
            spare: HashMap::new(),
            lingering: VecDeque::new(),
            cursor: random,
            admitted: BTreeMap::new(),
            changed: false,
        }
    }

    /// Takes `address`, or any port at that address if its port is 0.
    pub(super) fn bind(
        &mut self,
        kernel: &mut dyn Kernel,
        mut address: SocketAddr,
        options: GuardOptions,
        now: Instant,
    ) -> Result<Lease> {
        let scope = Scope::new(address, options);
        let id = match address.port() {
            0 => self.pick(kernel, address, options)?,
            _ => self.take(kernel, address, options)?,
        };
        let port = &mut self.held[id.0];
        address.set_port(port.number);
        let binding = Binding { scope, shared: options.reuse_address, listener: None };
        let lease = Lease { address, port: id, scope, binding: port.bindings.insert(binding) };
        self.update_filter(kernel).inspect_err(|_| self.unbind(kernel, lease, now))?;
        Ok(lease)
    }

    fn take(
        &mut self,
        kernel: &mut dyn Kernel,
        address: SocketAddr,
        options: GuardOptions,
    ) -> Result<PortId> {
        let scope = Scope::new(address, options);
        let ours = self.by_number.get(&address.port()).cloned().unwrap_or_default();
        if let Some(&id) =
            ours.iter().find(|id| self.held[id.0].admits(scope, options.reuse_address))
        {
            self.held[id.0].automatic = false;
            return Ok(id);
        }
        for id in ours {
            if self.held[id.0].is_unused() && self.held[id.0].scope.overlaps(scope) {
                self.remove(kernel, id);
            }
        }
        match self.reserve(kernel, address, options, Choice::Named) {
            // A kernel socket's connection lingers for a minute, where our own would be gone.
            Err(error)
                if error.errno() == libc::EADDRINUSE
                    && kernel.sockets().is_some_and(|sockets| sockets.are_in_use()) =>
            {
                let options = GuardOptions { reuse_address: true, ..options };
                self.reserve(kernel, address, options, Choice::Named)
            }
            outcome => outcome,
        }
    }

    fn pick(
        &mut self,
        kernel: &mut dyn Kernel,
        mut address: SocketAddr,
        options: GuardOptions,
    ) -> Result<PortId> {
        let (scope, allowed) = (Scope::new(address, options), kernel.ephemeral_ports());
        while let Some(id) = self.spare.get_mut(&scope.address).and_then(VecDeque::pop_front) {
            let fits = |port: &Port| port.automatic && port.is_unused() && port.scope == scope;
            if self.held.get(id.0).is_some_and(|port| fits(port) && allowed.contains(port.number)) {
                return Ok(id);
            }
        }
        // Without REUSEADDR the kernel also tells us of its own connections from the port.
        let options = GuardOptions { reuse_address: false, ..options };
        for number in allowed.after(self.cursor) {
            self.cursor = number;
            address.set_port(number);
            match self.reserve(kernel, address, options, Choice::Automatic) {
                Err(error) if error.errno() == libc::EADDRINUSE => {}
                outcome => return outcome,
            }
        }
        Err(Error::os(libc::EADDRNOTAVAIL))
    }

    fn reserve(
        &mut self,
        kernel: &mut dyn Kernel,
        address: SocketAddr,
        options: GuardOptions,
        choice: Choice,
    ) -> Result<PortId> {
        let automatic = choice == Choice::Automatic;
        let spread = if automatic { BLOCK - 1 } else { 0 };
        let block = (address.port() & !spread, address.port() | spread);
        kernel.reserve(PortId(self.held.vacant_key()), address, options)?;
        let id = PortId(self.held.insert(Port {
            number: address.port(),
            scope: Scope::new(address, options),
            bindings: Slab::with_capacity(1),
            connections: 0,
            keep_until: None,
            has_listened: false,
            expects_listener: false,
            early: None,
            automatic,
            block,
        }));
        self.by_number.entry(address.port()).or_default().push(id);
        let users = self.admitted.entry(block).or_default();
        *users += 1;
        self.changed |= *users == 1;
        Ok(id)
    }

    /// Fails if another id shares the lease's address, since neither may then listen.
    pub(super) fn check_unshared(&self, lease: &Lease) -> Result<()> {
        let bindings = &self.held[lease.port.0].bindings;
        let Lease { scope, binding, .. } = *lease;
        if bindings.iter().any(|(key, other)| key != binding && other.scope.overlaps(scope)) {
            return Err(Error::os(libc::EADDRINUSE));
        }
        Ok(())
    }

    pub(super) fn listen(&mut self, lease: &Lease, listener: ListenerId) {
        self.held[lease.port.0].bindings[lease.binding].listener = Some(listener);
    }

    pub(super) fn unbind(&mut self, kernel: &mut dyn Kernel, lease: Lease, now: Instant) {
        let port = &mut self.held[lease.port.0];
        port.has_listened |= port.bindings.remove(lease.binding).listener.is_some();
        self.release_if_unused(kernel, lease.port, now);
    }

    pub(super) fn expect_listener(&mut self, id: PortId) {
        self.held[id.0].expects_listener = true;
    }

    pub(super) fn holds(&self, number: u16) -> bool {
        self.by_number.contains_key(&number)
    }

    pub(super) fn early_syns(&mut self, id: PortId) -> &mut EarlySyns {
        self.held[id.0].early.get_or_insert_default()
    }

    pub(super) fn add_connection(&mut self, id: PortId, peer: IpAddr) {
        *self.peers.entry((id, peer)).or_default() += 1;
        self.held[id.0].connections += 1;
    }

    pub(super) fn remove_connection(
        &mut self,
        kernel: &mut dyn Kernel,
        id: PortId,
        peer: IpAddr,
        time_wait: bool,
        now: Instant,
    ) {
        if let Entry::Occupied(mut count) = self.peers.entry((id, peer)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        let port = &mut self.held[id.0];
        port.connections -= 1;
        if time_wait {
            port.keep_until = Some(now + LINGER);
            self.lingering.push_back((now + LINGER, id));
        }
        self.release_if_unused(kernel, id, now);
    }

    fn release_if_unused(&mut self, kernel: &mut dyn Kernel, id: PortId, now: Instant) {
        let port = &self.held[id.0];
        if !port.is_unused() {
            return;
        }
        if port.keep_until.is_none_or(|until| until <= now) {
            self.remove(kernel, id);
            // A filter that stays too wide costs only time.
            let _ = self.update_filter(kernel);
        } else if port.automatic {
            self.spare.entry(port.scope.address).or_default().push_back(id);
        }
    }

    fn remove(&mut self, kernel: &mut dyn Kernel, id: PortId) {
        kernel.release(id);
        let port = self.held.remove(id.0);
        let same_number = self.by_number.entry(port.number).or_default();
        same_number.retain(|other| *other != id);
        if same_number.is_empty() {
            self.by_number.remove(&port.number);
        }
        let users = self.admitted.entry(port.block).or_insert(1);
        *users -= 1;
        if *users == 0 {
            self.admitted.remove(&port.block);
            self.changed = true;
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.lingering.front().map(|(at, _)| *at)
    }

    pub(super) fn expire(&mut self, kernel: &mut dyn Kernel, now: Instant) {
        while let Some((_, id)) = self.lingering.pop_front_if(|(at, _)| *at <= now) {
            let over = |port: &Port| port.is_unused() && port.keep_until <= Some(now);
            if self.held.get(id.0).is_some_and(over) {
                self.remove(kernel, id);
            }
        }
        if self.lingering.is_empty() {
            self.spare.clear();
        }
        // A filter that stays too wide costs only time.
        let _ = self.update_filter(kernel);
    }

    pub(super) fn reached(&self, local: SocketAddr, peer: IpAddr) -> Reached {
        let ids = self.by_number.get(&local.port()).into_iter().flatten();
        let mut ports = ids.map(|id| (*id, &self.held[id.0]));
        let Some((id, port)) = ports.find(|(_, port)| port.scope.covers(local.ip())) else {
            return Reached::NotOurs;
        };
        let covering = port.bindings.iter().filter(|(_, binding)| binding.scope.covers(local.ip()));
        match covering.filter_map(|(_, binding)| binding.listener).next() {
            Some(listener) => Reached::Listener(listener, id),
            None if port.expects_listener
                || port.has_listened && self.peers.contains_key(&(id, peer)) =>
            {
                Reached::AbsentListener(id)
            }
            None => Reached::Closed(id),
        }
    }

    /// Lets through the frames for our ports, and for some near them.
    pub(super) fn set_filter(&self, kernel: &mut dyn Kernel) -> io::Result<()> {
        let mut numbers = self.admitted.keys().flat_map(|&(first, last)| first..=last);
        let set = kernel.set_filter(&mut numbers);
        set.inspect_err(|error| log::error!("cannot set the frame filter: {error}"))
    }

    fn update_filter(&mut self, kernel: &mut dyn Kernel) -> io::Result<()> {
        if std::mem::take(&mut self.changed) { self.set_filter(kernel) } else { Ok(()) }
    }
}
