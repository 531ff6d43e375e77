//! Fires timers, but only after the frames that came before, which may hold the awaited ACKs.

use clock::Instant;

use super::connections::Connections;
use super::impairment;
use super::queue_pairs::QueuePairs;
use super::receiver::Receiver;
use super::scheduler::Timeout;
use crate::sync::Mutex;

/// Reads that empty a full port. Steady traffic must not hold up the timers for longer.
const READS_OF_A_FULL_PORT: usize = 16;

pub(super) struct Timeouts<'a> {
    pub(super) connections: &'a Connections,
    pub(super) queue_pairs: &'a QueuePairs,
    pub(super) receiver: &'a Mutex<Receiver>,
}

impl Timeouts<'_> {
    /// Fires those that are due, and says whether it stopped at `limit`.
    pub(super) fn fire(&self, limit: usize) -> bool {
        let data = &self.connections.data;
        let now = data.scheduler.now();
        if !data.scheduler.is_timer_due(now) {
            return false;
        }
        // A caller may have lost its core with a frame in hand, so this waits for the lock.
        let mut receiver = self.receiver.lock();
        for _ in (0..READS_OF_A_FULL_PORT).take_while(|_| data.port.has_frame()) {
            receiver.read(self.connections);
        }
        drop(receiver);
        (0..limit).all(|_| self.fire_earliest(now))
    }

    /// Fires one if it is due and no frame is unread, and says whether it did. It never waits.
    pub(super) fn fire_one_if_idle(&self, now: Instant) -> bool {
        let data = &self.connections.data;
        data.scheduler.is_timer_due(now)
            && self.receiver.try_lock().is_some_and(|_receiver| !data.port.has_frame())
            && self.fire_earliest(now)
    }

    /// Says whether one was due.
    fn fire_earliest(&self, now: Instant) -> bool {
        let Self { connections, queue_pairs, .. } = self;
        let scheduler = &connections.data.scheduler;
        #[cfg(test)]
        scheduler.platform.check_timer();
        match scheduler.pop_due_timer(now) {
            Some(Timeout::Connection(id)) => connections.handle_timeout(id, now),
            Some(Timeout::Endpoint) => connections.control.handle_timeout(),
            Some(Timeout::QueuePair(number)) => {
                queue_pairs.get(number).inspect(|pair| pair.handle_timeout(connections));
            }
            Some(Timeout::DelayLine) => impairment::release(&connections.data, now),
            Some(Timeout::Task(task)) => scheduler.run_task(task),
            None => return false,
        }
        true
    }
}
