//! The SYNs that reach a port just before its listener starts: a slot's first listener, or a
//! program's second.
//!
//! A client that is already connected may race its server's second listen, and pair queue pairs by
//! their order of arrival, as perftest's does. Left to be sent again, an early SYN would be overtaken
//! by a later one. A host that has no connection to the port is refused without this wait.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use clock::Instant;
use neigh::IfIndex;
use tcp_offload::{Segment, SeqNumber, Tuple};

/// How long a SYN may wait for a listener.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST: usize = 16384;

#[derive(Default)]
pub(super) struct EarlySyns {
    /// Oldest first.
    queue: VecDeque<(Segment<'static>, IfIndex, Instant)>,
    arrivals: HashMap<(Tuple, SeqNumber), Instant>,
}

impl EarlySyns {
    /// Says whether `syn` may wait. One that is sent again after [`LONGEST_WAIT`] has waited enough.
    pub(super) fn keeps(&mut self, syn: &Segment, interface: IfIndex, now: Instant) -> bool {
        let is_full = self.queue.len() == MOST;
        if let Some((old, ..)) =
            self.queue.pop_front_if(|(.., at)| is_full && now >= *at + LONGEST_WAIT)
        {
            self.arrivals.remove(&(old.tuple, old.seq));
        }
        match self.arrivals.entry((syn.tuple, syn.seq)) {
            Entry::Occupied(first) => now < *first.get() + LONGEST_WAIT,
            Entry::Vacant(_) if self.queue.len() == MOST => false,
            Entry::Vacant(first) => {
                first.insert(now);
                self.queue.push_back((Segment { payload: &[], ..*syn }, interface, now));
                true
            }
        }
    }

    /// The SYNs that still wait, in their order of arrival.
    pub(super) fn into_fresh(
        self,
        now: Instant,
    ) -> impl Iterator<Item = (Segment<'static>, IfIndex)> {
        let fresh = self.queue.into_iter().filter(move |(.., at)| now < *at + LONGEST_WAIT);
        fresh.map(|(syn, interface, _)| (syn, interface))
    }
}
