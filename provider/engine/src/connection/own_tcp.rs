//! Our own TCP as a session's carrier.
//!
//! A Send or Write completes when TCP has it acknowledged, and Linux holds the ACK of a lone
//! segment for 40 ms. An ACK-eliciting probe ends that wait. It repeats the last byte that was
//! acknowledged, which the send buffer has let go, so a copy of that byte is kept here.

use clock::Instant;
use iwarp::{Agreement, Host, Limits, Offset, Outbox};
use neigh::{Explanation, Metrics, Path, Trial};
use tcp_offload::port::Via;
use tcp_offload::{Error, Outgoing, Reader, Segment, State, Transmit, Tuple};

use super::carrier::{Carrier, PeerState};
use super::path::Route;
use super::profile::Profile;

pub(crate) struct OwnTcp {
    pub(super) tcp: tcp_offload::Connection,
    pub(super) route: Route,
    /// Another uwarp acknowledges promptly, and on this host it reads frames from `lo`.
    peer_is_uwarp: bool,
    last_acknowledged: u8,
    /// TCP has timed out, so the next frame also asks whether a peer on this host still lives.
    timed_out: bool,
}

impl OwnTcp {
    pub(super) fn connect(profile: &Profile, tuple: Tuple, route: Route, now: Instant) -> Self {
        let (dst, Profile { tcp: config, secret, .. }) = (route.last_known(), profile);
        Self::new(tcp_offload::Connection::connect(tuple, dst, config, secret, now), route)
    }

    pub(super) fn accept(profile: &Profile, syn: &Segment, route: Route, now: Instant) -> Self {
        let (dst, Profile { tcp: config, secret, .. }) = (route.last_known(), profile);
        let mut own =
            Self::new(tcp_offload::Connection::accept(syn, dst, config, secret, now), route);
        own.tcp.lend_memory(false);
        own
    }

    fn new(mut tcp: tcp_offload::Connection, route: Route) -> Self {
        tcp.set_metrics(&route.metrics);
        Self { tcp, route, peer_is_uwarp: false, last_acknowledged: 0, timed_out: false }
    }

    /// The one place where a change of dst takes effect. Says whether there is a dst.
    pub(super) fn path_changed(
        &mut self,
        path: Path,
        metrics: Metrics,
        cause: Explanation,
        now: Instant,
    ) -> bool {
        let Some(dst) = self.route.update(path, cause, now) else { return false };
        self.route.metrics = metrics;
        self.tcp.set_metrics(&metrics);
        self.tcp.set_dst(&dst, now);
        if cause == Explanation::GatewaySilent {
            self.tcp.mark_dst_tentative(now);
        }
        true
    }

    pub(super) fn try_path(&mut self, trial: &Trial, now: Instant) {
        self.tcp.try_dst(&trial.dst, now);
        if trial.tentative {
            self.tcp.mark_dst_tentative(now);
        }
    }

    /// The ways that the next frame takes. There is none while the host's routing says that nothing
    /// may go.
    #[inline]
    pub(super) fn take_ways(&mut self) -> &'static [Via] {
        let timed_out = std::mem::take(&mut self.timed_out);
        match self.route.usable().map(|dst| dst.local) {
            None => &[],
            // On this host only another uwarp reads frames. Anyone else hears the kernel's stack.
            Some(true) if !self.peer_is_uwarp => &[Via::HostStack],
            // Only the kernel can answer for a uwarp that was killed.
            Some(true) if timed_out => &[Via::HostStack, Via::Link],
            Some(_) => &[Via::Link],
        }
    }

    /// `has_more` says that the stream has more to frame than `buffer` holds.
    #[inline]
    pub(super) fn poll_transmit(
        &mut self,
        buffer: &Outbox,
        has_more: bool,
        now: Instant,
    ) -> Option<Transmit> {
        self.tcp.poll_transmit(now, &Framed { buffer, has_more })
    }

    /// The payload of `transmit`, if that is a probe which repeats the last acknowledged byte.
    #[inline]
    pub(super) fn probe_payload(&self, transmit: &Transmit) -> Option<&[u8]> {
        let repeats =
            transmit.payload.start < self.tcp.acknowledged() && transmit.payload_len() > 0;
        repeats.then(|| std::slice::from_ref(&self.last_acknowledged))
    }

    /// The next deadline. `awaits_ack` says that a completion waits for nothing but an ACK.
    #[inline]
    pub(super) fn poll_timeout(&self, awaits_ack: bool) -> Option<Instant> {
        self.tcp.poll_timeout().into_iter().chain(self.probe_deadline(awaits_ack)).min()
    }

    pub(super) fn handle_timeout(&mut self, awaits_ack: bool, now: Instant) {
        self.timed_out = self.tcp.poll_timeout().is_some_and(|at| at <= now);
        if self.probe_deadline(awaits_ack).is_some() {
            self.tcp.prompt_ack(now);
        }
        self.tcp.handle_timeout(now);
    }

    #[inline]
    fn probe_deadline(&self, awaits_ack: bool) -> Option<Instant> {
        (awaits_ack && !self.peer_is_uwarp).then(|| self.tcp.prompt_deadline())?
    }
}

impl Carrier for OwnTcp {
    #[inline]
    fn delivered(&self) -> Offset {
        Offset(self.tcp.acknowledged().0)
    }

    fn received(&self) -> u64 {
        self.tcp.info().bytes_received
    }

    /// A frame's worth past what has been sent. TCP sends as much of it as its windows allow, and
    /// must see bytes beyond a shut window in order to probe it.
    #[inline]
    fn limits(&self) -> Limits {
        let max_frame = self.tcp.max_frame();
        let up_to = Offset(self.tcp.sent().0) + max_frame;
        Limits { up_to, segment: self.tcp.segment_size(), max_frame }
    }

    #[inline]
    fn peer(&self) -> PeerState {
        match (self.tcp.fin_arrived(), self.tcp.state()) {
            (true, _) => PeerState::Closed,
            (false, State::Closed) => PeerState::Lost,
            (false, _) => PeerState::Open,
        }
    }

    fn error(&self) -> Option<Error> {
        self.tcp.error()
    }

    fn agreed(&mut self, terms: &Agreement) {
        self.tcp.lend_memory(true);
        // Only another uwarp can confirm large FPDUs.
        self.peer_is_uwarp = terms.large_fpdus;
        if self.peer_is_uwarp {
            self.tcp.expect_prompt_acks();
            self.tcp.enable_ack_hints();
        }
    }

    #[inline]
    fn releasing(&mut self, buffer: &Outbox, up_to: Offset, host: &impl Host) {
        if !self.peer_is_uwarp {
            let last = Offset(up_to.0.saturating_sub(1))..up_to;
            self.last_acknowledged =
                buffer.views(last, host).find_map(|view| view.first()).unwrap_or(0);
        }
    }

    fn resume(&mut self, reader: &mut impl Reader) {
        self.tcp.resume(reader);
    }

    fn close(&mut self) {
        self.tcp.close();
    }

    fn abort(&mut self) {
        self.tcp.abort();
    }

    #[inline]
    fn is_finished(&self) -> bool {
        matches!(self.tcp.state(), State::TimeWait | State::Closed)
    }
}

/// The send buffer as TCP sees it: bytes, and the places where a frame may end.
struct Framed<'a> {
    buffer: &'a Outbox,
    has_more: bool,
}

impl Outgoing for Framed<'_> {
    #[inline]
    fn end(&self) -> tcp_offload::Offset {
        tcp_offload::Offset(self.buffer.end().0)
    }

    #[inline]
    fn cut(&self, start: tcp_offload::Offset, limit: usize, segment: usize) -> usize {
        self.buffer.cut(Offset(start.0), limit, segment)
    }

    fn cut_probe(&self, start: tcp_offload::Offset, size: usize) -> usize {
        self.buffer.cut_latest(Offset(start.0), size)
    }

    #[inline]
    fn has_more(&self) -> bool {
        self.has_more
    }
}
