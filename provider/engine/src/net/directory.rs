//! Finds the link that a segment belongs to.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tcp_offload::Tuple;

use super::Link;
use crate::sync::RwLock;

#[derive(Default)]
pub(super) struct Directory {
    links: RwLock<HashMap<Tuple, Arc<Link>>>,
    changes: AtomicU64,
}

/// A lookup's answer, which spares the next lookup while the directory stays as it is.
pub(super) struct Found {
    pub(super) link: Arc<Link>,
    changes: u64,
}

impl Directory {
    pub(super) fn find(&self, tuple: &Tuple) -> Option<Found> {
        let links = self.links.read();
        Some(Found {
            link: links.get(tuple)?.clone(),
            changes: self.changes.load(Ordering::Relaxed),
        })
    }

    #[inline]
    pub(super) fn still_gives(&self, found: &Found, tuple: &Tuple) -> bool {
        found.link.tuple == *tuple && found.changes == self.changes.load(Ordering::Acquire)
    }

    pub(super) fn all(&self) -> Vec<Arc<Link>> {
        self.links.read().values().cloned().collect()
    }

    /// Gives the link its tuple, in place of any that had it.
    pub(super) fn insert(&self, link: &Arc<Link>) {
        let mut links = self.links.write();
        links.insert(link.tuple, Arc::clone(link));
        self.changes.fetch_add(1, Ordering::Release);
    }

    /// Frees a link's tuple, unless a newer link has taken it.
    pub(super) fn remove(&self, link: &Link) {
        let mut links = self.links.write();
        if links.get(&link.tuple).is_some_and(|known| std::ptr::eq(&**known, link)) {
            links.remove(&link.tuple);
            self.changes.fetch_add(1, Ordering::Release);
        }
    }
}
