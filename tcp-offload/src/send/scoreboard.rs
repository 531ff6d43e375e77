//! What is known of each byte in flight: when it left, and whether it arrived or was lost.

use std::collections::VecDeque;
use std::ops::Range;

use clock::{Instant, Nanos};

/// Beyond this many runs, SACK blocks split no more of them and new data waits.
const MAX_RUNS: usize = 16_384;
/// An idle connection keeps room for no more runs than this.
const IDLE_RUNS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    InFlight,
    Sacked,
    Lost,
}

/// Bytes that left in one frame and share a fate.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) sent_at: Instant,
    pub(super) resent: bool,
    /// Counts frames. Unlike the time, it orders those of one burst.
    serial: u64,
    fate: Fate,
}

/// A place in the order of sending.
pub(super) type SendOrder = (u64, u64);

impl Run {
    pub(super) fn len(&self) -> u64 {
        self.end - self.start
    }

    pub(super) fn order(&self) -> SendOrder {
        (self.serial, self.end)
    }
}

/// Runs that cover SND.UNA to SND.NXT, in order and without gaps.
#[derive(Debug, Default)]
pub(super) struct Scoreboard {
    runs: VecDeque<Run>,
    frames: u64,
    /// The bytes of each [`Fate`].
    bytes: [u64; 3],
}

impl Scoreboard {
    pub(super) fn in_flight(&self) -> u64 {
        self.bytes[Fate::InFlight as usize]
    }

    pub(super) fn sacked(&self) -> u64 {
        self.bytes[Fate::Sacked as usize]
    }

    pub(super) fn lost(&self) -> u64 {
        self.bytes[Fate::Lost as usize]
    }

    pub(super) fn is_full(&self) -> bool {
        self.runs.len() >= MAX_RUNS
    }

    pub(super) fn shrink(&mut self) {
        self.runs.shrink_to(IDLE_RUNS);
    }

    #[inline(always)]
    pub(super) fn sent(&mut self, Range { start, end }: Range<u64>, now: Instant) {
        self.frames += 1;
        let (serial, fate) = (self.frames, Fate::InFlight);
        self.runs.push_back(Run { start, end, sent_at: now, resent: false, serial, fate });
        self.bytes[fate as usize] += end - start;
    }

    /// Undoes the last [`sent`](Self::sent), if that was of `bytes` and they have not been resent.
    pub(super) fn take_back(&mut self, bytes: &Range<u64>) -> bool {
        let last = self.runs.pop_back_if(|run| (run.start..run.end) == *bytes && !run.resent);
        last.inspect(|run| self.bytes[run.fate as usize] -= run.len()).is_some()
    }

    pub(super) fn resent(&mut self, bytes: Range<u64>, now: Instant) {
        self.frames += 1;
        for index in self.isolate(bytes) {
            if self.runs[index].fate != Fate::Sacked {
                self.set_fate(index, Fate::InFlight);
                let run = &mut self.runs[index];
                (run.sent_at, run.serial, run.resent) = (now, self.frames, true);
            }
        }
    }

    /// Forgets the bytes before `to`, and reports those that were not SACKed before.
    pub(super) fn acknowledge(&mut self, to: u64, mut delivered: impl FnMut(&Run)) {
        while let Some(first) = self.runs.front_mut()
            && first.start < to
        {
            let done = Run { end: first.end.min(to), ..*first };
            first.start = done.end;
            if first.len() == 0 {
                self.runs.pop_front();
            }
            self.bytes[done.fate as usize] -= done.len();
            if done.fate != Fate::Sacked {
                delivered(&done);
            }
        }
    }

    /// Notes a SACK block, and reports the runs that are news.
    pub(super) fn sack(&mut self, block: Range<u64>, mut delivered: impl FnMut(&Run)) {
        if self.is_sacked(&block) {
            return;
        }
        let indices = if self.is_full() {
            let first = self.runs.partition_point(|run| run.start < block.start);
            first..self.runs.partition_point(|run| run.end <= block.end)
        } else {
            self.isolate(block)
        };
        if indices.is_empty() {
            return;
        }
        for index in indices.clone() {
            if self.runs[index].fate != Fate::Sacked {
                delivered(&self.runs[index]);
                self.set_fate(index, Fate::Sacked);
            }
        }
        // One run for each block keeps every later search short.
        let sacked = |index| self.runs.get(index).is_some_and(|run| run.fate == Fate::Sacked);
        let first = indices.start - usize::from(sacked(indices.start.wrapping_sub(1)));
        let last = indices.end - usize::from(!sacked(indices.end));
        self.runs[first].end = self.runs[last].end;
        self.runs.drain(first + 1..last + 1);
    }

    pub(super) fn is_sacked(&self, bytes: &Range<u64>) -> bool {
        self.run_at(bytes.start).is_some_and(|run| run.fate == Fate::Sacked && run.end >= bytes.end)
    }

    pub(super) fn is_lost(&self, at: u64) -> bool {
        self.run_at(at).is_some_and(|run| run.fate == Fate::Lost)
    }

    /// RFC 8985 §6.2: marks what left before `newest` and has had `patience` to arrive. Returns
    /// when the next such run falls due.
    ///
    /// First transmissions below `furthest` count too. If that byte was resent we may not know
    /// which copy arrived, but they left before either.
    pub(super) fn mark_overdue(
        &mut self,
        newest: SendOrder,
        furthest: u64,
        patience: Nanos,
        now: Instant,
    ) -> Option<Instant> {
        let mut next: Option<Instant> = None;
        for index in 0..self.runs.len() {
            let run = &self.runs[index];
            if run.fate != Fate::InFlight {
                continue;
            }
            let due = run.sent_at + patience;
            if run.order() >= newest && (run.resent || run.end > furthest) {
                // All that follows a first transmission left after it.
                if !run.resent {
                    break;
                }
            } else if due <= now {
                self.set_fate(index, Fate::Lost);
            } else {
                next = Some(next.map_or(due, |next| next.min(due)));
            }
        }
        next
    }

    pub(super) fn mark_lost(&mut self, bytes: Range<u64>) {
        let indices = self.isolate(bytes);
        self.change_all(indices, Fate::InFlight, Fate::Lost);
    }

    pub(super) fn mark_all_lost(&mut self) {
        self.change_all(0..self.runs.len(), Fate::InFlight, Fate::Lost);
        // RFC 2018 §8: a peer that SACKs the first byte without acknowledging it has dropped it.
        if self.runs.front().is_some_and(|run| run.fate == Fate::Sacked) {
            self.change_all(0..self.runs.len(), Fate::Sacked, Fate::Lost);
        }
    }

    pub(super) fn unmark_lost(&mut self) {
        self.change_all(0..self.runs.len(), Fate::Lost, Fate::InFlight);
    }

    /// The first lost bytes that adjoin, up to about `limit` of them.
    pub(super) fn first_lost(&self, limit: u64) -> Option<Range<u64>> {
        if self.lost() == 0 {
            return None;
        }
        let mut runs = self.runs.iter().skip_while(|run| run.fate != Fate::Lost);
        let first = runs.next()?;
        let more = runs.take_while(|run| run.fate == Fate::Lost && run.start < first.start + limit);
        Some(first.start..more.last().map_or(first.end, |run| run.end))
    }

    /// The last segment that may still be on its way, cut where it was cut before.
    pub(super) fn last_segment(&self, segment: u64) -> Option<Range<u64>> {
        let run = self.runs.iter().rfind(|run| run.fate == Fate::InFlight)?;
        Some(run.start + (run.len() - 1) / segment * segment..run.end)
    }

    fn run_at(&self, at: u64) -> Option<&Run> {
        self.runs.get(self.runs.partition_point(|run| run.end <= at)).filter(|run| run.start <= at)
    }

    /// Splits runs at both ends of `bytes`, and returns the indices of those between.
    fn isolate(&mut self, bytes: Range<u64>) -> Range<usize> {
        self.split(bytes.start)..self.split(bytes.end)
    }

    fn split(&mut self, at: u64) -> usize {
        let index = self.runs.partition_point(|run| run.end <= at);
        match self.runs.get_mut(index) {
            Some(run) if run.start < at => {
                let tail = Run { start: at, ..*run };
                run.end = at;
                self.runs.insert(index + 1, tail);
                index + 1
            }
            _ => index,
        }
    }

    fn change_all(&mut self, indices: Range<usize>, from: Fate, to: Fate) {
        for index in indices {
            if self.runs[index].fate == from {
                self.set_fate(index, to);
            }
        }
    }

    fn set_fate(&mut self, index: usize, fate: Fate) {
        let run = &mut self.runs[index];
        self.bytes[run.fate as usize] -= run.len();
        self.bytes[fate as usize] += run.len();
        run.fate = fate;
    }
}
