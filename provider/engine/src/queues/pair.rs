//! A queue pair's queues and its state, which its owner and its connection both work on.

use std::sync::Arc;

use control::{Adapter, status};
use crossbeam::atomic::AtomicCell;
use iwarp::{Fault, Status};

use super::counters::Counter;
use super::cq::CompletionQueue;
use super::diagnosis::Diagnosis;
use super::event::{Event, Observer};
use super::heard::Heard;
use super::receive::{Posted, ReceiveQueue};
use super::reliability::Reliability;
use super::send::Sends;
use super::send_buffers::SendBuffers;
use super::work::{Capacity, Completed, Completion, Sge, WorkId};
use crate::error::{Result, require};
use crate::ids::{AtomicSlot, QpNumber};
use crate::memory::{Accessor, Attempt, PdId, Regions};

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

impl QpState {
    pub(crate) fn verbs_name(self) -> &'static str {
        match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::ReadyToReceive => "RTR",
            Self::ReadyToSend => "RTS",
            Self::Closing => "SQD",
            Self::Error => "ERR",
        }
    }
}

// A forked child reads the state, and must not meet the locks that `AtomicCell` can fall back on.
const _: () = assert!(AtomicCell::<QpState>::is_lock_free());
const _: () = assert!(AtomicCell::<Reliability>::is_lock_free());

/// How a queue pair that has named its peer stands with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Contact {
    NotYet,
    Open,
    /// The connection ended unused, so another can take its place.
    Broken,
    /// Nobody knows what the peer has had. Only a reset lets the queue pair connect again.
    Lost,
}

/// Where a queue pair's receives come from, and where they complete.
pub(crate) struct Receives {
    pub(crate) queue: Arc<ReceiveQueue>,
    pub(crate) shared: bool,
    pub(crate) cq: Arc<CompletionQueue>,
}

pub(crate) struct Queues {
    pub(crate) number: QpNumber,
    pd: PdId,
    pub(crate) sends: Sends,
    pub(crate) receives: Receives,
    pub(crate) heard: Heard,
    pub(crate) diagnosis: Arc<Diagnosis>,
    /// The requests and the receives that have succeeded.
    pub(crate) sent: Counter,
    pub(crate) received: Counter,
    /// Its connections fail where those of an iWARP NIC would, if the connection manager makes them.
    pub(super) is_strict_iwarp: bool,
    state: AtomicCell<QpState>,
    pub(super) contact: AtomicCell<Contact>,
    reliability: AtomicCell<Reliability>,
    observer: Arc<dyn Observer>,
}

impl Queues {
    /// Makes the queues in the reset state.
    pub(crate) fn new(
        (number, pd): (QpNumber, PdId),
        (send_cq, capacity, signal_all): (Arc<CompletionQueue>, Capacity, bool),
        receives: Receives,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let diagnosis = Arc::default();
        let sends = Sends::new(number, send_cq, capacity, signal_all, Arc::clone(&diagnosis));
        let (state, contact) = (QpState::Reset.into(), Contact::NotYet.into());
        let (heard, reliability) = (Heard::default(), Reliability::IWARP.into());
        Self {
            number,
            pd,
            sends,
            receives,
            heard,
            diagnosis,
            sent: Counter::default(),
            received: Counter::default(),
            is_strict_iwarp: false,
            state,
            contact,
            reliability,
            observer,
        }
    }

    /// Puts them in strict mode, as those of that kind of adapter.
    pub(crate) fn strict(mut self, adapter: Adapter) -> Self {
        self.sends.buffers = Some(Box::new(SendBuffers::new(self.accessor())));
        Self { is_strict_iwarp: adapter == Adapter::Iwarp, ..self }
    }

    #[inline]
    pub(super) fn accessor(&self) -> Accessor {
        Accessor { pd: self.pd, qp: self.number }
    }

    #[inline]
    pub(crate) fn contact(&self) -> Contact {
        self.contact.load()
    }

    #[inline]
    pub(crate) fn reliability(&self) -> Reliability {
        self.reliability.load()
    }

    pub(crate) fn set_reliability(&self, settings: Reliability) {
        self.reliability.store(settings);
    }

    pub(crate) fn state(&self) -> QpState {
        self.state.load()
    }

    pub(crate) fn capacity(&self) -> Capacity {
        self.sends.capacity
    }

    /// Its line in the status, as that of a reliable queue pair.
    pub(crate) fn report(&self) -> status::QueuePair {
        let (state, Receives { queue, shared, cq }) = (self.state(), &self.receives);
        let (receives, max_receives) = if *shared { (0, 0) } else { queue.fill() };
        status::QueuePair {
            qp_num: self.number.0,
            qp_type: "RC".into(),
            state: state.verbs_name().into(),
            pd: self.pd.number(),
            send_cq: self.sends.cq.serial.0,
            recv_cq: cq.serial.0,
            srq: queue.serial.map(|serial| serial.0),
            sends: self.sends.fill() as u64,
            max_sends: self.capacity().sends as u64,
            receives,
            max_receives,
            messages_sent: self.sent.get(),
            messages_received: self.received.get(),
            missing_peer: None,
            failure: self.diagnosis.get().filter(|_| state == QpState::Error),
        }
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
        require(moved, "the states must come in the order RESET, INIT, RTR, RTS")
    }

    /// A connection is being made. If the program has moved the queue pair to ready-to-send, it may
    /// post at once, and its requests wait.
    pub(crate) fn connecting(&self) {
        if self.state() == QpState::ReadyToSend {
            self.sends.open();
        }
    }

    /// Starts to take requests, which wait for a connection.
    pub(crate) fn open_sends(&self) {
        self.sends.open();
    }

    pub(super) fn connected(&self) {
        self.sends.open();
        self.state.store(QpState::ReadyToSend);
    }

    /// Enters the error state and flushes both queues. `cause` is `None` for an orderly close.
    pub(crate) fn fail(&self, cause: Option<Event>) {
        self.fail_with(Status::Flushed, cause);
    }

    /// Fails because the oldest request cannot reach the peer.
    pub(crate) fn give_up(&self) {
        self.diagnosis.note("the peer did not answer within the timeout and its retries");
        self.fail_with(Status::RetryExceeded, None);
    }

    fn fail_with(&self, oldest: Status, cause: Option<Event>) {
        let was = self.state.swap(QpState::Error);
        self.sends.close(oldest);
        if was == QpState::Error {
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

    /// Makes no completion until the [`reset`](Self::reset) that would drop it.
    pub(crate) fn mute(&self) {
        self.sends.cq.mute(self.number);
        self.receives.cq.mute(self.number);
    }

    /// Enters the reset state, and drops every request and completion.
    pub(crate) fn reset(&self) {
        self.state.store(QpState::Reset);
        self.contact.store(Contact::NotYet);
        self.diagnosis.clear();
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
        require(!self.receives.shared, "the queue pair has a shared receive queue: post to that")?;
        require(
            self.state() != QpState::Reset,
            "the queue pair is in the reset state: move it to INIT first",
        )?;
        let posted = self.receives.queue.post(id, sges)?;
        if posted == Posted::ToBeFlushed {
            self.flush_receive(id);
        }
        Ok(posted)
    }

    /// Notes a refused access to memory, which is about to fail the queue pair.
    #[cold]
    pub(super) fn refused(&self, regions: &Regions, by: Accessor, attempt: Attempt, fault: Fault) {
        let why = regions.explain(by, attempt, fault);
        // A local access has a completion to carry the reason.
        if attempt.is_remote() {
            log::warn!("qp {}: {why}", self.number);
        }
        self.diagnosis.note(why);
    }

    /// Returns a receive that was taken and not filled.
    pub(super) fn put_back(&self, receive: iwarp::Receive) {
        if let Some(refused) = self.receives.queue.put_back(receive) {
            self.flush_receive(WorkId(refused.id));
        }
    }

    pub(super) fn flush_receive(&self, id: WorkId) {
        let (kind, status) = (Completed::Receive { invalidated: None }, Status::Flushed);
        let completion = Completion { id, qp: self.number, kind, status, length: 0 };
        self.receives.cq.push_failed(completion, &self.diagnosis);
    }
}
