//! A caller's question to the port mapper on a listener's host.

use std::net::SocketAddr;
use std::time::Duration;

use clock::Instant;

use super::message::{Kind, Message};

/// How long each request waits for its answer.
const WAITS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];

/// `iwpmd` ignores a handle that it has seen, so these bits of one number the requests.
const NUMBER: u64 = 0xff;

/// Tells a query's messages from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(u64);

impl QueryId {
    /// The query that `message` claims to belong to.
    pub fn of(message: &Message) -> Self {
        Self(message.handle & !NUMBER)
    }
}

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
    /// A query whose first request is due at once. `random` must be hard to guess.
    pub fn new(caller: SocketAddr, listener: SocketAddr, random: u64, now: Instant) -> Self {
        let [caller, listener] = [caller, listener].map(|it| SocketAddr::new(it.ip(), it.port()));
        let request = Message { kind: Kind::Request, handle: random & !NUMBER, caller, listener };
        Self { request, sent: 0, deadline: now }
    }

    /// What its requests and their answers have in common.
    pub fn id(&self) -> QueryId {
        QueryId::of(&self.request)
    }

    /// The listener that it asks about.
    pub fn listener(&self) -> SocketAddr {
        self.request.listener
    }

    /// The request to send now, if one is due.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Message> {
        let wait = WAITS.get(self.sent).filter(|_| now >= self.deadline)?;
        (self.sent, self.deadline) = (self.sent + 1, now + *wait);
        let handle = self.request.handle | self.sent as u64;
        Some(Message { handle, ..self.request })
    }

    /// When the next request is due. If there is none by then, the mapper has not answered.
    pub fn poll_timeout(&self) -> Instant {
        self.deadline
    }

    /// Reads `message` as an answer. A mapper may name another port, but never another host.
    pub fn answer(&self, message: &Message) -> Option<Answer> {
        let (ip, port) = (message.listener.ip(), message.listener.port());
        let same_host = ip == self.request.listener.ip() || ip.is_unspecified();
        match message.kind {
            _ if (QueryId::of(message), message.caller) != (self.id(), self.request.caller) => None,
            Kind::Accept if same_host && port != 0 => {
                let acknowledgement = Message { kind: Kind::Acknowledgement, ..*message };
                Some(Answer::Found { port, acknowledgement })
            }
            Kind::Reject => Some(Answer::Unknown),
            _ => None,
        }
    }
}
