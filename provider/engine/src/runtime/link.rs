//! Finds the peer of a queue pair that has named it by address and number, and gives up on it.
//!
//! The end with the lower address and number dials, and the other answers once it has named that
//! end in turn. Requests wait meanwhile.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clock::Instant;
use tcp_offload::port::GuardOptions;

use super::connection::{Owner, Shared};
use super::connections::Connections;
use super::control::Dial;
use super::scheduler::Timeout;
use crate::address::AddressVector;
use crate::connection::{CmEvent, Notification, Parameters};
use crate::endpoint::Timer;
use crate::error::{Error, Result};
use crate::ids::QpNumber;
use crate::limits;
use crate::logger::explain;
use crate::queues::{Attachment, Bond, Contact, Queues};
use crate::wire::Greeting;

/// How long requests wait for a peer that has never answered, whatever their retry count.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
/// The time from one attempt to the next doubles between these.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An incoming connection that asks for a queue pair, and has yet to be accepted.
pub(super) struct Incoming {
    pub(super) connection: Shared,
    pub(super) local: SocketAddr,
    pub(super) remote: SocketAddr,
    pub(super) greeting: Greeting,
}

pub(super) struct Link {
    address: AddressVector,
    /// The greeting that the peer must send.
    greeting: Greeting,
    /// The end that receives, if the queue pair has named itself.
    pub(super) far_end: Option<Shared>,
    next_attempt: Option<Instant>,
    pause: Duration,
    /// The peer's host has said that there is no such queue pair.
    refused: Arc<AtomicBool>,
    give_up_at: Option<Instant>,
    timer: Option<Timer>,
}

impl Link {
    pub(super) fn new(own: QpNumber, address: AddressVector, peer: QpNumber) -> Self {
        Self {
            address,
            greeting: Greeting { to: own, from: peer },
            far_end: None,
            next_attempt: None,
            pause: LEAST_PAUSE,
            refused: Arc::default(),
            give_up_at: None,
            timer: None,
        }
    }

    fn dials(&self) -> bool {
        (self.address.local, self.greeting.to) <= (self.address.remote, self.greeting.from)
    }

    pub(super) fn answers(&self) -> bool {
        (self.address.local, self.greeting.to) >= (self.address.remote, self.greeting.from)
    }

    /// Accepts the peer's latest request among `incoming`, if it is wanted.
    pub(super) fn answer(
        &mut self,
        connections: &Connections,
        queues: &Arc<Queues>,
        near_end: &mut Option<Shared>,
        incoming: &mut Vec<Incoming>,
    ) {
        let (answers, AddressVector { local, remote, .. }) = (self.answers(), self.address);
        let (end, bond) = if self.dials() {
            (&mut self.far_end, Bond::FarEnd)
        } else {
            (near_end, Bond::Addressed)
        };
        let is_peer = |it: &Incoming| {
            (it.local.ip(), it.remote.ip(), it.greeting) == (local, remote, self.greeting)
        };
        let wanted = answers && end.is_none() && is_sought(queues);
        if let Some(index) = incoming.iter().rposition(is_peer).filter(|_| wanted) {
            let Incoming { connection, greeting, .. } = incoming.remove(index);
            connection.lock(&connections.data).state.connection.expect_greeting(greeting);
            let attachment = Some(Attachment::new(Arc::clone(queues), bond));
            let accepted = connections.accept(&connection, attachment, &parameters(greeting));
            *end = accepted.is_ok().then_some(connection);
        }
    }

    /// Dials if that is due, and sets the timer. Says whether the requests may wait any longer.
    pub(super) fn seek(
        &mut self,
        connections: &Connections,
        queues: &Arc<Queues>,
        near_end: &mut Option<Shared>,
    ) -> bool {
        let (scheduler, contact) = (&connections.data.scheduler, queues.contact());
        let now = scheduler.now();
        let waiting = contact != Contact::Open && queues.sends.has_undelivered();
        let patience = patience(queues, connections.data.settings.timeout);
        self.give_up_at = waiting.then(|| self.give_up_at.unwrap_or(now + patience));
        if self.give_up_at.is_some_and(|at| at <= now) {
            self.report_silence(contact);
            return false;
        }

        let has_left = contact == Contact::Broken && self.refused.load(Ordering::Relaxed);
        let wanted = self.dials() && is_sought(queues) && (waiting || !has_left);
        if wanted && near_end.is_none() && self.next_attempt.is_none_or(|at| at <= now) {
            self.next_attempt = Some(now + self.pause);
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
            let dialled = self.dial(connections, queues);
            *near_end = dialled.inspect_err(|error| self.report_failure(error)).ok();
        }
        let retry_at = self.next_attempt.filter(|_| wanted && near_end.is_none());
        let deadline = self.give_up_at.into_iter().chain(retry_at).min();
        scheduler.cancel_timer(&mut self.timer);
        scheduler.advance_timer(&mut self.timer, deadline, Timeout::QueuePair(queues.number));
        true
    }

    /// Whether a new request is the first to wait for the peer.
    #[inline]
    pub(super) fn starts_to_wait(&self, queues: &Queues) -> bool {
        queues.contact() != Contact::Open && self.give_up_at.is_none()
    }

    fn dial(&self, connections: &Connections, queues: &Arc<Queues>) -> Result<Shared> {
        let (control, source) = (&connections.control, self.address.source());
        let lease = control.step(|it, now| it.bind(source, GuardOptions::default(), now))?;
        let connection = connections.connect(Dial {
            local: lease.address,
            port: lease.port,
            remote: self.address.destination(self.greeting.from),
            tos: self.address.tos,
            parameters: &parameters(self.greeting),
            attachment: Some(Attachment::new(Arc::clone(queues), Bond::Addressed)),
            greeting: Some(self.greeting),
            owner: self.owner(connections),
        });
        // The connection keeps the port for as long as it needs it.
        control.step(|endpoint, now| endpoint.unbind(lease, now));
        connection
    }

    fn owner(&self, connections: &Connections) -> Owner {
        let (data, refused) = (Arc::clone(&connections.data), Arc::clone(&self.refused));
        let number = self.greeting.to;
        Box::new(move |notification| {
            let is_refusal = matches!(
                notification,
                Notification::Rejection(_)
                    | Notification::Event(CmEvent::Rejected { errno: libc::ECONNREFUSED, .. })
            );
            refused.store(is_refusal, Ordering::Relaxed);
            data.scheduler.review_link(number);
        })
    }

    fn report_failure(&self, error: &Error) {
        log::warn!("cannot dial {self}: {error}");
        if error.errno() == libc::EMFILE {
            explain!("each queue pair that dials its peer needs a descriptor: raise `ulimit -n`");
        }
    }

    fn report_silence(&self, contact: Contact) {
        log::warn!("queue pair {} gives up on {self}", self.greeting.to);
        if contact == Contact::NotYet {
            explain!(
                "{self} never connected: run the peer under uwarp too, since no RoCE adapter can \
                 be one, check both GID indexes, and let TCP ports {} and up through",
                QpNumber::FIRST_PORT
            );
        }
    }

    pub(super) fn end(mut self, connections: &Connections) {
        connections.data.scheduler.cancel_timer(&mut self.timer);
        self.far_end.inspect(|far_end| connections.disown(far_end));
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "queue pair {} at {}", self.greeting.from, self.address.remote)
    }
}

fn is_sought(queues: &Queues) -> bool {
    matches!(queues.contact(), Contact::NotYet | Contact::Broken)
}

/// How long requests wait without a connection.
fn patience(queues: &Queues, longest: Duration) -> Duration {
    let least = if queues.contact() == Contact::NotYet { FIRST_CONTACT } else { Duration::ZERO };
    queues.reliability().retry_time().map_or(longest, |time| time.max(least).min(longest))
}

/// Our answer to the peer's greeting. A program sets its Read depth only after the handshake may
/// have ended, so both ends take the largest.
fn parameters(theirs: Greeting) -> Parameters {
    Parameters {
        private_data: theirs.reply().to_bytes(),
        responder_resources: limits::READ_DEPTH,
        initiator_depth: limits::READ_DEPTH,
    }
}
