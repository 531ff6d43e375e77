//! The connections that the kernel has accepted on a port where no listener is ready for them.
//!
//! A server may name its port before it listens, as qperf's does, or listen twice, as perftest's
//! does. They wait as long as our own TCP would keep their SYNs unanswered.

use std::collections::VecDeque;
use std::os::fd::RawFd;

use clock::{Instant, Nanos};

use super::kernel::Accepted;
use super::ports::Reached;

const WAIT_AT_CLOSED_PORT: Nanos = Nanos::millis(100);
const WAIT_FOR_EXPECTED_LISTENER: Nanos = Nanos::millis(1000);
/// Each takes one of the program's descriptors.
const MOST: usize = 256;

#[derive(Default)]
pub(super) struct Unclaimed(VecDeque<(Instant, Accepted)>);

impl Unclaimed {
    /// Keeps a connection if it has `reached` a port that may get a listener, or gives it back.
    pub(super) fn keep(
        &mut self,
        it: Accepted,
        reached: Reached,
        now: Instant,
    ) -> Option<Accepted> {
        let wait = match reached {
            _ if self.0.len() == MOST => return Some(it),
            Reached::Closed(_) => WAIT_AT_CLOSED_PORT,
            Reached::AbsentListener(_) => WAIT_FOR_EXPECTED_LISTENER,
            Reached::Listener(..) | Reached::NotOurs => return Some(it),
        };
        self.0.push_back((now + wait, it));
        None
    }

    /// The oldest that has a listener now, or has waited for long enough.
    pub(super) fn take(
        &mut self,
        has_listener: impl Fn(&Accepted) -> bool,
        now: Instant,
    ) -> Option<Accepted> {
        let index = self.0.iter().position(|(until, it)| *until <= now || has_listener(it))?;
        self.0.remove(index).map(|(_, accepted)| accepted)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.0.iter().map(|(until, _)| *until).min()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().map(|(_, accepted)| accepted.socket.descriptor())
    }
}
