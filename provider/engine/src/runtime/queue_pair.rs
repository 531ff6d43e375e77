//! A queue pair's queues joined to its connection, and the table of them by number.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::connection::SharedConnection;
use super::network::Network;
use crate::error::{Error, Result, require};
use crate::ids::{QpNumber, ThreadSlot};
use crate::limits;
use crate::queues::{Doorbell, QpState, Queues, SendQueue};
use crate::sync::Mutex;

pub(crate) struct QueuePair {
    pub(crate) queues: Arc<Queues>,
    connection: Mutex<Option<Arc<SharedConnection>>>,
}

impl QueuePair {
    /// Joins the queue pair to the connection that `start` sets going.
    pub(crate) fn connect(
        &self,
        network: &Network,
        start: impl FnOnce(Arc<Queues>) -> Result<Arc<SharedConnection>>,
    ) -> Result<Arc<SharedConnection>> {
        let (mut connection, data) = (self.connection.lock(), &network.connections.data);
        let taken = connection.as_ref().is_some_and(|it| it.lock(data).state.attachment.is_some());
        require(!taken, "the queue pair already has a connection")?;
        require(self.queues.state() != QpState::Error, "the queue pair is in the error state")?;
        Ok(Arc::clone(connection.insert(start(Arc::clone(&self.queues))?)))
    }

    /// The inbound and outbound Read depths that its connection has agreed on.
    pub(crate) fn read_depths(&self, network: &Network) -> Option<(u8, u8)> {
        let connection = self.connection.lock();
        let locked = connection.as_ref()?.lock(&network.connections.data);
        locked.state.connection.agreement().map(|terms| (terms.ird as u8, terms.ord as u8))
    }

    /// Changes the state. `network` is asked for only if there is a connection to end.
    pub(crate) fn set_state<'a>(
        &self,
        to: QpState,
        network: impl FnOnce() -> Option<&'a Network>,
    ) -> Result<()> {
        let mut connection = self.connection.lock();
        if !matches!(to, QpState::Closing | QpState::Error | QpState::Reset) {
            // A program that moves its own queue pair may do so after the connection has.
            if connection.is_none() || self.queues.state() != QpState::ReadyToSend {
                self.queues.advance(to)?;
            }
            if connection.is_some() {
                self.queues.connecting();
            }
            return Ok(());
        }
        if let Some(connection) = connection.take() {
            network().inspect(|network| network.connections.disconnect(&connection));
        }
        if to == QpState::Reset {
            self.queues.reset()
        } else {
            self.queues.fail(None)
        }
        Ok(())
    }

    /// Has `fill` queue requests, and tells the connection of them.
    #[inline]
    pub(crate) fn post_send<T>(
        &self,
        network: Option<&Network>,
        fill: impl FnOnce(&mut SendQueue<'_>) -> T,
    ) -> T {
        let poller = network.and_then(|network| network.scheduler().poller());
        let (outcome, doorbell) = self.queues.sends.post(poller, fill);
        if let Some(network) = network.filter(|_| doorbell != Doorbell::Silent) {
            self.ring(network, doorbell);
        }
        outcome
    }

    fn ring(&self, network: &Network, doorbell: Doorbell) {
        let Some(connection) = &*self.connection.lock() else { return };
        // A request behind a backlog could not leave now, and the backlog has its turns.
        if doorbell == Doorbell::Now && !connection.is_backlogged() {
            let _posting = network.scheduler().callers.get(ThreadSlot::current()).posts();
            network.connections.flush(connection);
        } else {
            connection.schedule(&network.connections.data);
        }
    }
}

#[derive(Default)]
pub(crate) struct QueuePairs(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_number: HashMap<QpNumber, Arc<QueuePair>>,
    issued: u32,
}

impl QueuePairs {
    pub(crate) fn add(&self, make: impl FnOnce(QpNumber) -> Queues) -> Result<Arc<QueuePair>> {
        /// Numbers have 24 bits, and 0 and 1 mean special queue pairs to InfiniBand programs.
        const NUMBERS: std::ops::Range<u32> = 2..1 << 24;
        let mut table = self.0.lock();
        if table.by_number.len() >= limits::QUEUE_PAIRS {
            return Err(Error::Full("the process has as many queue pairs as the device allows"));
        }
        loop {
            let number = QpNumber(NUMBERS.start + table.issued);
            table.issued = (table.issued + 1) % NUMBERS.len() as u32;
            if let Entry::Vacant(free) = table.by_number.entry(number) {
                let pair =
                    QueuePair { queues: Arc::new(make(number)), connection: Mutex::new(None) };
                return Ok(Arc::clone(free.insert(Arc::new(pair))));
            }
        }
    }

    pub(crate) fn get(&self, number: QpNumber) -> Result<Arc<QueuePair>> {
        let pair = self.0.lock().by_number.get(&number).cloned();
        pair.ok_or(Error::Invalid("no queue pair has that number"))
    }

    pub(crate) fn remove(&self, number: QpNumber) {
        self.0.lock().by_number.remove(&number);
    }
}
