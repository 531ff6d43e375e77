//! What the simulator's checks see of a network's insides.

use std::time::Duration;

use clock::Instant;
use control::status::Report;

use super::network::Network;
use super::{progress, scheduler, status};

pub(crate) const LONGEST_PARK: Duration = progress::LONGEST_PARK;
pub(crate) const TIMER_SLACK: Duration = scheduler::TIMER_SLACK;

#[derive(Clone, Copy)]
pub(crate) struct Inspector<'a>(pub(crate) &'a Network);

impl Inspector<'_> {
    /// It leaves the objects out.
    pub(crate) fn status(self) -> Report {
        status::report(self.0, &Default::default())
    }

    pub(crate) fn is_parked(self) -> bool {
        self.0.scheduler().ownership.is_parked()
    }

    pub(crate) fn has_turns(self) -> bool {
        !self.0.scheduler().run_queues.is_empty()
    }

    pub(crate) fn next_timer(self) -> Option<Instant> {
        self.0.scheduler().next_timer()
    }

    pub(crate) fn endpoint_is_unlocked(self) -> bool {
        self.0.control().is_unlocked()
    }

    pub(crate) fn receiver_is_unlocked(self) -> bool {
        self.0.receiver.try_lock().is_some()
    }
}
