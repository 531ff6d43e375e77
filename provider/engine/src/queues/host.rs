//! A queue pair and the process's memory, as an iWARP stream sees them.

use std::cell::OnceCell;
use std::sync::{Arc, RwLockReadGuard};

use iwarp::{Fault, Reader, ReceiveCompletion, SendCompletion, Stag, Status, Writer};
use volatile::Volatile;

use super::cq::CompletionQueue;
use super::pair::Queues;
use super::translate;
use super::work::{Completion, Operation, WorkId};
use crate::ids::ConnectionId;
use crate::memory::{Accessor, Key, Regions};
use crate::sync::RwLock;

/// A connection's hold on its queue pair.
pub(crate) struct Attachment {
    pub(crate) queues: Arc<Queues>,
    /// A completion was lost, so the stream must fail.
    pub(crate) overran: bool,
}

impl Attachment {
    pub(crate) fn new(queues: Arc<Queues>) -> Self {
        queues.connecting();
        Self { queues, overran: false }
    }
}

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

    fn queues(&self) -> Option<&Queues> {
        self.attachment.as_ref().map(|attachment| &*attachment.queues)
    }

    #[inline]
    fn memory(&self) -> Result<(&Regions, Accessor), Fault> {
        let queues = self.queues().ok_or(Fault::NotAssociated)?;
        let regions = self.regions.get_or_init(|| self.table.read());
        Ok((regions, Accessor { pd: queues.pd, qp: queues.number }))
    }

    #[inline]
    fn complete(
        &mut self,
        solicited: bool,
        entry: impl FnOnce(&Queues) -> (&CompletionQueue, Completion),
    ) {
        if let Some(attachment) = &mut self.attachment {
            let (cq, completion) = entry(&attachment.queues);
            attachment.overran |= cq.push(completion, solicited).is_err();
        }
    }
}

impl iwarp::Host for Host<'_> {
    #[inline]
    fn view(
        &self,
        stag: Stag,
        address: u64,
        length: usize,
        by: Reader,
    ) -> Result<Volatile<'_>, Fault> {
        let (regions, accessor) = self.memory()?;
        regions.read(accessor, Key(stag.0), address, length, by == Reader::Remote)
    }

    fn lend(&self, stag: Stag) -> bool {
        self.memory().is_ok_and(|(regions, by)| regions.reference(by, Key(stag.0), self.connection))
    }

    #[inline]
    fn place(&mut self, stag: Stag, address: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        let (regions, accessor) = self.memory()?;
        self.queues().filter(|_| by == Writer::Remote).inspect(|queues| queues.heard.note_write());
        let write =
            |accessor| regions.write(accessor, Key(stag.0), address, bytes, by == Writer::Remote);
        match (write(accessor), self.queues()) {
            // A shared receive queue's buffers are in its own domain.
            (Err(Fault::NotAssociated), Some(queues)) if by == Writer::Local => {
                write(Accessor { pd: queues.receives.queue.pd, ..accessor })
            }
            (outcome, _) => outcome,
        }
    }

    fn atomic(
        &mut self,
        stag: Stag,
        address: u64,
        update: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let (regions, accessor) = self.memory()?;
        regions.atomic(accessor, Key(stag.0), address, update)
    }

    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault> {
        let (regions, accessor) = self.memory()?;
        regions.invalidate(accessor, Key(stag.0), true)
    }

    fn execute(&mut self, _: u64) -> Result<(), Status> {
        let operation = self.queues().and_then(|queues| queues.sends.next_local());
        let done = self.memory().and_then(|(regions, accessor)| match operation {
            Some(Operation::Bind(binding)) => regions.bind(accessor, &binding),
            Some(Operation::Invalidate(key)) => regions.invalidate(accessor, key, false),
            _ => Err(Fault::InvalidStag),
        });
        done.inspect_err(|fault| log::warn!("{operation:x?} is refused: {fault:?}"))
            .map_err(|_| Status::WindowBind)
    }

    #[inline]
    fn next_receive(&mut self) -> Option<iwarp::Receive> {
        self.queues()?.receives.queue.take(self.connection)
    }

    #[inline]
    fn complete_receive(&mut self, done: ReceiveCompletion) {
        let ReceiveCompletion { id, arrival, length, solicited, status } = done;
        let (id, kind) = (WorkId(id), translate::received(arrival));
        self.complete(solicited, |queues| {
            queues.heard.note_message();
            (&queues.receives.cq, Completion { id, qp: queues.number, kind, status, length })
        });
    }

    #[inline]
    fn complete_send(&mut self, done: SendCompletion) {
        let SendCompletion { id, kind, signalled, length, status } = done;
        self.queues().inspect(|queues| queues.sends.complete_one());
        if signalled || status != Status::Success {
            let (id, kind) = (WorkId(id), translate::sent(kind));
            self.complete(false, |queues| {
                (&queues.sends.cq, Completion { id, qp: queues.number, kind, status, length })
            });
        }
    }
}
