//! A connection's hold on its queue pair, and what the connection's start and end do to that.

use std::cell::Cell;
use std::sync::Arc;

use clock::Instant;
use iwarp::{Status, Stream};

use super::event::Event;
use super::pair::{Contact, Queues};
use super::reliability::Reliability;
use crate::faults::Plan;
use crate::ids::Serial;

/// How a connection came to its queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bond {
    /// The connection manager made it, and the queue pair fails when it ends.
    Managed,
    /// The queue pair named its peer, and outlives it.
    Addressed,
    /// The receiving end of a queue pair that named itself.
    FarEnd,
}

/// Why the stream must end as soon as its present step is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Abort {
    /// A completion was lost.
    Overrun,
    InjectedReset,
}

pub(crate) struct Attachment {
    pub(crate) queues: Arc<Queues>,
    pub(super) bond: Bond,
    pub(crate) abort: Option<Abort>,
    /// The messages that have completed under a plan of faults.
    messages: Option<(Serial, u64)>,
    /// The stream has carried a request, in either direction.
    pub(super) used: Cell<bool>,
    /// A request has failed, as opposed to being flushed.
    pub(super) failed: bool,
}

impl Attachment {
    pub(crate) fn new(queues: Arc<Queues>, bond: Bond) -> Self {
        Self { queues, bond, abort: None, messages: None, used: Cell::new(false), failed: false }
    }

    #[inline]
    pub(super) fn reliability(&self) -> Reliability {
        if self.bond == Bond::Managed { Reliability::IWARP } else { self.queues.reliability() }
    }

    /// Counts a message toward `reset-after`. Any that follow the last in one step are flushed, so
    /// that the count is exact.
    #[cold]
    pub(super) fn count_message(&mut self, plan: &Plan, status: Status) -> Status {
        let Some(limit) = plan.faults.reset_after.filter(|_| status == Status::Success) else {
            return status;
        };
        let earlier = self.messages.filter(|(serial, _)| *serial == plan.serial);
        let count = earlier.map_or(0, |(_, count)| count) + 1;
        self.messages = Some((plan.serial, count));
        if count == limit.get() {
            self.queues.diagnosis.note(format_args!("injected by reset-after={limit}"));
            self.abort.get_or_insert(Abort::InjectedReset);
        }
        if count > limit.get() { Status::Flushed } else { status }
    }

    /// Hands the waiting requests to `stream`, if they are for it.
    #[inline]
    pub(crate) fn fetch(&self, stream: &mut Stream, now: Instant) {
        // Until the peer has spoken it may give this connection up, and make another.
        if self.bond == Bond::Managed || self.bond == Bond::Addressed && stream.is_ready() {
            self.queues.sends.fetch(stream, now);
        }
    }

    /// `stream` is `None` if it has already ended.
    pub(crate) fn established(&self, stream: Option<&mut Stream>) {
        // Why an earlier attempt ended no longer matters.
        if stream.is_some() {
            self.queues.diagnosis.clear();
        }
        if self.bond == Bond::Managed {
            if stream.is_some_and(|stream| stream.is_extended() == Some(false)) {
                self.queues.sends.refuse_immediates();
            }
            self.queues.connected();
        } else if let Some(stream) = stream {
            stream.extend();
        }
        if self.bond == Bond::Addressed {
            self.queues.contact.store(Contact::Open);
        }
    }

    /// The stream is flushed. `own_fault` says that this end found the error that ended it.
    pub(crate) fn ended(self, event: Option<Event>, own_fault: bool) {
        let Self { queues, bond, used, failed, .. } = self;
        match bond {
            Bond::Managed => queues.fail(event),
            // The near end hears of it by a Terminate.
            Bond::FarEnd => {}
            // InfiniBand raises an event only for an error that no completion shows.
            Bond::Addressed if failed => queues.fail(None),
            Bond::Addressed if used.get() && own_fault => queues.fail(event),
            Bond::Addressed if used.get() => queues.contact.store(Contact::Lost),
            Bond::Addressed => _ = queues.contact.compare_exchange(Contact::Open, Contact::Broken),
        }
    }
}
