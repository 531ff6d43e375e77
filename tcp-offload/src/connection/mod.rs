//! One TCP connection: its state (RFC 9293 §3.3.2) and what the caller can ask of it.

mod handshake;
mod hints;
mod input;
mod output;
mod reachability;
mod status;
mod timers;

use clock::{Instant, Nanos};
use handshake::{Agreed, Handshake};
use hints::AckHints;
use neigh::{Dst, Feedback, Mac, Metrics, Mtu};
use reachability::Reachability;
pub use status::{Error, Info, State};
use timers::Suspicion;

use crate::receive::Receiver;
use crate::secret::TimestampClock;
use crate::send::{Limits, Sender};
use crate::wire::Template;
use crate::{Offset, Reader, SeqNumber, Tuple};

/// A TCP connection. After any call that changes it, drain [`poll_transmit`](Self::poll_transmit)
/// and then read [`poll_timeout`](Self::poll_timeout) again.
#[derive(Debug)]
pub struct Connection {
    tuple: Tuple,
    state: State,
    error: Option<Error>,
    template: Template,
    mtu: Mtu,
    metrics: Metrics,
    agreed: Agreed,
    handshake: Handshake,
    sender: Sender,
    receiver: Receiver,

    clock: TimestampClock,
    /// TS.Recent of RFC 7323.
    peer_timestamp: u32,
    /// SND.WL1: the segment that gave the peer's window.
    window_seq: SeqNumber,
    /// A congestion mark arrived, and the peer has not answered with CWR.
    echo_congestion: bool,
    /// The caller has closed its side.
    closing: bool,
    /// The sequence number of a RST to send.
    reset_due: Option<SeqNumber>,
    keepalive_due: bool,
    trial_probe_due: bool,
    expecting_answer: bool,
    hints: AckHints,

    send_window: u32,
    timeout: Nanos,
    keepalive: Nanos,
    time_wait: Nanos,
    /// When the last acceptable segment came.
    heard_at: Instant,
    /// Keepalive probes since then.
    keepalives: u32,
    /// When we last answered a segment that we did not accept.
    challenged_at: Option<Instant>,
    peer_mac: Option<Mac>,
    /// Segments in a row that held nothing new.
    duplicates: u8,
    suspicion: Suspicion,
    reachability: Reachability,
}

impl Connection {
    /// The connection's addresses.
    pub fn tuple(&self) -> Tuple {
        self.tuple
    }

    /// The TCP state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Why the connection is [`Closed`](State::Closed), unless it ended in order or by
    /// [`abort`](Self::abort).
    pub fn error(&self) -> Option<Error> {
        self.error
    }

    /// The payload of a full segment, a multiple of 4. It changes only with the handshake and the
    /// path.
    pub fn segment_size(&self) -> usize {
        self.sender.segment_size()
    }

    /// The most payload of one frame, a multiple of the segment size.
    pub fn max_frame(&self) -> usize {
        self.sender.max_frame()
    }

    /// The shortest round trip so far, or zero.
    #[inline]
    pub fn min_rtt(&self) -> Nanos {
        self.sender.min_rtt()
    }

    /// The end of what has been sent at least once.
    pub fn sent(&self) -> Offset {
        Offset(self.sender.data_end())
    }

    /// The peer has all bytes before this. Only a [prompt](Self::prompt_ack) or a
    /// [trial](Self::try_dst) asks for one again, and only for the last.
    pub fn acknowledged(&self) -> Offset {
        Offset(self.sender.acknowledged())
    }

    /// Whether an ICMP message that quotes `seq` can be about a live segment (RFC 5927 §4.1).
    /// SND.NXT counts, since our ACKs carry it, and so do the numbers of the SYN and of probes.
    pub fn is_in_flight(&self, seq: SeqNumber) -> bool {
        let live = -1..=self.sender.outstanding() as i64;
        self.state != State::Closed && live.contains(&seq.since(self.sender.unacknowledged_seq()))
    }

    /// Says whether to keep bytes that are out of order or that the reader declines, as is done
    /// at first. A peer that has yet to prove itself need not be lent memory: it resends them.
    pub fn lend_memory(&mut self, lend: bool) {
        self.receiver.lend_memory(lend);
    }

    /// Ends a stall: offers the held bytes again, and reopens the window.
    pub fn resume(&mut self, reader: &mut impl Reader) {
        if self.receiver.is_stalled() {
            self.receiver.resume(reader);
        }
    }

    /// Whether the peer's FIN and all before it have arrived, even if the reader is stalled.
    pub fn fin_arrived(&self) -> bool {
        self.receiver.fin_arrived()
    }

    /// Whether the reader has had the whole stream, up to the peer's FIN.
    pub fn is_read_finished(&self) -> bool {
        self.receiver.is_finished()
    }

    /// Whether data has arrived whose ACK is waiting for a frame to ride on. An ACK that the
    /// peer has [hinted](Self::enable_ack_hints) is not needed does not count, and has its own timer.
    pub fn owes_ack(&self) -> bool {
        self.state != State::Closed && self.receiver.owes_prompt_ack()
    }

    /// Whether an ACK is to leave at once.
    pub fn is_ack_due(&self) -> bool {
        self.receiver.is_ack_due()
    }

    /// Makes an owed ACK due at once.
    pub fn ack_now(&mut self) {
        if self.owes_ack() {
            self.receiver.ack_at_once();
        }
    }

    /// Tells an established connection that the peer never delays an ACK by a millisecond. Without
    /// this, one needless probe makes the next lone segments wait 60 ms before they are resent.
    pub fn expect_prompt_acks(&mut self) {
        self.sender.expect_prompt_acks();
    }

    /// Offers the peer a convention of our own: each end says whether it waits for the ACK of its
    /// data, and the other holds one that is not awaited for some milliseconds, so that it can
    /// ride on data.
    pub fn enable_ack_hints(&mut self) {
        self.hints.enable();
        self.receiver.allow_long_messages();
    }

    /// Says whether the caller waits for the ACK of anything that it has written, as it does at
    /// first. It matters only with [hints](Self::enable_ack_hints).
    #[inline]
    pub fn set_awaits_ack(&mut self, awaits: bool) {
        self.hints.set_patient(!awaits);
    }

    /// When a caller that needs an ACK should [prompt](Self::prompt_ack) the peer for it. There is
    /// such a time only while so little is in flight that the peer may be holding its ACK.
    pub fn prompt_deadline(&self) -> Option<Instant> {
        self.sender.prompt_deadline()
    }

    /// Once the [deadline](Self::prompt_deadline) has passed, has the last acknowledged byte sent
    /// again, which the peer answers at once. Call it before
    /// [`handle_timeout`](Self::handle_timeout), or a loss probe may go in its place.
    pub fn prompt_ack(&mut self, now: Instant) {
        self.sender.prompt_ack(now);
    }

    /// Sends a FIN after the end of the stream, which must not grow any more. The state changes
    /// when the FIN leaves. A connection that has had no answer to its SYN closes at once.
    pub fn close(&mut self) {
        self.closing = true;
        if self.state == State::SynSent {
            self.state = State::Closed;
        }
    }

    /// Closes at once and drops held bytes. The RST comes from the next
    /// [`poll_transmit`](Self::poll_transmit).
    pub fn abort(&mut self) {
        if !matches!(self.state, State::SynSent | State::TimeWait | State::Closed) {
            self.reset_due = Some(self.sender.bare_seq());
        }
        self.state = State::Closed;
        self.receiver.discard();
    }

    /// Points the connection at a new path, or at one that works again. What is unacknowledged
    /// goes again at once, and the peer hears from us in any case.
    pub fn set_dst(&mut self, dst: &Dst, now: Instant) {
        self.sender.forget_path();
        self.send_by(dst, now);
    }

    fn send_by(&mut self, dst: &Dst, now: Instant) {
        self.template.set_link(dst.interface, dst.source_mac, dst.next_hop_mac);
        self.mtu = dst.mtu;
        self.reachability.path_changed(self.answer_timeout(), now);
        self.sender.path_changed(self.terms().segment, now);
        match self.state {
            State::SynSent | State::SynReceived => self.handshake.restart(),
            State::TimeWait | State::Closed => {}
            _ => self.receiver.ack_at_once(),
        }
    }

    /// Obeys the metrics of the connection's path, from the next frame on. The use of ECN and the
    /// MSS that we announce are settled by our SYN, so first call this before that is sent.
    pub fn set_metrics(&mut self, metrics: &Metrics) {
        self.metrics = *metrics;
        self.template.set_hop_limit(metrics.hop_limit);
        self.sender.set_limits(Limits::of(metrics));
    }

    /// Like [`set_dst`](Self::set_dst), for a [`Trial`](neigh::Trial): the connection draws an
    /// answer even if it is idle, and only an answer to what it sends from now on confirms the path.
    pub fn try_dst(&mut self, dst: &Dst, now: Instant) {
        self.send_by(dst, now);
        self.reachability.begin_trial(now);
    }

    /// Says that the present dst is a guess. A firewall or a NAT on it may draw errors that the
    /// right path would not, so a RST is ignored until the peer answers, or for a second.
    pub fn mark_dst_tentative(&mut self, now: Instant) {
        self.reachability.mark_tentative(self.answer_timeout(), now);
    }

    /// Whether an ICMP error should be ignored as a RST would be.
    pub fn is_dst_tentative(&self, now: Instant) -> bool {
        self.reachability.is_tentative(now)
    }

    /// The next thing to tell the path's [`Tracker`](neigh::Tracker). It includes what
    /// [`take_suspicion`](Self::take_suspicion) would say.
    #[inline]
    pub fn take_feedback(&mut self) -> Option<Feedback> {
        let round_trip = || match self.state {
            State::SynSent | State::SynReceived => handshake::ASSUMED_ROUND_TRIP.into(),
            _ => self.sender.smoothed_rtt().into(),
        };
        let feedback = self.reachability.take(round_trip);
        feedback.or_else(|| self.suspicion.take().then_some(Feedback::Suspect))
    }

    /// Whether the next hop should be checked: our segments go unanswered, the peer keeps
    /// repeating itself, or its frames come from a new MAC. True at most every 100 ms.
    pub fn take_suspicion(&mut self) -> bool {
        self.suspicion.take()
    }

    /// The figures for a status display.
    pub fn info(&self) -> Info {
        Info {
            state: self.state,
            srtt: self.sender.smoothed_rtt().into(),
            cwnd: self.sender.congestion_window(),
            send_window: self.sender.peer_window(),
            receive_window: self.receiver.window(),
            mss: self.segment_size(),
            bytes_sent: self.sender.data_end(),
            bytes_acknowledged: self.sender.acknowledged(),
            bytes_received: self.receiver.received(),
            bytes_held: self.receiver.held(),
            retransmissions: self.sender.retransmissions(),
        }
    }

    /// The time after which an answer is overdue.
    fn answer_timeout(&self) -> Nanos {
        match self.state {
            State::SynSent | State::SynReceived => handshake::ASSUMED_ROUND_TRIP,
            _ => self.sender.answer_timeout(),
        }
    }

    /// Bytes that we have acknowledged stay for a stalled reader: the peer counts them as delivered.
    fn fail(&mut self, error: Error) {
        log::debug!("{} to {}: {error} in {}", self.tuple.local, self.tuple.remote, self.state);
        self.error = Some(error);
        self.state = State::Closed;
    }
}
