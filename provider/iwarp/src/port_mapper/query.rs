//! A caller's question to the port mapper on a listener's host.

use std::net::SocketAddr;
use std::time::Duration;

use clock::Instant;

use super::message::{Kind, Message};

/// How long each request waits for its answer.
const WAITS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];

/// A handle holds 32 bits that nobody can guess, the request's number, and the port in question.
/// `iwpmd` ignores a handle that it has seen, and an accept has no other trace of that port.
const NONCE_SHIFT: u32 = 32;
const NUMBER_SHIFT: u32 = 16;

/// Asks where one listener is, until it is answered or gives up.
#[derive(Clone, Debug)]
pub struct Query {
    request: Message,
    sent: usize,
    deadline: Instant,
}

/// What a port mapper says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// There is such a listener.
    Found {
        /// Its TCP port.
        port: u16,
        /// To send back, or the answer is repeated for ten seconds.
        acknowledgement: Message,
    },
    /// It knows of none.
    Unknown,
}

impl Query {
    /// A query whose first request is due at `start`. `nonce` must be hard to guess.
    pub fn new(caller: SocketAddr, listener: SocketAddr, nonce: u32, start: Instant) -> Self {
        let [caller, listener] = [caller, listener].map(|it| SocketAddr::new(it.ip(), it.port()));
        let handle = u64::from(nonce) << NONCE_SHIFT | u64::from(listener.port());
        let request = Message { kind: Kind::Request, handle, caller, listener };
        Self { request, sent: 0, deadline: start }
    }

    /// The caller and the listener's port of the query that `message` may belong to.
    pub fn subject_of(message: &Message) -> (SocketAddr, u16) {
        (message.caller, message.handle as u16)
    }

    /// Makes the first request due at once, if it has not been sent.
    pub fn hasten(&mut self, now: Instant) {
        if self.sent == 0 {
            self.deadline = now;
        }
    }

    /// The request to send now, if one is due.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Message> {
        let wait = WAITS.get(self.sent).filter(|_| now >= self.deadline)?;
        (self.sent, self.deadline) = (self.sent + 1, now + *wait);
        let handle = self.request.handle | (self.sent as u64) << NUMBER_SHIFT;
        Some(Message { handle, ..self.request })
    }

    /// When the next request is due, or the last has waited long enough.
    pub fn poll_timeout(&self) -> Instant {
        self.deadline
    }

    /// Whether every request has gone unanswered.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.sent == WAITS.len() && now >= self.deadline
    }

    /// Whether `message` is one of its requests, or an answer to one.
    pub fn owns(&self, message: &Message) -> bool {
        let without_number = message.handle & !(0xffff << NUMBER_SHIFT);
        (without_number, message.caller) == (self.request.handle, self.request.caller)
    }

    /// Reads `message` as an answer. A mapper may name another port, but never another host.
    pub fn answer(&self, message: &Message) -> Option<Answer> {
        let (ip, port) = (message.listener.ip(), message.listener.port());
        let same_host = ip == self.request.listener.ip() || ip.is_unspecified();
        match message.kind {
            _ if !self.owns(message) => None,
            Kind::Accept if same_host && port != 0 => {
                let acknowledgement = Message { kind: Kind::Acknowledgement, ..*message };
                Some(Answer::Found { port, acknowledgement })
            }
            Kind::Reject => Some(Answer::Unknown),
            _ => None,
        }
    }
}
