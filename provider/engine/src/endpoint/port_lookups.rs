//! Our questions to other hosts' port mappers, and the hosts that are known to have none.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clock::Instant;
use iwarp::port_mapper::{Answer, Message, Query, QueryId};

use super::event::Event;
use crate::connection::Occasion;
use crate::ids::ConnectionId;

/// How long a host without a mapper is not asked again. Linux sends only one ICMP error a
/// second, so each refusal would otherwise have to wait for its query to time out.
const ABSENT_FOR: Duration = Duration::from_secs(3);

struct Lookup {
    connection: ConnectionId,
    occasion: Occasion,
    query: Query,
}

#[derive(Default)]
pub(super) struct PortLookups {
    running: HashMap<QueryId, Lookup>,
    deadlines: BTreeSet<(Instant, QueryId)>,
    /// Hashes the count of lookups into handles that nobody can guess.
    key: RandomState,
    started: u64,
    absent_until: HashMap<IpAddr, Instant>,
    events: VecDeque<Event>,
}

impl PortLookups {
    /// Starts to ask for a connection. An [`Event::Mapped`] ends it.
    pub(super) fn start(
        &mut self,
        connection: ConnectionId,
        occasion: Occasion,
        [caller, listener]: [SocketAddr; 2],
        now: Instant,
    ) {
        self.started += 1;
        let query = Query::new(caller, listener, self.key.hash_one(self.started), now);
        let id = query.id();
        self.running.insert(id, Lookup { connection, occasion, query });
        self.step(id, now);
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(at, id)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.remove(&(at, id));
            self.step(id, now);
        }
    }

    /// Sends a lookup's next request, or gives it up.
    fn step(&mut self, id: QueryId, now: Instant) {
        let Some(lookup) = self.running.get_mut(&id) else { return };
        let host = lookup.query.listener().ip();
        if self.absent_until.get(&host).is_some_and(|until| now < *until) {
            return self.finish(id, None);
        }
        if let Some(request) = lookup.query.poll_transmit(now) {
            self.deadlines.insert((lookup.query.poll_timeout(), id));
            return self.events.push_back(Event::AskMapper(lookup.connection, request));
        }
        // If TCP has heard nothing either, the path may be at fault.
        if lookup.occasion == Occasion::Failure {
            self.note_absence(host, now);
        }
        self.finish(id, None);
    }

    /// Takes in what may be an answer, and returns what to send back.
    pub(super) fn handle_answer(&mut self, message: &Message) -> Option<Message> {
        let id = QueryId::of(message);
        let query = &self.running.get(&id)?.query;
        let (moved, acknowledgement) = match query.answer(message)? {
            Answer::Found { port, acknowledgement } => {
                (Some(port).filter(|port| *port != query.listener().port()), Some(acknowledgement))
            }
            Answer::Unknown => (None, None),
        };
        self.finish(id, moved);
        acknowledgement
    }

    /// ICMP says that `request` reached no mapper.
    pub(super) fn handle_undelivered(&mut self, request: &Message, now: Instant) {
        let id = QueryId::of(request);
        if let Some(lookup) = self.running.get(&id) {
            self.note_absence(lookup.query.listener().ip(), now);
            self.finish(id, None);
        }
    }

    fn note_absence(&mut self, host: IpAddr, now: Instant) {
        self.absent_until.retain(|_, until| now < *until);
        self.absent_until.insert(host, now + ABSENT_FOR);
    }

    fn finish(&mut self, id: QueryId, port: Option<u16>) {
        let Some(Lookup { connection, occasion, query }) = self.running.remove(&id) else { return };
        self.deadlines.remove(&(query.poll_timeout(), id));
        self.events.push_back(Event::Mapped(connection, occasion, port));
    }
}
