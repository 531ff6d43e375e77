//! Completion queues, whose polling also drives the network.

use std::fmt;
use std::sync::Arc;

use crate::device::Device;
use crate::error::Result;
use crate::queues::{Arm, Completion, CompletionQueue, Observer};
use crate::runtime::{Hold, Item, Listing};
use crate::sync::{Mutex, Use, Users};

/// A completion queue.
#[derive(Clone)]
pub struct Cq {
    runtime: Hold,
    queue: Arc<CompletionQueue>,
    users: Arc<Users>,
    /// In strict mode pollers take turns, so that send buffers are checked in order.
    strict_turn: Option<Arc<Mutex<()>>>,
    _listing: Arc<Listing>,
}

impl Cq {
    /// Makes a queue of `depth` entries.
    pub fn new(device: &Device, depth: usize, observer: Arc<dyn Observer>) -> Result<Self> {
        let runtime = device.runtime();
        let errors = Arc::clone(&runtime.inventory.errors);
        let queue = Arc::new(CompletionQueue::new(depth, observer, errors)?);
        let _listing = Listing::new(&runtime, queue.serial, Item::Completions(Arc::clone(&queue)));
        let strict_turn = runtime.settings.strict.then(Arc::default);
        Ok(Self { runtime, queue, users: Arc::default(), strict_turn, _listing })
    }

    /// How many entries it holds, or zero in a forked child.
    pub fn depth(&self) -> usize {
        self.runtime.require_own().map_or(0, |()| self.queue.depth())
    }

    /// Hands at most `limit` entries to `take`, which must not call the engine, and counts them.
    #[inline]
    pub fn poll(&self, limit: usize, mut take: impl FnMut(&Completion)) -> Result<usize> {
        self.runtime.require_own()?;
        if !self.queue.has_news() {
            if let Some(network) = self.runtime.started_network() {
                network.poll(Some(&self.queue.poller));
            }
            if !self.queue.has_news() {
                return Ok(0);
            }
        }
        let count = match &self.strict_turn {
            Some(turn) => self.pop_strictly(turn, limit, &mut take),
            None => self.queue.pop(limit, take),
        }?;
        if count == limit && self.queue.has_news() {
            self.runtime.started_network().inspect(|network| network.caller_is_behind());
        }
        Ok(count)
    }

    /// Also checks the buffers of the Sends that the entries complete.
    #[cold]
    fn pop_strictly(
        &self,
        turn: &Mutex<()>,
        limit: usize,
        take: &mut dyn FnMut(&Completion),
    ) -> Result<usize> {
        let (_turn, mut senders) = (turn.lock(), Vec::new());
        let count = self.queue.pop(limit, |entry| {
            senders.extend((!entry.kind.is_receive()).then_some(entry.qp));
            take(entry);
        })?;
        let pair = |number| self.runtime.started_network()?.queue_pairs.get(number);
        for pair in senders.into_iter().filter_map(pair) {
            if let Some(buffers) = &pair.queues.sends.buffers {
                buffers.polled(&self.runtime.regions.read());
            }
        }
        Ok(count)
    }

    /// Asks for one [`Event::Completion`](crate::Event::Completion) at the next fitting entry.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.arm_for_watcher(arm)?;
        self.runtime.started_network().inspect(|network| network.caller_armed());
        Ok(())
    }

    /// Like [`arm`](Self::arm), for a caller that will sleep only while it holds a
    /// [`FrameWatch`](crate::FrameWatch), so that the background thread need not take over.
    pub fn arm_for_watcher(&self, arm: Arm) -> Result<()> {
        self.runtime.require_own().map(|()| self.queue.arm(arm))
    }

    /// Changes the depth, keeping the entries.
    pub fn resize(&self, depth: usize) -> Result<()> {
        self.runtime.require_own()?;
        self.queue.resize(depth)
    }

    /// Ends the queue, unless a queue pair uses it.
    pub fn destroy(&self) -> Result<()> {
        self.users.require_none("a queue pair still uses it: destroy that first")
    }

    #[cfg(test)]
    pub(crate) fn has_entries(&self) -> bool {
        self.queue.has_news()
    }

    pub(super) fn attach(&self) -> (Arc<CompletionQueue>, Use) {
        (Arc::clone(&self.queue), self.users.claim())
    }
}

impl fmt::Display for Cq {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "cq {}", self.queue.serial)
    }
}
