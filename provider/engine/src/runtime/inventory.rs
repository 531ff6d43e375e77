//! The objects that the program has, and the counts of those that it has destroyed.

use std::collections::BTreeMap;
use std::sync::Arc;

use control::status::{Counters, Domain, Objects, SharedReceiveQueue};

use super::leaks::ObjectKind;
use super::queue_pair::QueuePair;
use crate::ids::Serial;
use crate::memory::{PdId, Regions};
use crate::queues::{CompletionQueue, ErrorCounts, ReceiveQueue};
use crate::sync::{Mutex, RwLock};

/// An object that is not in the key table.
#[derive(Clone)]
pub(crate) enum Item {
    CmId,
    Domain,
    Address(PdId),
    Completions(Arc<CompletionQueue>),
    SharedReceives(Arc<ReceiveQueue>),
    QueuePair(Arc<QueuePair>),
}

#[derive(Default)]
pub(crate) struct Inventory {
    state: Mutex<State>,
    pub(crate) errors: Arc<ErrorCounts>,
}

#[derive(Clone, Default)]
struct State {
    items: BTreeMap<Serial, Item>,
    /// The messages of the queue pairs that have gone.
    sent: u64,
    received: u64,
}

impl Inventory {
    pub(super) fn add(&self, serial: Serial, item: Item) {
        self.state.lock().items.insert(serial, item);
    }

    /// The caller drops the item, with the lock free.
    pub(super) fn remove(&self, serial: Serial) -> Option<Item> {
        let mut state = self.state.lock();
        let item = state.items.remove(&serial)?;
        if let Item::QueuePair(pair) = &item {
            state.sent += pair.queues.sent.get();
            state.received += pair.queues.received.get();
        }
        Some(item)
    }

    /// The kind of each object. It gives up if a lock is taken, since an exit may come from a signal
    /// handler on top of the call that holds it.
    pub(super) fn kinds(&self, regions: &RwLock<Regions>) -> Option<Vec<ObjectKind>> {
        let keyed = |(_, length): (_, Option<_>)| match length {
            Some(_) => ObjectKind::Region,
            None => ObjectKind::Window,
        };
        let mut kinds: Vec<_> = regions.try_read()?.contents().map(keyed).collect();
        kinds.extend(self.state.try_lock()?.items.values().map(|item| match item {
            Item::CmId => ObjectKind::CmId,
            Item::Domain => ObjectKind::Domain,
            Item::Address(_) => ObjectKind::Address,
            Item::Completions(_) => ObjectKind::CompletionQueue,
            Item::SharedReceives(_) => ObjectKind::SharedReceiveQueue,
            Item::QueuePair(_) => ObjectKind::QueuePair,
        }));
        Some(kinds)
    }

    /// The objects, and the counters that come from them.
    pub(super) fn report(&self, regions: &RwLock<Regions>) -> (Objects, Counters) {
        // The objects' locks come before this one.
        let State { items, sent, received } = self.state.lock().clone();
        let (mut objects, mut domains) = (Objects::default(), BTreeMap::<_, Domain>::new());
        for (serial, item) in items {
            match item {
                Item::CmId => objects.cm_ids += 1,
                Item::Domain => _ = domains.entry(serial).or_default(),
                Item::Address(pd) => domains.entry(pd.0).or_default().address_handles += 1,
                Item::Completions(queue) => objects.completion_queues.push(queue.report()),
                Item::SharedReceives(queue) => {
                    let (id, pd) = (serial.0, queue.pd.number());
                    let (receives, max_receives) = queue.fill();
                    let queue = SharedReceiveQueue { id, pd, receives, max_receives };
                    objects.shared_receive_queues.push(queue);
                }
                Item::QueuePair(pair) => objects.queue_pairs.push(pair.report()),
            }
        }
        for (pd, length) in regions.read().contents() {
            let domain = domains.entry(pd.0).or_default();
            *if length.is_some() { &mut domain.regions } else { &mut domain.windows } += 1;
            // An implicit on-demand region spans the address space.
            domain.region_bytes = domain.region_bytes.saturating_add(length.unwrap_or(0));
        }
        objects.domains = domains.into_iter().map(|(id, it)| Domain { id: id.0, ..it }).collect();
        let pairs = || objects.queue_pairs.iter();
        let counters = Counters {
            messages_sent: sent + pairs().map(|it| it.messages_sent).sum::<u64>(),
            messages_received: received + pairs().map(|it| it.messages_received).sum::<u64>(),
            errors: self.errors.by_name(),
            ..Counters::default()
        };
        (objects, counters)
    }
}
