//! A queue pair and the process's memory, as an iWARP stream sees them.

use std::cell::OnceCell;
use std::fmt;
use std::sync::RwLockReadGuard;
use std::time::Duration;

use iwarp::{Fault, Reader, ReceiveCompletion, SendCompletion, Stag, Status, Writer};
use volatile::Volatile;

use super::attachment::{Abort, Attachment, Bond};
use super::cq::CompletionQueue;
use super::describe::status_of;
use super::pair::Queues;
use super::reliability::Reliability;
use super::send::Local;
use super::translate;
use super::work::{Completion, Operation, WorkId};
use crate::faults;
use crate::ids::ConnectionId;
use crate::logger::say_strictly;
use crate::memory::{Access, Accessor, Attempt, Binding, Key, Regions};
use crate::sync::RwLock;

/// Lives for one step of a connection, and from its first access holds off deregistration.
pub(crate) struct Host<'a> {
    connection: ConnectionId,
    /// A connection starts its stream only once there is one, and flushes it before that goes.
    attachment: Option<&'a mut Attachment>,
    table: &'a RwLock<Regions>,
    regions: OnceCell<RwLockReadGuard<'a, Regions>>,
}

impl<'a> Host<'a> {
    #[inline]
    pub(crate) fn new(
        connection: ConnectionId,
        attachment: Option<&'a mut Attachment>,
        table: &'a RwLock<Regions>,
    ) -> Self {
        Self { connection, attachment, table, regions: OnceCell::new() }
    }

    /// The queue pair, which from now on counts the stream as used.
    #[inline]
    fn queues(&self) -> Option<&Queues> {
        let attachment = self.attachment.as_ref()?;
        attachment.used.set(true);
        Some(&attachment.queues)
    }

    #[inline]
    fn reliability(&self) -> Reliability {
        self.attachment.as_ref().map_or(Reliability::IWARP, |it| it.reliability())
    }

    /// Refuses a kind of request that the queue pair does not serve.
    #[inline]
    fn serve(&self, kind: Access) -> Result<(), Fault> {
        if self.reliability().access.contains(kind) { Ok(()) } else { Err(Fault::Disabled) }
    }

    /// Whether the queue pair outlives the stream.
    fn is_addressed(&self) -> bool {
        self.attachment.as_ref().is_some_and(|it| it.bond != Bond::Managed)
    }

    /// A queue pair that outlives its stream reports a failure when it fails itself, which for a
    /// lost peer is only after its retry time.
    #[cold]
    fn hold_back(&mut self, SendCompletion { id, kind, status, .. }: SendCompletion) {
        if let Some(attachment) = &mut self.attachment {
            attachment.failed |= status != Status::Flushed;
            attachment.queues.sends.hold_back(WorkId(id), translate::sent(kind), status);
        }
    }

    #[inline]
    fn memory(&self) -> Result<(&Regions, Accessor), Fault> {
        let queues = self.queues().ok_or(Fault::NotAssociated)?;
        let regions = self.regions.get_or_init(|| self.table.read());
        Ok((regions, queues.accessor()))
    }

    /// The queue pair, if it is to fail where that of an iWARP NIC would.
    #[inline]
    fn strict_queues(&self) -> Option<&Queues> {
        let attachment = self.attachment.as_ref().filter(|it| it.bond == Bond::Managed)?;
        attachment.queues.is_strict_iwarp.then_some(&attachment.queues)
    }

    /// Says whether a mistake may pass. If not, it reports that.
    #[cold]
    fn forgives(&self, mistake: impl fmt::Display) -> bool {
        let Some(queues) = self.strict_queues() else { return true };
        say_strictly(format_args!("qp {}: {mistake}", queues.number));
        queues.diagnosis.note(mistake);
        false
    }

    #[inline]
    fn heard_from_peer(&self) {
        if let Some(buffers) =
            self.attachment.as_ref().and_then(|it| it.queues.sends.buffers.as_ref())
            && let Ok((regions, _)) = self.memory()
        {
            buffers.heard_from_peer(regions);
        }
    }

    #[cold]
    fn refused(&self, attempt: Attempt, fault: Fault) {
        if let Some(((regions, by), queues)) = self.memory().ok().zip(self.queues()) {
            queues.refused(regions, by, attempt, fault);
        }
    }

    #[inline(always)]
    fn read(
        &self,
        key: Key,
        address: u64,
        length: usize,
        by: Reader,
    ) -> Result<Volatile<'_>, Fault> {
        let (regions, accessor) = self.memory()?;
        if by == Reader::Remote {
            self.serve(Access::REMOTE_READ)?;
        }
        regions.read(accessor, key, address, length, by)
    }

    #[inline(always)]
    fn write(&self, key: Key, address: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        let (regions, accessor) = self.memory()?;
        self.heard_from_peer();
        if by == Writer::Remote {
            self.serve(Access::REMOTE_WRITE)?;
            self.queues().inspect(|queues| queues.heard.note_write());
        }
        let write = |accessor| regions.write(accessor, key, address, bytes, by);
        match (write(accessor), self.queues()) {
            // A shared receive queue's buffers are in its own domain.
            (Err(Fault::NotAssociated), Some(queues)) if by == Writer::Local => {
                write(Accessor { pd: queues.receives.queue.pd, ..accessor })
            }
            (outcome, _) => outcome,
        }
    }

    #[cold]
    fn explain_local(&self, operation: Operation, fault: Fault) {
        if let Operation::Bind(binding @ Binding { region: key, address, length, .. }) = operation
            && self
                .memory()
                .is_ok_and(|(regions, by)| regions.locate_binding(by, &binding).is_err())
        {
            let (length, needs) = (length as usize, binding.needs());
            self.refused(Attempt { key, address, length, needs }, fault);
        }
        let remedy = "name a window of this domain, and invalidate it between two binds";
        iwarp::Host::explain(self, format_args!("{operation} is refused: {remedy}"));
    }

    /// The status that a message completes with, given any injected reset.
    #[inline]
    fn count_message(&mut self, status: Status) -> Status {
        match (faults::plan(), &mut self.attachment) {
            (Some(plan), Some(attachment)) => attachment.count_message(plan, status),
            _ => status,
        }
    }

    #[inline]
    fn complete(
        &mut self,
        solicited: bool,
        entry: impl FnOnce(&Queues) -> (&CompletionQueue, Completion),
    ) {
        if let Some(attachment) = &mut self.attachment {
            let (cq, completion) = entry(&attachment.queues);
            attachment.failed |= completion.status != Status::Success;
            if cq.push(completion, solicited, &attachment.queues.diagnosis).is_err() {
                attachment.abort = Some(Abort::Overrun);
            }
        }
    }
}

impl iwarp::Host for Host<'_> {
    #[inline(always)]
    fn view(
        &self,
        stag: Stag,
        address: u64,
        length: usize,
        by: Reader,
    ) -> Result<Volatile<'_>, Fault> {
        let key = Key(stag.0);
        self.read(key, address, length, by).inspect_err(|&fault| {
            let needs = Access::needed_to_read(by);
            self.refused(Attempt { key, address, length, needs }, fault);
        })
    }

    fn lend(&self, stag: Stag) -> bool {
        self.memory().is_ok_and(|(regions, by)| regions.reference(by, Key(stag.0), self.connection))
    }

    #[inline(always)]
    fn place(&mut self, stag: Stag, address: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        let (key, length) = (Key(stag.0), bytes.len());
        self.write(key, address, bytes, by).inspect_err(|&fault| {
            let needs = Access::needed_to_write(by);
            self.refused(Attempt { key, address, length, needs }, fault);
        })
    }

    fn atomic(
        &mut self,
        stag: Stag,
        address: u64,
        update: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let (regions, accessor) = self.memory()?;
        self.heard_from_peer();
        let (key, length, needs) = (Key(stag.0), size_of::<u64>(), Access::REMOTE_ATOMIC);
        let done = self.serve(needs).and_then(|()| regions.atomic(accessor, key, address, update));
        done.inspect_err(|&fault| self.refused(Attempt { key, address, length, needs }, fault))
    }

    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault> {
        let (regions, accessor) = self.memory()?;
        let key = Key(stag.0);
        regions.invalidate(accessor, key, Writer::Remote).inspect_err(|_| {
            let why = "which is no window that is bound to this queue pair";
            self.explain(format_args!("the peer's Send invalidates key {key}, {why}"));
        })
    }

    fn execute(&mut self, _: u64) -> Result<(), Status> {
        let operation = match self.queues().and_then(|queues| queues.sends.next_local()) {
            Some(Local::Fail(fault)) => {
                self.explain(format_args!("injected by {fault}"));
                return Err(status_of(fault.status));
            }
            Some(Local::Window(operation)) => operation,
            None => return Err(Status::WindowBind),
        };
        let done = self.memory().and_then(|(regions, accessor)| match operation {
            Operation::Bind(binding) => regions.bind(accessor, &binding),
            Operation::Invalidate(key) => regions.invalidate(accessor, key, Writer::Local),
            _ => Err(Fault::InvalidStag),
        });
        done.inspect_err(|&fault| self.explain_local(operation, fault))
            .map_err(|_| Status::WindowBind)
    }

    #[inline]
    fn next_receive(&mut self) -> Option<iwarp::Receive> {
        self.queues()?.receives.queue.take(self.connection)
    }

    #[inline(always)]
    fn complete_receive(&mut self, done: ReceiveCompletion) {
        let ReceiveCompletion { id, arrival, length, solicited, status } = done;
        let status = self.count_message(status);
        self.heard_from_peer();
        let (id, kind) = (WorkId(id), translate::received(arrival));
        self.complete(solicited, |queues| {
            queues.heard.note_message();
            queues.received.count_if(status == Status::Success);
            (&queues.receives.cq, Completion { id, qp: queues.number, kind, status, length })
        });
    }

    fn abandon_receive(&mut self, receive: iwarp::Receive) {
        match self.queues() {
            Some(queues) if self.is_addressed() => queues.put_back(receive),
            Some(queues) => queues.flush_receive(WorkId(receive.id)),
            None => {}
        }
    }

    #[inline]
    fn rnr_retries(&self) -> Option<u8> {
        self.reliability().rnr_retries()
    }

    fn rnr_timer(&self) -> Duration {
        self.reliability().rnr_timer()
    }

    fn may_stall(&self) -> bool {
        self.forgives(
            "a Send found no receive, which ends an iWARP connection: post receives before the \
             peer can send",
        )
    }

    fn may_speak_first(&self) -> bool {
        self.forgives(
            "the passive side sent first on a connection with no RTR message: let the side that \
             connected send first",
        )
    }

    #[inline]
    fn may_read_into(&self, sink: &[iwarp::Sge]) -> bool {
        let Some((regions, _)) = self.strict_queues().and_then(|_| self.memory().ok()) else {
            return true;
        };
        let mut keys = sink.iter().filter(|sge| sge.length > 0).map(|sge| Key(sge.stag.0));
        keys.find(|&key| regions.lacks(key, Access::REMOTE_WRITE)).is_none_or(|key| {
            self.forgives(format_args!(
                "the local buffer of a Read has key {key}, which lacks REMOTE_WRITE: iWARP needs \
                 that, so register it with IBV_ACCESS_REMOTE_WRITE"
            ))
        })
    }

    fn explain(&self, why: fmt::Arguments<'_>) {
        self.attachment.as_ref().inspect(|attachment| attachment.queues.diagnosis.note(why));
    }

    #[inline(always)]
    fn complete_send(&mut self, mut done: SendCompletion) {
        done.status = self.count_message(done.status);
        let SendCompletion { id, kind, signalled, length, status } = done;
        if let Some(queues) = self.queues() {
            queues.sends.complete_one();
            queues.sent.count_if(status == Status::Success);
        }
        if status != Status::Success && self.is_addressed() {
            self.hold_back(done);
        } else if signalled || status != Status::Success {
            let (id, kind) = (WorkId(id), translate::sent(kind));
            self.complete(false, |queues| {
                (&queues.sends.cq, Completion { id, qp: queues.number, kind, status, length })
            });
        }
    }
}
