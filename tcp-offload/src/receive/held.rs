//! Copies of the bytes that the reader cannot have yet, charged to the budget.

use std::collections::BTreeMap;

use crate::config::Need;
use crate::{Budget, Reader};

/// What a chunk is charged beyond its bytes, so that tiny segments cannot outgrow the budget.
const OVERHEAD: usize = 128;
/// Neighbouring small segments share a chunk up to this size.
const SMALL_CHUNK: usize = 1024;

/// Chunks of the stream that never overlap, by their offset.
#[derive(Debug)]
pub(super) struct Held {
    chunks: BTreeMap<u64, Vec<u8>>,
    charged: usize,
    limit: usize,
    budget: Budget,
}

impl Held {
    pub(super) fn new(window: u32, budget: Budget) -> Self {
        let mut held = Self { chunks: BTreeMap::new(), charged: 0, limit: 0, budget };
        held.set_window(window);
        held
    }

    pub(super) fn set_window(&mut self, window: u32) {
        self.limit = 2 * window as usize + OVERHEAD;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn charged(&self) -> usize {
        self.charged
    }

    /// Copies whatever of `bytes` is not held yet. Returns the offset up to which they are all
    /// held, which falls short if memory does.
    pub(super) fn insert(&mut self, start: u64, bytes: &[u8], need: Need) -> u64 {
        let end = start + bytes.len() as u64;
        let mut at = start;
        while at < end {
            let covering = self.chunks.range(..=at).next_back();
            let covered_to = covering.map_or(0, |(from, chunk)| from + chunk.len() as u64);
            if covered_to > at {
                at = covered_to;
                continue;
            }
            let gap_end = self.chunks.range(at..end).next().map_or(end, |(&from, _)| from);
            if !self.fill_gap(at, &bytes[(at - start) as usize..(gap_end - start) as usize], need) {
                break;
            }
            at = gap_end;
        }
        at.min(end)
    }

    fn fill_gap(&mut self, at: u64, bytes: &[u8], need: Need) -> bool {
        let before = self.chunks.range_mut(..at).next_back().filter(|(from, chunk)| {
            **from + chunk.len() as u64 == at && chunk.len() + bytes.len() <= SMALL_CHUNK
        });
        let cost = bytes.len() + if before.is_some() { 0 } else { OVERHEAD };
        if self.charged + cost > self.limit || !self.budget.take(cost, self.charged, need) {
            return false;
        }
        let mut fresh = Vec::new();
        let chunk = before.map_or(&mut fresh, |(_, chunk)| chunk);
        if chunk.try_reserve_exact(bytes.len()).is_err() {
            self.budget.give_back(cost);
            return false;
        }
        chunk.extend_from_slice(bytes);
        if !fresh.is_empty() {
            self.chunks.insert(at, fresh);
        }
        self.charged += cost;
        true
    }

    /// Offers the reader what follows `read` without a gap, advances `read`, and frees what lies
    /// behind it. Returns false if the reader stalled.
    pub(super) fn drain(&mut self, read: &mut u64, reader: &mut impl Reader) -> bool {
        while let Some(first) = self.chunks.first_entry() {
            let Some(skip) = read.checked_sub(*first.key()) else { break };
            if let Some(rest @ [_, ..]) = first.get().get(skip as usize..) {
                let taken = reader.read(rest).min(rest.len());
                *read += taken as u64;
                if taken < rest.len() {
                    return false;
                }
            }
            let cost = first.remove().len() + OVERHEAD;
            self.charged -= cost;
            self.budget.give_back(cost);
        }
        true
    }

    pub(super) fn clear(&mut self) {
        self.chunks.clear();
        self.budget.give_back(std::mem::take(&mut self.charged));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.clear();
    }
}
