//! The program at one end, as the connection manager sees it: it connects or listens, lives through
//! the scenario's false starts, and destroys all that it has made.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;

use super::mailbox::{Id, Letter};
use super::scenario::{End, Fate, Scenario};
use super::traffic::{Ledgers, Pair, Traffic};
use crate::runtime::Network;
use crate::runtime::inspect::Inspector;
use crate::{CmEvent, CmOption, Device, Parameters, Pd, QpState};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest time for which the responder has no listener. A SYN waits for longer than that.
const LISTENER_GAP: Duration = Duration::from_millis(300);
/// An id that is to be abandoned goes after this long, if too few frames have come.
const ABANDON_TIMEOUT: Duration = Duration::from_millis(400);
const REJECTION: &[u8] = b"not this one";
/// Each byte of the private data of the real connection's request, and of its reply.
const HELLO: [u8; 2] = [0xa5, 0x5a];

/// How the real connection ended at one end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The program disconnected while its queue pair still worked.
    Local,
    Event(CmEvent),
    /// No request came, or it was gone when the program accepted it.
    NeverConnected,
}

/// A connection that carries nothing.
struct FalseStart {
    id: Id,
    pair: Pair,
    fate: Fate,
}

pub(super) struct Program {
    device: Device,
    network: Arc<Network>,
    pd: Pd,
    is_initiator: bool,
    server: SocketAddr,
    setup: End,
    posts_early: bool,
    /// The false starts that are left, the next one last.
    fates: Vec<Fate>,
    false_starts: Vec<FalseStart>,
    listener: Option<Id>,
    /// When it next connects, or listens.
    open_at: Option<Instant>,
    /// When it abandons its false start, and how many more frames would bring that about sooner.
    abandon: Option<(Instant, u64)>,
    id: Option<Id>,
    accept_at: Option<Instant>,
    pub(super) traffic: Traffic,
    pub(super) established: bool,
    pub(super) ending: Option<Ending>,
    /// It is to disconnect at its next action.
    told_to_disconnect: bool,
    rng: Rng,
}

impl Program {
    pub(super) fn new(
        (device, network): (Device, Arc<Network>),
        (scenario, side): (&Scenario, usize),
        server: SocketAddr,
        ledgers: Ledgers,
        rng: Rng,
        now: Instant,
    ) -> Self {
        let (pd, is_initiator) = (Pd::new(&device), side == 0);
        let setup = End { requests: Vec::new(), ..scenario.ends[side].clone() };
        Self {
            traffic: Traffic::new(&device, &pd, setup.habits, ledgers),
            device,
            network,
            pd,
            is_initiator,
            server,
            setup,
            posts_early: scenario.posts_early && is_initiator,
            fates: scenario.false_starts.iter().rev().copied().filter(|_| is_initiator).collect(),
            false_starts: Vec::new(),
            listener: None,
            open_at: Some(now),
            abandon: None,
            id: None,
            accept_at: None,
            established: false,
            ending: None,
            told_to_disconnect: false,
            rng,
        }
    }

    /// Whether it has destroyed all that it made.
    pub(super) fn is_over(&self) -> bool {
        self.ending.is_some() && self.false_starts.is_empty()
    }

    /// The id of the real connection, once there is one.
    pub(super) fn id(&self) -> Option<&crate::CmId> {
        self.id.as_ref().map(|it| &it.id)
    }

    /// Asks it to end the real connection, and says whether there is one.
    pub(super) fn disconnect(&mut self) -> bool {
        self.told_to_disconnect = self.id.is_some();
        self.told_to_disconnect
    }

    /// Tells a responder that has no connection that none will come.
    pub(super) fn give_up(&mut self, now: Instant) {
        if self.id.is_none() && self.ending.is_none() {
            self.finish(Ending::NeverConnected, now);
        }
    }

    /// A frame has reached this end's port.
    pub(super) fn frame_arrived(&mut self, now: Instant) {
        if let Some((at, frames)) = self.abandon.as_mut().filter(|(_, frames)| *frames > 0) {
            *frames -= 1;
            if *frames == 0 {
                *at = now + self.setup.reaction + Duration::from_micros(1);
            }
        }
    }

    fn is_about_to_abandon(&self) -> bool {
        self.abandon.is_some_and(|(_, frames)| frames == 0)
    }

    /// Whether it would act at the next chance to overtake the background thread.
    pub(super) fn is_eager(&self) -> bool {
        self.has_news() || self.is_about_to_abandon()
    }

    pub(super) fn has_news(&self) -> bool {
        let ids = self.false_starts.iter().map(|it| &it.id).chain(&self.listener).chain(&self.id);
        self.told_to_disconnect
            || ids.into_iter().any(|it| it.mailbox.has_mail())
            || self.ending.is_none() && self.traffic.has_news()
    }

    /// When it next does something of its own accord.
    pub(super) fn next_action(&self) -> Option<Instant> {
        let abandon = self.abandon.map(|(at, _)| at);
        [self.open_at, abandon, self.accept_at, self.traffic.next_action()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn act(&mut self, now: Instant) {
        if self.is_about_to_abandon() || self.abandon.is_some_and(|(at, _)| at <= now) {
            self.end_false_start(0, now);
        }
        let can_listen = Inspector(&self.network).receiver_is_unlocked();
        if self.open_at.take_if(|at| *at <= now && can_listen).is_some() {
            if self.is_initiator { self.resolve(now) } else { self.listen() }
        }
        while let Some(Letter::Request(id, peer)) =
            self.listener.as_ref().and_then(|it| it.mailbox.take())
        {
            self.handle_request(id, &peer, now);
        }
        while let Some(index) = self.false_starts.iter().position(|it| it.id.mailbox.has_mail()) {
            self.follow_false_start(index, now);
        }
        if std::mem::take(&mut self.told_to_disconnect) && self.id.is_some() {
            self.finish(Ending::Local, now);
        }
        if self.accept_at.take_if(|at| *at <= now).is_some() {
            let accepted =
                self.id().map(|id| id.accept(self.traffic.pair.qp.number(), &self.hello()));
            if let Some(Err(error)) = accepted {
                assert_eq!(error.errno(), libc::ECONNRESET);
                self.id.take().into_iter().for_each(Id::destroy);
            }
        }
        while let Some(Letter::Event(event)) = self.id.as_ref().and_then(|it| it.mailbox.take()) {
            self.handle_event(event, now);
        }
        self.traffic.act(&mut self.rng, now);
    }

    fn hello(&self) -> Parameters {
        Parameters {
            private_data: vec![HELLO[usize::from(!self.is_initiator)]; self.setup.private_data],
            responder_resources: self.setup.read_depth,
            initiator_depth: self.setup.read_depth,
        }
    }

    fn resolve(&mut self, now: Instant) {
        let id = Id::new(&self.device);
        if let Err(error) = id.id.resolve_address(None, self.server, RESOLVE_TIMEOUT) {
            assert_eq!(error.errno(), libc::ENETDOWN);
            self.open_at = Some(now + LISTENER_GAP);
            return id.destroy();
        }
        match self.fates.pop() {
            Some(fate) => self.add_false_start(id, fate),
            None => self.id = Some(id),
        }
    }

    fn add_false_start(&mut self, id: Id, fate: Fate) {
        let pair = Pair::new(&self.device, &self.pd, 1, 1);
        self.false_starts.push(FalseStart { id, pair, fate });
    }

    fn listen(&mut self) {
        let listener = Id::new(&self.device);
        listener.id.set_option(CmOption::ReuseAddress(true)).unwrap();
        listener.id.bind(self.server).and_then(|()| listener.id.listen(1)).unwrap();
        self.listener = Some(listener);
    }

    fn handle_request(&mut self, request: Id, peer: &Parameters, now: Instant) {
        request.id.fetched();
        match peer.private_data[..] {
            [0] => _ = request.id.reject(REJECTION),
            [1] => {}
            [2] => {
                _ = request.id.reject(REJECTION);
                self.listener.take().into_iter().for_each(Id::destroy);
                self.open_at = Some(now + LISTENER_GAP.mul_f32(self.rng.f32().powi(4)));
            }
            [3] => {
                self.add_false_start(request, Fate::Abandoned(0));
                let (index, nothing) = (self.false_starts.len() - 1, Parameters::default());
                let FalseStart { id, pair, .. } = &self.false_starts[index];
                if id.id.accept(pair.qp.number(), &nothing).is_err() {
                    self.end_false_start(index, now);
                }
                return;
            }
            _ if self.id.is_some() => {}
            ref hello => {
                assert!(hello.iter().all(|&byte| byte == HELLO[0]), "wrong private data");
                (self.id, self.accept_at) = (Some(request), Some(now + self.setup.habits.posting));
                return;
            }
        }
        request.destroy();
    }

    fn follow_false_start(&mut self, index: usize, now: Instant) {
        let FalseStart { id, pair, fate } = &self.false_starts[index];
        let Some(Letter::Event(event)) = id.mailbox.take() else {
            panic!("a request on a connection")
        };
        match (event, *fate) {
            (CmEvent::AddressResolved, _) => id.id.resolve_route().unwrap(),
            (CmEvent::RouteResolved, fate) => {
                let tag = match fate {
                    Fate::Rejected => 0,
                    Fate::Dropped => 1,
                    Fate::Relistened => 2,
                    Fate::Abandoned(frames) => {
                        self.abandon =
                            Some((now + ABANDON_TIMEOUT * u32::from(frames > 0), frames));
                        3
                    }
                };
                let ours = Parameters { private_data: vec![tag], ..Parameters::default() };
                if id.id.connect(pair.qp.number(), &ours).is_err() {
                    self.end_false_start(index, now);
                }
            }
            (CmEvent::Established(_), fate) => assert!(matches!(fate, Fate::Abandoned(_))),
            (CmEvent::Rejected { private_data, .. }, fate) => {
                let explained = matches!(fate, Fate::Rejected | Fate::Relistened);
                assert!(private_data.is_empty() || explained && private_data == REJECTION);
                self.end_false_start(index, now);
            }
            (event @ CmEvent::ConnectError { .. }, _) => panic!("a false start ends in {event:?}"),
            _ => self.end_false_start(index, now),
        }
    }

    fn end_false_start(&mut self, index: usize, now: Instant) {
        let FalseStart { id, pair, .. } = self.false_starts.remove(index);
        id.destroy();
        self.assert_not_dialing();
        pair.destroy();
        if self.is_initiator {
            (self.abandon, self.open_at) = (None, Some(now + self.setup.reaction));
        }
    }

    fn assert_not_dialing(&self) {
        let connections = Inspector(&self.network).status().connections;
        assert!(connections.iter().all(|it| it.tcp_state != "SYN-SENT"), "a destroyed id dials");
    }

    fn handle_event(&mut self, event: CmEvent, now: Instant) {
        let (id, qp) = (self.id().unwrap(), &self.traffic.pair.qp);
        match event {
            CmEvent::AddressResolved => id.resolve_route().unwrap(),
            CmEvent::RouteResolved => {
                let steps = [QpState::ReadyToReceive, QpState::ReadyToSend];
                steps.iter().filter(|_| self.posts_early).for_each(|&to| qp.set_state(to).unwrap());
                match id.connect(qp.number(), &self.hello()) {
                    Ok(()) if self.posts_early => self.traffic.start_posting(&mut self.rng, now),
                    Ok(()) => {}
                    Err(error) => {
                        // A socket fails at once too while its link is down.
                        assert!(
                            matches!(error.errno(), libc::ENETDOWN | libc::EHOSTUNREACH),
                            "{error}"
                        );
                        self.retry(now);
                    }
                }
            }
            CmEvent::Established(peer) => {
                assert!(
                    peer.private_data.iter().all(|&byte| byte == HELLO[1]),
                    "wrong private data"
                );
                self.established = true;
                self.traffic.start(&mut self.rng, now);
            }
            event => self.finish(Ending::Event(event), now),
        }
    }

    /// Starts again with a new id, and the queue pair as new.
    fn retry(&mut self, now: Instant) {
        self.id.take().into_iter().for_each(Id::destroy);
        let qp = &self.traffic.pair.qp;
        qp.set_state(QpState::Reset).and_then(|()| qp.set_state(QpState::Init)).unwrap();
        self.open_at = Some(now + LISTENER_GAP);
    }

    fn finish(&mut self, ending: Ending, now: Instant) {
        // Either of the two ends the connection.
        if self.rng.bool() {
            self.traffic.pair.qp.set_state(QpState::Error).unwrap();
        }
        self.id.take().into_iter().chain(self.listener.take()).for_each(Id::destroy);
        self.assert_not_dialing();
        self.traffic.finish(now);
        self.pd.destroy().unwrap_or_else(|_| assert!(!self.false_starts.is_empty()));
        (self.ending, self.open_at, self.accept_at) = (Some(ending), None, None);
    }
}
