//! An RDMAP stream: one connection's state after the handshake.

mod extension;
mod inbound;
mod outbound;
mod receiver;
mod requester;
mod responder;
mod startup;

use std::time::Duration;

use clock::Instant;

use crate::mpa::deframer::Deframer;
use crate::mpa::framer::Framer;
use crate::terminate::Terminate;
use crate::{Agreement, Cause, Failure, Host, Offset, Origin, WorkRequest};
use extension::Extension;
pub use outbound::Limits;
use outbound::Turn;
use receiver::Receiver;
pub use requester::Batch;
use requester::Requester;
use responder::Responder;
use startup::Startup;

/// One end of an iWARP connection.
///
/// Any call that takes `&mut self` may leave a [`failure`](Self::failure) or new
/// [work](Self::has_work) behind.
#[derive(Debug)]
pub struct Stream {
    framer: Framer,
    deframer: Deframer,
    startup: Startup,
    requester: Requester,
    responder: Responder,
    receiver: Receiver,
    large_fpdus: bool,
    turn: Turn,
    stalled: bool,
    /// How long the stalled message may wait, if not for ever, and the Terminate that refuses it.
    refusal: Option<(Duration, Terminate)>,
    /// Failed or flushed.
    ended: bool,
    failure: Option<Failure>,
    /// Ours, until it is framed.
    terminate: Option<Terminate>,
}

impl Stream {
    /// A stream whose handshake ended at `now`.
    pub fn new(agreement: &Agreement, now: Instant) -> Self {
        Self {
            framer: Framer::new(agreement),
            deframer: Deframer::new(agreement),
            startup: Startup::new(agreement, now),
            requester: Requester::new(agreement.ord, Extension::after(agreement)),
            responder: Responder::new(agreement.ird),
            receiver: Receiver::default(),
            large_fpdus: agreement.large_fpdus,
            turn: Turn::Response,
            stalled: false,
            refusal: None,
            ended: false,
            failure: None,
            terminate: None,
        }
    }

    /// Whether the peer is a uwarp that takes Send with immediate data and limits on RNR retries.
    /// A responder may not know until the initiator has spoken.
    pub fn is_extended(&self) -> Option<bool> {
        let extension = self.requester.extension;
        (extension != Extension::Offered).then_some(extension == Extension::On)
    }

    /// Accepts a responder's [offer](crate::ReplyParser::offers_extensions) of the extensions. It
    /// must come before anything is framed.
    pub fn extend(&mut self) {
        self.requester.extension = Extension::On;
    }

    /// Has an empty Read follow each batch of Sends and Writes, whose answer completes them. It is
    /// for a TCP that acknowledges bytes before the peer has read them, and tells of that late.
    /// A Send still completes if it is [acknowledged](Self::acknowledged) first.
    pub fn confirm_requests(&mut self) {
        self.requester.confirms_all = true;
    }

    /// Sends an empty Write, which draws a reset if the peer's process has gone.
    pub fn probe(&mut self) {
        self.startup.due.get_or_insert(crate::Rtr::Write);
    }

    /// Queues a request. Whatever is wrong with it shows in its completion. On a stream that has
    /// ended, it waits for the next [`flush`](Self::flush).
    #[inline(always)]
    pub fn post(&mut self, request: WorkRequest) {
        self.requester.post(request);
    }

    /// Empties `batch`, and queues each of its requests as [`post`](Self::post) would.
    #[inline]
    pub fn post_batch(&mut self, batch: &mut Batch) {
        self.requester.post_batch(batch);
    }

    /// How many requests are posted and not completed.
    #[inline]
    pub fn outstanding(&self) -> usize {
        self.requester.outstanding()
    }

    /// Notes the acknowledgement on the TCP segment that [`receive`](Self::receive) gets next. If
    /// the segment holds an answer, the requests complete before it does, as on a NIC.
    #[inline]
    pub fn acknowledging(&mut self, up_to: Offset) {
        self.requester.acknowledging(up_to);
        self.responder.acknowledged(up_to);
    }

    /// Completes the requests that waited for TCP to have the bytes before `up_to` acknowledged.
    ///
    /// Call it after [`receive`](Self::receive) for the same TCP segment, which may hold a
    /// Terminate for the very bytes that it acknowledges.
    pub fn acknowledged(&mut self, up_to: Offset, host: &mut impl Host) {
        // After a Terminate, the peer acknowledges bytes that it throws away.
        if !self.ended {
            self.requester.acknowledged(up_to);
            if self.stalled {
                // The confirmations are behind the message that waits.
                self.requester.trust_tcp();
            }
            self.responder.acknowledged(up_to);
            self.complete(host);
        }
    }

    /// Whether a completion that the consumer will see waits for TCP's acknowledgement.
    #[inline]
    pub fn awaits_ack(&self) -> bool {
        !self.ended && self.requester.awaits_ack()
    }

    /// Whether we may send. An initiator always may; a responder first waits for the initiator.
    pub fn is_ready(&self) -> bool {
        self.startup.is_ready()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Only a young stream has a timer.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.startup.deadline().filter(|_| !self.ended)
    }

    /// Acts on the timer, if it is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if let Err(cause) = self.startup.handle_timeout(now) {
            self.fail(Terminate::new(cause));
        }
    }

    /// The Terminate that was sent or received, if any. Follow it with a [`flush`](Self::flush),
    /// and with a [`frame`](Self::frame) that sends ours, in either order.
    #[inline]
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Fails the stream for a reason of the host's, such as a completion queue that overran.
    pub fn abort(&mut self) {
        self.fail(Terminate::new(Cause::LOCAL));
    }

    /// Ends the stream. Completes every request and the receive in progress: the one to blame for
    /// a failure with its error, the others as flushed. From then on input is discarded and the
    /// host's memory is left alone, if its loans were [recalled](crate::Outbox::recall).
    pub fn flush(&mut self, host: &mut impl Host) {
        self.end();
        self.requester.flush(self.failure.is_none(), host);
        self.receiver.flush(host);
    }

    /// Frees the memory that is not in use.
    pub fn trim(&mut self) {
        self.framer.trim();
        self.deframer.trim();
        self.requester.trim();
        self.responder.trim();
    }

    /// Reports the requests that are done, and fails the stream if one of them failed.
    #[inline(always)]
    fn complete(&mut self, host: &mut impl Host) {
        let has_news = !self.ended && self.requester.head_status().is_some();
        if has_news && self.requester.complete(host).is_err() {
            self.abort();
        }
    }

    #[cold]
    fn fail(&mut self, terminate: Terminate) {
        if !self.ended {
            self.failure = Some(Failure { origin: Origin::Local, cause: terminate.cause });
            self.terminate = Some(terminate);
            self.end();
        }
    }

    fn end(&mut self) {
        self.ended = true;
        self.stalled = false;
    }
}
