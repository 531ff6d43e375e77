//! When frames leave: a lone request at once, a run of them together, and an ACK with the answer.

use std::sync::atomic::Ordering::SeqCst;

use clock::{Instant, Nanos};
use smallvec::SmallVec;
use tcp_offload::Transmit;
use tcp_offload::port::Via;

use super::{Link, State};
use crate::net::inlet::RUN;

/// How long an ACK waits for an answer to ride on. The peer's completion waits as long.
pub(in crate::net) const ACK_DELAY: Nanos = Nanos::micros(40);
/// On a slow path or machine it waits two round trips, up to this.
const LONGEST_ACK_DELAY: Nanos = Nanos::micros(200);
/// Frames that one link sends before the others, and arriving ACKs, get their turn.
const BURST: usize = 4;
/// With this many requests unfinished, the program is streaming and not waiting on each.
const STREAMING: usize = 4;
/// The most requests that are held back to share a frame.
const BATCH: usize = 128;
/// After this many unsignalled requests, a signalled one ends the batch: the program is about to
/// need its completion.
const SILENT_RUN: usize = 16;

#[derive(Default)]
pub(super) struct Pacing {
    /// When the oldest data arrived that we have not answered with data.
    unanswered_since: Option<Instant>,
    /// The program answers at once, so an ACK is worth delaying.
    conversational: bool,
    /// Requests posted since the last transmission.
    held_back: usize,
    /// Unsignalled requests posted in a row.
    silent_run: usize,
    /// The last transmission took a batch, so the next request most likely starts another.
    batching: bool,
    /// TCP has timed out, so the next frame also asks whether a peer on this host still lives.
    pub(super) timed_out: bool,
}

impl Pacing {
    #[inline]
    pub(super) fn data_arrived(&mut self, now: Instant) {
        if !self.conversational || self.unanswered_since.is_none() {
            self.unanswered_since = Some(now);
        }
    }

    /// Whether data has arrived in the last `time`, and only a bare ACK has answered it.
    pub(super) fn is_unanswered_within(&self, time: Nanos, now: Instant) -> bool {
        self.unanswered_since.is_some_and(|since| now < since + time)
    }
}

impl State {
    /// Whether the program has missed its chance to answer.
    #[inline]
    fn is_late(&self, now: Instant) -> bool {
        let delay = (self.session.tcp.min_rtt() * 2).clamp(ACK_DELAY, LONGEST_ACK_DELAY);
        !self.pacing.is_unanswered_within(delay, now)
    }
}

impl Link {
    /// Leaves new requests for the program's next poll if more are likely to follow, since one
    /// frame costs as much as dozens of small FPDUs. `earlier` ones are still unfinished.
    #[inline]
    pub(super) fn holds_back(&self, state: &mut State, earlier: usize, signalled: bool) -> bool {
        let pacing = &mut state.pacing;
        let ends_run = signalled && pacing.silent_run >= SILENT_RUN;
        pacing.silent_run = if signalled { 0 } else { pacing.silent_run + 1 };
        let streaming = earlier >= STREAMING || pacing.batching && (earlier > 0 || !signalled);
        let holds =
            streaming && !ends_run && pacing.held_back < BATCH && self.network.handover.is_parked();
        if holds {
            state.pacing.held_back += 1;
            self.defer();
        }
        holds
    }

    /// Sends what a batch of segments has made due. If that is only an ACK which may wait, the
    /// program gets its completion first.
    #[inline]
    pub(in crate::net) fn answer(&self, now: Instant) {
        let state = self.lock();
        let may_wait = state.pacing.conversational && !state.is_late(now);
        if may_wait && state.session.owes_only_an_ack() {
            self.defer();
        } else {
            self.settle(state, now);
        }
    }

    /// Asks for a turn.
    #[inline]
    pub(super) fn defer(&self) {
        if !self.queued.load(SeqCst)
            && !self.queued.swap(true, SeqCst)
            && let Some(link) = self.this.upgrade()
        {
            self.network.defer(link);
        }
    }

    /// The turn that [`defer`](Self::defer) asked for. Says whether it left frames to handle.
    pub(in crate::net) fn take_turn(&self, now: Instant) -> bool {
        let mut state = self.lock();
        self.queued.store(false, SeqCst);
        self.read_inbox(&mut state, RUN, now);
        let more = self.settle(state, now) || self.inbox.has_frames();
        if more {
            self.defer();
        }
        more
    }

    /// Says whether it stopped at the end of a burst.
    #[inline]
    pub(super) fn transmit(&self, state: &mut State, now: Instant) -> bool {
        if state.pacing.held_back > 0 {
            state.pacing.batching = std::mem::take(&mut state.pacing.held_back) >= STREAMING;
        }
        if state.session.tcp.owes_ack() && (!state.pacing.conversational || state.is_late(now)) {
            state.session.tcp.ack_now();
        }
        for _ in 0..BURST {
            let transmit = {
                let (session, mut host) = self.parts(state);
                session.poll_transmit(&mut host, now)
            };
            let Some(transmit) = transmit else {
                if state.session.tcp.owes_ack() {
                    self.defer();
                }
                return false;
            };
            if state.pacing.unanswered_since.is_some() {
                let late = state.is_late(now);
                if transmit.payload_len() > 0 {
                    (state.pacing.conversational, state.pacing.unanswered_since) = (!late, None);
                } else if late {
                    state.pacing.conversational = false;
                }
            }
            self.send(state, &transmit);
        }
        self.defer();
        true
    }

    /// A frame that cannot leave is lost like any other, and TCP sends it again.
    #[inline]
    fn send(&self, state: &mut State, transmit: &Transmit) {
        let Some(dst) = state.route.usable() else { return };
        // On this host only another uwarp reads frames. Anyone else hears the kernel's stack.
        let uwarp = state.session.agreement().is_some_and(|terms| terms.large_fpdus);
        let via = if dst.local && !uwarp { Via::HostStack } else { Via::Link };
        // Only the kernel can answer for a uwarp that was killed.
        if std::mem::take(&mut state.pacing.timed_out) && dst.local && uwarp {
            self.send_via(state, transmit, Via::HostStack);
        }
        self.send_via(state, transmit, via);
    }

    #[inline]
    fn send_via(&self, state: &mut State, transmit: &Transmit, via: Via) {
        let sender = &self.network.sender;
        let sent = match state.session.whole_payload(transmit) {
            Some(bytes) => sender.send_views(transmit, &[bytes.into()], via),
            None => {
                let (session, host) = self.parts(state);
                let pieces = session.payload(transmit, &host);
                sender.send_views(transmit, &SmallVec::<[_; 6]>::from_iter(pieces), via)
            }
        };
        if let Err(error) = sent {
            log::trace!("{self}: a frame was not sent: {error}");
        }
    }
}
