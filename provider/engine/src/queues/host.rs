//! A queue pair and the process's memory, as an iWARP stream sees them.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::{Arc, RwLockReadGuard, Weak};

use iwarp::{Fault, Reader, ReceiveCompletion, SendCompletion, Stag, Writer};

use super::{Completion, Cq, Operation, Queues, SendRequest, Status, WorkId, translate};
use crate::memory::{Accessor, Regions};
use crate::net::Link;
use crate::{Device, Key};

/// A connection's hold on its queue pair.
pub(crate) struct Attachment {
    pub(crate) queues: Arc<Queues>,
    /// A completion was lost, so the stream must fail.
    pub(crate) overran: bool,
    /// The posted binds and invalidations, in order.
    local: VecDeque<Operation>,
}

impl Attachment {
    pub(crate) fn new(queues: Arc<Queues>) -> Self {
        Self { queues, overran: false, local: VecDeque::new() }
    }

    /// Keeps the arguments of a request that is about to be posted, if it sends nothing.
    #[inline]
    pub(super) fn note(&mut self, request: &SendRequest<'_>) {
        if matches!(request.operation, Operation::Bind(_) | Operation::Invalidate(_)) {
            self.local.push_back(request.operation);
        }
    }
}

/// Lives for one step of a connection, and from its first access holds off deregistration.
pub(crate) struct Host<'a> {
    device: &'static Device,
    /// A session starts its stream only once there is one, and flushes it before that goes.
    attachment: Option<&'a mut Attachment>,
    link: &'a Weak<Link>,
    regions: OnceCell<RwLockReadGuard<'static, Regions>>,
}

impl<'a> Host<'a> {
    pub(crate) fn new(
        device: &'static Device,
        attachment: Option<&'a mut Attachment>,
        link: &'a Weak<Link>,
    ) -> Self {
        Self { device, attachment, link, regions: OnceCell::new() }
    }

    fn queues(&self) -> Option<&Queues> {
        self.attachment.as_ref().map(|attachment| &*attachment.queues)
    }

    #[inline]
    fn memory(&self) -> Result<(&Regions, Accessor), Fault> {
        let queues = self.queues().ok_or(Fault::NotAssociated)?;
        let regions = self.regions.get_or_init(|| self.device.regions.read());
        Ok((regions, Accessor { pd: queues.pd, qp: queues.number }))
    }

    #[inline]
    fn complete(&mut self, solicited: bool, entry: impl FnOnce(&Queues) -> (&Cq, Completion)) {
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
    ) -> Result<volatile::Volatile<'_>, Fault> {
        let (regions, accessor) = self.memory()?;
        regions.read(accessor, Key(stag.0), address, length, by == Reader::Remote)
    }

    fn lend(&self, stag: Stag) -> bool {
        let borrower = self.link.clone();
        self.memory().is_ok_and(|(regions, by)| regions.lend(by, Key(stag.0), borrower))
    }

    #[inline]
    fn place(&mut self, stag: Stag, address: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        let (regions, accessor) = self.memory()?;
        let write =
            |accessor| regions.write(accessor, Key(stag.0), address, bytes, by == Writer::Remote);
        match (write(accessor), self.queues()) {
            // A shared receive queue's buffers are in its own domain.
            (Err(Fault::NotAssociated), Some(queues)) if by == Writer::Local => {
                write(Accessor { pd: queues.receives.pd, ..accessor })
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
        let operation =
            self.attachment.as_mut().and_then(|attachment| attachment.local.pop_front());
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
        self.queues()?.receives.take(self.link)
    }

    #[inline]
    fn complete_receive(&mut self, done: ReceiveCompletion) {
        let ReceiveCompletion { id, arrival, length, solicited, status } = done;
        let (id, kind) = (WorkId(id), translate::received(arrival));
        self.complete(solicited, |queues| {
            (&queues.receive_cq, Completion { id, qp: queues.number, kind, status, length })
        });
    }

    #[inline]
    fn complete_send(&mut self, done: SendCompletion) {
        let SendCompletion { id, kind, signalled, length, status } = done;
        if signalled || status != Status::Success {
            let (id, kind) = (WorkId(id), translate::sent(kind));
            self.complete(false, |queues| {
                (&queues.send_cq, Completion { id, qp: queues.number, kind, status, length })
            });
        }
    }
}
