//! Posted receives, whether one queue pair's or shared.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::{Event, Observer, Sge, SrqAttributes, WorkId};
use crate::error::require;
use crate::memory::PdId;
use crate::net::Link;
use crate::sync::Mutex;
use crate::{Error, Result, limits};

pub(super) struct ReceiveQueue {
    /// The domain of the receives' keys, which for a shared queue may not be the queue pair's.
    pub(super) pd: PdId,
    observer: Arc<dyn Observer>,
    state: Mutex<State>,
}

struct State {
    posted: VecDeque<iwarp::Receive>,
    attributes: SrqAttributes,
    /// Connections stalled for want of a receive, oldest first.
    waiting: VecDeque<Weak<Link>>,
    /// The queue pair has failed, so receives are flushed as they come.
    closed: bool,
}

/// What became of a posted receive.
#[derive(PartialEq, Eq)]
pub(super) enum Posted {
    Queued,
    ToBeFlushed,
}

fn check_depth(depth: usize) -> Result<()> {
    require(depth <= limits::QUEUE_DEPTH, "the receive queue is deeper than the device allows")
}

impl ReceiveQueue {
    pub(super) fn new(
        pd: PdId,
        depth: usize,
        sges: usize,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        check_depth(depth)?;
        require(sges <= limits::SGES, "more scatter entries than the device allows")?;
        let state = State {
            posted: VecDeque::new(),
            attributes: SrqAttributes { depth, sges: sges.max(1), limit: 0 },
            waiting: VecDeque::new(),
            closed: false,
        };
        Ok(Self { pd, observer, state: Mutex::new(state) })
    }

    pub(super) fn post(&self, id: WorkId, sges: &[Sge]) -> Result<Posted> {
        let mut state = self.state.lock();
        require(sges.len() <= state.attributes.sges, "too many scatter entries")?;
        if state.closed {
            return Ok(Posted::ToBeFlushed);
        }
        if state.posted.len() >= state.attributes.depth {
            return Err(Error::Full("the receive queue is full"));
        }
        state.posted.push_back(super::translate::receive(id, sges));
        // A waiter may have closed since, and then the receive is the next one's.
        while !state.posted.is_empty()
            && let Some(waiter) = state.waiting.pop_front()
        {
            drop(state);
            if let Some(link) = waiter.upgrade() {
                link.resume();
            }
            state = self.state.lock();
        }
        Ok(Posted::Queued)
    }

    /// Takes the oldest receive, or notes that `link` waits for one.
    pub(super) fn take(&self, link: &Weak<Link>) -> Option<iwarp::Receive> {
        let mut state = self.state.lock();
        let Some(receive) = state.posted.pop_front() else {
            if !state.waiting.iter().any(|waiter| waiter.ptr_eq(link)) {
                state.waiting.push_back(link.clone());
            }
            return None;
        };
        if state.posted.len() < state.attributes.limit {
            state.attributes.limit = 0;
            self.observer.notify(Event::SrqLimitReached);
        }
        Some(receive)
    }

    /// Hands over every receive, and has later ones flushed. The lock keeps them in order.
    pub(super) fn close(&self, flush: impl FnMut(iwarp::Receive)) {
        let mut state = self.state.lock();
        state.closed = true;
        state.posted.drain(..).for_each(flush);
    }

    pub(super) fn reset(&self) {
        let mut state = self.state.lock();
        state.closed = false;
        state.posted.clear();
        state.waiting.clear();
    }

    pub(super) fn attributes(&self) -> SrqAttributes {
        self.state.lock().attributes
    }

    pub(super) fn modify(&self, depth: Option<usize>, limit: Option<usize>) -> Result<()> {
        let mut state = self.state.lock();
        let depth = depth.unwrap_or(state.attributes.depth);
        let limit = limit.unwrap_or(state.attributes.limit);
        check_depth(depth)?;
        require(state.posted.len() <= depth, "the queue holds more receives than that")?;
        require(limit <= depth, "the limit is above the queue's depth")?;
        state.attributes = SrqAttributes { depth, limit, ..state.attributes };
        Ok(())
    }
}
