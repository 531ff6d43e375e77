//! iWARP over any [`Carrier`]: the MPA handshake, the stream, and the close.

use std::time::Duration;

use clock::Instant;
use iwarp::{
    Agreement, HandshakeError, Host, Offer, Offset, Outbox, Policy, Reply, ReplyParser,
    RequestParser, Stream,
};

use super::carrier::{Carrier, PeerState};
use super::cm::Parameters;
use super::end::End;
use super::event_queue::EventQueue;
use super::phase::{Discard, Handshake, Input, Phase};
use super::stalls::Stalls;
use crate::wire::Greeting;

/// How long an initiator waits to be accepted.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a responder waits for the request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request may stay undecided. An initiator gives up long before.
const DECISION_TIMEOUT: Duration = Duration::from_secs(60);
/// A close that makes no progress for so long is aborted.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that carries nothing for so long frees its buffers. Thousands that are used in
/// turn then reuse the same memory, where a longer wait would leave the heap large for good.
const IDLE: Duration = Duration::from_millis(20);
/// How long messages from a peer that has gone wait for receives, before they are given up so that
/// the program hears of the disconnect. It is less if the program has requests waiting too.
const ORPHAN_WAIT: Duration = Duration::from_secs(3);
const ORPHAN_WAIT_BUSY: Duration = Duration::from_millis(700);
/// A Send waits at least so long for a receive, whatever the peer's limit. A program that is just
/// about to post one may have lost its core to our own thread.
const LEAST_RNR_WAIT: Duration = Duration::from_millis(20);
/// A peer takes our ACKs for deliveries. One that sends this much into a close has not heard of it,
/// perhaps because our FIN waits behind its stall, and gets RST.
const MOST_DISCARDED: u64 = 1 << 20;

/// A step in a session's life.
#[derive(Debug)]
pub(super) enum Report {
    /// The peer asks to connect, and waits for `accept` or `reject`.
    Request(Parameters),
    Established(Parameters),
    /// The stream is flushed, or will never start. The carrier may still be closing.
    Ended(End),
}

/// The outcome of `accept` or `reject`. It is `None` if no request waits for a decision.
pub(super) type Decision = Option<Result<(), HandshakeError>>;

pub(super) struct Session<C> {
    pub(super) carrier: C,
    /// What the carrier sends, kept until the peer has it.
    pub(super) send_buffer: Outbox,
    phase: Phase,
    agreement: Option<Agreement>,
    /// When the present phase gives up.
    deadline: Option<Instant>,
    /// When the stalled message is refused.
    rnr_deadline: Option<Instant>,
    pub(super) stalls: Stalls,
    /// What the peer says, on a connection that joins two queue pairs by number.
    pub(super) greeting: Option<Greeting>,
    /// How much the carrier had delivered when we last looked.
    delivered: Offset,
    /// When to free the buffers, if they may have grown.
    trim_at: Option<Instant>,
    /// Data has moved since `trim_at` was set.
    used: bool,
    /// How much had arrived when the close began.
    received_at_close: u64,
    reports: EventQueue<Report>,
}

impl<C: Carrier> Session<C> {
    /// Sends `offer` as soon as the carrier has connected.
    pub(super) fn initiate(carrier: C, offer: Offer, now: Instant) -> Result<Self, HandshakeError> {
        let request = offer.request()?;
        let phase = Phase::AwaitingReply(offer, ReplyParser::default());
        let mut session = Self::new(carrier, phase, now + REPLY_TIMEOUT);
        session.send_buffer.push(&request);
        Ok(session)
    }

    /// Waits for the peer's request.
    pub(super) fn respond(carrier: C, now: Instant) -> Self {
        Self::new(carrier, Phase::AwaitingRequest(RequestParser::default()), now + REQUEST_TIMEOUT)
    }

    fn new(carrier: C, phase: Phase, deadline: Instant) -> Self {
        Self {
            carrier,
            send_buffer: Outbox::new(),
            phase,
            agreement: None,
            deadline: Some(deadline),
            rnr_deadline: None,
            stalls: Stalls::default(),
            greeting: None,
            delivered: Offset(0),
            trim_at: None,
            used: false,
            received_at_close: 0,
            reports: EventQueue::default(),
        }
    }

    pub(super) fn agreement(&self) -> Option<&Agreement> {
        self.agreement.as_ref()
    }

    /// The stream, from the end of the handshake to the start of the close.
    #[inline]
    pub(super) fn stream(&self) -> Option<&Stream> {
        if let Phase::Streaming(stream) = &self.phase { Some(stream) } else { None }
    }

    #[inline]
    pub(super) fn stream_mut(&mut self) -> Option<&mut Stream> {
        if let Phase::Streaming(stream) = &mut self.phase { Some(stream) } else { None }
    }

    #[inline]
    pub(super) fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop()
    }

    /// Whether the stream runs, and the peer has all that there is to send.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.delivered == self.send_buffer.end() && self.stream().is_some_and(|it| !it.has_work())
    }

    /// Whether the close has finished.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Closing) && self.carrier.is_finished()
    }

    pub(super) fn accept(&mut self, policy: Policy, ours: &Parameters, now: Instant) -> Decision {
        let Phase::Deciding(request) = &self.phase else { return None };
        let (ird, ord) = (ours.responder_resources.into(), ours.initiator_depth.into());
        let terms = Parameters::from_peer(&[], request.depths());
        Some(request.accept(policy, ird, ord, &ours.private_data).map(|(reply, agreement)| {
            self.send_buffer.push(&reply);
            self.establish(agreement, terms, now);
        }))
    }

    pub(super) fn reject(&mut self, private_data: &[u8], now: Instant) -> Decision {
        let Phase::Deciding(request) = &self.phase else { return None };
        Some(request.reject(private_data).map(|reply| {
            self.send_buffer.push(&reply);
            self.phase = Phase::Rejecting;
            self.deadline = Some(now + CLOSE_TIMEOUT);
            self.reports.push(Report::Ended(End::Local));
        }))
    }

    fn establish(&mut self, agreement: Agreement, peer: Parameters, now: Instant) {
        let mut stream = Box::new(Stream::new(&agreement, now));
        if matches!(&self.phase, Phase::AwaitingReply(_, reply) if reply.offers_extensions()) {
            stream.extend();
        }
        self.carrier.agreed(&agreement);
        if self.carrier.needs_confirmations() {
            stream.confirm_requests();
        }
        self.phase = Phase::Streaming(stream);
        self.agreement = Some(agreement);
        self.deadline = None;
        self.reports.push(Report::Established(peer));
    }

    /// Has `feed` give the carrier its input, and reads the bytes that come of it.
    #[inline]
    pub(super) fn receive<H: Host>(
        &mut self,
        host: &mut H,
        now: Instant,
        feed: impl FnOnce(&mut C, &mut Input<'_, H>),
    ) {
        let mut input = Input { phase: &mut self.phase, host, handshake: None };
        feed(&mut self.carrier, &mut input);
        if let Some(handshake) = input.handshake {
            self.handle_handshake(handshake, host, now);
            self.resume(host, now);
        }
        if matches!(self.phase, Phase::Closing)
            && self.carrier.received() - self.received_at_close > MOST_DISCARDED
        {
            self.carrier.abort();
        }
        self.review(host, now);
    }

    #[cold]
    fn handle_handshake(&mut self, handshake: Handshake, host: &mut impl Host, now: Instant) {
        match handshake {
            Handshake::Request(request) => {
                let peer = Parameters::from_peer(request.private_data(), request.depths());
                self.phase = Phase::Deciding(request);
                self.deadline = Some(now + DECISION_TIMEOUT);
                self.reports.push(Report::Request(peer));
            }
            // Some other program has the port, and accepts anyone.
            Handshake::Reply(Reply { agreement: Some(_), private_data, .. })
                if self.greeting.is_some() && Greeting::parse(&private_data) != self.greeting =>
            {
                self.end(End::Handshake(HandshakeError::NotMpa), host, now);
            }
            Handshake::Reply(Reply { agreement: Some(agreement), private_data, depths }) => {
                self.establish(agreement, Parameters::from_peer(&private_data, depths), now);
            }
            Handshake::Reply(Reply { private_data, depths, .. }) => {
                // A rejection that states no depths is reported with 0, and not with our limits.
                let peer =
                    Parameters::from_peer(&private_data, depths.or(Some(Default::default())));
                self.end(End::Rejected(peer), host, now);
            }
            Handshake::Bad(error) => {
                if let HandshakeError::Unacceptable { terminate, .. } = &error {
                    self.send_buffer.push(terminate);
                }
                self.end(End::Handshake(error), host, now);
            }
        }
    }

    /// Goes on reading, after a receive was posted or a request accepted.
    pub(super) fn resume(&mut self, host: &mut impl Host, now: Instant) {
        if let Phase::Streaming(stream) = &mut self.phase {
            // The message that waits may be the last, and wholly out of the carrier's hands.
            stream.receive(&[], host);
            (self.deadline, self.rnr_deadline) = (None, None);
            self.stalls.update(false, now);
            self.carrier.resume(&mut Input { phase: &mut self.phase, host, handshake: None });
            self.data_moved(now);
            self.review(host, now);
        }
    }

    /// Frames as much as the carrier sends next, so that it is sent while still in the cache.
    #[inline(always)]
    pub(super) fn frame(&mut self, host: &mut impl Host, now: Instant) {
        if let Phase::Streaming(stream) = &mut self.phase
            && stream.has_work()
        {
            stream.frame(&mut self.send_buffer, host, self.carrier.limits());
            let has_trouble = stream.failure().is_some() || stream.is_stalled();
            self.data_moved(now);
            if has_trouble {
                self.review(host, now);
            }
        }
        self.send_buffer.rest();
    }

    /// Has `write` copy from the send buffer into the carrier, and forgets what that takes.
    pub(super) fn send<H: Host, T>(
        &mut self,
        host: &mut H,
        now: Instant,
        write: impl FnOnce(&mut C, &Outbox, &H) -> T,
    ) -> T {
        let outcome = write(&mut self.carrier, &self.send_buffer, host);
        self.send_buffer.release(self.carrier.copied());
        self.send_buffer.rest();
        self.review(host, now);
        outcome
    }

    /// Acts on what the carrier and the stream now say: a delivery, a failure or a close.
    #[inline]
    fn review(&mut self, host: &mut impl Host, now: Instant) {
        let delivered = self.carrier.delivered();
        let advanced = std::mem::replace(&mut self.delivered, delivered) < delivered;
        if advanced {
            self.carrier.releasing(&self.send_buffer, delivered, host);
            self.send_buffer.release(delivered);
        }
        let peer = self.carrier.peer();
        let peer_gone = peer != PeerState::Open;
        match &mut self.phase {
            Phase::Streaming(stream) => {
                if advanced {
                    stream.acknowledged(delivered, host);
                }
                self.stalls.update(stream.is_stalled(), now);
                self.rnr_deadline = stream
                    .stall_limit()
                    .map(|limit| self.rnr_deadline.unwrap_or(now + limit.max(LEAST_RNR_WAIT)));
                // Without a connection manager there is no disconnect to report.
                let keeps_orphans = || self.greeting.is_some() && stream.outstanding() == 0;
                if let Some(&failure) = stream.failure() {
                    self.end(End::Terminated(failure), host, now);
                } else if peer_gone && stream.is_stalled() && keeps_orphans() {
                    self.deadline = None;
                } else if peer_gone && stream.is_stalled() {
                    let wait =
                        if stream.outstanding() > 0 { ORPHAN_WAIT_BUSY } else { ORPHAN_WAIT };
                    // A peer that did not close was gone for a while before our probe found out.
                    let until = now + if peer == PeerState::Closed { wait } else { wait / 2 };
                    self.deadline = Some(self.deadline.map_or(until, |set| set.min(until)));
                } else if peer_gone {
                    self.end(self.why_gone(), host, now);
                }
            }
            Phase::Rejecting if peer_gone || delivered == self.send_buffer.end() => self.close(now),
            Phase::Closing if advanced => self.deadline = Some(now + CLOSE_TIMEOUT),
            Phase::Rejecting | Phase::Closing => {}
            _ if peer_gone => self.end(self.why_gone(), host, now),
            _ => {}
        }
    }

    #[cold]
    fn why_gone(&self) -> End {
        match (&self.phase, self.carrier.error()) {
            (Phase::AwaitingReply(offer, _), None | Some(tcp_offload::Error::Reset)) => {
                End::NoReply(offer.clone())
            }
            (_, Some(error)) => End::Tcp(error),
            (_, None) => End::PeerClosed,
        }
    }

    /// Copies the bytes that the send buffer refers to in registered memory. Without them the
    /// stream cannot go on, or even close.
    pub(super) fn copy_out(&mut self, host: &impl Host) {
        if self.send_buffer.recall(host).is_err() {
            log::error!("memory that was being sent has gone, so its connection is reset");
            self.carrier.abort();
        }
    }

    /// Flushes the stream, and closes the carrier behind what is already framed.
    #[cold]
    pub(super) fn end(&mut self, why: End, host: &mut impl Host, now: Instant) {
        self.copy_out(host);
        if matches!(self.phase, Phase::Rejecting | Phase::Closing) {
            return;
        }
        host.explain(format_args!("the connection ended: {why}"));
        if let Phase::Streaming(stream) = &mut self.phase {
            stream.flush(host);
            // Only a Terminate is left to frame.
            stream.frame(&mut self.send_buffer, host, self.carrier.limits());
        }
        self.reports.push(Report::Ended(why));
        self.close(now);
    }

    #[cold]
    fn close(&mut self, now: Instant) {
        self.phase = Phase::Closing;
        self.stalls.update(false, now);
        self.deadline = Some(now + CLOSE_TIMEOUT);
        self.received_at_close = self.carrier.received();
        self.carrier.resume(&mut Discard);
        self.carrier.close();
    }

    /// Like [`end`](Self::end), but it aborts the carrier.
    pub(super) fn abort(&mut self, why: End, host: &mut impl Host, now: Instant) {
        self.end(why, host, now);
        self.discard();
    }

    /// Aborts the carrier and drops the stream, with no completion and no report.
    pub(super) fn discard(&mut self) {
        self.phase = Phase::Closing;
        self.carrier.abort();
    }

    /// Terminates the stream for a fault of the host's.
    pub(super) fn fail(&mut self, host: &mut impl Host, now: Instant) {
        if let Some(stream) = self.stream_mut() {
            stream.abort();
        }
        self.review(host, now);
    }

    /// The session's own next deadline. The carrier's owner keeps the carrier's.
    #[inline]
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let stream = self.stream().and_then(|stream| {
            stream.poll_timeout().or(self.trim_at).into_iter().chain(self.rnr_deadline).min()
        });
        stream.into_iter().chain(self.deadline.filter(|_| !self.is_over())).min()
    }

    pub(super) fn handle_timeout(&mut self, host: &mut impl Host, now: Instant) {
        if let Phase::Streaming(stream) = &mut self.phase {
            stream.handle_timeout(now);
            if self.trim_at.take_if(|at| *at <= now).is_some() {
                if std::mem::take(&mut self.used) || self.delivered < self.send_buffer.end() {
                    self.trim_at = Some(now + IDLE);
                } else {
                    stream.trim();
                    self.send_buffer.trim();
                }
            }
            if self.rnr_deadline.take_if(|at| *at <= now).is_some() && stream.is_stalled() {
                stream.refuse_stalled();
                self.end(End::NoReceive, host, now);
            }
        }
        if !self.is_over() && self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            match self.phase {
                Phase::Streaming(_) => self.end(End::PeerClosed, host, now),
                _ => self.abort(End::TimedOut, host, now),
            }
        }
        self.review(host, now);
    }

    /// Whether the buffers have been freed since data last moved.
    pub(super) fn is_trimmed(&self) -> bool {
        self.trim_at.is_none()
    }

    /// Puts off freeing the buffers.
    #[inline]
    pub(super) fn data_moved(&mut self, now: Instant) {
        match self.trim_at {
            Some(_) => self.used = true,
            None => self.trim_at = Some(now + IDLE),
        }
    }
}
