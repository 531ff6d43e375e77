//! A connection's life on our own TCP, from its SYN to the end of TIME-WAIT.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use clock::{Instant, Nanos};
use iwarp::{Agreement, Host, Offer, Offset, Policy, Revision, Stream};
use neigh::{Explanation, Feedback, Metrics, Path, Trial};
use tcp_offload::port::Via;
use tcp_offload::{Segment, State, Transmit, Tuple};
use volatile::Volatile;

use super::cm::{CmEvent, Notification, Parameters};
use super::delayed_ack::{DelayedAck, needs_prompt_ack};
use super::dialing::{Dialing, Occasion};
use super::end::End;
use super::path::Route;
use super::profile::Profile;
use super::session::{Decision, Report, Session};
use super::tcp::OwnTcp;
use crate::error::{Error, Result};
use crate::queues;
use crate::wire::Greeting;

/// The ACK of data that is younger than this may have been lost on the old path.
const RECENT: Nanos = Nanos::millis(1000);

/// What a connection's owner must act on.
#[derive(Debug)]
pub(crate) enum Event {
    /// The peer asks to connect, and waits for `accept` or `reject`.
    Request(Parameters),
    Established(Parameters),
    /// The stream is flushed, or will never start. TCP may still be closing. Nothing follows.
    Ended {
        for_queue_pair: Option<queues::Event>,
        for_id: Option<Notification>,
        /// This end found the error.
        own_fault: bool,
    },
}

/// What a change of path asks of a connection's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rerouted {
    /// Nothing, since there is no dst.
    Nowhere,
    /// To transmit now, since frames may have been lost on the old path.
    Busy,
    /// To transmit soon, which only shows the peer the new path.
    Idle,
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

/// After any call that changes it, drain [`poll_transmit`](Self::poll_transmit) and
/// [`poll_event`](Self::poll_event), and then read [`poll_timeout`](Self::poll_timeout) again.
pub(crate) struct Connection {
    session: Session<OwnTcp>,
    stage: Stage,
    route: Route,
    acks: DelayedAck,
    /// The RST that ends a first attempt, which must leave before the second one's SYN.
    reset: Option<Box<Transmit>>,
    /// TCP has timed out, so the next frame also asks whether a peer on this host still lives.
    timed_out: bool,
    events: VecDeque<Event>,
}

impl Connection {
    /// Starts to connect.
    pub(crate) fn dial(
        profile: Profile,
        tuple: Tuple,
        route: Route,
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
        let dialing = Box::new(Dialing::new(profile, offer, &route, now));
        let session = dialing.attempt(tuple, &route, None, now)?;
        Ok(Self::new(session, Stage::Dialing(dialing), route))
    }

    /// Answers a peer's SYN.
    pub(crate) fn answer(profile: &Profile, syn: &Segment, route: Route, now: Instant) -> Self {
        let mut tcp = tcp_offload::Connection::accept(
            syn,
            route.last_known(),
            &profile.tcp,
            &profile.secret,
            now,
        );
        tcp.set_metrics(&route.metrics);
        tcp.lend_memory(false);
        Self::new(Session::respond(OwnTcp::new(tcp), now), Stage::Answering, route)
    }

    fn new(session: Session<OwnTcp>, stage: Stage, route: Route) -> Self {
        let (acks, events) = Default::default();
        Self { session, stage, route, acks, reset: None, timed_out: false, events }
    }

    #[inline]
    pub(crate) fn tcp(&self) -> &tcp_offload::Connection {
        &self.session.carrier.tcp
    }

    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    pub(crate) fn agreement(&self) -> Option<&Agreement> {
        self.session.agreement()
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
        let closed = self.tcp().state() == State::Closed;
        self.is_over() && (closed || syn.is_none_or(|syn| self.tcp().accepts_new_syn(syn)))
    }

    /// Makes it a connection between queue pairs that are addressed by number, whose peer says
    /// `greeting`. That is a uwarp, so there is no port mapper or older revision to try.
    pub(crate) fn expect(&mut self, greeting: Greeting) {
        self.session.greeting = Some(greeting);
        self.stage.dialing_mut().into_iter().for_each(Dialing::stay);
    }

    pub(crate) fn accept(&mut self, policy: Policy, ours: &Parameters, now: Instant) -> Result<()> {
        let decision = self.session.accept(policy, ours, now);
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
        if self.tcp().state() != State::SynSent {
            return;
        }
        if !has_other_gateways {
            self.session.abort(End::Unreachable, host, now);
            self.advance(now);
        } else if !self.tcp().is_dst_tentative(now) {
            self.stage.dialing_mut().into_iter().for_each(|dialing| dialing.note_unreachable(now));
        }
    }

    /// Why the peer's port mapper should be asked where the listener is, if it should.
    #[inline]
    pub(crate) fn take_question(&mut self) -> Option<Occasion> {
        self.stage.dialing_mut()?.take_question()
    }

    /// Whether it would still follow the port mapper to another port.
    pub(crate) fn may_move(&self) -> bool {
        self.stage.dialing().is_some_and(Dialing::may_move)
    }

    /// Starts again at the port that the mapper has named.
    pub(crate) fn move_to(&mut self, tuple: Tuple, route: Route, now: Instant) {
        log::info!("{self}: the peer's port mapper names port {}", tuple.remote.port());
        let Some(dialing) = self.stage.dialing_mut() else { return };
        if let Ok(session) = dialing.attempt(tuple, &route, None, now) {
            dialing.stay();
            self.route = route;
            self.redial(session, now);
        }
    }

    /// The mapper has no more to say, so a failure that waited for it stands.
    pub(crate) fn question_settled(&mut self, occasion: Occasion) {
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
        if !segment.payload.is_empty() {
            self.acks.data_arrived(now);
            self.session.data_moved(now);
        }
        self.session.receive(host, now, |own, input| own.tcp.handle_segment(segment, now, input));
        self.advance(now);
    }

    /// The one place where a change of dst takes effect.
    pub(crate) fn path_changed(
        &mut self,
        path: Path,
        metrics: Metrics,
        cause: Explanation,
        now: Instant,
    ) -> Rerouted {
        log::info!("{self}: {cause}: {path}");
        let Some(dst) = self.route.update(path, cause, now) else { return Rerouted::Nowhere };
        let tcp = &mut self.session.carrier.tcp;
        self.route.metrics = metrics;
        tcp.set_metrics(&metrics);
        tcp.set_dst(&dst, now);
        if cause == Explanation::GatewaySilent {
            tcp.mark_dst_tentative(now);
        }
        let idle = tcp.state() == State::Established
            && tcp.sent() == tcp.acknowledged()
            && !self.acks.is_unanswered_within(RECENT, now);
        if idle { Rerouted::Idle } else { Rerouted::Busy }
    }

    /// Sends by the trial's dst until the next trial or change of path.
    pub(crate) fn try_path(&mut self, trial: &Trial, now: Instant) {
        log::debug!("{self}: trying {}", Path::Ready(trial.dst));
        let tcp = &mut self.session.carrier.tcp;
        tcp.try_dst(&trial.dst, now);
        if trial.tentative {
            tcp.mark_dst_tentative(now);
        }
    }

    /// The next thing that TCP has to say of whether our frames arrive.
    #[inline]
    pub(crate) fn take_feedback(&mut self) -> Option<Feedback> {
        self.session.carrier.tcp.take_feedback()
    }

    #[inline]
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let tcp = self.session.carrier.poll_timeout(self.awaits_ack());
        let dialing = self.stage.dialing().and_then(Dialing::poll_timeout);
        tcp.into_iter().chain(dialing).chain(self.session.poll_timeout()).min()
    }

    pub(crate) fn handle_timeout(&mut self, host: &mut impl Host, now: Instant) {
        let awaits_ack = self.awaits_ack();
        self.timed_out = self.tcp().poll_timeout().is_some_and(|at| at <= now);
        self.session.carrier.handle_timeout(awaits_ack, now);
        self.stage.dialing_mut().into_iter().for_each(|dialing| dialing.handle_timeout(now));
        if self.stage.dialing_mut().is_some_and(|dialing| dialing.take_unreachable(now))
            && self.tcp().state() == State::SynSent
        {
            self.session.abort(End::Unreachable, host, now);
        }
        self.session.handle_timeout(host, now);
        self.advance(now);
    }

    #[inline]
    fn awaits_ack(&self) -> bool {
        self.session.stream().is_some_and(Stream::awaits_ack)
    }

    /// Whether all that it has to send is an ACK, which may wait for the program's answer.
    #[inline]
    pub(crate) fn only_delays_an_ack(&self, now: Instant) -> bool {
        self.acks.may_wait(self.tcp().min_rtt(), now)
            && self.tcp().owes_ack()
            && self.session.is_drained()
    }

    /// Whether it has requests or responses left to frame, and no ACK to send.
    #[inline]
    pub(crate) fn only_has_a_backlog(&self) -> bool {
        self.session.stream().is_some_and(|stream| stream.has_work())
            && !self.tcp().owes_ack()
            && !self.tcp().is_ack_due()
    }

    /// The next frame to send. If there is none while TCP owes an ACK, ask again within
    /// [`ACK_DELAY`](super::ACK_DELAY).
    #[inline]
    pub(crate) fn poll_transmit(&mut self, host: &mut impl Host, now: Instant) -> Option<Transmit> {
        self.session.frame(host, now);
        self.advance(now);
        if let Some(reset) = self.reset.take() {
            return Some(*reset);
        }
        let waiting = self.session.stream().is_some_and(|stream| stream.outstanding() > 0);
        let needs_ack = self.session.stream().is_none_or(needs_prompt_ack);
        let has_more = needs_ack && self.session.stream().is_some_and(|stream| stream.has_work());
        let Session { carrier, send_buffer, .. } = &mut self.session;
        carrier.tcp.set_awaits_ack(needs_ack);
        let round_trip = carrier.tcp.min_rtt();
        if carrier.tcp.owes_ack() && !self.acks.may_wait(round_trip, now) {
            carrier.tcp.ack_now();
        }
        carrier.tcp.expect_answer(waiting);
        let transmit = carrier.poll_transmit(send_buffer, has_more, now)?;
        self.acks.frame_sent(transmit.payload_len() > 0, round_trip, now);
        Some(transmit)
    }

    /// Takes back the frame that it has just given, for which the port had no room.
    pub(crate) fn take_back(&mut self, transmit: &Transmit) {
        self.session.carrier.tcp.take_back(transmit);
    }

    /// The ways that the next frame takes. There is none while the host's routing says that nothing
    /// may go.
    #[inline]
    pub(crate) fn take_ways(&mut self) -> &'static [Via] {
        let timed_out = std::mem::take(&mut self.timed_out);
        match self.route.usable().map(|dst| dst.local) {
            None => &[],
            // On this host only another uwarp reads frames. Anyone else hears the kernel's stack.
            Some(true) if !self.session.carrier.peer_is_uwarp() => &[Via::HostStack],
            // Only the kernel can answer for a uwarp that was killed.
            Some(true) if timed_out => &[Via::HostStack, Via::Link],
            Some(_) => &[Via::Link],
        }
    }

    /// The payload of `transmit` in one piece, if it is at hand so.
    #[inline]
    pub(crate) fn whole_payload(&self, transmit: &Transmit) -> Option<&[u8]> {
        self.session.send_buffer.latest(range_of(transmit))
    }

    #[inline]
    pub(crate) fn payload<'a>(
        &'a self,
        transmit: &Transmit,
        host: &'a impl Host,
    ) -> impl Iterator<Item = Volatile<'a>> {
        let held = self.session.send_buffer.views(range_of(transmit), host);
        self.session.carrier.probe_payload(transmit).map(Volatile::from).into_iter().chain(held)
    }

    #[inline]
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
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
        let tuple = self.tcp().tuple();
        match (report, &mut self.stage) {
            (Report::Request(peer), _) => self.events.push_back(Event::Request(peer)),
            (Report::Established(peer), _) => {
                log::info!("{self}: connected, {:?}", self.agreement());
                self.stage = Stage::Connected;
                self.events.push_back(Event::Established(peer));
            }
            (Report::Ended(End::NoReply(offer)), Stage::Dialing(dialing))
                if offer.revision == Revision::Two && self.session.greeting.is_none() =>
            {
                let again = dialing.attempt(tuple, &self.route, Some(Revision::One), now);
                log::info!("{self}: the peer closed on MPA revision 2, so trying revision 1");
                match again {
                    Ok(session) => self.redial(session, now),
                    Err(_) => self.ended(End::NoReply(offer)),
                }
            }
            (Report::Ended(end), Stage::Dialing(dialing)) if dialing.doubts(&end) => {
                dialing.hold(end)
            }
            (Report::Ended(end), _) => self.ended(end),
        }
    }

    /// Makes another attempt, after a RST that frees the last one's tuple at both ends.
    fn redial(&mut self, session: Session<OwnTcp>, now: Instant) {
        let mut first = std::mem::replace(&mut self.session, session);
        first.discard();
        self.reset = first.carrier.poll_transmit(&first.send_buffer, false, now).map(Box::new);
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
        self.events.push_back(Event::Ended { for_queue_pair, for_id, own_fault });
    }
}

#[inline]
fn range_of(transmit: &Transmit) -> Range<Offset> {
    Offset(transmit.payload.start.0)..Offset(transmit.payload.end.0)
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tuple { local, remote } = self.tcp().tuple();
        write!(out, "{local} <-> {remote}")
    }
}
