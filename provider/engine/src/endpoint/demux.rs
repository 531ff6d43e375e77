//! Finds the connection that a segment or an id belongs to.

use std::collections::HashMap;

use slotmap::SlotMap;
use tcp_offload::Tuple;

use crate::ids::ConnectionId;

/// The connections, each as its owner's handle `C`.
pub(crate) struct Demultiplexer<C> {
    by_id: SlotMap<ConnectionId, C>,
    by_tuple: HashMap<Tuple, ConnectionId>,
}

impl<C> Default for Demultiplexer<C> {
    fn default() -> Self {
        Self { by_id: SlotMap::with_key(), by_tuple: HashMap::new() }
    }
}

impl<C> Demultiplexer<C> {
    pub(crate) fn find(&self, tuple: &Tuple) -> Option<&C> {
        self.get(*self.by_tuple.get(tuple)?)
    }

    pub(crate) fn get(&self, id: ConnectionId) -> Option<&C> {
        self.by_id.get(id)
    }

    /// The connections that hold a tuple.
    pub(crate) fn all(&self) -> impl Iterator<Item = &C> {
        self.by_tuple.values().map(|&id| &self.by_id[id])
    }

    /// Adds a connection and gives it `tuple`. One that had the tuple keeps only its id.
    pub(crate) fn insert(&mut self, tuple: Tuple, make: impl FnOnce(ConnectionId) -> C) -> &C {
        let id = self.by_id.insert_with_key(make);
        self.by_tuple.insert(tuple, id);
        &self.by_id[id]
    }

    /// Gives a connection another tuple, as [`insert`](Self::insert) would.
    pub(crate) fn move_to(&mut self, id: ConnectionId, old: &Tuple, new: Tuple) {
        self.free(id, old);
        self.by_tuple.insert(new, id);
    }

    /// Removes a connection, and frees its tuple unless a newer one has taken that.
    pub(crate) fn remove(&mut self, id: ConnectionId, tuple: &Tuple) {
        self.by_id.remove(id);
        self.free(id, tuple);
    }

    fn free(&mut self, id: ConnectionId, tuple: &Tuple) {
        if self.by_tuple.get(tuple) == Some(&id) {
            self.by_tuple.remove(tuple);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_in_time_wait_does_not_take_its_successors_tuple_with_it() {
        let tuple = Tuple::new("192.0.2.1:1".parse().unwrap(), "192.0.2.2:2".parse().unwrap());
        let mut connections = Demultiplexer::default();
        let old = *connections.insert(tuple, |id| id);
        let new = *connections.insert(tuple, |id| id);
        assert_eq!((connections.get(old), connections.all().count()), (Some(&old), 1));
        connections.remove(old, &tuple);
        assert_eq!((connections.get(old), connections.find(&tuple)), (None, Some(&new)));
    }
}
