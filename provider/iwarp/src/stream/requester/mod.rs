//! The send queue: our requests, from posting to their completion in the same order.

mod batch;
mod issue;
mod response;

use std::collections::VecDeque;
use std::fmt;

use super::extension::Extension;
use crate::ddp::{Msn, Queue, Target};
use crate::rdmap::Opcode;
use crate::terminate::Complaint;
use crate::{Cause, Host, Offset, Operation, SendCompletion, Status, WorkRequest};
pub use batch::Batch;
use response::Awaited;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    /// Not yet framed in full, or not yet answered.
    Pending,
    /// Succeeds when TCP has everything before this offset acknowledged.
    Sent(Offset),
    /// Ends at this offset, but may yet be refused for want of a receive. It succeeds when an empty
    /// Read behind it is answered.
    Unconfirmed(Offset),
    /// A Write that succeeds when the peer has placed everything before this offset.
    Unplaced(Offset),
    Done(Status),
}

#[derive(Debug)]
struct Entry {
    request: WorkRequest,
    length: u32,
    progress: Progress,
    /// Its number in the untagged queue that it uses, once it has started.
    msn: Option<Msn>,
}

/// A request completed with an error.
pub(super) struct Failed;

#[derive(Debug, Default)]
pub(super) struct Requester {
    entries: VecDeque<Entry>,
    /// How many requests have left `entries`.
    completed: u64,
    /// How many of `entries` are framed in full, and how much of the next one.
    issued: usize,
    sent: Option<u32>,
    /// A request has failed, and only waits for those before it to complete.
    halted: bool,
    /// Reads and atomics on the wire, oldest first.
    awaited: VecDeque<Awaited>,
    ord: usize,
    pub(super) extension: Extension,
    /// An unconfirmed request has no Read behind it yet.
    needs_confirmation: bool,
    /// Every Send and Write is to have a Read behind it.
    pub(super) confirms_all: bool,
    /// The end of the last Send or Write that has one.
    asked: Offset,
    /// The end of the last whose Read has been answered.
    placed: Offset,
    send_msn: Msn,
    request_msn: Msn,
    response_msn: Msn,
    acknowledged: Offset,
    /// What the segment at hand acknowledges, which waits since the segment may hold a Terminate.
    acknowledging: Offset,
    /// The end of the last Send or Write, and of the last that holds up a visible completion.
    last_end: Offset,
    wanted: Offset,
}

impl Requester {
    pub(super) fn new(ord: u16, extension: Extension) -> Self {
        Self { ord: ord.max(1).into(), extension, ..Self::default() }
    }

    #[inline]
    pub(super) fn post(&mut self, request: WorkRequest) {
        let length = request.payload.length();
        self.entries.push_back(Entry { request, length, progress: Progress::Pending, msn: None });
    }

    #[inline]
    pub(super) fn post_batch(&mut self, Batch(entries): &mut Batch) {
        if self.entries.is_empty() {
            std::mem::swap(&mut self.entries, entries);
        } else {
            self.entries.append(entries);
        }
    }

    #[inline]
    pub(super) fn outstanding(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn acknowledged(&mut self, up_to: Offset) {
        self.acknowledged = self.acknowledged.max(up_to);
    }

    /// Takes TCP's word for the Writes, when the answers to our Reads cannot come.
    pub(super) fn trust_tcp(&mut self) {
        self.placed = self.acknowledged;
    }

    #[inline]
    pub(super) fn acknowledging(&mut self, up_to: Offset) {
        self.acknowledging = up_to;
    }

    /// Completes the requests that the segment at hand acknowledges.
    #[inline]
    pub(super) fn complete_before_answer(&mut self, host: &mut impl Host) -> Result<(), Failed> {
        self.acknowledged(self.acknowledging);
        self.complete(host)
    }

    #[inline]
    pub(super) fn awaits_ack(&self) -> bool {
        self.wanted > self.acknowledged
    }

    pub(super) fn trim(&mut self) {
        self.entries.shrink_to_fit();
        self.awaited.shrink_to_fit();
    }

    /// Completes the requests at the head that are done, up to the first that failed.
    #[inline]
    pub(super) fn complete(&mut self, host: &mut impl Host) -> Result<(), Failed> {
        while let Some(status) = self.head_status() {
            self.retire(status, host);
            if status != Status::Success {
                return Err(Failed);
            }
        }
        Ok(())
    }

    /// Completes everything. Nothing succeeds behind a request that did not.
    pub(super) fn flush(&mut self, orderly: bool, host: &mut impl Host) {
        // A peer may close as soon as it has a message, before it has seen the Read behind that.
        for entry in self.entries.iter_mut().filter(|_| orderly) {
            if let Progress::Unconfirmed(end) | Progress::Unplaced(end) = entry.progress {
                entry.progress = Progress::Sent(end);
            }
        }
        let mut intact = true;
        while !self.entries.is_empty() {
            let status = self.head_status().filter(|&status| intact || status != Status::Success);
            intact &= status == Some(Status::Success);
            self.retire(status.unwrap_or(Status::Flushed), host);
        }
        self.awaited.clear();
    }

    /// How the oldest request has ended, if it has.
    #[inline(always)]
    pub(super) fn head_status(&self) -> Option<Status> {
        match self.entries.front()?.progress {
            Progress::Pending | Progress::Unconfirmed(_) => None,
            Progress::Sent(end) => (end <= self.acknowledged).then_some(Status::Success),
            Progress::Unplaced(end) => (end <= self.placed).then_some(Status::Success),
            Progress::Done(status) => Some(status),
        }
    }

    #[inline(always)]
    fn retire(&mut self, status: Status, host: &mut impl Host) {
        let Some(&Entry { ref request, length, .. }) = self.entries.front() else { return };
        let (id, kind, signalled) = (request.id, request.operation.kind(), request.signalled);
        host.complete_send(SendCompletion { id, kind, signalled, length, status });
        self.entries.pop_front();
        self.completed += 1;
        self.issued = self.issued.saturating_sub(1);
    }

    /// Gives the request that a Terminate points at its status.
    #[cold]
    pub(super) fn blame(&mut self, complaint: &Complaint, host: &impl Host) {
        let started = self.issued + usize::from(self.is_mid_message());
        let mut suspects = self.entries.iter().take(started);
        let Some(guilty) = suspects.position(|entry| entry.is_named_by(complaint)) else { return };
        let limited = matches!(
            complaint.header.map(|header| header.target),
            Some(Target::Untagged(slot)) if slot.rnr_retries.is_some()
        );
        let status = match complaint.cause {
            Cause::NO_BUFFER if limited => Status::RnrRetryExceeded,
            cause => cause.status(),
        };
        host.explain(format_args!(
            "the peer refused {}: {}",
            self.entries[guilty], complaint.cause
        ));
        self.fail_after_arrival(guilty, status);
    }

    /// Fails a request that the peer has seen. The peer works in order, so the Sends and Writes
    /// before that one have arrived.
    #[cold]
    fn fail_after_arrival(&mut self, guilty: usize, status: Status) {
        for entry in self.entries.range_mut(..guilty) {
            if !matches!(entry.progress, Progress::Pending | Progress::Done(_)) {
                entry.progress = Progress::Done(Status::Success);
            }
        }
        self.entries[guilty].progress = Progress::Done(status);
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, remote) = match self.request.operation {
            Operation::Send { .. } | Operation::SendImmediate { .. } => ("a Send", None),
            Operation::Write(to) | Operation::WriteImmediate { remote: to, .. } => {
                ("a Write", Some(to))
            }
            Operation::Read(from) => ("a Read", Some(from)),
            Operation::Atomic(at, _) => ("an atomic", Some(at)),
            Operation::Local(_) => ("a local request", None),
        };
        write!(out, "{name} of {} bytes", self.length)?;
        remote.map_or(Ok(()), |it| write!(out, " at {:#x} with key {:#x}", it.address, it.stag.0))
    }
}

impl Entry {
    fn is_named_by(&self, complaint: &Complaint) -> bool {
        let operation = self.request.operation;
        // siw garbles the MSN in the echo of a Read, but not its sink.
        if let Some(read) = complaint.read {
            let sink = self.msn.map(response::sink);
            return operation.has_response() && sink.is_some_and(|s| s.stag == read.sink.stag);
        }
        let Some(header) = complaint.header else { return false };
        match (header.target, operation) {
            (
                Target::Tagged(echo),
                Operation::Write(remote) | Operation::WriteImmediate { remote, .. },
            ) => {
                let offset = echo.address.wrapping_sub(remote.address);
                header.opcode == Opcode::Write
                    && echo.stag == remote.stag
                    && offset.saturating_add(complaint.least_payload.max(1).into())
                        <= self.length.into()
            }
            (Target::Tagged(_), _) => false,
            (Target::Untagged(slot), _) => {
                let queue = if operation.has_response() { Queue::Request } else { Queue::Send };
                slot.queue == queue && self.msn == Some(slot.msn)
            }
        }
    }
}
