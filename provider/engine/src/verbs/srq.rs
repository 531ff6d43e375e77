//! Shared receive queues.

use std::fmt;
use std::sync::Arc;

use super::memory::Pd;
use crate::error::Result;
use crate::ids::Serial;
use crate::queues::{Observer, Posted, ReceiveQueue, Sge, SrqAttributes, WorkId};
use crate::runtime::{Item, Listing};
use crate::sync::{Mutex, Use, Users};

/// A receive queue that several queue pairs draw on.
#[derive(Clone)]
pub struct Srq(Arc<Inner>);

struct Inner {
    listing: Arc<Listing>,
    pd: Pd,
    queue: Arc<ReceiveQueue>,
    users: Users,
    claim: Mutex<Option<Use>>,
}

impl Srq {
    /// Makes a queue of `depth` receives with `sges` scatter entries each.
    pub fn new(pd: &Pd, depth: usize, sges: usize, observer: Arc<dyn Observer>) -> Result<Self> {
        pd.runtime().require_own()?;
        let serial = Serial::next();
        let queue = Arc::new(ReceiveQueue::new((pd.id(), Some(serial)), depth, sges, observer)?);
        Ok(Self(Arc::new(Inner {
            listing: Listing::new(pd.runtime(), serial, Item::SharedReceives(Arc::clone(&queue))),
            pd: pd.clone(),
            queue,
            users: Users::default(),
            claim: Mutex::new(Some(pd.claim())),
        })))
    }

    /// Queues a receive, and resumes the connections that wait for one.
    pub fn post(&self, id: WorkId, sges: &[Sge]) -> Result<()> {
        let runtime = self.0.pd.runtime();
        runtime.require_own()?;
        if self.0.queue.post(id, sges)? == Posted::Awaited {
            runtime.resume_waiters(&self.0.queue);
        }
        Ok(())
    }

    /// The present size and limit, or zeros in a forked child.
    pub fn attributes(&self) -> SrqAttributes {
        let own = self.0.pd.runtime().require_own();
        own.map_or(SrqAttributes { depth: 0, sges: 0, limit: 0 }, |()| self.0.queue.attributes())
    }

    /// Changes the depth, the limit or both.
    pub fn modify(&self, depth: Option<usize>, limit: Option<usize>) -> Result<()> {
        self.0.pd.runtime().require_own()?;
        self.0.queue.modify(depth, limit)
    }

    /// Ends the queue, unless a queue pair uses it.
    pub fn destroy(&self) -> Result<()> {
        self.0.users.require_none("a queue pair still uses it: destroy that first")?;
        // In a forked child the lock may be held by a thread that is not here.
        if let Some(mut claim) = self.0.claim.try_lock() {
            claim.take();
        }
        Ok(())
    }

    pub(super) fn attach(&self) -> (Arc<ReceiveQueue>, Use) {
        (Arc::clone(&self.0.queue), self.0.users.claim())
    }
}

impl fmt::Display for Srq {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "srq {}", self.0.listing.serial)
    }
}
