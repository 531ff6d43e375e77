//! Completion queues, whose polling also drives the network.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Completion, Event, Observer, QpNumber, Status};
use crate::error::require;
use crate::net::Poller;
use crate::sync::{Mutex, Use, Users};
use crate::{Device, Error, Result, limits};

/// Which entries wake the owner of an armed queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    /// Solicited receives, and failures.
    Solicited,
    /// All.
    Any,
}

/// A completion queue.
#[derive(Clone)]
pub struct Cq(Arc<Inner>);

struct Inner {
    device: &'static Device,
    observer: Arc<dyn Observer>,
    users: Users,
    poller: Arc<Poller>,
    /// Lets an empty poll go by without the lock.
    has_news: AtomicBool,
    state: Mutex<State>,
}

struct State {
    entries: VecDeque<Completion>,
    depth: usize,
    armed: Option<Arm>,
    overrun: bool,
}

impl State {
    /// Takes the memory now, while a lack of it can still be an error.
    fn set_depth(&mut self, depth: usize) -> Result<()> {
        let more = depth.saturating_sub(self.entries.len());
        self.entries.try_reserve_exact(more).map_err(|_| Error::os(libc::ENOMEM))?;
        self.depth = depth;
        Ok(())
    }
}

fn checked_depth(depth: usize) -> Result<usize> {
    require(depth <= limits::CQ_DEPTH, "the completion queue is deeper than the device allows")?;
    Ok(depth.max(1))
}

impl Cq {
    /// Makes a queue of `depth` entries.
    pub fn new(device: &'static Device, depth: usize, observer: Arc<dyn Observer>) -> Result<Self> {
        let depth = checked_depth(depth)?;
        let mut state = State { entries: VecDeque::new(), depth, armed: None, overrun: false };
        state.set_depth(depth)?;
        Ok(Self(Arc::new(Inner {
            device,
            observer,
            users: Users::default(),
            poller: Arc::default(),
            has_news: AtomicBool::new(false),
            state: Mutex::new(state),
        })))
    }

    /// How many entries it holds.
    pub fn depth(&self) -> usize {
        self.0.state.lock().depth
    }

    /// Hands at most `limit` entries to `take`, which must not call the engine, and counts them.
    #[inline]
    pub fn poll(&self, limit: usize, mut take: impl FnMut(&Completion)) -> Result<usize> {
        let cq = &*self.0;
        cq.device.require_own()?;
        if !cq.has_news.load(Ordering::Acquire) {
            cq.device.progress(&cq.poller);
            if !cq.has_news.load(Ordering::Acquire) {
                return Ok(0);
            }
        }
        let mut state = cq.state.lock();
        if state.overrun && state.entries.is_empty() {
            return Err(Error::Overrun);
        }
        let mut count = 0;
        while count < limit
            && let Some(entry) = state.entries.pop_front()
        {
            take(&entry);
            count += 1;
        }
        cq.has_news.store(state.overrun || !state.entries.is_empty(), Ordering::Release);
        Ok(count)
    }

    /// Asks for one [`Event::Completion`] at the next fitting entry.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.0.device.require_own()?;
        let mut state = self.0.state.lock();
        state.armed = state.armed.max(Some(arm));
        drop(state);
        self.0.device.started_network().inspect(|network| network.caller_armed());
        Ok(())
    }

    /// Changes the depth, keeping the entries.
    pub fn resize(&self, depth: usize) -> Result<()> {
        self.0.device.require_own()?;
        let depth = checked_depth(depth)?;
        let mut state = self.0.state.lock();
        require(state.entries.len() <= depth, "the completion queue holds more entries than that")?;
        state.set_depth(depth)
    }

    /// Ends the queue, unless a queue pair uses it.
    pub fn destroy(&self) -> Result<()> {
        self.0.users.require_none("a queue pair still uses the completion queue")
    }

    pub(super) fn poller(&self) -> Arc<Poller> {
        Arc::clone(&self.0.poller)
    }

    pub(super) fn claim(&self) -> Use {
        self.0.users.claim()
    }

    #[inline]
    pub(super) fn push(&self, completion: Completion, solicited: bool) -> Result<()> {
        let cq = &*self.0;
        let mut state = cq.state.lock();
        if state.overrun || state.entries.len() == state.depth {
            std::hint::cold_path();
            if !std::mem::replace(&mut state.overrun, true) {
                log::error!("a completion queue of {} entries overran", state.depth);
                cq.observer.notify(Event::CqOverrun);
            }
            return Err(Error::Overrun);
        }
        state.entries.push_back(completion);
        cq.has_news.store(true, Ordering::Release);
        let urgent = solicited || completion.status != Status::Success;
        if state.armed.take_if(|arm| urgent || *arm == Arm::Any).is_some() {
            // The woken thread polls at once, and must not find the lock taken.
            drop(state);
            cq.observer.notify(Event::Completion);
        }
        Ok(())
    }

    /// Drops the entries of a queue pair that was reset or destroyed.
    pub(super) fn purge(&self, qp: QpNumber) {
        self.0.state.lock().entries.retain(|entry| entry.qp != qp);
    }
}
