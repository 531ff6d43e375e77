//! One connection's protocols, joined: TCP below, and the MPA handshake or an iWARP stream above.
//!
//! It does no I/O and reads no clock, so the simulator runs the very code that the network does.

mod input;
mod output;
mod prompt;
mod report;

use std::collections::VecDeque;
use std::time::Duration;

use clock::Instant;
use iwarp::{
    Agreement, HandshakeError, Host, Offer, Outbox, Policy, ReplyParser, Request, RequestParser,
    Stream,
};
pub(crate) use report::{End, Report};
use tcp_offload::{Connection, State};

use crate::Parameters;

/// How long an initiator waits to be accepted.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a responder waits for the request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request may stay undecided. An initiator gives up long before.
const DECISION_TIMEOUT: Duration = Duration::from_secs(60);
/// A close that makes no progress for so long ends with RST.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that carries nothing for so long frees its buffers. Thousands that are used in
/// turn then reuse the same memory, where a longer wait would leave the heap large for good.
const IDLE: Duration = Duration::from_millis(20);

pub(crate) struct Session {
    pub(crate) tcp: Connection,
    outbox: Outbox,
    phase: Phase,
    agreement: Option<Agreement>,
    /// When the present phase gives up.
    deadline: Option<Instant>,
    /// How far TCP had the stream acknowledged when we last looked.
    acknowledged: tcp_offload::Offset,
    /// The byte before that, for a prompt to repeat.
    last_acknowledged: u8,
    /// When to free the buffers, if they may have grown.
    trim_at: Option<Instant>,
    /// Data has moved since `trim_at` was set.
    used: bool,
    /// Payload that has arrived since the close began.
    discarded: u64,
    reports: VecDeque<Report>,
}

enum Phase {
    AwaitingReply(Offer, ReplyParser),
    AwaitingRequest(RequestParser),
    Deciding(Request),
    Streaming(Box<Stream>),
    /// The FIN waits until the rejection is acknowledged, or siw would lose its private data.
    Rejecting,
    Closing,
}

impl Session {
    /// Sends `offer` as soon as `tcp` has connected.
    pub(crate) fn initiate(
        tcp: Connection,
        offer: Offer,
        now: Instant,
    ) -> Result<Self, HandshakeError> {
        let request = offer.request()?;
        let phase = Phase::AwaitingReply(offer, ReplyParser::default());
        let mut session = Self::new(tcp, phase, now + REPLY_TIMEOUT);
        session.outbox.push(&request);
        Ok(session)
    }

    /// Waits for the request of the peer that `tcp` has answered.
    pub(crate) fn respond(mut tcp: Connection, now: Instant) -> Self {
        tcp.lend_memory(false);
        Self::new(tcp, Phase::AwaitingRequest(RequestParser::default()), now + REQUEST_TIMEOUT)
    }

    fn new(tcp: Connection, phase: Phase, deadline: Instant) -> Self {
        Self {
            tcp,
            outbox: Outbox::new(),
            phase,
            agreement: None,
            deadline: Some(deadline),
            acknowledged: tcp_offload::Offset(0),
            last_acknowledged: 0,
            trim_at: None,
            used: false,
            discarded: 0,
            reports: VecDeque::new(),
        }
    }

    pub(crate) fn agreement(&self) -> Option<&Agreement> {
        self.agreement.as_ref()
    }

    /// The stream, from the end of the handshake to the start of the close.
    #[inline]
    pub(crate) fn stream(&mut self) -> Option<&mut Stream> {
        match &mut self.phase {
            Phase::Streaming(stream) => Some(stream),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// Accepts the request. `None` if there is none, or no longer.
    pub(crate) fn accept(
        &mut self,
        policy: Policy,
        ours: &Parameters,
        now: Instant,
    ) -> Option<Result<(), HandshakeError>> {
        let Phase::Deciding(request) = &self.phase else { return None };
        let (ird, ord) = (ours.responder_resources.into(), ours.initiator_depth.into());
        let terms = Parameters::from_peer(&[], request.depths());
        Some(request.accept(policy, ird, ord, &ours.private_data).map(|(reply, agreement)| {
            self.outbox.push(&reply);
            self.establish(agreement, terms, now);
        }))
    }

    /// Rejects the request. `None` if there is none, or no longer.
    pub(crate) fn reject(
        &mut self,
        data: &[u8],
        now: Instant,
    ) -> Option<Result<(), HandshakeError>> {
        let Phase::Deciding(request) = &self.phase else { return None };
        Some(request.reject(data).map(|reply| {
            self.outbox.push(&reply);
            self.phase = Phase::Rejecting;
            self.deadline = Some(now + CLOSE_TIMEOUT);
            self.reports.push_back(Report::Ended(End::Local));
        }))
    }

    fn establish(&mut self, agreement: Agreement, peer: Parameters, now: Instant) {
        self.phase = Phase::Streaming(Box::new(Stream::new(&agreement, now)));
        self.tcp.lend_memory(true);
        if agreement.large_fpdus {
            self.tcp.expect_prompt_acks();
        }
        self.agreement = Some(agreement);
        self.deadline = None;
        self.reports.push_back(Report::Established(peer));
    }

    /// Flushes the stream, and closes TCP behind what is already framed.
    pub(crate) fn end(&mut self, why: End, host: &mut impl Host, now: Instant) {
        self.recall(host);
        let limits = self.limits();
        match &mut self.phase {
            Phase::Rejecting | Phase::Closing => return,
            Phase::Streaming(stream) => {
                stream.flush(host);
                // Only a Terminate is left to frame.
                stream.frame(&mut self.outbox, host, limits);
            }
            _ => {}
        }
        self.reports.push_back(Report::Ended(why));
        self.close(now);
    }

    fn close(&mut self, now: Instant) {
        self.phase = Phase::Closing;
        self.deadline = Some(now + CLOSE_TIMEOUT);
        self.tcp.resume(&mut input::Discard);
        self.tcp.close();
    }

    /// Whether TCP has nothing more to do but, at most, wait out TIME-WAIT.
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Closing)
            && matches!(self.tcp.state(), State::TimeWait | State::Closed)
    }

    #[inline]
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let stream = match &self.phase {
            Phase::Streaming(stream) => stream.poll_timeout().or(self.trim_at),
            _ => None,
        };
        let own = self.deadline.filter(|_| !self.is_over());
        [self.tcp.poll_timeout(), stream, own, self.prompt_deadline()].into_iter().flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, host: &mut impl Host, now: Instant) {
        self.prompt_if_due(now);
        self.tcp.handle_timeout(now);
        if let Phase::Streaming(stream) = &mut self.phase {
            stream.handle_timeout(now);
            if self.trim_at.take_if(|at| *at <= now).is_some() {
                if std::mem::take(&mut self.used) || self.acknowledged.0 < self.outbox.end().0 {
                    self.trim_at = Some(now + IDLE);
                } else {
                    stream.trim();
                    self.outbox.trim();
                }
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

    #[inline]
    fn data_moved(&mut self, now: Instant) {
        match self.trim_at {
            Some(_) => self.used = true,
            None => self.trim_at = Some(now + IDLE),
        }
    }

    /// Terminates the stream for a fault of the host's.
    pub(crate) fn fail(&mut self, host: &mut impl Host, now: Instant) {
        if let Some(stream) = self.stream() {
            stream.abort();
        }
        self.review(host, now);
    }

    /// Like [`end`](Self::end), but with RST.
    pub(crate) fn abort(&mut self, why: End, host: &mut impl Host, now: Instant) {
        self.end(why, host, now);
        self.phase = Phase::Closing;
        self.tcp.abort();
    }
}
