//! A connection's life, from its SYN to the end of TIME-WAIT.

use std::fmt;
use std::sync::Arc;

use clock::Instant;
use control::Fallback;
use iwarp::{Agreement, Host, Offer, Policy, Revision, Stream};
use neigh::{Explanation, Metrics, Path};
use tcp_offload::{Segment, State, Transmit, Tuple};

use super::carrier::Carrier;
use super::cm::{CmEvent, Parameters};
use super::delayed_ack::DelayedAck;
use super::describe::mpa;
use super::dialing::{Dialing, Occasion};
use super::end::End;
use super::event::{Event, Rerouted};
use super::event_queue::EventQueue;
use super::frame_io;
use super::kernel_tcp::KernelTcp;
use super::output::Output;
use super::own_tcp::OwnTcp;
use super::path::Route;
use super::profile::Profile;
use super::session::{Decision, Report, Session};
use super::socket::{Readiness, StreamSocket};
use super::socket_io::{self, SocketAcks};
use super::stalls::Stalls;
use super::tcp::Tcp;
use crate::error::{Error, Result};
use crate::wire::Greeting;

/// How a new connection reaches its peer.
pub(crate) enum Way {
    Frames(Route),
    Socket(Arc<dyn StreamSocket>, Fallback),
}

enum Stage {
    /// We are connecting.
    Dialing(Box<Dialing>),
    /// The peer is connecting.
    Answering,
    Connected,
    Over,
}

impl Stage {
    #[inline]
    fn dialing(&self) -> Option<&Dialing> {
        if let Self::Dialing(dialing) = self { Some(dialing) } else { None }
    }

    #[inline]
    fn dialing_mut(&mut self) -> Option<&mut Dialing> {
        if let Self::Dialing(dialing) = self { Some(dialing) } else { None }
    }
}

/// After any call that changes it, repeat [`frame`](Self::frame) and
/// [`poll_transmit`](Self::poll_transmit), or on a kernel socket
/// [`write_socket`](Self::write_socket), until nothing is left. Then drain
/// [`poll_event`](Self::poll_event), and read [`poll_timeout`](Self::poll_timeout) again.
pub(crate) struct Connection {
    session: Session<Tcp>,
    stage: Stage,
    acks: DelayedAck,
    socket_acks: SocketAcks,
    /// The RST that ends a first attempt, which must leave before the second one's SYN.
    reset: Option<Box<Transmit>>,
    events: EventQueue<Event>,
}

impl Connection {
    /// Starts to connect.
    pub(crate) fn dial(
        profile: Arc<Profile>,
        tuple: Tuple,
        way: Way,
        ours: &Parameters,
        now: Instant,
    ) -> Result<Self> {
        let offer = Offer {
            revision: profile.revision,
            policy: profile.mpa,
            ird: ours.responder_resources.into(),
            ord: ours.initiator_depth.into(),
            private_data: ours.private_data.clone(),
        };
        // A request to the port mapper leaves as a frame, so a kernel socket cannot ask.
        let may_move = matches!(&way, Way::Frames(route) if !route.last_known().local);
        let dialing = Box::new(Dialing::new(profile, offer, may_move, now));
        let tcp = match way {
            Way::Frames(route) => dialing.own_tcp(tuple, route, now),
            Way::Socket(socket, reason) => Tcp::Kernel(KernelTcp::new(socket, tuple, reason)),
        };
        Ok(Self::new(dialing.attempt(tcp, None, now)?, Stage::Dialing(dialing)))
    }

    /// Answers a peer's SYN.
    pub(crate) fn answer(profile: &Profile, syn: &Segment, route: Route, now: Instant) -> Self {
        let tcp = Tcp::Own(OwnTcp::accept(profile, syn, route, now));
        Self::new(Session::respond(tcp, now), Stage::Answering)
    }

    /// Answers on a socket that the kernel has accepted.
    pub(crate) fn answer_on(
        socket: Arc<dyn StreamSocket>,
        reason: Fallback,
        tuple: Tuple,
        now: Instant,
    ) -> Self {
        let tcp = Tcp::Kernel(KernelTcp::accepted(socket, tuple, reason));
        Self::new(Session::respond(tcp, now), Stage::Answering)
    }

    fn new(session: Session<Tcp>, stage: Stage) -> Self {
        let (acks, socket_acks, events) = Default::default();
        Self { session, stage, acks, socket_acks, reset: None, events }
    }

    #[inline]
    fn own_tcp(&self) -> Option<&tcp_offload::Connection> {
        self.session.carrier.own().map(|own| &own.tcp)
    }

    #[inline]
    pub(crate) fn tcp(&self) -> &Tcp {
        &self.session.carrier
    }

    /// For the changes to TCP that cannot move the stage on.
    #[inline]
    pub(crate) fn tcp_mut(&mut self) -> &mut Tcp {
        &mut self.session.carrier
    }

    #[inline]
    pub(crate) fn output(&self) -> Output<'_> {
        Output { session: &self.session, acks: &self.acks, socket_acks: &self.socket_acks }
    }

    pub(crate) fn agreement(&self) -> Option<&Agreement> {
        self.session.agreement()
    }

    pub(crate) fn stalls(&self) -> Stalls {
        self.session.stalls
    }

    /// The stream that takes requests, while the connection is established.
    #[inline]
    pub(crate) fn stream(&mut self) -> Option<&mut Stream> {
        self.session.stream_mut()
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.stage, Stage::Connected)
    }

    /// Whether the program has heard, or is about to hear, that the connection has ended.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Whether TCP has nothing more to do but, at most, wait out TIME-WAIT.
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.session.is_over() && !self.stage.dialing().is_some_and(Dialing::holds_failure)
    }

    /// Whether it has been idle for long enough to free its buffers.
    pub(crate) fn is_trimmed(&self) -> bool {
        self.session.is_trimmed()
    }

    /// Whether a new connection may take the tuple: ours, or the peer's that `syn` opens.
    pub(crate) fn gives_way(&self, syn: Option<&Segment>) -> bool {
        let lingering = self.own_tcp().filter(|tcp| tcp.state() != State::Closed);
        self.is_over() && lingering.zip(syn).is_none_or(|(tcp, syn)| tcp.accepts_new_syn(syn))
    }

    /// Makes it a connection between queue pairs that are addressed by number, whose peer says
    /// `greeting`. That is a uwarp, so there is no port mapper or older revision to try.
    pub(crate) fn expect_greeting(&mut self, greeting: Greeting) {
        self.session.greeting = Some(greeting);
        if let Some(dialing) = self.stage.dialing_mut() {
            dialing.stay();
        }
    }

    pub(crate) fn accept(&mut self, policy: Policy, ours: &Parameters, now: Instant) -> Result<()> {
        let kernel = self.session.carrier.kernel();
        let large_fpdus =
            policy.large_fpdus && !kernel.is_some_and(KernelTcp::must_withhold_large_fpdus);
        let decision = self.session.accept(Policy { large_fpdus, ..policy }, ours, now);
        self.decided(decision, now)
    }

    pub(crate) fn reject(&mut self, private_data: &[u8], now: Instant) -> Result<()> {
        let decision = self.session.reject(private_data, now);
        self.decided(decision, now)
    }

    fn decided(&mut self, decision: Decision, now: Instant) -> Result<()> {
        match decision {
            Some(outcome) => outcome.map_err(|_| Error::Invalid("too much private data"))?,
            None if self.has_ended() => return Err(Error::os(libc::ECONNRESET)),
            None => return Err(Error::Invalid("the id has no request to decide")),
        }
        self.advance(now);
        Ok(())
    }

    /// Flushes the stream and starts to close. An undecided request is rejected.
    pub(crate) fn close(&mut self, host: &mut impl Host, now: Instant) {
        if self.session.reject(&[], now).is_none() {
            self.session.end(End::Local, host, now);
        }
        if self.stage.dialing().is_some_and(Dialing::holds_failure) {
            self.ended(End::Local);
        }
        self.advance(now);
    }

    /// Resets a connection that nobody has accepted, to make room for another.
    pub(crate) fn evict(&mut self, host: &mut impl Host, now: Instant) {
        if self.agreement().is_none() {
            self.session.abort(End::Local, host, now);
            self.advance(now);
        }
    }

    /// A router says that the peer is unreachable. An open connection outlasts that, since the path
    /// may be repaired, and a new one first gives any other gateways their trials.
    pub(crate) fn handle_unreachable(
        &mut self,
        has_other_gateways: bool,
        host: &mut impl Host,
        now: Instant,
    ) {
        let Some(tcp) = self.own_tcp().filter(|tcp| tcp.state() == State::SynSent) else { return };
        if !has_other_gateways {
            self.session.abort(End::Unreachable, host, now);
            self.advance(now);
        } else if !tcp.is_dst_tentative(now)
            && let Some(dialing) = self.stage.dialing_mut()
        {
            dialing.note_unreachable(now);
        }
    }

    /// Why the peer's port mapper should be asked where the listener is, if it should.
    #[inline]
    pub(crate) fn take_port_lookup(&mut self) -> Option<Occasion> {
        self.stage.dialing_mut()?.take_port_lookup()
    }

    /// Whether it would still follow the port mapper to another port.
    pub(crate) fn may_move(&self) -> bool {
        self.stage.dialing().is_some_and(Dialing::may_move)
    }

    /// Starts again at the port that the mapper has named.
    pub(crate) fn move_to(&mut self, tuple: Tuple, route: Route, now: Instant) {
        log::info!("{self}: the peer's port mapper names port {}", tuple.remote.port());
        let Some(dialing) = self.stage.dialing_mut() else { return };
        if let Ok(session) = dialing.attempt(dialing.own_tcp(tuple, route, now), None, now) {
            dialing.stay();
            self.redial(session, now);
        }
    }

    /// The mapper has no more to say, so a failure that waited for it stands.
    pub(crate) fn port_lookup_ended(&mut self, occasion: Occasion) {
        let dialing = self.stage.dialing_mut().filter(|_| occasion == Occasion::Failure);
        if let Some(failure) = dialing.and_then(Dialing::take_failure) {
            self.ended(failure);
        }
    }

    /// Terminates the stream for a fault of the host's, such as a completion queue that overran.
    pub(crate) fn fail(&mut self, host: &mut impl Host, now: Instant) {
        self.session.fail(host, now);
        self.advance(now);
    }

    /// Resets the connection as an injected fault, if it is established.
    pub(crate) fn inject_reset(&mut self, host: &mut impl Host, now: Instant) {
        if self.is_connected() {
            self.session.abort(End::Injected, host, now);
            self.advance(now);
        }
    }

    /// Resets the connection after a panic, and flushes the stream if that can still be done.
    pub(crate) fn abandon(&mut self, host: &mut impl Host, now: Instant) {
        let flush = std::panic::AssertUnwindSafe(|| self.session.abort(End::Panicked, host, now));
        if std::panic::catch_unwind(flush).is_err() {
            self.session.discard();
        }
        while self.session.poll_report().is_some() {}
        self.ended(End::Panicked);
    }

    /// Goes on reading, after a receive was posted or a request accepted.
    pub(crate) fn resume(&mut self, host: &mut impl Host, now: Instant) {
        self.session.resume(host, now);
        self.advance(now);
    }

    /// Copies the bytes that it is sending straight from registered memory.
    pub(crate) fn copy_out(&mut self, host: &impl Host) {
        self.session.copy_out(host);
    }

    #[inline]
    pub(crate) fn handle_segment(&mut self, segment: &Segment, host: &mut impl Host, now: Instant) {
        frame_io::handle_segment(&mut self.session, &mut self.acks, segment, host, now);
        self.advance(now);
    }

    /// Takes in what has become possible on its kernel socket.
    pub(crate) fn handle_ready(&mut self, ready: Readiness, host: &mut impl Host, now: Instant) {
        socket_io::handle_ready(&mut self.session, self.stage.dialing_mut(), ready, host, now);
        self.advance(now);
    }

    /// Reads its kernel socket on the chance that it has bytes, and says whether it had.
    pub(crate) fn poll_socket(
        &mut self,
        buffer: &mut [u8],
        host: &mut impl Host,
        now: Instant,
    ) -> bool {
        let before = self.session.carrier.received();
        if let Some(kernel) = self.session.carrier.kernel_mut() {
            kernel.expect_input();
        }
        if self.tcp().wants_input() {
            self.read_socket(buffer, host, now);
        }
        self.session.carrier.received() > before
    }

    /// Reads its kernel socket once, by way of `buffer`.
    pub(crate) fn read_socket(&mut self, buffer: &mut [u8], host: &mut impl Host, now: Instant) {
        self.socket_acks.read(&mut self.session, &mut self.acks, buffer, host, now);
        self.advance(now);
    }

    /// Writes a batch to its kernel socket, and says whether it could write more.
    pub(crate) fn write_socket(&mut self, host: &mut impl Host, now: Instant) -> bool {
        let more = self.socket_acks.write(&mut self.session, &mut self.acks, host, now);
        self.advance(now);
        more
    }

    pub(crate) fn path_changed(
        &mut self,
        path: Path,
        metrics: Metrics,
        cause: Explanation,
        now: Instant,
    ) -> Rerouted {
        log::info!("{self}: {cause}: {path}");
        let Some(own) = self.session.carrier.own_mut() else { return Rerouted::Nowhere };
        if !own.path_changed(path, metrics, cause, now) {
            return Rerouted::Nowhere;
        }
        if frame_io::is_idle(&own.tcp, &self.acks, now) { Rerouted::Idle } else { Rerouted::Busy }
    }

    #[inline]
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let tcp = match &self.session.carrier {
            Tcp::Own(own) => own.poll_timeout(self.awaits_ack()),
            Tcp::Kernel(kernel) => kernel.checks.poll_timeout(),
        };
        let dialing = self.stage.dialing().and_then(Dialing::poll_timeout);
        tcp.into_iter().chain(dialing).chain(self.session.poll_timeout()).min()
    }

    pub(crate) fn handle_timeout(&mut self, host: &mut impl Host, now: Instant) {
        let awaits_ack = self.awaits_ack();
        let has_requests = self.session.stream().is_some_and(|it| it.outstanding() > 0);
        match &mut self.session.carrier {
            Tcp::Own(own) => own.handle_timeout(awaits_ack, now),
            Tcp::Kernel(kernel) => {
                if kernel.handle_timeout(has_requests, now)
                    && let Some(stream) = self.session.stream_mut()
                {
                    stream.probe();
                }
            }
        }
        if let Some(dialing) = self.stage.dialing_mut() {
            dialing.handle_timeout(now);
            if dialing.take_unreachable(now) && self.tcp().state() == State::SynSent {
                self.session.abort(End::Unreachable, host, now);
            }
        }
        self.session.handle_timeout(host, now);
        self.advance(now);
    }

    #[inline]
    fn awaits_ack(&self) -> bool {
        self.session.stream().is_some_and(Stream::awaits_ack)
    }

    /// Turns as many requests and responses into FPDUs as the next frame holds.
    #[inline]
    pub(crate) fn frame(&mut self, host: &mut impl Host, now: Instant) {
        self.session.frame(host, now);
        self.advance(now);
    }

    /// The next frame to send, of what has been [framed](Self::frame).
    #[inline]
    pub(crate) fn poll_transmit(&mut self, now: Instant) -> Option<Transmit> {
        match self.reset.take() {
            Some(reset) => Some(*reset),
            None => frame_io::poll_transmit(&mut self.session, &self.acks, now),
        }
    }

    /// The port has taken the frame that [`poll_transmit`](Self::poll_transmit) gave.
    #[inline]
    pub(crate) fn frame_sent(&mut self, transmit: &Transmit, now: Instant) {
        if let Some(round_trip) = self.own_tcp().map(tcp_offload::Connection::min_rtt) {
            self.acks.frame_sent(transmit.payload_len() > 0, round_trip, now);
        }
    }

    #[inline]
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    /// Moves the stage on. Each call that changes the session ends with this, so that no later call
    /// finds the two out of step.
    #[inline]
    fn advance(&mut self, now: Instant) {
        while let Some(report) = self.session.poll_report() {
            self.handle_report(report, now);
        }
    }

    #[cold]
    fn handle_report(&mut self, report: Report, now: Instant) {
        match (report, &mut self.stage) {
            (Report::Request(peer), _) => self.events.push(Event::Request(peer)),
            (Report::Established(peer), _) => {
                if let Some(terms) = self.agreement() {
                    log::info!("{self}: connected with MPA {}", mpa(terms));
                }
                match self.tcp().fallback() {
                    Some(reason) => log::info!("{self}: on a kernel socket, since {reason}"),
                    None => log::info!("{self}: on our own TCP"),
                }
                self.stage = Stage::Connected;
                self.events.push(Event::Established(peer));
            }
            (Report::Ended(End::NoReply(offer)), Stage::Dialing(dialing))
                if offer.revision == Revision::Two && self.session.greeting.is_none() =>
            {
                let tcp = match &self.session.carrier {
                    Tcp::Own(own) => Some(dialing.own_tcp(own.tcp.tuple(), own.route.clone(), now)),
                    Tcp::Kernel(kernel) => kernel.renewed().map(Tcp::Kernel),
                };
                let again = tcp.and_then(|tcp| dialing.attempt(tcp, Some(Revision::One), now).ok());
                log::info!("{self}: the peer closed on MPA revision 2, so trying revision 1");
                match again {
                    Some(session) => self.redial(session, now),
                    None => self.ended(End::NoReply(offer)),
                }
            }
            (Report::Ended(end), Stage::Dialing(dialing)) if dialing.may_be_wrong_port(&end) => {
                dialing.hold(end)
            }
            (Report::Ended(end), _) => self.ended(end),
        }
    }

    /// Makes another attempt, after a RST that frees the last one's tuple at both ends.
    fn redial(&mut self, session: Session<Tcp>, now: Instant) {
        let mut first = std::mem::replace(&mut self.session, session);
        first.discard();
        if let Tcp::Own(own) = &mut first.carrier {
            self.reset = own.poll_transmit(&first.send_buffer, false, now).map(Box::new);
        }
        if let Some(kernel) = self.session.carrier.kernel_mut() {
            kernel.redial();
        }
    }

    fn ended(&mut self, end: End) {
        let level = if end.is_orderly() { log::Level::Info } else { log::Level::Warn };
        log::log!(level, "{self}: {end}");
        let own_fault = end.is_own_fault();
        let (for_queue_pair, for_id) = match std::mem::replace(&mut self.stage, Stage::Over) {
            Stage::Connected => (end.qp_event(), Some(CmEvent::Disconnected.into())),
            Stage::Dialing(_) => (None, Some(end.connect_failure())),
            // The program learns of it when it tries to accept.
            Stage::Answering => (None, None),
            Stage::Over => return,
        };
        self.events.push(Event::Ended { for_queue_pair, for_id, own_fault });
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tuple { local, remote } = self.tcp().tuple();
        write!(out, "{local} <-> {remote}")
    }
}
