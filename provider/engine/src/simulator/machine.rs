//! What a simulated device runs on: a clock, a frame port and a kernel.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};

use clock::Instant;
use neigh::{
    Cache, Cause, Event, Explanation, Feedback, Flow, FlowId, IfIndex, Interface, Metrics, Mtu,
    Path, Reason, Route, Trial,
};
use tcp_offload::port::{EphemeralPorts, GuardOptions, Via};
use tcp_offload::{Checksum, Transmit};
use volatile::Volatile;

use super::first_hop::FirstHop;
use crate::endpoint::{DatagramSocket, Kernel, PortId};
use crate::runtime::Platform;
use crate::sync::Mutex;
use crate::transport::{Frame, FramePort, FrameReader, HeldFrame};

/// The most frames that can wait for a real device.
const RING_SLOTS: usize = 448;

thread_local! {
    /// What another thread does just before the running one locks a connection.
    static RIVAL: RefCell<Option<Rc<dyn Fn()>>> = const { RefCell::new(None) };
}

/// Runs `body`, and calls `rival` wherever another thread could overtake it.
pub(super) fn race(rival: impl Fn() + 'static, body: impl FnOnce()) {
    RIVAL.set(Some(Rc::new(rival)));
    body();
    RIVAL.take();
}

pub(super) struct Machine {
    state: Mutex<State>,
    cache: Mutex<Cache<FirstHop>>,
}

pub(super) struct State {
    pub(super) now: Instant,
    /// The background thread has been woken, and has not run since.
    pub(super) woken: bool,
    pub(super) arrived: VecDeque<Arrival>,
    /// The frames that were read since time last moved.
    read_in_step: usize,
    pub(super) sent: Vec<(Transmit, Vec<u8>)>,
    pub(super) reserved: HashMap<PortId, u16>,
    /// The port numbers whose frames reach the device.
    pub(super) filter: BTreeSet<u16>,
}

pub(super) struct Arrival {
    pub(super) bytes: Vec<u8>,
    pub(super) interface: IfIndex,
}

impl Machine {
    pub(super) fn new(first_hop: FirstHop, now: Instant) -> Arc<Self> {
        let (arrived, sent, reserved, filter) = Default::default();
        Arc::new(Self {
            state: Mutex::new(State {
                now,
                woken: false,
                arrived,
                read_in_step: 0,
                sent,
                reserved,
                filter,
            }),
            cache: Mutex::new(Cache::new(first_hop, now).unwrap()),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, Cache<FirstHop>> {
        self.cache.lock()
    }

    pub(super) fn set_time(&self, now: Instant) {
        self.state().now = now;
        self.state().read_in_step = 0;
        self.cache().kernel_mut().now = now;
    }

    /// When the kernel next has news of a path.
    pub(super) fn next_path_news(&self) -> Option<Instant> {
        let cache = self.cache();
        cache.poll_timeout().into_iter().chain(cache.kernel().next_notice()).min()
    }
}

impl Platform for Machine {
    fn now(&self) -> Instant {
        self.state().now
    }

    fn wake(&self) {
        self.state().woken = true;
    }

    fn yield_now(&self) {}

    fn is_background_thread(&self) -> bool {
        false
    }

    fn preempt(&self) {
        // The rival itself runs undisturbed.
        if let Some(rival) = RIVAL.take() {
            rival();
            RIVAL.set(Some(rival));
        }
    }

    fn check_timer(&self) {
        let State { ref arrived, read_in_step, .. } = *self.state();
        assert!(arrived.is_empty() || read_in_step >= RING_SLOTS, "a timer ignores unread ACKs");
    }
}

impl FramePort for Machine {
    fn has_frame(&self) -> bool {
        !self.state().arrived.is_empty()
    }

    fn send(&self, transmit: &Transmit, payload: &[Volatile<'_>], via: Via) -> io::Result<()> {
        let mut bytes = Vec::new();
        payload.iter().for_each(|piece| piece.append_to(&mut bytes));
        assert_eq!((bytes.len(), via), (transmit.payload_len(), Via::Link));
        let mut state = self.state();
        state.sent.push((transmit.clone(), bytes));
        assert!(state.sent.len() < 10_000, "the device never stops sending");
        Ok(())
    }

    /// The simulated network carries only TCP, so to its hosts every port mapper is silent.
    fn send_whole(&self, _: IfIndex, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

impl FrameReader for Arc<Machine> {
    fn read(&mut self, limit: usize, take: &mut dyn FnMut(Frame<'_>)) {
        std::iter::from_fn(|| self.hold_next()).take(limit).for_each(|held| take(held.get()));
    }

    fn hold_next(&mut self) -> Option<Box<dyn HeldFrame>> {
        let mut state = self.state();
        let frame = state.arrived.pop_front()?;
        state.read_in_step += 1;
        Some(Box::new(frame))
    }
}

impl HeldFrame for Arrival {
    /// The simulated NIC has checked its checksum.
    fn get(&self) -> Frame<'_> {
        Frame { bytes: &self.bytes, checksum: Checksum::Trusted, interface: self.interface }
    }
}

impl Kernel for Arc<Machine> {
    fn reserve(&mut self, port: PortId, address: SocketAddr, _: GuardOptions) -> io::Result<()> {
        let reserved = &mut self.state().reserved;
        if reserved.values().any(|&number| number == address.port()) {
            return Err(io::Error::from_raw_os_error(libc::EADDRINUSE));
        }
        assert_eq!(reserved.insert(port, address.port()), None);
        Ok(())
    }

    fn release(&mut self, port: PortId) {
        self.state().reserved.remove(&port).expect("a port was released twice");
    }

    fn open_datagram_socket(&mut self, _: u16) -> io::Result<Arc<dyn DatagramSocket>> {
        unreachable!("no simulated program sends datagrams")
    }

    fn ephemeral_ports(&mut self) -> EphemeralPorts {
        EphemeralPorts::default()
    }

    fn binds_v6_only(&self) -> bool {
        false
    }

    fn set_filter(&mut self, numbers: &mut dyn Iterator<Item = u16>) -> io::Result<()> {
        self.state().filter = numbers.collect();
        Ok(())
    }

    fn serves(&mut self, address: SocketAddr) -> Result<(), Reason> {
        self.cache().serves(address).map(drop)
    }

    fn interface(&self, index: IfIndex) -> Option<Interface> {
        self.cache().interface(index).cloned()
    }

    fn route(&mut self, flow: &Flow) -> Result<Route, Reason> {
        self.cache().route(flow)
    }

    fn track(&mut self, flow: Flow, now: Instant) -> (FlowId, Path) {
        let mut cache = self.cache();
        let id = cache.track(flow, now);
        (id, cache.path(id))
    }

    fn metrics(&self, flow: FlowId) -> Metrics {
        self.cache().metrics(flow)
    }

    fn untrack(&mut self, flow: FlowId) {
        self.cache().untrack(flow);
    }

    fn feedback(&mut self, flow: FlowId, feedback: Feedback, now: Instant) {
        self.cache().feedback(flow, feedback, now);
    }

    fn has_other_gateways(&mut self, flow: FlowId) -> bool {
        self.cache().has_other_gateways(flow)
    }

    fn too_big(&mut self, flow: FlowId, mtu: Mtu, now: Instant) {
        self.cache().too_big(flow, mtu, now);
    }

    fn redirect(&mut self, flow: FlowId, from: IpAddr, gateway: IpAddr, now: Instant) {
        self.cache().redirect(flow, from, gateway, now);
    }

    fn process(&mut self, now: Instant) {
        let mut cache = self.cache();
        while let Some(notice) = cache.kernel_mut().poll_notice() {
            cache.notify(notice, now);
        }
        cache.process(now);
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.cache().poll_event()
    }

    fn explain(&self, flow: FlowId, cause: Cause) -> Explanation {
        self.cache().explain(flow, cause)
    }

    fn poll_trial(&mut self) -> Option<Trial> {
        self.cache().poll_trial()
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }
}
