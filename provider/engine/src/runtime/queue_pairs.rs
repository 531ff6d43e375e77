//! The process's queue pairs by number, which is how peers and the connection manager find them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::connections::Connections;
use super::control::Acceptor;
use super::datagrams::Datagrams;
use super::link::Incoming;
use super::queue_pair::QueuePair;
use crate::address::AddressVector;
use crate::endpoint::{Received, Request, Service};
use crate::error::Result;
use crate::ids::QpNumber;
use crate::logger::explain;
use crate::queues::Queues;
use crate::sync::Mutex;
use crate::wire::{DatagramHeader, Greeting, Receipt};

/// Where a UDP packet was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadFrom {
    /// It may be for another host, or be one that the kernel delivers too.
    FramePort,
    Socket,
}

#[derive(Default)]
pub(crate) struct QueuePairs(Mutex<HashMap<QpNumber, Arc<QueuePair>>>);

impl QueuePairs {
    pub(crate) fn add(
        &self,
        connections: &Connections,
        service: Service,
        make: impl FnOnce(QpNumber) -> Queues,
    ) -> Result<Arc<QueuePair>> {
        let number = connections.control.step(|endpoint, now| endpoint.issue_number(service, now));
        if number.as_ref().is_err_and(|error| error.errno() == libc::EADDRINUSE) {
            explain!("a queue pair needs a port from {} up: free one", QpNumber::FIRST_PORT);
        }
        let number = number?;
        let socket = || connections.control.step(|endpoint, _| endpoint.socket(number));
        let datagrams = (service == Service::Datagram).then(socket).flatten().map(Datagrams::new);
        let pair = Arc::new(QueuePair::new(make(number), datagrams));
        self.0.lock().insert(pair.queues.number, Arc::clone(&pair));
        Ok(pair)
    }

    pub(crate) fn get(&self, number: QpNumber) -> Option<Arc<QueuePair>> {
        self.0.lock().get(&number).cloned()
    }

    /// Frees a queue pair's number, unless that has been done.
    pub(crate) fn remove(&self, connections: &Connections, pair: &Arc<QueuePair>) {
        let number = pair.queues.number;
        let removed = match self.0.lock().entry(number) {
            Entry::Occupied(known) if Arc::ptr_eq(known.get(), pair) => Some(known.remove()),
            _ => None,
        };
        if removed.is_some() {
            pair.reject_incoming(connections);
            connections.control.step(|endpoint, now| endpoint.free_number(number, now));
        }
    }

    /// Takes a UDP packet for a slot's port to the queue pair that it names, if it may go there.
    pub(super) fn deliver(
        &self,
        Connections { data, control }: &Connections,
        Received { tuple, interface, grh, payload }: Received<'_>,
        via: ReadFrom,
    ) -> Option<()> {
        let (local, remote) = (tuple.local.ip(), tuple.remote.ip());
        let admit = |to: QpNumber| {
            let is_right = to.port() == tuple.local.port() && data.settings.allows(remote);
            control.step(|endpoint, _| {
                let is_ours =
                    is_right && (via == ReadFrom::Socket || endpoint.takes_frame(tuple, interface));
                is_ours.then(|| endpoint.socket(to)).flatten()
            })
        };
        if let Some(Receipt { to, mark }) = Receipt::parse(payload) {
            admit(to)?;
            let (pair, from) = (self.get(to)?, (remote, tuple.remote.port()));
            pair.datagrams().ok()?.handle_receipt(data, &pair.queues, from, mark);
            return Some(());
        }
        let (header, payload) = DatagramHeader::parse(payload)?;
        let socket = admit(header.to)?;
        if let Some(receipt) = header.receipt() {
            let back = AddressVector { local, remote, interface, tos: 0 };
            // Its sender gets over a lost one.
            let _ = socket.send(local, back.destination(receipt.to), back.tos, &receipt.to_bytes());
        }
        let pair = self.get(header.to)?;
        pair.datagrams().ok()?.receive(data, &pair.queues, (grh, header), payload);
        Some(())
    }

    /// Takes each request at a slot's port to the queue pair that it names.
    pub(super) fn acceptor(self: &Arc<Self>, connections: &Connections) -> Acceptor {
        let (pairs, data) = (Arc::clone(self), Arc::clone(&connections.data));
        Box::new(move |Request { local, remote, parameters, .. }, connection| {
            let greeting = Greeting::parse(&parameters.private_data)?;
            let incoming = Incoming { connection, local, remote, greeting };
            pairs.get(greeting.to)?.arrivals.lock().push(incoming);
            data.scheduler.review_link(greeting.to);
            let data = Arc::clone(&data);
            Some(Box::new(move |_| data.scheduler.review_link(greeting.to)))
        })
    }
}
