//! A completion queue's entries, and the event that an armed one raises.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use control::{WcError, status};
use iwarp::Status;
use log::Level;

use super::counters::ErrorCounts;
use super::describe::error_of;
use super::diagnosis::Diagnosis;
use super::event::{Event, Observer};
use super::work::Completion;
use crate::error::{Error, Result, require};
use crate::ids::{AtomicSlot, QpNumber, Serial};
use crate::limits;
use crate::sync::Mutex;

/// Which entries wake the owner of an armed queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    /// Solicited receives, and failures.
    Solicited,
    /// All.
    Any,
}

pub(crate) struct CompletionQueue {
    pub(crate) serial: Serial,
    errors: Arc<ErrorCounts>,
    observer: Arc<dyn Observer>,
    /// The thread that last found the queue empty.
    pub(crate) poller: Arc<AtomicSlot>,
    /// Lets an empty poll go by without the lock.
    has_news: AtomicBool,
    state: Mutex<State>,
}

struct State {
    entries: VecDeque<Completion>,
    depth: usize,
    armed: Option<Arm>,
    overrun: bool,
    /// Queue pairs whose entries are about to be purged.
    muted: Vec<QpNumber>,
}

impl CompletionQueue {
    pub(crate) fn new(
        depth: usize,
        observer: Arc<dyn Observer>,
        errors: Arc<ErrorCounts>,
    ) -> Result<Self> {
        let (entries, muted) = Default::default();
        let state = State { entries, depth: 0, armed: None, overrun: false, muted };
        let (poller, has_news) = Default::default();
        let queue = Self {
            serial: Serial::next(),
            errors,
            observer,
            poller,
            has_news,
            state: Mutex::new(state),
        };
        queue.resize(depth).map(|()| queue)
    }

    pub(crate) fn depth(&self) -> usize {
        self.state.lock().depth
    }

    pub(crate) fn report(&self) -> status::CompletionQueue {
        let State { ref entries, depth, armed, overrun, .. } = *self.state.lock();
        let (id, entries, depth) = (self.serial.0, entries.len() as u64, depth as u64);
        status::CompletionQueue { id, entries, depth, armed: armed.is_some(), overrun }
    }

    /// Takes the memory now, while a lack of it can still be an error.
    pub(crate) fn resize(&self, depth: usize) -> Result<()> {
        require(depth <= limits::CQ_DEPTH, "cqe is above the device's max_cqe")?;
        let (mut state, depth) = (self.state.lock(), depth.max(1));
        require(state.entries.len() <= depth, "the completion queue holds more entries than that")?;
        let more = depth - state.entries.len();
        state.entries.try_reserve_exact(more).map_err(|_| Error::os(libc::ENOMEM))?;
        state.depth = depth;
        Ok(())
    }

    /// Whether there is an entry or an overrun to report.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::Acquire)
    }

    /// Hands at most `limit` entries to `take`, and counts them.
    #[inline]
    pub(crate) fn pop(&self, limit: usize, mut take: impl FnMut(&Completion)) -> Result<usize> {
        let mut state = self.state.lock();
        if state.overrun && state.entries.is_empty() {
            return Err(Error::Overrun);
        }
        let mut count = 0;
        while count < limit
            && let Some(entry) = state.entries.pop_front()
        {
            take(&entry);
            count += 1;
        }
        if state.entries.is_empty() {
            // This rewinds the ring, so that the next entry goes where the cache is warm.
            state.entries.clear();
        }
        self.has_news.store(state.overrun || !state.entries.is_empty(), Ordering::Release);
        Ok(count)
    }

    pub(crate) fn arm(&self, arm: Arm) {
        let mut state = self.state.lock();
        state.armed = state.armed.max(Some(arm));
    }

    #[inline]
    pub(super) fn push(
        &self,
        completion: Completion,
        solicited: bool,
        why: &Diagnosis,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if !state.muted.is_empty() && state.muted.contains(&completion.qp) {
            return Ok(());
        }
        if state.overrun || state.entries.len() == state.depth {
            std::hint::cold_path();
            if !std::mem::replace(&mut state.overrun, true) {
                log::error!(
                    "cq {} overran its {} entries: poll it sooner, or create it deeper",
                    self.serial,
                    state.depth
                );
                self.observer.notify(Event::CqOverrun);
            }
            why.note(format_args!("cq {} overran", self.serial));
            return Err(Error::Overrun);
        }
        if completion.status != Status::Success || log::max_level() == Level::Trace {
            self.record(&completion, why);
        }
        state.entries.push_back(completion);
        self.has_news.store(true, Ordering::Release);
        let urgent = solicited || completion.status != Status::Success;
        if state.armed.take_if(|arm| urgent || *arm == Arm::Any).is_some() {
            // The woken thread polls at once, and must not find the lock taken.
            drop(state);
            self.observer.notify(Event::Completion);
        }
        Ok(())
    }

    #[cold]
    fn record(&self, completion: &Completion, why: &Diagnosis) {
        let Some(error) = error_of(completion.status) else {
            return log::trace!("cq {}: {completion}", self.serial);
        };
        self.errors.count(error);
        // Each orderly disconnect flushes the receives.
        let level = if error == WcError::WrFlush { Level::Debug } else { Level::Warn };
        let why = || why.get().unwrap_or_else(|| "the queue pair is in the error state".into());
        log::log!(level, "cq {}: {completion}: {}", self.serial, why());
    }

    /// Completes a request of a queue pair that has failed.
    pub(super) fn push_failed(&self, completion: Completion, why: &Diagnosis) {
        // The queue reports its own overrun, and the queue pair cannot fail twice.
        let _ = self.push(completion, false, why);
    }

    /// Takes no entry of a queue pair until its purge, so that none raises an event or an overrun.
    pub(super) fn mute(&self, qp: QpNumber) {
        self.state.lock().muted.push(qp);
    }

    /// Drops the entries of a queue pair that was reset or destroyed.
    pub(super) fn purge(&self, qp: QpNumber) {
        let mut state = self.state.lock();
        state.entries.retain(|entry| entry.qp != qp);
        state.muted.retain(|&muted| muted != qp);
    }
}
