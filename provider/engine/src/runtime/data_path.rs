//! What every connection needs in order to move data, none of it behind the endpoint's lock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLockWriteGuard};
use std::time::Duration;

use control::Settings;
use tcp_offload::Tuple;

use super::back_pressure::BackPressure;
use super::impairment::DelayLine;
use super::read_buffers::ReadBuffers;
use super::scheduler::Scheduler;
use crate::endpoint::Demultiplexer;
use crate::ids::ConnectionId;
use crate::memory::Regions;
use crate::sync::{Mutex, RwLock};
use crate::transport::{FramePort, SocketSet};

/// `C` is a handle on a connection.
pub(super) struct DataPath<C> {
    pub(super) settings: Settings,
    pub(super) regions: Arc<RwLock<Regions>>,
    pub(super) port: Arc<dyn FramePort>,
    pub(super) sockets: Option<Arc<dyn SocketSet>>,
    pub(super) read_buffers: ReadBuffers,
    pub(super) back_pressure: BackPressure<C>,
    pub(super) scheduler: Scheduler<C>,
    pub(super) table: Table<C>,
    pub(super) delay_line: Mutex<DelayLine>,
    /// How long the connections that have ended were stalled for a receive.
    pub(super) stalled: Mutex<Duration>,
}

/// The demultiplexer under its lock.
pub(super) struct Table<C> {
    connections: RwLock<Demultiplexer<C>>,
    version: AtomicU64,
}

/// Counts a table's changes. A lookup's answer holds for as long as this stays the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(u64);

impl<C: Clone> Table<C> {
    pub(super) fn new() -> Self {
        Self { connections: RwLock::default(), version: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn version(&self) -> Version {
        Version(self.version.load(Ordering::Acquire))
    }

    pub(super) fn find(&self, tuple: &Tuple) -> Option<C> {
        self.connections.read().find(tuple).cloned()
    }

    pub(super) fn get(&self, id: ConnectionId) -> Option<C> {
        self.connections.read().get(id).cloned()
    }

    pub(super) fn all(&self) -> Vec<C> {
        self.connections.read().all().cloned().collect()
    }

    pub(super) fn insert(&self, tuple: Tuple, make: impl FnOnce(ConnectionId) -> C) -> C {
        self.change().insert(tuple, make).clone()
    }

    pub(super) fn move_to(&self, id: ConnectionId, old: &Tuple, new: Tuple) {
        self.change().move_to(id, old, new);
    }

    pub(super) fn remove(&self, id: ConnectionId, tuple: &Tuple) {
        self.change().remove(id, tuple);
    }

    /// Locks the table for writing, and starts a new version.
    fn change(&self) -> RwLockWriteGuard<'_, Demultiplexer<C>> {
        let connections = self.connections.write();
        self.version.fetch_add(1, Ordering::Release);
        connections
    }
}
