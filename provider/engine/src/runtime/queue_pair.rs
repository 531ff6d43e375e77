//! A queue pair's queues joined to its connection.

use std::sync::{Arc, MutexGuard};

use control::{Adapter, status};

use super::connection::Shared;
use super::connections::Connections;
use super::datagrams::Datagrams;
use super::link::{Incoming, Link};
use super::progress::Caller;
use crate::address::Destination;
use crate::error::{Error, Result, require};
use crate::ids::ThreadSlot;
use crate::queues::{
    Attachment, Bond, Contact, Doorbell, QpState, Queues, Reliability, SendQueue, SendRequest,
};
use crate::sync::Mutex;

/// Connections that may wait for one queue pair to name its peer. Beyond that the oldest goes.
const MOST_INCOMING: usize = 8;

pub(crate) struct QueuePair {
    pub(crate) queues: Arc<Queues>,
    /// A datagram queue pair has this, and never a peer.
    datagrams: Option<Mutex<Datagrams>>,
    peer: Mutex<Peer>,
    /// Requests that have yet to reach `peer`, whose lock their thread could not take.
    pub(super) arrivals: Mutex<Vec<Incoming>>,
}

#[derive(Default)]
struct Peer {
    /// The connection that carries the send queue.
    connection: Option<Shared>,
    /// There is one if the program has named the peer, and not asked the connection manager.
    link: Option<Box<Link>>,
    incoming: Vec<Incoming>,
}

impl Peer {
    fn is_managed(&self) -> bool {
        self.connection.is_some() && self.link.is_none()
    }

    fn disconnect(&mut self, connections: &Connections) {
        if let Some(connection) = self.connection.take() {
            connections.disconnect(&connection);
        }
        if let Some(link) = self.link.take() {
            link.end(connections);
        }
    }
}

impl QueuePair {
    pub(super) fn new(queues: Queues, datagrams: Option<Datagrams>) -> Self {
        Self {
            queues: Arc::new(queues),
            datagrams: datagrams.map(Mutex::new),
            peer: Mutex::default(),
            arrivals: Mutex::default(),
        }
    }

    /// Joins the queue pair to the connection that `start` sets going for the connection manager.
    pub(crate) fn connect(
        &self,
        connections: &Connections,
        start: impl FnOnce(Attachment) -> Result<Shared>,
    ) -> Result<Shared> {
        let (mut peer, data) = (self.peer.lock(), &connections.data);
        // Programs for InfiniBand may fill in a path of their own as well.
        if peer.link.is_some() {
            peer.disconnect(connections);
        }
        let taken =
            peer.connection.as_ref().is_some_and(|it| it.lock(data).state.attachment.is_some());
        require(!taken, "the queue pair already has a connection")?;
        require(self.queues.state() != QpState::Error, "the queue pair is in the error state")?;
        let connection = start(Attachment::new(Arc::clone(&self.queues), Bond::Managed))?;
        Ok(Arc::clone(peer.connection.insert(connection)))
    }

    /// Whether the connection manager has given it a connection.
    pub(crate) fn is_managed(&self) -> bool {
        self.peer.lock().is_managed()
    }

    /// Goes from init to ready-to-receive, and starts to look for the link's peer.
    pub(super) fn link(&self, connections: &Connections, link: Link) -> Result<()> {
        require(self.is_reliable(), "a datagram queue pair cannot be connected")?;
        let mut peer = self.peer.lock();
        let is_free = self.queues.state() == QpState::Init && peer.connection.is_none();
        require(is_free, "a queue pair names its peer on its way from INIT to RTR")?;
        self.queues.advance(QpState::ReadyToReceive)?;
        // iWARP has no state that only receives, and programs that see an RNIC count on that.
        if connections.data.settings.adapter == Adapter::Iwarp {
            self.queues.open_sends();
        }
        peer.link = Some(Box::new(link));
        self.review(&mut peer, connections);
        Ok(())
    }

    /// Waits for the steps that other threads are in. One step both completes a request with an
    /// error and fails the queue pair.
    pub(crate) fn await_steps(&self, connections: &Connections) {
        let peer = self.peer.lock();
        let far_end = peer.link.iter().flat_map(|link| &link.far_end);
        far_end.chain(&peer.connection).for_each(|it| drop(it.lock(&connections.data)));
        drop(self.datagrams.as_ref().map(Mutex::lock));
    }

    /// The inbound and outbound Read depths that its connection has agreed on.
    pub(crate) fn read_depths(&self, connections: &Connections) -> Option<(u8, u8)> {
        let peer = self.peer.lock();
        let locked = peer.connection.as_ref()?.lock(&connections.data);
        locked.state.connection.agreement().map(|terms| (terms.ird as u8, terms.ord as u8))
    }

    pub(crate) fn set_reliability(&self, connections: &Connections, settings: Reliability) {
        let peer = self.peer.lock();
        if let Some(link) = &peer.link
            && !settings.access.contains(self.queues.reliability().access)
        {
            // A Read that has been answered must still be resent.
            link.far_end.iter().chain(&peer.connection).for_each(|it| connections.copy_out(it.id));
        }
        self.queues.set_reliability(settings);
    }

    pub(crate) fn set_state(&self, connections: &Connections, to: QpState) -> Result<()> {
        let mut peer = self.peer.lock();
        let datagrams = self.datagrams.as_ref().map(Mutex::lock);
        match to {
            QpState::Closing if peer.link.is_some() || datagrams.is_some() => {
                return Err(Error::os(libc::EOPNOTSUPP));
            }
            QpState::Closing | QpState::Error => {
                self.queues.diagnosis.note(match to {
                    QpState::Closing => "the program disconnected",
                    _ => "the program moved the queue pair to the error state",
                });
                peer.disconnect(connections);
                self.queues.fail(None);
                if let Some(mut datagrams) = datagrams {
                    datagrams.advance(&connections.data, &self.queues);
                }
            }
            QpState::Reset => {
                self.queues.mute();
                peer.disconnect(connections);
                self.queues.reset();
                if let Some(mut datagrams) = datagrams {
                    datagrams.reset(&connections.data);
                }
            }
            _ => {
                // A program that moves its own queue pair may do so after the connection has.
                let is_managed = peer.is_managed();
                if !is_managed || self.queues.state() != QpState::ReadyToSend {
                    self.queues.advance(to)?;
                }
                if is_managed || peer.link.is_some() {
                    self.queues.connecting();
                }
            }
        }
        Ok(())
    }

    /// Has `fill` queue requests, and tells the connection of them.
    #[inline]
    pub(crate) fn post_send<T>(
        &self,
        connections: &Connections,
        fill: impl FnOnce(&mut SendQueue<'_>) -> T,
    ) -> T {
        let scheduler = &connections.data.scheduler;
        let thread = scheduler.callers.get(ThreadSlot::current());
        let (poller, has_heard) = (scheduler.poller(thread), self.queues.heard.anything());
        let may_cork = poller.is_some();
        let (outcome, doorbell) = self.queues.sends.post(poller, fill);
        match doorbell {
            Doorbell::Silent => {}
            _ if may_cork => self.ring(connections, doorbell, thread),
            _ => {
                scheduler.time_post(thread, has_heard, || self.ring(connections, doorbell, thread))
            }
        }
        outcome
    }

    pub(crate) fn is_reliable(&self) -> bool {
        self.datagrams.is_none()
    }

    pub(crate) fn datagrams(&self) -> Result<MutexGuard<'_, Datagrams>> {
        self.datagrams.as_ref().map(Mutex::lock).ok_or(Error::Invalid("the queue pair is reliable"))
    }

    pub(crate) fn post_datagram(
        &self,
        connections: &Connections,
        request: &SendRequest<'_>,
        to: &Destination,
    ) -> Result<()> {
        self.datagrams()?.send(&connections.data, &self.queues, request, to)
    }

    fn ring(&self, connections: &Connections, doorbell: Doorbell, thread: &Caller) {
        let mut peer = self.peer.lock();
        if peer.link.as_ref().is_some_and(|link| link.starts_to_wait(&self.queues)) {
            self.review(&mut peer, connections);
        }
        let Some(connection) = &peer.connection else { return };
        // A request behind a backlog could not leave now, and the backlog has its turns.
        if doorbell == Doorbell::Now && !connection.is_backlogged() {
            let _posting = thread.posts();
            connections.flush(connection);
        } else {
            connection.schedule(&connections.data);
        }
    }

    pub(super) fn handle_timeout(&self, connections: &Connections) {
        if let Some(datagrams) = &self.datagrams {
            datagrams.lock().handle_timeout(&connections.data, &self.queues);
        }
        self.review(&mut self.peer.lock(), connections);
    }

    /// Acts on new requests, on connections that have ended, and on its link's timer.
    #[cold]
    fn review(&self, peer: &mut Peer, connections: &Connections) {
        let has_ended = |it: &mut Shared| it.lock(&connections.data).state.connection.has_ended();
        let Peer { connection, link, incoming } = peer;
        incoming.append(&mut self.arrivals.lock());
        incoming.retain_mut(|it| !has_ended(&mut it.connection));
        let mut may_wait = true;
        if let Some(link) = link.as_mut() {
            connection.take_if(has_ended);
            link.far_end.take_if(has_ended);
            // A failed queue pair keeps the incoming connections for after a reset.
            if self.queues.state() != QpState::Error {
                link.answer(connections, &self.queues, connection, incoming);
                may_wait = link.seek(connections, &self.queues, connection);
            }
        }
        let excess = incoming.len().saturating_sub(MOST_INCOMING);
        incoming.drain(..excess).for_each(|it| connections.disown(&it.connection));
        if !may_wait {
            peer.disconnect(connections);
            self.queues.give_up();
        }
    }

    pub(super) fn report(&self) -> status::QueuePair {
        let report = self.queues.report();
        if let Some(datagrams) = &self.datagrams {
            let sends = datagrams.lock().fill() as u64;
            return status::QueuePair { qp_type: "UD".into(), sends, ..report };
        }
        let peer = self.peer.lock();
        let link = peer.link.as_deref().filter(|_| self.queues.contact() != Contact::Open);
        status::QueuePair { missing_peer: link.map(Link::to_string), ..report }
    }

    /// Rejects the incoming connections that ask for it.
    pub(super) fn reject_incoming(&self, connections: &Connections) {
        let mut incoming = std::mem::take(&mut self.peer.lock().incoming);
        incoming.append(&mut self.arrivals.lock());
        incoming.iter().for_each(|it| connections.disown(&it.connection));
    }
}
