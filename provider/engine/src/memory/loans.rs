//! Who may be sending straight from a region, and must take a copy before it goes.

use std::collections::HashMap;
use std::sync::Weak;

use crate::sync::Mutex;

pub(crate) trait Borrower: Send + Sync {
    /// Copies what it still needs of any region. No lock of the engine's may be held.
    fn recall(&self);
}

/// Everyone who has borrowed from a region, by address.
#[derive(Default)]
pub(super) struct Borrowers(Mutex<HashMap<usize, Weak<dyn Borrower>>>);

impl Borrowers {
    pub(super) fn add(&self, borrower: Weak<dyn Borrower>) {
        let mut all = self.0.lock();
        let address = borrower.as_ptr().addr();
        if !all.contains_key(&address) {
            // A region may outlive any number of connections.
            if all.len() == all.capacity() {
                all.retain(|_, known| known.strong_count() > 0);
            }
            all.insert(address, borrower);
        }
    }

    pub(super) fn recall(self) {
        let all = std::mem::take(&mut *self.0.lock());
        all.values().filter_map(Weak::upgrade).for_each(|borrower| borrower.recall());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::{Borrower, Borrowers};

    impl Borrower for AtomicUsize {
        fn recall(&self) {
            self.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_borrower_is_recalled_once_and_those_that_have_gone_are_forgotten() {
        let (borrowers, lasting) = (Borrowers::default(), Arc::new(AtomicUsize::new(0)));
        for _ in 0..1000 {
            borrowers.add(Arc::<AtomicUsize>::downgrade(&lasting));
            borrowers.add(Arc::<AtomicUsize>::downgrade(&Arc::default()));
        }
        assert!(borrowers.0.lock().len() < 10);
        borrowers.recall();
        assert_eq!(lasting.load(Ordering::Relaxed), 1);
    }
}
