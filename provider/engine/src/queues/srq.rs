//! Shared receive queues.

use std::sync::Arc;

use super::receive::ReceiveQueue;
use super::{Observer, Sge, WorkId};
use crate::sync::{Mutex, Use, Users};
use crate::{Pd, Result};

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

/// A receive queue that several queue pairs draw on.
#[derive(Clone)]
pub struct Srq(Arc<Inner>);

struct Inner {
    pd: Pd,
    queue: Arc<ReceiveQueue>,
    users: Users,
    claim: Mutex<Option<Use>>,
}

impl Srq {
    /// Makes a queue of `depth` receives with `sges` scatter entries each.
    pub fn new(pd: &Pd, depth: usize, sges: usize, observer: Arc<dyn Observer>) -> Result<Self> {
        pd.device().require_own()?;
        Ok(Self(Arc::new(Inner {
            pd: pd.clone(),
            queue: Arc::new(ReceiveQueue::new(pd.id(), depth, sges, observer)?),
            users: Users::default(),
            claim: Mutex::new(Some(pd.claim())),
        })))
    }

    /// Queues a receive, and resumes the connections that wait for one.
    pub fn post(&self, id: WorkId, sges: &[Sge]) -> Result<()> {
        self.0.pd.device().require_own()?;
        self.0.queue.post(id, sges).map(drop)
    }

    /// The present size and limit.
    pub fn attributes(&self) -> SrqAttributes {
        self.0.queue.attributes()
    }

    /// Changes the depth, the limit or both.
    pub fn modify(&self, depth: Option<usize>, limit: Option<usize>) -> Result<()> {
        self.0.pd.device().require_own()?;
        self.0.queue.modify(depth, limit)
    }

    /// Ends the queue, unless a queue pair uses it.
    pub fn destroy(&self) -> Result<()> {
        self.0.users.require_none("a queue pair still uses the shared receive queue")?;
        self.0.claim.lock().take();
        Ok(())
    }

    pub(super) fn attach(&self) -> (Arc<ReceiveQueue>, Use) {
        (Arc::clone(&self.0.queue), self.0.users.claim())
    }
}
