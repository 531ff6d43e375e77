//! One host: a session and its path cache, joined as a link and the control plane join them.

use std::net::SocketAddr;

use clock::Instant;
use control::Settings;
use fastrand::Rng;
use iwarp::{Offer, Revision};
use neigh::{Cache, Dst, Event, Flow, FlowId, Mac, Mtu, Path, Reason};
use tcp_offload::{
    Budget, Config, Connection, Secret, Segment, SeqNumber, State, Transmit, Tuple, reset_for,
};

use super::application::Application;
use super::first_hop::FirstHop;
use super::ledger::Rnic;
use super::scenario;
use crate::Parameters;
use crate::session::{End, Report, Session};

pub(super) struct Node {
    pub(super) setup: scenario::End,
    tuple: Tuple,
    pub(super) config: Config,
    secret: Secret,
    pub(super) cache: Cache<FirstHop>,
    flow: FlowId,
    dst: Dst,
    /// The host's routing says that nothing may go.
    broken: bool,
    pub(super) session: Option<Session>,
    /// Runs from the end of the handshake to the end of the stream.
    pub(super) application: Option<Application>,
    pub(super) ended: Option<End>,
    accept_at: Option<Instant>,
    /// When it gets round to the frames that have arrived.
    busy_until: Option<Instant>,
    rng: Rng,
}

impl Node {
    pub(super) fn new(setup: scenario::End, tuple: Tuple, mut rng: Rng, now: Instant) -> Self {
        let Tuple { local, remote } = tuple;
        let kernel = FirstHop::new(local.ip(), setup.mtu, setup.quality.loss, rng.fork(), now);
        let mut cache = Cache::new(kernel, now).unwrap();
        let flow = Flow { local: Some(local.ip()), local_port: local.port(), ..Flow::to(remote) };
        let flow = cache.track(flow, now);
        let dst = first_dst(&cache, flow, local);
        let config = Config {
            timeout: Settings::default().timeout,
            receive_window: setup.receive_window,
            budget: Budget::new(setup.budget),
            ..Config::default()
        };
        Self {
            setup,
            tuple,
            config,
            secret: Secret::new(rng.u128(..).to_le_bytes(), now),
            cache,
            flow,
            dst,
            broken: false,
            session: None,
            application: None,
            ended: None,
            accept_at: None,
            busy_until: None,
            rng,
        }
    }

    pub(super) fn connect(&mut self, revision: Revision, now: Instant) {
        let tcp = Connection::connect(self.tuple, &self.dst, &self.config, &self.secret, now);
        let (policy, depth) = (self.setup.policy, self.setup.read_depth.into());
        let private_data = vec![0xa5; self.setup.private_data];
        let offer = Offer { revision, policy, ird: depth, ord: depth, private_data };
        self.session = Some(Session::initiate(tcp, offer, now).unwrap());
    }

    pub(super) fn disconnect(&mut self, rnic: &mut Rnic, now: Instant) {
        if let Some(session) = &mut self.session
            && session.reject(&[], now).is_none()
        {
            session.end(End::Local, rnic, now);
        }
        self.busy_until = Some(now);
    }

    /// Takes in a segment, and gives the RST that the host sends if no connection wants it.
    pub(super) fn receive(
        &mut self,
        segment: &Segment,
        rnic: &mut Rnic,
        now: Instant,
    ) -> Option<Transmit> {
        assert_eq!(segment.tuple, self.tuple);
        match &mut self.session {
            None if segment.is_syn() => {
                let tcp = Connection::accept(segment, &self.dst, &self.config, &self.secret, now);
                self.session = Some(Session::respond(tcp, now));
            }
            Some(session) if !session.is_over() || session.tcp.state() == State::TimeWait => {
                session.handle_segment(segment, rnic, now);
            }
            _ => return reset_for(segment, self.dst.interface),
        }
        self.busy_until.get_or_insert(now + self.setup.reaction);
        None
    }

    /// A router says that the segment at `seq` is too big.
    pub(super) fn too_big(&mut self, seq: SeqNumber, mtu: Mtu, now: Instant) {
        if self.session.as_ref().is_some_and(|session| session.tcp.is_in_flight(seq)) {
            self.cache.too_big(self.flow, mtu, now);
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.session.as_ref().is_none_or(Session::is_over) && self.busy_until.is_none()
    }

    pub(super) fn next_action(&self, rnic: &Rnic) -> Option<Instant> {
        let deadlines = [
            self.busy_until,
            self.accept_at,
            self.session.as_ref().and_then(Session::poll_timeout),
            self.application.as_ref().and_then(|program| program.next_action(rnic)),
            self.cache.poll_timeout(),
            self.cache.kernel().next_notice(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Does all that is due, and gives the frames to send with their payloads.
    pub(super) fn act(&mut self, rnic: &mut Rnic, now: Instant) -> Vec<(Transmit, Vec<u8>)> {
        self.busy_until = None;
        self.follow_path(now);
        self.handle_reports(rnic, now);
        let Some(session) = &mut self.session else { return Vec::new() };
        if session.poll_timeout().is_some_and(|at| at <= now) {
            session.handle_timeout(rnic, now);
        }
        if let Some(program) = &mut self.application {
            program.act(session, rnic, &mut self.rng, now);
        }
        if self.rng.u8(..4) > 0 {
            session.tcp.ack_now();
        }
        let mut frames = Vec::new();
        while let Some(transmit) = session.poll_transmit(rnic, now) {
            let mut payload = Vec::new();
            session.payload(&transmit, rnic).for_each(|view| view.append_to(&mut payload));
            frames.push((transmit, payload));
            assert!(frames.len() < 10_000, "the session never stops sending");
        }
        if session.tcp.take_suspicion() {
            self.cache.suspect(self.flow, now);
        }
        self.handle_reports(rnic, now);
        frames
    }

    pub(super) fn may_send(&self) -> bool {
        !self.broken
    }

    fn follow_path(&mut self, now: Instant) {
        while let Some(notice) = self.cache.kernel_mut().poll_notice() {
            self.cache.notify(notice, now);
        }
        if self.cache.poll_timeout().is_some_and(|at| at <= now) {
            self.cache.process(now);
        }
        while let Some(event) = self.cache.poll_event() {
            let Event::Changed { path, .. } = event else { panic!("nothing calls for {event:?}") };
            self.broken = matches!(path, Path::Broken(reason) if reason != Reason::NoAnswer);
            if let Path::Ready(dst) = path {
                self.dst = dst;
                self.session.iter_mut().for_each(|session| session.tcp.set_dst(&dst, now));
            }
        }
    }

    fn handle_reports(&mut self, rnic: &mut Rnic, now: Instant) {
        let Some(session) = &mut self.session else { return };
        if self.accept_at.take_if(|at| *at <= now).is_some() {
            let ours = Parameters {
                private_data: vec![0x5a; self.setup.private_data],
                responder_resources: self.setup.read_depth,
                initiator_depth: self.setup.read_depth,
            };
            session.accept(self.setup.policy, &ours, now).transpose().unwrap();
            session.resume(rnic, now);
        }
        while let Some(report) = session.poll_report() {
            assert!(self.ended.is_none(), "{report:?} follows the end");
            match report {
                Report::Request(_) => self.accept_at = Some(now + self.setup.habits.posting),
                Report::Established(_) => {
                    self.application =
                        Some(Application::start(self.setup.habits, &mut self.rng, now));
                }
                Report::Ended(end) => (self.ended, self.application) = (Some(end), None),
            }
        }
    }
}

/// While the next hop has yet to answer, frames go to no MAC.
fn first_dst(cache: &Cache<FirstHop>, flow: FlowId, local: SocketAddr) -> Dst {
    match cache.path(flow) {
        Path::Ready(dst) => dst,
        Path::Resolving { interface, source, next_hop } => {
            let &neigh::Interface { mac: source_mac, mtu, .. } =
                cache.interface(interface).unwrap();
            let next_hop_mac = Mac::default();
            Dst { interface, source, next_hop, source_mac, next_hop_mac, mtu, local: false }
        }
        Path::Broken(reason) => panic!("{local} starts with no path: {reason}"),
    }
}
