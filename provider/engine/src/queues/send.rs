//! A queue pair's send queue. The program posts to it, and a connection fetches from it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use clock::Instant;
use control::faults::FailedRequest;
use iwarp::{Batch, Status, WorkRequest};

use super::bursts::Poller;
use super::cork::{Cork, Post};
use super::cq::CompletionQueue;
use super::diagnosis::Diagnosis;
use super::send_buffers::SendBuffers;
use super::translate;
use super::work::{Capacity, Completed, Completion, Operation, SendFlags, SendRequest, WorkId};
use crate::error::{Error, Result, require};
use crate::faults::{self, Plan};
use crate::ids::QpNumber;
use crate::logger::explain;
use crate::sync::Mutex;

const NOT_CONNECTED: &str =
    "the queue pair is not connected: wait for RDMA_CM_EVENT_ESTABLISHED, or move it to RTS";
pub(crate) const SENDS_FULL: &str =
    "the send queue is full: wait for a completion, or raise max_send_wr";

pub(crate) struct Sends {
    qp: QpNumber,
    pub(super) cq: Arc<CompletionQueue>,
    pub(super) capacity: Capacity,
    signal_all: bool,
    diagnosis: Arc<Diagnosis>,
    /// They are watched only in strict mode.
    pub(crate) buffers: Option<Box<SendBuffers>>,
    /// Lets a connection that has nothing to fetch go by without the lock.
    has_waiting: AtomicBool,
    /// Requests that have completed. Only the connection counts them, under its own lock.
    completed: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    mode: Mode,
    /// Requests that no connection has fetched.
    waiting: Batch,
    /// Requests that a connection has failed, and whose completions wait for `close`.
    held_back: Vec<(WorkId, Completed, Status)>,
    /// The peer has no Send with immediate data.
    refuses_immediates: bool,
    /// The requests that send nothing and have yet to be carried out, in order.
    local: VecDeque<Local>,
    /// Requests that have been queued, counted like `completed`.
    posted: usize,
    cork: Cork,
}

/// What a request that sends nothing is to do.
pub(super) enum Local {
    /// A bind or an invalidation.
    Window(Operation),
    Fail(FailedRequest),
}

/// What becomes of a new request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Refuse,
    Queue,
    Flush,
}

/// What a post asks of the queue pair's connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doorbell {
    /// Nothing is new, or the connection is already due to fetch it.
    Silent,
    /// To fetch the requests in its next turn.
    Later,
    Now,
}

/// How many requests a queue has taken. It wraps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequestCount(pub(crate) usize);

/// Takes the requests of one `Qp::post_send`.
pub struct SendQueue<'a> {
    queue: &'a Sends,
    state: &'a mut State,
    /// One of the new requests is signalled.
    signalled: bool,
    bytes: usize,
}

impl SendQueue<'_> {
    /// Refuses a request that [`push`](Self::push) would refuse for its own faults.
    #[inline]
    pub fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        if matches!(request.operation, Operation::SendImmediate(_)) && self.state.refuses_immediates
        {
            return Err(no_immediates());
        }
        translate::check(request, &self.queue.capacity)
    }

    /// Refuses unless there is room for so many requests.
    #[inline]
    pub fn reserve(&self, requests: usize) -> Result<()> {
        if self.outstanding() + requests > self.queue.capacity.sends {
            return Err(Error::Full(SENDS_FULL));
        }
        Ok(())
    }

    /// Queues a request, or flushes it if the queue pair has failed.
    #[inline(always)]
    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<()> {
        self.check(request)?;
        self.reserve(1)?;
        if self.state.mode != Mode::Queue {
            return self.flush(request);
        }
        if let Some(fault) = faults::plan().and_then(Plan::next_request) {
            self.push_failing(request, fault);
            return Ok(());
        }
        let signalled = self.queue.is_signalled(request.flags);
        self.signalled |= signalled;
        self.queue.buffers.as_ref().inspect(|buffers| buffers.posted(request, signalled));
        self.bytes += request.payload.length();
        if matches!(request.operation, Operation::Bind(_) | Operation::Invalidate(_)) {
            self.state.local.push_back(Local::Window(request.operation));
        }
        translate::enqueue(request, signalled, &mut self.state.waiting);
        self.state.posted = self.state.posted.wrapping_add(1);
        Ok(())
    }

    /// It fails in its turn, as a request with a bad key does.
    #[cold]
    fn push_failing(&mut self, request: &SendRequest<'_>, fault: FailedRequest) {
        self.signalled = true;
        self.state.local.push_back(Local::Fail(fault));
        translate::enqueue_failing(request, &mut self.state.waiting);
        self.state.posted = self.state.posted.wrapping_add(1);
    }

    #[inline]
    pub(crate) fn posted(&self) -> RequestCount {
        RequestCount(self.state.posted)
    }

    #[inline]
    pub(crate) fn outstanding(&self) -> usize {
        self.state.posted.wrapping_sub(self.queue.completed.load(Ordering::Acquire))
    }

    #[cold]
    fn flush(&self, request: &SendRequest<'_>) -> Result<()> {
        require(self.state.mode == Mode::Flush, NOT_CONNECTED)?;
        self.queue.fail_one(request.id, (&request.operation).into(), Status::Flushed);
        Ok(())
    }
}

#[cold]
fn no_immediates() -> Error {
    explain!(
        "iWARP has no Send with immediate data: run the peer under this version of uwarp too, \
         and leave UWARP_LARGE_FPDUS on"
    );
    Error::os(libc::EOPNOTSUPP)
}

impl Sends {
    pub(super) fn new(
        qp: QpNumber,
        cq: Arc<CompletionQueue>,
        capacity: Capacity,
        signal_all: bool,
        diagnosis: Arc<Diagnosis>,
    ) -> Self {
        let (has_waiting, completed, state) = Default::default();
        Self {
            qp,
            cq,
            capacity,
            signal_all,
            diagnosis,
            buffers: None,
            has_waiting,
            completed,
            state,
        }
    }

    /// Whether a request gives a completion even if it succeeds.
    #[inline]
    pub(super) fn is_signalled(&self, flags: SendFlags) -> bool {
        self.signal_all || flags.contains(SendFlags::SIGNALED)
    }

    /// Has `fill` queue requests. They may be corked if there is a `poller`.
    #[inline]
    pub(crate) fn post<T>(
        &self,
        poller: Option<Poller<impl FnOnce() -> Instant>>,
        fill: impl FnOnce(&mut SendQueue<'_>) -> T,
    ) -> (T, Doorbell) {
        let state = &mut *self.state.lock();
        let before = state.posted;
        let mut open = SendQueue { queue: self, state, signalled: false, bytes: 0 };
        let earlier = open.outstanding();
        let outcome = fill(&mut open);
        let post = Post { earlier, signalled: open.signalled, bytes: open.bytes };
        if state.posted == before {
            return (outcome, Doorbell::Silent);
        }
        self.has_waiting.store(true, Ordering::Release);
        let doorbell = match state.cork.holds(post, poller) {
            false => Doorbell::Now,
            true if state.cork.held() == 1 => Doorbell::Later,
            true => Doorbell::Silent,
        };
        (outcome, doorbell)
    }

    /// Hands the waiting requests to `stream`.
    #[inline]
    pub(crate) fn fetch(&self, stream: &mut iwarp::Stream, now: Instant) {
        if self.has_waiting.load(Ordering::Acquire) {
            let mut state = self.state.lock();
            self.has_waiting.store(false, Ordering::Relaxed);
            state.cork.fetched(now);
            stream.post_batch(&mut state.waiting);
        }
    }

    /// The requests that have yet to complete, or to be failed.
    pub(super) fn fill(&self) -> usize {
        let state = self.state.lock();
        state.posted.wrapping_sub(self.completed.load(Ordering::Acquire)) + state.held_back.len()
    }

    pub(super) fn next_local(&self) -> Option<Local> {
        self.state.lock().local.pop_front()
    }

    /// Frees the place of a fetched request, which comes before its completion can be seen.
    #[inline]
    pub(super) fn complete_one(&self) {
        let completed = self.completed.load(Ordering::Relaxed).wrapping_add(1);
        self.completed.store(completed, Ordering::Release);
    }

    /// Frees the memory that is not in use.
    pub(crate) fn trim(&self) {
        self.state.lock().waiting.trim();
    }

    /// Starts to take requests, which wait until a connection can carry them.
    pub(super) fn open(&self) {
        let mut state = self.state.lock();
        if state.mode == Mode::Refuse {
            state.mode = Mode::Queue;
        }
    }

    pub(super) fn refuse_immediates(&self) {
        self.state.lock().refuses_immediates = true;
    }

    pub(super) fn hold_back(&self, id: WorkId, kind: Completed, status: Status) {
        self.state.lock().held_back.push((id, kind, status));
    }

    /// Whether it has requests that no connection has.
    pub(crate) fn has_undelivered(&self) -> bool {
        let state = self.state.lock();
        !state.waiting.is_empty() || !state.held_back.is_empty()
    }

    /// Flushes those requests, the first with the status `oldest`, and all later ones. The lock
    /// keeps them in order.
    pub(super) fn close(&self, mut oldest: Status) {
        let mut state = self.state.lock();
        let State { held_back, waiting, .. } = self.restart(&mut state, Mode::Flush);
        let unsent =
            |it: WorkRequest| (WorkId(it.id), translate::unsent(it.operation), Status::Flushed);
        for (id, kind, own) in held_back.into_iter().chain(waiting.into_requests().map(unsent)) {
            let given = std::mem::replace(&mut oldest, Status::Flushed);
            self.fail_one(id, kind, if own == Status::Flushed { given } else { own });
        }
    }

    fn fail_one(&self, id: WorkId, kind: Completed, status: Status) {
        let completion = Completion { id, qp: self.qp, kind, status, length: 0 };
        self.cq.push_failed(completion, &self.diagnosis);
    }

    pub(super) fn reset(&self) {
        self.restart(&mut self.state.lock(), Mode::Refuse);
    }

    /// Empties the queue, and returns what it held. No connection may be fetching from it.
    fn restart(&self, state: &mut State, mode: Mode) -> State {
        self.buffers.as_ref().inspect(|buffers| buffers.clear());
        let posted = self.completed.load(Ordering::Relaxed);
        std::mem::replace(state, State { mode, posted, ..State::default() })
    }
}
