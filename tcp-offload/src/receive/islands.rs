//! The runs of bytes that arrived beyond a gap, and the order in which SACK reports them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// Bounds the ACKs that one batch of segments can cause.
const MAX_UNREPORTED: usize = 192;

#[derive(Debug, Default)]
pub(super) struct Islands {
    /// Start to end. No two touch.
    runs: BTreeMap<u64, u64>,
    /// A byte of each run that has grown since the last ACK, oldest first.
    unreported: VecDeque<u64>,
    /// A byte of each run that was reported last, newest first.
    reported: [u64; 3],
    /// Bytes that arrived twice (RFC 2883).
    duplicate: Option<Range<u64>>,
}

impl Islands {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn reaches_past(&self, at: u64) -> bool {
        self.runs.last_key_value().is_some_and(|(_, &end)| end > at)
    }

    fn run_at(&self, at: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.runs.range(..=at).next_back()?;
        (at < end).then_some(start..end)
    }

    pub(super) fn insert(&mut self, new: Range<u64>) {
        if let Some(run) = self.run_at(new.start) {
            self.note_duplicate(new.start..new.end.min(run.end));
        }
        let mut run = new.clone();
        while let Some((&start, &end)) = self.runs.range(..=run.end).next_back()
            && end >= run.start
        {
            self.runs.remove(&start);
            run = run.start.min(start)..run.end.max(end);
        }
        self.runs.insert(run.start, run.end);
        if !self.unreported.back().is_some_and(|last| run.contains(last)) {
            if self.unreported.len() == MAX_UNREPORTED {
                self.unreported.pop_front();
            }
            self.unreported.push_back(new.start);
        }
    }

    pub(super) fn note_duplicate(&mut self, bytes: Range<u64>) {
        // One block has to stand for a whole batch of segments.
        match &mut self.duplicate {
            Some(earlier) if earlier.end == bytes.start => earlier.end = bytes.end,
            slot => *slot = Some(bytes),
        }
    }

    /// Removes the runs that `next` has reached, and returns the new end of the unbroken stream.
    pub(super) fn absorb(&mut self, mut next: u64) -> u64 {
        while let Some(first) = self.runs.first_entry()
            && *first.key() <= next
        {
            next = next.max(first.remove());
        }
        if self.runs.is_empty() {
            self.unreported = VecDeque::new();
        }
        next
    }

    pub(super) fn has_news(&self) -> bool {
        self.duplicate.is_some() || !self.unreported.is_empty()
    }

    /// The blocks of one ACK. Older news goes in earlier ACKs, or the sender would take the runs
    /// that it has not heard of yet for lost.
    pub(super) fn report(&mut self) -> [Option<Range<u64>>; 3] {
        let duplicate = self.duplicate.take();
        // RFC 2883 §4: the run around a duplicate comes right after it.
        let around = duplicate.as_ref().map(|bytes| bytes.start);
        let room = if duplicate.is_some() { 1 } else { 3 };
        for at in self.unreported.drain(..room.min(self.unreported.len())) {
            self.reported.rotate_right(1);
            self.reported[0] = at;
        }
        let first = usize::from(duplicate.is_some());
        let mut blocks = [duplicate, None, None];
        let mut len = first;
        for run in around.into_iter().chain(self.reported).map(|at| self.run_at(at)) {
            if run.is_some() && len < blocks.len() && !blocks[first..len].contains(&run) {
                blocks[len] = run;
                len += 1;
            }
        }
        blocks
    }
}
