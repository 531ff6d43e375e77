//! The connections that may be sending straight from a region, and must copy out before it goes.

use slotmap::SparseSecondaryMap;

use crate::ids::ConnectionId;
use crate::sync::Mutex;

/// A connection that has gone gives its entry to a later one, so a lasting region's set stays small.
#[derive(Default)]
pub(super) struct Referrers(Mutex<SparseSecondaryMap<ConnectionId, ()>>);

impl Referrers {
    pub(super) fn add(&self, connection: ConnectionId) {
        self.0.lock().insert(connection, ());
    }

    pub(super) fn all(&self) -> Vec<ConnectionId> {
        self.0.lock().keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn a_connection_is_listed_once_and_those_that_have_gone_are_forgotten() {
        let (referrers, mut connections) = (Referrers::default(), SlotMap::with_key());
        let lasting = connections.insert(());
        for _ in 0..1000 {
            let passing = connections.insert(());
            referrers.add(lasting);
            referrers.add(passing);
            connections.remove(passing);
        }
        let all = referrers.all();
        assert!(all.len() < 10);
        assert_eq!(all.iter().filter(|&&id| id == lasting).count(), 1);
    }
}
