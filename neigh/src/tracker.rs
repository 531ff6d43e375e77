//! Joins the cache to the real kernel, behind one pollable descriptor.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use clock::Instant;

use crate::linux::{Inbox, Linux};
use crate::{
    Cache, Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu,
    Path, Reason, Route, Selector, Trial,
};

/// A [`Cache`] that follows the network namespace in which it was made.
///
/// It starts no thread. Call [`process`](Self::process) when its descriptor is readable, and then
/// drain [`poll_event`](Self::poll_event). The descriptor covers the timers too, so a thread that
/// sleeps on it is woken for work that another thread's call has left.
///
/// With `CAP_NET_RAW` it sends its own ARP and ND probes, and dropping it takes some milliseconds,
/// as closing any packet socket does. Without, it prompts the kernel to probe with an empty UDP
/// datagram; it is then no quicker than the kernel to find an unannounced MAC, and announces nothing.
pub struct Tracker {
    cache: Cache<Linux>,
    inbox: Inbox,
}

impl Tracker {
    /// Opens the sockets, all close-on-exec, and reads the host's interfaces.
    pub fn new() -> io::Result<Self> {
        let linux = Linux::open()?;
        // Subscribe first, so that nothing falls between the listing and the notices.
        let inbox = Inbox::open(&linux)?;
        Ok(Self { cache: Cache::new(linux, Instant::now())?, inbox })
    }

    /// Starts to follow a flow: see [`Cache::track`].
    pub fn track(&mut self, flow: Flow, now: Instant) -> FlowId {
        self.catch_up(now);
        self.with_cache(|cache| cache.track(flow, now))
    }

    /// Stops following a flow, and drops its pending events.
    pub fn untrack(&mut self, id: FlowId) {
        self.cache.untrack(id);
    }

    /// A flow's path, as of the last [`process`](Self::process). It makes no system call.
    pub fn path(&self, id: FlowId) -> Path {
        self.cache.path(id)
    }

    /// The metrics that go with a flow's path: see [`Cache::metrics`].
    pub fn metrics(&self, id: FlowId) -> Metrics {
        self.cache.metrics(id)
    }

    /// Asks for a flow's route and source address once. It tracks nothing and sends nothing.
    pub fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        self.catch_up(Instant::now());
        self.with_cache(|cache| cache.route(flow))
    }

    /// Says that a flow's frames may not be arriving: see [`Cache::suspect`].
    pub fn suspect(&mut self, id: FlowId, now: Instant) {
        self.with_cache(|cache| cache.suspect(id, now));
    }

    /// Takes in what a flow's transport knows: see [`Cache::feedback`].
    pub fn feedback(&mut self, id: FlowId, feedback: Feedback, now: Instant) {
        self.with_cache(|cache| cache.feedback(id, feedback, now));
    }

    /// Whether the tables offer a flow a gateway besides the kernel's choice.
    pub fn has_other_gateways(&mut self, id: FlowId) -> bool {
        self.cache.has_other_gateways(id)
    }

    /// Says in full why a flow's latest [`Event::Changed`] came, given that event's cause.
    pub fn explain(&self, id: FlowId, cause: Cause) -> Explanation {
        self.cache.explain(id, cause)
    }

    /// Has a flow's next hop checked often: see [`Cache::monitor`].
    pub fn monitor(&mut self, id: FlowId, now: Instant) {
        self.with_cache(|cache| cache.monitor(id, now));
    }

    /// Takes in an ICMP redirect: see [`Cache::redirect`].
    pub fn redirect(&mut self, id: FlowId, from: IpAddr, gateway: IpAddr, now: Instant) -> bool {
        self.with_cache(|cache| cache.redirect(id, from, gateway, now))
    }

    /// Takes in an ICMP report of a narrower path: see [`Cache::too_big`].
    pub fn too_big(&mut self, id: FlowId, mtu: Mtu, now: Instant) -> bool {
        self.with_cache(|cache| cache.too_big(id, mtu, now))
    }

    /// The interface that holds `address`: see [`Cache::serves`]. Pending notices are read first,
    /// so an address that was added a moment ago counts.
    pub fn serves(&mut self, address: SocketAddr) -> Result<Interface, Reason> {
        self.catch_up(Instant::now());
        self.with_cache(|cache| cache.serves(address).cloned())
    }

    /// An interface, by its number.
    pub fn interface(&self, index: IfIndex) -> Option<&Interface> {
        self.cache.interface(index)
    }

    /// All interfaces, in order of number.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.cache.interfaces()
    }

    /// The usable addresses of an interface.
    pub fn addresses_on(&self, index: IfIndex) -> impl Iterator<Item = IpAddr> {
        self.cache.addresses_on(index)
    }

    /// The VRF that an interface is, or is a member of. It asks the kernel.
    pub fn vrf(&mut self, index: IfIndex) -> Option<IfIndex> {
        self.cache.kernel_mut().vrf(index)
    }

    /// The TCP flows that IPsec policies cover, if the process may read those.
    pub fn ipsec_selectors(&mut self) -> Option<&[Selector]> {
        self.cache.kernel_mut().ipsec_selectors()
    }

    /// The members of bonds and bridges, whose frames a packet socket sees again on the master.
    pub fn members(&self) -> impl Iterator<Item = IfIndex> {
        self.cache.members()
    }

    /// Reads notices and does a bounded share of the work that is due.
    pub fn process(&mut self, now: Instant) {
        self.catch_up(now);
        self.cache.process(now);
        self.inbox.set_alarm(self.poll_timeout());
    }

    /// When [`process`](Self::process) is next needed, which is in the past while work remains.
    /// The descriptor becomes readable at that time.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.cache.poll_timeout().into_iter().chain(self.inbox.poll_timeout()).min()
    }

    /// The next event. Only [`process`](Self::process) makes them.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.cache.poll_event()
    }

    /// The next trial: see [`Cache::poll_trial`].
    pub fn poll_trial(&mut self) -> Option<Trial> {
        self.cache.poll_trial()
    }

    /// Every descriptor that the tracker holds, for a forked child to close. The set never changes.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let all = self.inbox.descriptors().chain(self.cache.kernel().descriptors());
        all.map(|fd| fd.as_raw_fd()).collect()
    }

    fn catch_up(&mut self, now: Instant) {
        self.inbox.deliver(&mut self.cache, now);
    }

    /// Makes a call that may leave work, and sees to it that a sleeper wakes for that.
    fn with_cache<T>(&mut self, call: impl FnOnce(&mut Cache<Linux>) -> T) -> T {
        let result = call(&mut self.cache);
        self.inbox.hasten_alarm(self.poll_timeout());
        result
    }
}

impl AsFd for Tracker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.as_fd()
    }
}
