//! The sending half: what may go next, and what has to go again.

mod acknowledge;
mod cubic;
mod limits;
mod prompt;
mod rack;
mod recovery;
mod rtt;
mod schedule;
mod scoreboard;
mod sizing;
mod unhurried;

pub(crate) use acknowledge::Ack;
use clock::{Instant, Nanos};
use cubic::Cubic;
pub(crate) use limits::Limits;
use prompt::Prompt;
use rack::Rack;
use recovery::{Phase, TailProbe, Undo};
use rtt::Rtt;
pub(crate) use schedule::Piece;
use scoreboard::Scoreboard;
use sizing::Sizing;

use crate::SeqNumber;
use crate::receive::AckHold;

/// What the handshake settles for the sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// The payload of a full segment.
    pub(crate) segment: usize,
    /// The payload that every path is expected to carry.
    pub(crate) safe_segment: usize,
    pub(crate) sack: bool,
    pub(crate) timestamps: bool,
    pub(crate) limits: Limits,
}

/// All places are stream offsets. The FIN takes the one after the last byte.
#[derive(Debug)]
pub(crate) struct Sender {
    /// The sequence number of the stream's first byte.
    origin: SeqNumber,
    /// SND.UNA.
    unacknowledged: u64,
    /// SND.NXT.
    next: u64,
    fin: Option<u64>,
    peer_has_closed: bool,
    /// The peer's window, from `unacknowledged`, and the largest that it has been.
    window: u64,
    max_window: u64,
    sack: bool,
    timestamps: bool,

    board: Scoreboard,
    rack: Rack,
    rtt: Rtt,
    congestion: Cubic,
    sizing: Sizing,
    limits: Limits,

    phase: Phase,
    undo: Option<Box<Undo>>,
    tail_probe: Option<TailProbe>,
    /// Only a peer without SACK has them counted.
    duplicate_acks: u64,
    /// The congestion window may grow until this is acknowledged, since it was in full use.
    window_used_until: u64,
    /// The window was reduced, and the next new data says so with CWR.
    announce_reduction: bool,
    /// SND.NXT at that time. ACKs up to it still echo the congestion that we have reacted to.
    reduced_at: u64,

    /// When the retransmission or persist timer started.
    timer: Option<Instant>,
    /// How often in a row it has expired.
    backoff: u32,
    /// When the peer last showed that our segments reach it, or the flight began.
    progress_at: Instant,
    /// One segment may go although the windows are full.
    forced: bool,
    /// The timer has expired and its probe has not gone yet.
    probe_due: bool,
    /// When a segment from the peer last drew a probe.
    nudged_at: Option<Instant>,
    /// One came too soon after a probe, and draws its own as soon as it may.
    nudge_waits: bool,
    prompt: Prompt,
    /// The end of the last data whose ACK the peer was told that it may hold.
    unhurried_until: u64,
    /// For how long.
    hold: AckHold,
    /// The end of the furthest byte that was sent twice.
    resent_end: u64,
    retransmissions: u64,
}

impl Sender {
    pub(crate) fn new(syn: SeqNumber, terms: Terms, now: Instant) -> Self {
        Self {
            origin: syn.plus(1),
            unacknowledged: 0,
            next: 0,
            fin: None,
            peer_has_closed: false,
            window: 0,
            max_window: 0,
            sack: terms.sack,
            timestamps: terms.timestamps,
            board: Scoreboard::default(),
            rack: Rack::default(),
            rtt: Rtt::default(),
            congestion: Cubic::new(terms.limits.initial_window(terms.segment as u64)),
            sizing: Sizing::new(terms.segment, terms.safe_segment),
            limits: terms.limits,
            phase: Phase::Open,
            undo: None,
            tail_probe: None,
            duplicate_acks: 0,
            window_used_until: 0,
            announce_reduction: false,
            reduced_at: 0,
            timer: None,
            backoff: 0,
            progress_at: now,
            forced: false,
            probe_due: false,
            nudged_at: None,
            nudge_waits: false,
            prompt: Prompt::Unused,
            unhurried_until: 0,
            hold: AckHold::Request,
            resent_end: 0,
            retransmissions: 0,
        }
    }

    /// Takes the window and the round trip of the handshake.
    pub(crate) fn open(&mut self, window: u64, rtt: Option<Nanos>) {
        (self.window, self.max_window) = (window, window);
        if let Some(rtt) = rtt {
            self.rtt.sample(rtt);
        }
    }

    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        if self.next == 0 {
            self.congestion = Cubic::new(limits.initial_window(self.segment()));
        }
        self.congestion.cap(limits.max_cwnd * self.segment());
    }

    pub(crate) fn seq(&self, at: u64) -> SeqNumber {
        self.origin.plus(at)
    }

    pub(crate) fn syn_seq(&self) -> SeqNumber {
        self.origin.previous()
    }

    pub(crate) fn unacknowledged_seq(&self) -> SeqNumber {
        self.seq(self.unacknowledged)
    }

    /// The sequence number for a segment without data: SND.NXT, unless the window has shrunk
    /// behind it and the peer would drop the segment.
    pub(crate) fn bare_seq(&self) -> SeqNumber {
        let fin = u64::from(self.fin.is_some());
        self.seq(self.next.min(self.window_end() + fin))
    }

    /// The bytes of the stream that the peer has acknowledged.
    pub(crate) fn acknowledged(&self) -> u64 {
        self.unacknowledged.min(self.data_end())
    }

    /// The end of the data sent so far.
    pub(crate) fn data_end(&self) -> u64 {
        self.fin.unwrap_or(self.next)
    }

    pub(crate) fn outstanding(&self) -> u64 {
        self.next - self.unacknowledged
    }

    /// Whether anything unacknowledged may have been sent twice.
    pub(crate) fn has_resent(&self) -> bool {
        self.unacknowledged < self.resent_end
    }

    pub(crate) fn is_fin_acknowledged(&self) -> bool {
        self.fin.is_some() && self.outstanding() == 0
    }

    pub(crate) fn segment_size(&self) -> usize {
        self.sizing.current()
    }

    #[inline(always)]
    pub(crate) fn max_frame(&self) -> usize {
        self.limits.max_frame(self.segment_size())
    }

    pub(crate) fn smoothed_rtt(&self) -> Nanos {
        self.rtt.smoothed()
    }

    pub(crate) fn min_rtt(&self) -> Nanos {
        self.rtt.min()
    }

    pub(crate) fn congestion_window(&self) -> u64 {
        self.congestion.window()
    }

    pub(crate) fn peer_window(&self) -> u64 {
        self.window
    }

    pub(crate) fn retransmissions(&self) -> u64 {
        self.retransmissions
    }

    /// Since when we have waited in vain for data to be acknowledged.
    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        (self.outstanding() > 0).then_some(self.progress_at)
    }

    pub(crate) fn expects_prompt_acks(&self) -> bool {
        self.rtt.expects_prompt_acks()
    }

    pub(crate) fn expect_prompt_acks(&mut self) {
        self.rtt.expect_prompt_acks();
    }

    pub(crate) fn note_peers_fin(&mut self) {
        self.peer_has_closed = true;
    }

    /// Frees the memory that a burst needed.
    pub(crate) fn shrink(&mut self) {
        self.board.shrink();
    }

    fn segment(&self) -> u64 {
        self.sizing.current() as u64
    }

    fn window_end(&self) -> u64 {
        self.unacknowledged + self.window
    }

    /// Whether so little is in flight that the peer may hold its ACK (RFC 9293 §3.8.6.3).
    fn is_lone(&self) -> bool {
        self.outstanding() < 2 * self.segment() && self.board.sacked() == 0
    }
}
