//! The receiving half: delivery in order, the window, and when to acknowledge.

mod held;
mod islands;

use std::time::Duration;

use clock::{Instant, Nanos};
use held::Held;
use islands::Islands;

use crate::config::Need;
use crate::{Config, Reader, SackBlock, SeqNumber};

/// The backstop for a caller that never asks for an owed ACK.
const ACK_DELAY: Duration = Duration::from_micros(500);
/// The held ACKs of all connections leave together, so that they wake each end only once.
const UNHURRIED_ACK_GRID: Nanos = Nanos::millis(1);
/// So many unacknowledged bytes are a run of bulk data, whose sender waits for its ACK clock.
pub(crate) const BULK_RUN: u64 = 8 << 10;
/// A peer that gives ACK hints copes with a short wait, so up to here a run can be a message whose
/// ACK rides on the answer.
const LONGEST_MESSAGE: u64 = 128 << 10;
const MAX_WINDOW_SHIFT: u8 = 14;

/// The kinds of data whose sender does not wait for their ACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckHold {
    Request,
    Reply,
}

impl AckHold {
    #[inline]
    pub(crate) fn new(is_reply: bool) -> Self {
        if is_reply { Self::Reply } else { Self::Request }
    }

    /// The longest that the ACK waits.
    #[inline]
    pub(crate) fn limit(self) -> Nanos {
        Nanos::millis(if self == Self::Reply { 20 } else { 3 })
    }
}

/// All places are stream offsets. The FIN is not counted in them.
#[derive(Debug)]
pub(crate) struct Receiver {
    /// The sequence number of the stream's first byte.
    origin: SeqNumber,
    /// The reader has taken everything before this.
    read: u64,
    /// Everything before this has arrived.
    next: u64,
    /// `next` as the last ACK gave it.
    acknowledged: u64,
    /// The furthest right edge that we have advertised.
    edge: u64,
    fin: Option<u64>,
    capacity: u32,
    shift: u8,
    sack: bool,
    stalled: bool,
    /// Bytes in order were dropped for lack of memory, so the window is shut until the reader resumes.
    starved: bool,
    held: Held,
    /// There are none while everything arrives once and in order.
    islands: Option<Box<Islands>>,
    /// ACKs to send at once. Only a peer without SACK needs more than one, to count them.
    acks_due: u8,
    ack_deadline: Option<Instant>,
    /// The peer does not wait for the ACK that `ack_deadline` is for.
    is_unhurried: bool,
    /// So many unacknowledged bytes make an ACK due at once.
    ack_every: u64,
}

impl Receiver {
    pub(crate) fn new(config: &Config) -> Self {
        let capacity = config.receive_window.clamp(1, u32::from(u16::MAX) << MAX_WINDOW_SHIFT);
        Self {
            origin: SeqNumber(0),
            read: 0,
            next: 0,
            acknowledged: 0,
            edge: capacity.min(u16::MAX.into()).into(),
            fin: None,
            capacity,
            shift: (u32::BITS - capacity.leading_zeros()).saturating_sub(16) as u8,
            sack: false,
            stalled: false,
            starved: false,
            held: Held::new(capacity, config.budget.clone()),
            islands: None,
            acks_due: 0,
            ack_deadline: None,
            is_unhurried: false,
            ack_every: BULK_RUN,
        }
    }

    pub(crate) fn synchronize(&mut self, syn: SeqNumber, scaling: bool, sack: bool) {
        self.origin = syn.plus(1);
        self.sack = sack;
        if !scaling {
            self.shift = 0;
        }
    }

    pub(crate) fn shift(&self) -> u8 {
        self.shift
    }

    /// The window of a SYN, which is never scaled.
    pub(crate) fn syn_window(&self) -> u16 {
        self.capacity.try_into().unwrap_or(u16::MAX)
    }

    /// RCV.NXT.
    pub(crate) fn next_seq(&self) -> SeqNumber {
        self.origin.plus(self.next + u64::from(self.fin_arrived()))
    }

    /// Last.ACK.sent of RFC 7323.
    pub(crate) fn acknowledged_seq(&self) -> SeqNumber {
        self.origin.plus(self.acknowledged + u64::from(self.fin == Some(self.acknowledged)))
    }

    /// How far beyond RCV.NXT the peer has been allowed to send.
    pub(crate) fn promised(&self) -> u64 {
        self.edge.saturating_sub(self.next)
    }

    pub(crate) fn capacity(&self) -> i64 {
        self.capacity.into()
    }

    pub(crate) fn received(&self) -> u64 {
        self.next
    }

    pub(crate) fn held(&self) -> usize {
        self.held.charged()
    }

    pub(crate) fn lend_memory(&mut self, lend: bool) {
        self.held.set_window(if lend { self.capacity } else { 0 });
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled
    }

    pub(crate) fn fin_arrived(&self) -> bool {
        self.fin == Some(self.next)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.fin == Some(self.read)
    }

    /// Takes a segment's data and FIN, wherever they lie in relation to the window.
    pub(crate) fn receive(
        &mut self,
        seq: SeqNumber,
        payload: &[u8],
        fin: bool,
        now: Instant,
        reader: &mut impl Reader,
    ) {
        let ahead = seq.since(self.origin.plus(self.next));
        let old = ((-ahead).max(0) as usize).min(payload.len());
        let Some(start) = self.next.checked_add_signed(ahead + old as i64) else {
            return self.ack_at_once();
        };
        if old > 0 && self.sack {
            self.islands
                .get_or_insert_default()
                .note_duplicate(start.saturating_sub(old as u64)..start);
        }
        let fresh = &payload[old..];
        let room = self.fin.unwrap_or(self.edge).saturating_sub(start);
        let bytes = &fresh[..fresh.len().min(room as usize)];
        let end = start + bytes.len() as u64;
        let usual = ahead == 0 && bytes.len() == payload.len() && !self.has_gap();

        if start > self.next && !bytes.is_empty() {
            self.receive_ahead(start, bytes);
        } else if !bytes.is_empty() {
            self.receive_in_order(bytes, reader);
        }
        if fin && bytes.len() == fresh.len() && (self.next..=self.edge).contains(&end) {
            // A FIN beyond a gap counts only if no data contradicts it.
            if self.fin.is_none() && !self.islands.as_ref().is_some_and(|it| it.reaches_past(end)) {
                self.fin = Some(end);
            }
        }

        if ahead > 0 && !self.sack {
            self.acks_due = self.acks_due.saturating_add(1).min(8);
        } else if !usual || fin || self.starved || self.next - self.acknowledged >= self.ack_every {
            self.ack_at_once();
        } else if self.promised() < BULK_RUN {
            // The peer is about to run out of window.
            self.ack_at_once();
        } else {
            self.ack_deadline.get_or_insert_with(|| now + ACK_DELAY);
        }
    }

    #[cold]
    fn receive_ahead(&mut self, start: u64, bytes: &[u8]) {
        let need = if self.stalled { Need::Stall } else { Need::Reordering };
        let end = self.held.insert(start, bytes, need);
        if end > start {
            self.islands.get_or_insert_default().insert(start..end);
        }
    }

    fn receive_in_order(&mut self, mut bytes: &[u8], reader: &mut impl Reader) {
        if !self.stalled {
            let taken = reader.read(bytes).min(bytes.len());
            bytes = &bytes[taken..];
            self.read += taken as u64;
            self.next = self.read;
            self.stalled = !bytes.is_empty();
        }
        if self.stalled {
            let end = self.next + bytes.len() as u64;
            self.next = self.held.insert(self.next, bytes, Need::Stall);
            self.starved |= self.next < end;
        }
        if let Some(islands) = &mut self.islands {
            self.next = islands.absorb(self.next);
        }
        if !self.stalled && !self.held.is_empty() {
            self.stalled = !self.held.drain(&mut self.read, reader);
        }
    }

    pub(crate) fn resume(&mut self, reader: &mut impl Reader) {
        let before = if self.starved { 0 } else { self.promised() };
        self.stalled = !self.held.drain(&mut self.read, reader);
        self.starved &= self.stalled;
        let window = self.window();
        if window > before && window >= 2 * before && !self.fin_arrived() {
            self.ack_at_once();
        }
    }

    /// Forgets what the reader has not taken.
    pub(crate) fn discard(&mut self) {
        self.held.clear();
        self.islands = None;
        self.stalled = false;
    }

    /// The window to advertise, in bytes.
    pub(crate) fn window(&self) -> u64 {
        if self.starved {
            return 0;
        }
        let capacity = u64::from(self.capacity);
        let free = (self.read + capacity).saturating_sub(self.next);
        // RFC 9293 §3.8.6.2.2: the edge moves in useful steps or not at all.
        let worthwhile = free >= self.promised() + (capacity / 2).min(2048);
        let window = if worthwhile { free } else { self.promised() };
        window.min(u64::from(u16::MAX) << self.shift)
    }

    /// Returns the window field for a segment that is about to acknowledge RCV.NXT.
    #[inline(always)]
    pub(crate) fn advertise(&mut self) -> u16 {
        // Rounding down may pull the edge back a little (RFC 7323 §2.4), but `edge` remembers.
        let field = self.window() >> self.shift;
        self.edge = self.edge.max(self.next + (field << self.shift));
        self.acknowledged = self.next;
        self.acks_due = self.acks_due.saturating_sub(1);
        self.ack_deadline = None;
        field as u16
    }

    pub(crate) fn sack_blocks(&mut self) -> [Option<SackBlock>; 3] {
        self.islands.take_if(|islands| islands.is_empty() && !islands.has_news());
        let Some(islands) = self.islands.as_mut().filter(|_| self.sack) else { return [None; 3] };
        let seq = |at| self.origin.plus(at);
        let blocks = islands.report();
        blocks.map(|run| run.map(|run| SackBlock { start: seq(run.start), end: seq(run.end) }))
    }

    /// Whether there is something to say that a data segment cannot: SACK blocks, which would
    /// shrink it, or a duplicate ACK, which counts only without data.
    pub(crate) fn needs_bare_ack(&self) -> bool {
        if self.sack {
            self.islands.as_ref().is_some_and(|islands| islands.has_news())
        } else {
            self.acks_due > 0 && self.has_gap()
        }
    }

    fn has_gap(&self) -> bool {
        self.islands.as_ref().is_some_and(|islands| !islands.is_empty())
    }

    pub(crate) fn ack_at_once(&mut self) {
        self.acks_due = self.acks_due.max(1);
        self.ack_deadline = None;
    }

    /// Lets the ACK of a large message be owed like that of a small one.
    pub(crate) fn allow_long_messages(&mut self) {
        self.ack_every = LONGEST_MESSAGE;
    }

    /// Applies a segment's hint to the ACK that is owed, which `was_owed` before it or is new.
    #[inline]
    pub(crate) fn time_ack(&mut self, was_owed: bool, hold: Option<AckHold>, now: Instant) {
        let Some(deadline) = &mut self.ack_deadline else { return };
        let is_bulk = self.next - self.acknowledged >= BULK_RUN;
        let hold = hold.filter(|_| !is_bulk && (self.is_unhurried || !was_owed));
        self.is_unhurried = hold.is_some();
        match hold {
            None => *deadline = (*deadline).min(now + ACK_DELAY),
            Some(_) if was_owed => {}
            Some(hold) => *deadline = (now + hold.limit()).round_down(UNHURRIED_ACK_GRID),
        }
    }

    pub(crate) fn owes_prompt_ack(&self) -> bool {
        self.ack_deadline.is_some() && !self.is_unhurried
    }

    pub(crate) fn is_ack_due(&self) -> bool {
        self.acks_due > 0
    }

    pub(crate) fn ack_deadline(&self) -> Option<Instant> {
        self.ack_deadline
    }
}
