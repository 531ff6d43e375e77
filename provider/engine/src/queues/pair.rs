//! A queue pair's queues and its state, which its owner and its connection both work on.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;

use super::cq::CompletionQueue;
use super::event::{Event, Observer};
use super::heard::Heard;
use super::receive::{Posted, ReceiveQueue};
use super::send::Sends;
use super::work::{Capacity, Completed, Sge, WorkId};
use crate::error::{Result, require};
use crate::ids::{AtomicSlot, QpNumber};
use crate::memory::PdId;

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

// A forked child reads the state, and must not meet the locks that `AtomicCell` can fall back on.
const _: () = assert!(AtomicCell::<QpState>::is_lock_free());

/// Where a queue pair's receives come from, and where they complete.
pub(crate) struct Receives {
    pub(crate) queue: Arc<ReceiveQueue>,
    pub(crate) shared: bool,
    pub(crate) cq: Arc<CompletionQueue>,
}

pub(crate) struct Queues {
    pub(crate) number: QpNumber,
    pub(super) pd: PdId,
    pub(crate) sends: Sends,
    pub(crate) receives: Receives,
    pub(crate) heard: Heard,
    state: AtomicCell<QpState>,
    observer: Arc<dyn Observer>,
}

impl Queues {
    /// Makes the queues in the init state, which stands for iWARP's Idle.
    pub(crate) fn new(
        (number, pd): (QpNumber, PdId),
        (send_cq, capacity, signal_all): (Arc<CompletionQueue>, Capacity, bool),
        receives: Receives,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let sends = Sends::new(number, send_cq, capacity, signal_all);
        Self {
            number,
            pd,
            sends,
            receives,
            heard: Heard::default(),
            state: AtomicCell::new(QpState::Init),
            observer,
        }
    }

    pub(crate) fn state(&self) -> QpState {
        self.state.load()
    }

    pub(crate) fn capacity(&self) -> Capacity {
        self.sends.capacity
    }

    /// The threads that poll its completion queues.
    pub(crate) fn pollers(&self) -> [Arc<AtomicSlot>; 2] {
        [&self.receives.cq, &self.sends.cq].map(|cq| Arc::clone(&cq.poller))
    }

    /// Takes one of the steps from reset to ready-to-send.
    pub(crate) fn advance(&self, to: QpState) -> Result<()> {
        let from = self.state();
        let allowed = match to {
            QpState::Init => matches!(from, QpState::Reset | QpState::Init),
            QpState::ReadyToReceive => matches!(from, QpState::Init | QpState::ReadyToReceive),
            _ => matches!(from, QpState::ReadyToReceive | QpState::ReadyToSend),
        };
        let moved = allowed && self.state.compare_exchange(from, to).is_ok();
        require(moved, "the queue pair cannot go to that state from its present one")
    }

    /// A connection is being made. If the program has moved the queue pair to ready-to-send, it may
    /// post at once, and its requests wait.
    pub(crate) fn connecting(&self) {
        if self.state() == QpState::ReadyToSend {
            self.sends.open();
        }
    }

    pub(crate) fn connected(&self) {
        self.sends.open();
        self.state.store(QpState::ReadyToSend);
    }

    /// Enters the error state and flushes both queues. `cause` is `None` for an orderly close.
    pub(crate) fn fail(&self, cause: Option<Event>) {
        self.sends.close();
        if self.state.swap(QpState::Error) == QpState::Error {
            return;
        }
        if let Some(cause) = cause {
            self.observer.notify(cause);
        }
        if self.receives.shared {
            self.observer.notify(Event::LastReceiveReached);
        } else {
            self.receives.queue.close(|receive| self.flush_receive(WorkId(receive.id)));
        }
    }

    /// Enters the reset state, and drops every request and completion.
    pub(crate) fn reset(&self) {
        self.state.store(QpState::Reset);
        self.sends.reset();
        if !self.receives.shared {
            self.receives.queue.reset();
        }
        self.sends.cq.purge(self.number);
        self.receives.cq.purge(self.number);
    }

    /// Queues a receive, or flushes it if the queue pair has failed.
    #[inline]
    pub(crate) fn post_receive(&self, id: WorkId, sges: &[Sge]) -> Result<Posted> {
        require(!self.receives.shared, "the queue pair uses a shared receive queue")?;
        require(self.state() != QpState::Reset, "the queue pair is in the reset state")?;
        let posted = self.receives.queue.post(id, sges)?;
        if posted == Posted::ToBeFlushed {
            self.flush_receive(id);
        }
        Ok(posted)
    }

    fn flush_receive(&self, id: WorkId) {
        self.receives.cq.push_flushed(self.number, id, Completed::Receive { invalidated: None });
    }
}
