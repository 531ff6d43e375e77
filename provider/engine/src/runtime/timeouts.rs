//! Fires timers, but only after the frames that came before, which may hold the awaited ACKs.

use clock::Instant;

use super::connection::Data;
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
        let (now, mut has_read) = (self.connections.data.scheduler.now(), false);
        let due = std::iter::from_fn(|| self.connections.data.scheduler.pop_due_timer(now));
        let fire = |timeout| {
            // A needless read would contend with a caller who polls.
            if !has_read && self.may_await_frames(timeout, now) {
                has_read = true;
                self.read_port();
            }
            self.handle(timeout, now);
        };
        due.take(limit).map(fire).count() == limit
    }

    /// Fires one if it is due and no frame is unread, and says whether it did. It never waits.
    pub(super) fn fire_one_if_idle(&self, now: Instant) -> bool {
        let Data { scheduler, port, .. } = &*self.connections.data;
        scheduler.is_timer_due(now)
            && self.receiver.try_lock().is_some_and(|_receiver| !port.has_frame())
            && scheduler.pop_due_timer(now).map(|timeout| self.handle(timeout, now)).is_some()
    }

    fn may_await_frames(&self, timeout: Timeout, now: Instant) -> bool {
        match timeout {
            // A busy connection's timer mostly fires early, only to be set again.
            Timeout::Connection(id) => self.connections.is_due(id, now),
            Timeout::Endpoint | Timeout::QueuePair(_) => true,
            Timeout::Resume(_) | Timeout::DelayLine | Timeout::Task(_) => false,
        }
    }

    /// A caller may have lost its core with a frame in hand, so this waits for the lock.
    fn read_port(&self) {
        let (mut receiver, port) = (self.receiver.lock(), &self.connections.data.port);
        for _ in (0..READS_OF_A_FULL_PORT).take_while(|_| port.has_frame()) {
            receiver.read(self.connections);
        }
    }

    fn handle(&self, timeout: Timeout, now: Instant) {
        let Self { connections, queue_pairs, .. } = self;
        match timeout {
            Timeout::Connection(id) => connections.handle_timeout(id, now),
            Timeout::Resume(id) => connections.resume(id),
            Timeout::Endpoint => connections.control.handle_timeout(),
            Timeout::QueuePair(number) => {
                queue_pairs.get(number).inspect(|pair| pair.handle_timeout(connections));
            }
            Timeout::DelayLine => impairment::release(&connections.data, now),
            Timeout::Task(task) => connections.data.scheduler.run_task(task),
        }
    }
}
