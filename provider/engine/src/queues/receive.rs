//! Posted receives, whether one queue pair's or shared.

use std::collections::VecDeque;
use std::sync::Arc;

use volatile::prefetch;

use super::event::{Event, Observer};
use super::translate;
use super::work::{Sge, WorkId};
use crate::error::{Error, Result, require};
use crate::ids::{ConnectionId, Serial};
use crate::limits;
use crate::memory::PdId;
use crate::sync::Mutex;

/// The size of a shared receive queue, and its low-water mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqAttributes {
    /// Receives that it holds.
    pub depth: usize,
    /// Scatter entries in a receive.
    pub sges: usize,
    /// Falling below this many receives raises one event. Zero is off.
    pub limit: usize,
}

pub(crate) struct ReceiveQueue {
    /// The domain of the receives' keys, which for a shared queue may not be the queue pair's.
    pub(crate) pd: PdId,
    /// Only a shared queue has one.
    pub(crate) serial: Option<Serial>,
    observer: Arc<dyn Observer>,
    state: Mutex<State>,
}

struct State {
    posted: VecDeque<iwarp::Receive>,
    attributes: SrqAttributes,
    /// Connections stalled for want of a receive, oldest first.
    waiting: VecDeque<ConnectionId>,
    /// The queue pair has failed, so receives are flushed as they come.
    closed: bool,
}

/// What became of a posted receive.
#[derive(PartialEq, Eq)]
pub(crate) enum Posted {
    Queued,
    /// It is queued, and a [connection waits](ReceiveQueue::next_waiter) for it.
    Awaited,
    ToBeFlushed,
}

fn check_depth(depth: usize) -> Result<()> {
    require(depth <= limits::QUEUE_DEPTH, "the receive queue is deeper than the device's max_qp_wr")
}

impl ReceiveQueue {
    pub(crate) fn new(
        (pd, serial): (PdId, Option<Serial>),
        depth: usize,
        sges: usize,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        check_depth(depth)?;
        require(sges <= limits::SGES, "more scatter entries than the device's max_sge")?;
        let state = State {
            posted: VecDeque::new(),
            attributes: SrqAttributes { depth, sges: sges.max(1), limit: 0 },
            waiting: VecDeque::new(),
            closed: false,
        };
        Ok(Self { pd, serial, observer, state: Mutex::new(state) })
    }

    #[inline(always)]
    pub(crate) fn post(&self, id: WorkId, sges: &[Sge]) -> Result<Posted> {
        let mut state = self.state.lock();
        require(sges.len() <= state.attributes.sges, "more scatter entries than max_recv_sge")?;
        if state.closed {
            return Ok(Posted::ToBeFlushed);
        }
        if state.posted.len() >= state.attributes.depth {
            return Err(Error::Full("the receive queue is full: post fewer, or create it deeper"));
        }
        state.posted.push_back(translate::receive(id, sges));
        Ok(if state.waiting.is_empty() { Posted::Queued } else { Posted::Awaited })
    }

    /// The next stalled connection to resume, while there is a receive for it.
    pub(crate) fn next_waiter(&self) -> Option<ConnectionId> {
        let mut state = self.state.lock();
        if state.posted.is_empty() { None } else { state.waiting.pop_front() }
    }

    /// Takes the oldest receive, or notes that `connection` waits for one.
    #[inline(always)]
    pub(super) fn take(&self, connection: ConnectionId) -> Option<iwarp::Receive> {
        let mut state = self.state.lock();
        let receive = self.pop(&mut state);
        if receive.is_none() && !state.waiting.contains(&connection) {
            state.waiting.push_back(connection);
        }
        receive
    }

    /// Takes the oldest receive, if there is one and it has room for `length` bytes.
    pub(super) fn take_for(&self, length: usize) -> Option<iwarp::Receive> {
        let mut state = self.state.lock();
        let room: usize = state.posted.front()?.sges.iter().map(|sge| sge.length as usize).sum();
        if room >= length { self.pop(&mut state) } else { None }
    }

    #[inline]
    fn pop(&self, state: &mut State) -> Option<iwarp::Receive> {
        let receive = state.posted.pop_front()?;
        if state.posted.len() < state.attributes.limit {
            state.attributes.limit = 0;
            self.observer.notify(Event::SrqLimitReached);
        }
        Some(receive)
    }

    /// Receives wait long enough to leave the cache. This fetches the next one and the start of its
    /// buffer, with the line before it, where programs often keep their own header.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let Some(state) = self.state.try_lock() else { return };
        let Some(next) = state.posted.front() else { return };
        prefetch(std::ptr::from_ref(next).wrapping_add(1).wrapping_byte_sub(1));
        if let Some(start) = next.sges.first().map(|sge| sge.address as *const u8) {
            [-64, 0, 64, 128].into_iter().for_each(|at| prefetch(start.wrapping_offset(at)));
        }
    }

    /// Makes a receive the next to be taken again. A closed queue gives it back.
    pub(super) fn put_back(&self, receive: iwarp::Receive) -> Option<iwarp::Receive> {
        let mut state = self.state.lock();
        if state.closed {
            return Some(receive);
        }
        state.posted.push_front(receive);
        None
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

    /// The receives that wait, and how many it holds.
    pub(crate) fn fill(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.posted.len() as u64, state.attributes.depth as u64)
    }

    pub(crate) fn attributes(&self) -> SrqAttributes {
        self.state.lock().attributes
    }

    pub(crate) fn modify(&self, depth: Option<usize>, limit: Option<usize>) -> Result<()> {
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
