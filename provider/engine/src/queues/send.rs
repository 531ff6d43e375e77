//! A queue pair's send queue, while a caller posts to it.

use super::{Attachment, Capacity, QpState, Queues, SendFlags, SendRequest, translate};
use crate::error::require;
use crate::{Error, Result};

/// Takes the requests of one [`Qp::post_send`](super::Qp::post_send).
pub struct SendQueue<'a> {
    pub(super) queues: &'a Queues,
    pub(super) capacity: &'a Capacity,
    pub(super) signal_all: bool,
    pub(super) connection: Option<Posting<'a>>,
}

/// A connection's stream, open for requests.
pub(crate) struct Posting<'a> {
    pub(crate) stream: &'a mut iwarp::Stream,
    pub(crate) attachment: &'a mut Attachment,
    /// One of the new requests is signalled.
    pub(crate) signalled: &'a mut bool,
}

impl SendQueue<'_> {
    /// Refuses a request that [`push`](Self::push) would refuse for its own faults.
    #[inline]
    pub fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        translate::check(request, self.capacity)
    }

    /// Refuses unless there is room for so many requests.
    #[inline]
    pub fn reserve(&self, requests: usize) -> Result<()> {
        let outstanding = self.connection.as_ref().map_or(0, |open| open.stream.outstanding());
        if outstanding + requests > self.capacity.sends {
            return Err(Error::Full("the send queue is full"));
        }
        Ok(())
    }

    /// Queues a request, or flushes it if the queue pair has failed.
    #[inline]
    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<()> {
        self.check(request)?;
        self.reserve(1)?;
        let Some(open) = &mut self.connection else { return self.flush(request) };
        let signalled = self.signal_all || request.flags.contains(SendFlags::SIGNALED);
        *open.signalled |= signalled;
        open.attachment.note(request);
        open.stream.post(translate::work_request(request, signalled));
        Ok(())
    }

    #[cold]
    fn flush(&self, request: &SendRequest<'_>) -> Result<()> {
        let queues = self.queues;
        require(queues.state.load() == QpState::Error, "the queue pair is not connected")?;
        queues.flush(&queues.send_cq, request.id, (&request.operation).into());
        Ok(())
    }
}
