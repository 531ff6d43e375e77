//! The part of a queue pair that its connection works on: state, receives and completion queues.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;

use super::receive::ReceiveQueue;
use super::{Completed, Completion, Cq, Event, Observer, Status, WorkId};
use crate::memory::PdId;
use crate::net::Poller;

/// A queue pair's number, unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpNumber(pub u32);

/// A queue pair's state, with the values of `ibv_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum QpState {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    /// `IBV_QPS_SQD`, which in iWARP asks for an orderly close. It passes at once into `Error`.
    Closing = 4,
    Error = 6,
}

pub(crate) struct Queues {
    pub(crate) number: QpNumber,
    pub(crate) state: AtomicCell<QpState>,
    pub(super) pd: PdId,
    pub(super) send_cq: Cq,
    pub(super) receive_cq: Cq,
    pub(super) receives: Arc<ReceiveQueue>,
    pub(super) shares_receives: bool,
    pub(super) observer: Arc<dyn Observer>,
}

impl Queues {
    pub(crate) fn pollers(&self) -> [Arc<Poller>; 2] {
        [self.receive_cq.poller(), self.send_cq.poller()]
    }

    /// Enters the error state and flushes the receives. `cause` is `None` for an orderly close.
    pub(crate) fn fail(&self, cause: Option<Event>) {
        if self.state.swap(QpState::Error) == QpState::Error {
            return;
        }
        if let Some(cause) = cause {
            self.observer.notify(cause);
        }
        if self.shares_receives {
            self.observer.notify(Event::LastReceiveReached);
        } else {
            self.receives.close(|receive| self.flush_receive(WorkId(receive.id)));
        }
    }

    pub(super) fn flush_receive(&self, id: WorkId) {
        self.flush(&self.receive_cq, id, Completed::Receive { invalidated: None });
    }

    pub(super) fn flush(&self, cq: &Cq, id: WorkId, kind: Completed) {
        let flushed = Completion { id, qp: self.number, kind, status: Status::Flushed, length: 0 };
        // The queue reports its own overrun, and this queue pair has failed already.
        let _ = cq.push(flushed, false);
    }
}
