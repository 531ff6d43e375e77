//! The process's queue pairs by number, which is how peers and the connection manager find them.

use std::collections::HashMap;
use std::sync::Arc;

use super::connections::Connections;
use super::control::Acceptor;
use super::link::Caller;
use super::queue_pair::QueuePair;
use crate::endpoint::Request;
use crate::error::Result;
use crate::ids::QpNumber;
use crate::logger::explain;
use crate::queues::Queues;
use crate::sync::Mutex;
use crate::wire::Greeting;

#[derive(Default)]
pub(crate) struct QueuePairs(Mutex<HashMap<QpNumber, Arc<QueuePair>>>);

impl QueuePairs {
    pub(crate) fn add(
        &self,
        connections: &Connections,
        make: impl FnOnce(QpNumber) -> Queues,
    ) -> Result<Arc<QueuePair>> {
        let number = connections.control.step(|endpoint, now| endpoint.issue_number(now));
        if number.as_ref().is_err_and(|error| error.errno() == libc::EADDRINUSE) {
            explain!("a queue pair needs a port from {} up: free one", QpNumber::FIRST_PORT);
        }
        let pair = Arc::new(QueuePair::new(make(number?)));
        self.0.lock().insert(pair.queues.number, Arc::clone(&pair));
        Ok(pair)
    }

    pub(crate) fn get(&self, number: QpNumber) -> Option<Arc<QueuePair>> {
        self.0.lock().get(&number).cloned()
    }

    /// Frees a queue pair's number, unless that has been done.
    pub(crate) fn remove(&self, connections: &Connections, pair: &Arc<QueuePair>) {
        let number = pair.queues.number;
        if self.get(number).is_some_and(|known| Arc::ptr_eq(&known, pair)) {
            self.0.lock().remove(&number);
            pair.dismiss_callers(connections);
            connections.control.step(|endpoint, now| endpoint.free_number(number, now));
        }
    }

    /// Takes each request at a slot's port to the queue pair that it names.
    pub(super) fn acceptor(self: &Arc<Self>, connections: &Connections) -> Acceptor {
        let (pairs, data) = (Arc::clone(self), Arc::clone(&connections.data));
        Box::new(move |Request { local, remote, parameters, .. }, connection| {
            let greeting = Greeting::parse(&parameters.private_data)?;
            let caller = Caller { connection, local, remote, greeting };
            pairs.get(greeting.to)?.arrivals.lock().push(caller);
            data.scheduler.review_link(greeting.to);
            let data = Arc::clone(&data);
            Some(Box::new(move |_| data.scheduler.review_link(greeting.to)))
        })
    }
}
