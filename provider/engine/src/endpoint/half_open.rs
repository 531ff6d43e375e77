//! The half-open queue: incoming connections that have not finished their TCP and MPA handshakes.

use std::collections::BTreeMap;

use crate::ids::ConnectionId;

/// Beyond this many the oldest goes, so a flood can displace a real client only by outrunning its
/// round trip this many times over. It leaves room for 10,000 real ones that connect at once.
const CAPACITY: usize = 16384;

/// A place in a queue. Earlier ones are less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    /// Returns this ticket, and becomes the next.
    pub(super) fn issue(&mut self) -> Self {
        std::mem::replace(self, Self(self.0 + 1))
    }
}

#[derive(Default)]
pub(super) struct HalfOpen {
    queue: BTreeMap<Ticket, ConnectionId>,
    next: Ticket,
}

impl HalfOpen {
    /// Adds a connection, and returns its place and the connection that it displaces.
    pub(super) fn push(&mut self, connection: ConnectionId) -> (Ticket, Option<ConnectionId>) {
        let ticket = self.next.issue();
        self.queue.insert(ticket, connection);
        let oldest = (self.queue.len() > CAPACITY).then(|| self.queue.pop_first()).flatten();
        (ticket, oldest.map(|(_, connection)| connection))
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        self.queue.remove(&ticket);
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn a_full_queue_drops_the_oldest_that_is_still_in_it() {
        let (mut queue, mut ids) = (HalfOpen::default(), SlotMap::with_key());
        let all: Vec<_> = (0..CAPACITY + 2).map(|_| ids.insert(())).collect();
        let (first, _) = queue.push(all[0]);
        queue.remove(first);
        let displaced: Vec<_> = all[1..].iter().filter_map(|&id| queue.push(id).1).collect();
        assert_eq!(displaced, [all[1]]);
    }
}
