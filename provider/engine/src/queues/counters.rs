//! The counts of messages and errors that `uwarp status` shows.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use control::WcError;

use crate::sync::Mutex;

/// Its writers take turns under a lock of their own, so it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(super) fn count_if(&self, condition: bool) {
        self.0.store(self.get() + u64::from(condition), Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The error completions of all of a device's queues.
#[derive(Default)]
pub(crate) struct ErrorCounts(Mutex<BTreeMap<WcError, u64>>);

impl ErrorCounts {
    pub(super) fn count(&self, error: WcError) {
        *self.0.lock().entry(error).or_default() += 1;
    }

    pub(crate) fn by_name(&self) -> BTreeMap<String, u64> {
        self.0.lock().iter().map(|(error, &count)| (error.to_string(), count)).collect()
    }
}
