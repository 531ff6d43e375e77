//! Deferred path probes: idle connections show the peer a new path a few at a time.
//!
//! A frame costs many times as much as rewriting a header, so thousands at once would hold up the
//! other rewrites and every busy connection.

use std::collections::VecDeque;
use std::time::Duration;

use clock::Instant;
use slotmap::SecondaryMap;

use crate::ids::ConnectionId;

const GROUP: usize = 4;
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct PathProbes {
    queue: VecDeque<ConnectionId>,
    queued: SecondaryMap<ConnectionId, ()>,
    /// When the next group is due. It is set while the queue is not empty.
    due: Option<Instant>,
}

impl PathProbes {
    pub(super) fn push(&mut self, connection: ConnectionId, now: Instant) {
        if self.queued.insert(connection, ()).is_none() {
            self.queue.push_back(connection);
            self.due.get_or_insert(now);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.due
    }

    /// The connections whose turn has come.
    pub(super) fn take_due(&mut self, now: Instant) -> impl Iterator<Item = ConnectionId> {
        let count = if let Some(due) = self.due.filter(|&due| due <= now) {
            // Timers fire a little late, which must not slow the pace. A long delay is not made up.
            let next = (due + PAUSE).max(now + PAUSE / 2);
            self.due = (self.queue.len() > GROUP).then_some(next);
            self.queue.len().min(GROUP)
        } else {
            0
        };
        self.queue.drain(..count).inspect(|&id| _ = self.queued.remove(id))
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn each_connection_probes_once_however_many_changes_pile_up() {
        let (mut probes, mut ids, start) =
            (PathProbes::default(), SlotMap::with_key(), Instant::now());
        let all: Vec<_> = (0..GROUP + 1).map(|_| ids.insert(())).collect();
        all.iter().chain(&all).for_each(|&id| probes.push(id, start));
        assert!(probes.take_due(start).eq(all[..GROUP].iter().copied()));
        assert_eq!(probes.take_due(start).count(), 0);
        assert!(probes.take_due(start + PAUSE).eq([all[GROUP]]));
        assert_eq!(probes.poll_timeout(), None);
    }

    #[test]
    fn a_late_timer_neither_slows_the_pace_nor_causes_a_burst() {
        let (mut probes, start) = (PathProbes::default(), Instant::now());
        let mut ids = slotmap::SlotMap::<ConnectionId, ()>::with_key();
        (0..3 * GROUP).for_each(|_| probes.push(ids.insert(()), start));
        assert_eq!(probes.take_due(start + PAUSE / 4).count(), GROUP);
        assert_eq!(probes.poll_timeout(), Some(start + PAUSE));
        let late = start + PAUSE * 10;
        assert_eq!(probes.take_due(late).count(), GROUP);
        assert_eq!(probes.poll_timeout(), Some(late + PAUSE / 2));
    }
}
