//! The injected loss and delay of outgoing frames.

use std::collections::VecDeque;

use clock::Instant;
use control::faults::NO_LOSS_ON_KERNEL_SOCKETS;

use super::data_path::DataPath;
use super::scheduler::Timeout;
use crate::connection::Connection;
use crate::endpoint::Timer;
use crate::faults::Plan;
use crate::logger::explain;

/// Sends its own copy of a frame or a datagram.
pub(super) type Sending = Box<dyn FnOnce() + Send>;

/// The frames that are held back, in order, and when each is due.
#[derive(Default)]
pub(super) struct DelayLine {
    frames: VecDeque<(Instant, Sending)>,
    timer: Option<Timer>,
}

/// Drops a frame or holds a `copy` of it back, as the plan has it, and says whether it did either.
pub(super) fn takes<C>(data: &DataPath<C>, plan: &Plan, copy: impl FnOnce() -> Sending) -> bool {
    if plan.loses_next_frame() {
        log::debug!("an injected fault drops a frame");
        return true;
    }
    if plan.faults.delay.is_zero() {
        return false;
    }
    let (frame, due) = (copy(), data.scheduler.now() + plan.faults.delay);
    let line = &mut *data.delay_line.lock();
    line.frames.push_back((due, frame));
    data.scheduler.advance_timer(&mut line.timer, Some(due), Timeout::DelayLine);
    true
}

/// Sends the frames that are due. The lock keeps them in order.
pub(super) fn release<C>(data: &DataPath<C>, now: Instant) {
    let DelayLine { frames, timer } = &mut *data.delay_line.lock();
    while let Some((_, send)) = frames.pop_front_if(|(due, _)| *due <= now) {
        send();
    }
    data.scheduler.cancel_timer(timer);
    data.scheduler.advance_timer(timer, frames.front().map(|(due, _)| *due), Timeout::DelayLine);
}

/// A kernel socket's frames are out of reach, so its connection waits before each run of writes.
#[derive(Default)]
pub(super) struct WriteDelay(Option<Instant>);

impl WriteDelay {
    /// When the connection may write, if not now.
    #[cold]
    pub(super) fn hold(
        &mut self,
        plan: &Plan,
        connection: &Connection,
        now: Instant,
    ) -> Option<Instant> {
        if plan.faults.has_loss() {
            explain!("{NO_LOSS_ON_KERNEL_SOCKETS}");
        }
        let due =
            connection.output().has_bytes().then(|| *self.0.get_or_insert(now + plan.faults.delay));
        due.filter(|&due| now < due)
    }

    /// The end of the present [`hold`](Self::hold), if there is one.
    pub(super) fn held_until(&self, now: Instant) -> Option<Instant> {
        self.0.filter(|&due| now < due)
    }
}
